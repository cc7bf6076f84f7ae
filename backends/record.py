"""What a device did for a run, for its report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from amplearn.core.checks import Floats

FEW_SHOTS = 32
SAMPLES = 200
SAMPLE_COLUMNS = "exact", "raw", "raw_error", "corrected", "corrected_error"


@dataclass(frozen=True)
class DeviceRecord:
    """What a device did for a run. Errors are mean total variations of the policy.

    Attributes
    ----------
    name
        The device.
    circuits
        How many problems ran on each kind of circuit.
    jobs, executions
        Their totals.
    qpu_seconds, billed, provisional
        IBM's charge if `billed`, and otherwise the estimate of what a real device would take. `provisional` says that
        IBM had not settled some charge, which then counts at its estimate.
    shots, fewest_shots
        The most and the fewest of any call; 0 where a fake device gave probabilities.
    tiles, gates
        The most problems side by side, and the most two-qubit gates of a problem.
    corrected
        Whether the readout was corrected.
    expected_error, raw_error
        The error that the calibration predicted, and the one that was seen before readout correction.
    samples
        (up to 200, 5): some actions' exact, raw and corrected probabilities, the last two with standard errors.
    """

    name: str
    circuits: Counter[str]
    jobs: int
    executions: int
    qpu_seconds: float
    billed: bool
    shots: int
    fewest_shots: int
    tiles: int
    gates: int
    corrected: bool
    expected_error: float
    raw_error: float
    samples: Floats = field(repr=False, compare=False)
    provisional: bool = False

    @property
    def few_shots(self) -> bool:
        """Whether frequencies are almost all shot noise, as when an agent takes only the shots that it needs."""
        return 0 < self.fewest_shots < FEW_SHOTS

    @classmethod
    def merge(cls, records: Sequence["DeviceRecord"]) -> "DeviceRecord":
        """The record of several calls together."""
        sizes = [record.circuits.total() for record in records]
        return cls(
            name=", ".join(dict.fromkeys(record.name for record in records)),
            circuits=sum((record.circuits for record in records), Counter()),
            jobs=sum(record.jobs for record in records),
            executions=sum(record.executions for record in records),
            qpu_seconds=sum(record.qpu_seconds for record in records),
            billed=any(record.billed for record in records),
            provisional=any(record.provisional for record in records),
            shots=max(record.shots for record in records),
            fewest_shots=min(record.fewest_shots for record in records),
            tiles=max(record.tiles for record in records),
            gates=max(record.gates for record in records),
            corrected=any(record.corrected for record in records),
            expected_error=float(np.average([record.expected_error for record in records], weights=sizes)),
            raw_error=float(np.average([record.raw_error for record in records], weights=sizes)),
            samples=thinned(np.concatenate([record.samples for record in records])),
        )


def thinned(samples: Floats) -> Floats:
    """At most `SAMPLES` rows, spread evenly."""
    return samples.take(np.linspace(0, len(samples) - 1, min(SAMPLES, len(samples)), dtype=int), axis=0)
