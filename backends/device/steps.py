"""How a template fares under a device's noise, and so how many Trotter steps to take."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from amplearn.backends.device.calibration import Calibration
from amplearn.backends.device.compiler import Compiled, Placement, compile_circuit, find_tiles
from amplearn.core.checks import Floats, Integers
from amplearn.qcircuits.distances import IMPOSSIBLE, outcome_distance, policy_distance
from amplearn.qcircuits.problem import Part, Problem
from amplearn.qcircuits.template import Template

# These were fitted to noisy simulations of the walks on ibm_fez. `benchmarks.device` shows how well they choose.
HARMFUL = 0.7  # the share of faults that change what is read
UNDETECTED = 0.08  # the least share of harmed shots that pass post-selection
UNEVEN = 0.2  # how far from uniform those fall, as a total variation

DROPPED = 0.05  # the weight of the unconditioned error beside the policy's
NEGLIGIBLE = 1e-4  # a Trotter error that is not worth another step
HOPELESS = 3.0  # past this loss 95% of the shots hold a fault, and longer circuits are not tried


@dataclass(frozen=True, eq=False)
class Layout:
    """A template on a device: its compiled circuit, its tiles (tiles, qubits), and their mean loss from gates."""

    template: Template[Any]
    compiled: Compiled
    tiles: Integers
    loss: float

    def noisy(self, predicted: Floats, strength: float = 1.0) -> tuple[Floats, float]:
        """The outcomes to expect, and the share of stray shots: a harmed one is dropped or lands on any outcome."""
        unharmed = np.exp(-HARMFUL * strength * self.loss)
        stray = (1 - unharmed) * max(UNDETECTED, predicted.shape[1] / 2**self.template.measured)
        return unharmed * predicted + stray / predicted.shape[1], stray

    def error(self, predicted: Floats, exact: Floats) -> Floats:
        """Each row's expected total variation of the policy; 0 where there is no policy."""
        noisy, stray = self.noisy(predicted)
        uneven = UNEVEN * stray / np.maximum(noisy.sum(axis=1), IMPOSSIBLE)
        error: Floats = np.nan_to_num(np.hypot(policy_distance(noisy, exact), uneven))
        return error

    def total_error(self, predicted: Floats, exact: Floats) -> Floats:
        """The policy's error, and a little of that before post-selection, since dropped shots cost tries."""
        total: Floats = self.error(predicted, exact) + DROPPED * outcome_distance(self.noisy(predicted)[0], exact)
        return total


@functools.lru_cache(maxsize=256)
def lay_out(template: Template[Any], calibration: Calibration, placement: Placement) -> Layout:
    """Compile and place a template, once for each calibration."""
    compiled = compile_circuit(template, calibration, placement)
    tiles, losses = find_tiles(compiled, calibration, placement)
    return Layout(template, compiled, tiles, float(losses.mean()))


def least_error(flat: Problem, exact: Floats, calibration: Calibration, placement: Placement) -> Iterator[Part]:
    """Give each row the template with the least expected error, from Trotter steps and noise together."""
    for rows, templates in flat.candidates():
        least, chosen = np.full(len(rows), np.inf), np.zeros(len(rows), dtype=np.int64)
        kept, left = np.empty_like(exact[rows]), np.arange(len(rows))
        for position, template in enumerate(templates):
            layout = lay_out(template, calibration, placement)
            wanted = exact[rows[left]]
            if position and layout.loss > HOPELESS:
                break
            predicted = template.predict(flat.take(rows[left]))
            error = layout.total_error(predicted, wanted)
            wins = error < least[left]
            least[left[wins]], chosen[left[wins]], kept[left[wins]] = error[wins], position, predicted[wins]
            # Longer circuits are noisier, so a row is settled once noise alone costs more than its best so far.
            trotter = np.nan_to_num(policy_distance(predicted, wanted), nan=1.0)
            left = left[(layout.total_error(wanted, wanted) < least[left]) & (trotter > NEGLIGIBLE)]
            if not left.size:
                break
        for position in np.unique(chosen).tolist():
            yield Part(templates[position], rows[chosen == position], kept[chosen == position])
