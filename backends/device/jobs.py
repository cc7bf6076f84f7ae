"""A job's contents in plain numbers: enough to price it, and to decode its shots long after a recalibration."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from amplearn.backends.base import Estimate
from amplearn.core.errors import DeviceError

Shots: TypeAlias = NDArray[np.uint8]  # (sets, shots, bytes), packed as in Qiskit's BitArray

JOB_SECONDS = 2.0
MAX_JOB_EXECUTIONS = 10_000_000
MAX_JOB_BYTES = 40_000_000  # IBM's limit is 50 MB, and the size is only estimated


@dataclass(frozen=True)
class Block:
    """Rows that share a circuit. Row i runs on tile i % tiles, in parameter set i // tiles.

    For each row, `patterns` holds the bits of its valid outcomes and `predicted` their chances in a faultless run.
    `qubits` holds each tile's qubits, and `flips` (tiles, bits, 2) the readout errors of those that are read.
    `seconds` is the time that one execution takes.
    """

    template: str
    label: str
    rows: list[int]
    patterns: list[list[int]]
    predicted: list[list[float]]
    qubits: list[list[int]]
    flips: list[list[list[float]]]
    gates: int
    expected_error: float
    seconds: float

    @property
    def sets(self) -> int:
        """How many times the tiled circuit is bound."""
        return math.ceil(len(self.rows) / len(self.qubits))

    @property
    def bits(self) -> int:
        """How many qubits of a tile are read."""
        return len(self.flips[0])

    def part(self, some: slice) -> "Block":
        """The block of some of the rows."""
        return replace(self, rows=self.rows[some], patterns=self.patterns[some], predicted=self.predicted[some])


@dataclass(frozen=True)
class JobPlan:
    """One job. `billed_shots` exceeds `shots` when twirling rounds them up."""

    shots: int
    billed_shots: int
    blocks: list[Block]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "JobPlan":
        """Undo `dataclasses.asdict`."""
        return cls(stored["shots"], stored["billed_shots"], [Block(**block) for block in stored["blocks"]])

    @property
    def rows(self) -> list[int]:
        """The problem's rows that this job runs."""
        return [row for block in self.blocks for row in block.rows]

    @property
    def executions(self) -> int:
        """How many times the device runs a circuit."""
        return self.billed_shots * sum(block.sets for block in self.blocks)

    @property
    def seconds(self) -> float:
        """The estimated QPU time."""
        return JOB_SECONDS + self.billed_shots * sum(block.sets * block.seconds for block in self.blocks)

    def trimmed(self, arrays: Sequence[Shots]) -> list[Shots]:
        """A job's result cut to the shots that were asked for. It is refused if any are missing."""
        arrays = [array[..., : self.shots, :] for array in arrays]
        sizes = [math.ceil(len(block.qubits) * block.bits / 8) for block in self.blocks]
        wanted = [(block.sets, self.shots, size) for block, size in zip(self.blocks, sizes, strict=True)]
        if [array.shape for array in arrays] != wanted:
            raise DeviceError(f"The sampler returned shots of shapes {[a.shape for a in arrays]}, not {wanted}.")
        return arrays


def split(plan: JobPlan, sizes: Sequence[tuple[int, int]]) -> Iterator[JobPlan]:
    """Cut a plan into jobs within IBM's limits. `sizes` holds the bytes of each block's circuit and of one set."""
    blocks: list[Block] = []
    sets_left, bytes_left = MAX_JOB_EXECUTIONS // plan.billed_shots, MAX_JOB_BYTES
    for block, (circuit_bytes, set_bytes) in zip(plan.blocks, sizes, strict=True):
        while block.rows:
            sets = min(block.sets, sets_left, (bytes_left - circuit_bytes) // set_bytes)
            if sets > 0:
                rows = sets * len(block.qubits)
                blocks.append(block.part(slice(rows)))
                block = block.part(slice(rows, None))
                sets_left, bytes_left = sets_left - sets, bytes_left - circuit_bytes - sets * set_bytes
            elif blocks:
                yield replace(plan, blocks=blocks)
                blocks, sets_left, bytes_left = [], MAX_JOB_EXECUTIONS // plan.billed_shots, MAX_JOB_BYTES
            else:
                raise DeviceError("One circuit is larger than IBM lets a job be. Use fewer shots, steps or tiles.")
    if blocks:
        yield replace(plan, blocks=blocks)


_LABELS = 2  # the commonest circuits are named


@dataclass
class Bill:
    """Planned jobs, each with the number of times that a loop would run its like."""

    items: list[tuple[JobPlan, int]] = field(default_factory=list)

    def add(self, jobs: Sequence[JobPlan], times: int = 1) -> "Bill":
        """Add one call's jobs."""
        self.items += [(job, times) for job in jobs]
        return self

    def _blocks(self) -> list[tuple[Block, int]]:
        return [(block, times * len(block.rows)) for job, times in self.items for block in job.blocks]

    def estimate(self) -> Estimate:
        """The totals."""
        blocks = self._blocks()
        rows = sum(rows for _, rows in blocks)
        return Estimate(
            jobs=sum(times for _, times in self.items),
            executions=sum(times * job.executions for job, times in self.items),
            qubits=max((len(block.qubits) * len(block.qubits[0]) for block, _ in blocks), default=0),
            gates=max((block.gates for block, _ in blocks), default=0),
            qpu_seconds=sum(times * job.seconds for job, times in self.items),
            shots=max((job.shots for job, _ in self.items), default=None),
            expected_error=sum(rows * block.expected_error for block, rows in blocks) / max(rows, 1),
        )

    def describe(self) -> str:
        """The totals, a line each."""
        total, blocks = self.estimate(), self._blocks()
        if not blocks:
            return "  There is nothing to send."
        labels: Counter[str] = Counter()
        for block, rows in blocks:
            labels[block.label] += rows
        lines = {
            "problems": f"{sum(rows for _, rows in blocks):,}",
            "circuits": "; ".join(dict(labels.most_common(_LABELS))) + "; ..." * (len(labels) > _LABELS),
            "side by side": f"up to {max(len(block.qubits) for block, _ in blocks)}",
            "jobs": f"{total.jobs:,}",
            "shots": "up to " * (len({job.shots for job, _ in self.items}) > 1) + f"{total.shots:,}",
            "executions": f"{total.executions:,}",
            "two-qubit gates": f"up to {total.gates:,} a problem",
            "expected error": f"{total.expected_error:.2%} of the policy, besides readout and shot noise",
            "QPU seconds": f"{total.qpu_seconds:,.1f}",
        }
        return "\n".join(f"  {name:<17}{value}" for name, value in lines.items())
