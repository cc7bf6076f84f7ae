"""A device's calibration snapshot on Aer: the same compiled circuits, each tile under its own qubits' noise."""

import functools
from collections.abc import Sequence

import numpy as np

from amplearn.backends.aer.simulator import Simulation, require_memory
from amplearn.backends.device.backend import Call, FinishedCall, LocalDevice
from amplearn.backends.device.calibration import Calibration
from amplearn.backends.device.compiler import Compiled
from amplearn.backends.device.jobs import Block, JobPlan
from amplearn.backends.device.noise import with_noise
from amplearn.backends.device.options import DeviceOptions, Request
from amplearn.backends.device.planner import Planner
from amplearn.backends.device.results import Accumulator, Readings, misread
from amplearn.core.checks import Floats
from amplearn.core.errors import InputError

MAX_QUBITS = 12  # of one tile, whose density matrix then takes about half a minute a problem


class FakeDevice(LocalDevice):
    """Without shots it returns probabilities. Like Qiskit's fakes, it has no crosstalk, drift or idle noise."""

    portable = True

    def __init__(self, name: str, calibration: Calibration, options: DeviceOptions) -> None:
        super().__init__(name, options)
        self._planner = Planner(calibration, options)

    @property
    def planner(self) -> Planner:
        return self._planner

    def execute(self, requests: Sequence[Request], jobs: Sequence[JobPlan], rng: np.random.Generator) -> Call:
        blocks, shots = [block for job in jobs for block in job.blocks], requests[0].shots
        qubits = max((len(block.qubits[0]) for block in blocks), default=0)
        if qubits > MAX_QUBITS:
            raise InputError(
                f"A fake device simulates at most {MAX_QUBITS} qubits a problem, but this one takes {qubits}. "
                "Use fewer clips or the compressed form; --dry-run still prices it."
            )
        require_memory(qubits, "density_matrix")
        gathered = Accumulator(requests, shots, self.options)
        for block in blocks:
            shares = self._simulate(requests[block.request], block)
            if shots is not None:
                shares = rng.multinomial(shots, shares / shares.sum(axis=1, keepdims=True)) / shots
            gathered.add(block, Readings.dense(shares))
        return FinishedCall(gathered.results(self.name, jobs))

    def _simulate(self, request: Request, block: Block) -> Floats:
        compiled, angles = self._planner.layouts[block.template].compiled, self._planner.angles(request, block)
        chances = np.empty((len(angles), 2**block.bits))
        for index, tile in enumerate(block.qubits[: len(angles)]):
            rows = slice(index, None, len(block.qubits))
            simulation = _simulation(compiled, tuple(tile), self._planner.calibration)
            chances[rows] = misread(simulation.probabilities(angles[rows]), np.array(block.flips[index]))
        return chances


@functools.lru_cache(maxsize=1024)
def _simulation(compiled: Compiled, tile: tuple[int, ...], calibration: Calibration) -> Simulation:
    noisy = with_noise(compiled.circuit, tile, calibration)
    return Simulation(noisy, compiled.circuit, compiled.read, "density_matrix")
