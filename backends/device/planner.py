"""From a batch of problems to the jobs that run it on one calibration."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np
from qiskit import QuantumCircuit

from amplearn.backends.device.calibration import Calibration
from amplearn.backends.device.compiler import require_runnable, tiled_circuit
from amplearn.backends.device.jobs import MAX_JOB_EXECUTIONS, Block, JobPlan, split
from amplearn.backends.device.options import DEFAULT_SHOTS, Request, twirled_shots
from amplearn.backends.device.steps import Layout, lay_out, least_error
from amplearn.core.checks import Floats, Integers, count
from amplearn.core.errors import InputError
from amplearn.qcircuits.problem import RARE, Part

LOST_TURNS = 1e-3  # the chance that a learner is left without a valid shot
OVERHEAD_SECONDS = 100e-6  # of an execution, besides its circuit and the rest that follows it
_INSTRUCTION_BYTES, _ANGLE_BYTES = 250, 11  # in a request; the first allows for twirling and decoupling


@dataclass
class Planner:
    """Plans jobs, and remembers the layout behind each of their blocks."""

    calibration: Calibration
    most_tiles: int | None
    twirling: bool = False
    layouts: dict[str, Layout] = field(default_factory=dict)

    def parts(self, request: Request, rows: Integers) -> list[Part]:
        """The template of each of these flat rows."""
        flat, exact = request.flat.take(rows), request.exact[rows]
        if request.synthesis is None:
            parts = list(least_error(flat, exact, self.calibration, self.most_tiles))
        else:
            parts = flat.plan(request.synthesis, exact)
        return [part._replace(rows=rows[part.rows]) for part in parts]

    def jobs(self, request: Request, rows: Integers | None = None, shots: int | None = None) -> list[JobPlan]:
        """The jobs for a request, or for some `rows` of one whose other rows took `shots`."""
        parts = self.parts(request, np.arange(len(request.exact)) if rows is None else rows)
        blocks = [self._block(request, part) for part in parts]
        if shots is None:
            needed = (self._shots_needed(request, block) for block in blocks)
            shots = max(needed, default=1) if request.frugal else request.shots or DEFAULT_SHOTS
        shots = count("shots", shots, maximum=MAX_JOB_EXECUTIONS)
        billed = math.prod(twirled_shots(shots)) if self.twirling else shots
        return list(split(JobPlan(shots, billed, blocks), [self._bytes(block) for block in blocks]))

    def _block(self, request: Request, part: Part) -> Block:
        template = part.template
        if template.mixed and self.twirling:
            raise InputError("Decay and hops need mid-circuit reset, which twirling cannot handle. Leave twirling out.")
        layout = self.layouts[repr(template)] = lay_out(template, self.calibration, self.most_tiles)
        sets = math.ceil(len(part.rows) / len(layout.tiles))
        tiles = layout.tiles[: math.ceil(len(part.rows) / sets)]  # the best that get by with as few sets
        flips = self.calibration.readout_errors[tiles[:, layout.compiled.read]]
        if self.twirling:  # it flips each bit half of the time, which evens the two errors out
            flips = (flips + flips[..., ::-1]) / 2
        return Block(
            template=repr(template),
            label=template.label,
            rows=part.rows.tolist(),
            patterns=template.patterns(request.flat.take(part.rows)).tolist(),
            predicted=part.predicted.tolist(),
            qubits=tiles.tolist(),
            flips=flips.tolist(),
            gates=layout.compiled.gates,
            expected_error=float(layout.error(part.predicted, request.exact[part.rows]).mean()),
            seconds=self.calibration.rest + OVERHEAD_SECONDS + layout.compiled.duration,
        )

    def _shots_needed(self, request: Request, block: Block) -> int:
        """Enough for the row least likely to be valid, and never more than the default."""
        faultless = math.exp(-self.layouts[block.template].loss) * (1 - np.max(block.flips, axis=2)).prod(axis=1).min()
        valid = np.sum(block.predicted, axis=1)[request.exact[block.rows].sum(axis=1) >= RARE].min(initial=1)
        chance = faultless * valid + (1 - faultless) * min(valid, len(block.patterns[0]) / 2**block.bits)
        needed = math.log(LOST_TURNS) / math.log1p(-np.clip(chance, RARE, 1 - LOST_TURNS / 2))
        return min(math.ceil(needed), DEFAULT_SHOTS)

    def _bytes(self, block: Block) -> tuple[int, int]:
        circuit, tiles = self.layouts[block.template].compiled.circuit, len(block.qubits)
        return tiles * len(circuit) * _INSTRUCTION_BYTES, tiles * (circuit.num_parameters + 1) * _ANGLE_BYTES

    def angles(self, request: Request, block: Block) -> Floats:
        """The compiled circuit's angles for each row of a block."""
        layout = self.layouts[block.template]
        return layout.compiled.angles(layout.template.values(request.flat.take(np.array(block.rows))))

    def pubs(self, request: Request, job: JobPlan) -> list[tuple[QuantumCircuit, Floats]]:
        """What a sampler runs for a job, checked against the device. Spare tiles of the last set repeat a row."""
        pubs = []
        for block in job.blocks:
            tiles = len(block.qubits)
            circuit = _tiled(self.layouts[block.template], tiles, self.calibration.target.num_qubits)
            spare = block.sets * tiles - len(block.rows)
            angles = np.pad(self.angles(request, block), ((0, spare), (0, 0)), "edge").reshape(block.sets, -1)
            require_runnable(circuit, angles, self.calibration.target)
            pubs.append((circuit, angles))
        return pubs


@functools.lru_cache(maxsize=64)
def _tiled(layout: Layout, tiles: int, width: int) -> QuantumCircuit:
    return tiled_circuit(layout.compiled, layout.tiles[:tiles].tolist(), width)
