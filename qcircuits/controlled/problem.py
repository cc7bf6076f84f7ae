"""The controlled walk, with its exact solution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from amplearn.core.checks import Complexes, Floats, Integers, indices, unit_vectors
from amplearn.core.errors import InputError
from amplearn.qcircuits.hopping.clips import Clips
from amplearn.qcircuits.hopping.exact import populations, require_resolvable
from amplearn.qcircuits.synthesis import Trotter
from amplearn.qcircuits.template import Template
from amplearn.qcircuits.walk import Walk, checked_energy, checked_rate, checked_weights


class ControlledWalk(Walk):
    """A register holds the percept and drives a qubit for each action.

        H = sum_sa |s><s| W_sa (c_a^+ + c_a) + sum_a energy_a c_a^+ c_a

    The jumps are sqrt(decay_a) c_a. An outcome is valid if exactly one action is excited. `weights` is (..., P, A);
    `energy` and `decay` broadcast to (..., A). Give either `percept`, or `percept_amplitudes` (..., P) for a
    superposition, which is then measured with the actions. The default time is pi / (2 sqrt(|W_s|^2 + energy^2 / 4)),
    with the largest energy, and for a superposition the largest row of W.

    >>> ControlledWalk([[3, 1], [1, 1.5]], 0).exact().round(6)
    array([0.767886, 0.001472])
    """

    weights: Floats
    percept: Integers
    percept_amplitudes: Complexes

    def __init__(
        self,
        weights: ArrayLike,
        percept: ArrayLike | None = None,
        *,
        percept_amplitudes: ArrayLike | None = None,
        time: ArrayLike | None = None,
        energy: ArrayLike = 0,
        decay: ArrayLike = 0,
    ) -> None:
        matrix = checked_weights("weights", weights)
        percepts, actions = matrix.shape[-2:]
        shown: dict[str, tuple[Any, tuple[int, ...]]]
        if percept is not None and percept_amplitudes is None:
            shown = {"percept": (indices("percept", percept, percepts), ())}
        elif percept is None and percept_amplitudes is not None:
            state = unit_vectors("percept_amplitudes", percept_amplitudes)
            if state.shape[-1] != percepts:
                raise InputError(f"percept_amplitudes has {state.shape[-1]} entries, but weights has {percepts} rows.")
            shown = {"percept_amplitudes": (state, (percepts,))}
        else:
            raise InputError("Give either percept or percept_amplitudes.")
        self._store_with_time(
            time,
            weights=(matrix, (percepts, actions)),
            energy=(checked_energy(energy), (actions,)),
            decay=(checked_rate("decay", decay), (actions,)),
            **shown,
        )

    def _frequency(self) -> Floats:
        drives = self.drives()
        return np.asarray(np.sqrt(np.vecdot(drives, drives).max(axis=-1) + (self.energy**2).max(axis=-1) / 4))

    @property
    def actions(self) -> int:
        return int(self.weights.shape[-1])

    @property
    def superposed(self) -> bool:
        """Whether the percept register holds a superposition."""
        return "percept_amplitudes" in self._fields

    @property
    def outcome_shape(self) -> tuple[int, ...]:
        return self.weights.shape[-2:] if self.superposed else (self.actions,)

    def drives(self) -> Floats:
        """The rows of the weights that can act: (..., 1, A) for a known percept, else (..., P, A)."""
        if self.superposed:
            return self.weights
        return np.take_along_axis(self.weights, self.percept[..., None, None], axis=-2)

    def outcomes_by(self, solve: Callable[[Clips], Floats]) -> Floats:
        """The outcomes, given a solver of walks. Each action is a walk on two clips, and its decay a hop back."""
        drives = self.drives()
        couplings, hops, energy = (
            np.zeros((drives.size, 2, 2)),
            np.zeros((drives.size, 2, 2)),
            np.zeros((drives.size, 2)),
        )
        couplings[:, 0, 1] = couplings[:, 1, 0] = drives.ravel()
        energy[:, 1], hops[:, 1, 0], time = (
            np.broadcast_to(field[..., None, :], drives.shape).ravel()
            for field in (self.energy, self.decay, self.time[..., None])
        )
        chances = solve(Clips(couplings, energy, np.zeros_like(energy), hops, np.zeros(drives.size, np.int64), time))
        return self._one_excited(chances[:, 0].reshape(drives.shape), chances[:, 1].reshape(drives.shape))

    def _one_excited(self, quiet: Floats, excited: Floats) -> Floats:
        quiet = np.maximum(quiet, 1e-150)  # so that an action can be divided out again
        chances: Floats = excited / quiet * quiet.prod(axis=-1, keepdims=True)
        if self.superposed:
            chances *= np.abs(self.percept_amplitudes[..., None]) ** 2
        return chances.reshape(*self.shape, chances.shape[-2] * self.actions)

    def outcomes(self) -> Floats:
        if self.decay.any():
            return self.outcomes_by(populations)
        drives, detuning = self.drives(), self.energy[..., None, :] / 2
        frequency = np.sqrt(drives**2 + detuning**2 + 1e-300)
        phase = frequency * self.time[..., None, None]
        require_resolvable(phase)
        swing = np.sin(phase) / frequency
        return self._one_excited(np.cos(phase) ** 2 + (detuning * swing) ** 2, (drives * swing) ** 2)

    def _variants(self) -> Integers:
        return np.asarray(self.energy.any(axis=-1) + 2 * self.decay.any(axis=-1))

    def _trotter_templates(self, variant: int, trotter: Trotter) -> Sequence[Template[Any]]:
        from amplearn.qcircuits.controlled.circuit import ControlledTemplate

        percepts = self.weights.shape[-2] if self.superposed else 1
        return ControlledTemplate.ladder(trotter, percepts, self.actions, bool(variant & 1), bool(variant & 2))
