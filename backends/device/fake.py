"""A device's calibration snapshot on Aer: the same compiled circuits, each tile under its own qubits' noise."""

import dataclasses
import functools

import numpy as np

from amplearn.backends.aer.simulator import Simulation, require_memory
from amplearn.backends.base import FinishedJob, Job, Result, pick
from amplearn.backends.device.backend import Device
from amplearn.backends.device.calibration import Calibration
from amplearn.backends.device.compiler import Compiled
from amplearn.backends.device.jobs import Block
from amplearn.backends.device.noise import with_noise
from amplearn.backends.device.options import DeviceOptions, Request
from amplearn.backends.device.planner import Planner
from amplearn.backends.device.results import Readings, Tally, misread
from amplearn.core.checks import Floats, Seed, generator
from amplearn.core.errors import InputError
from amplearn.qcircuits.problem import Problem

MAX_QUBITS = 12  # of one tile, whose density matrix then takes about half a minute a problem


class FakeDevice(Device):
    """Without shots it returns probabilities. Like Qiskit's fakes, it has no crosstalk, drift or idle noise."""

    def __init__(self, name: str, calibration: Calibration, options: DeviceOptions) -> None:
        super().__init__(name, options)
        self._planner = Planner(calibration, options.tiles)

    @property
    def planner(self) -> Planner:
        return self._planner

    def submit(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Job:
        return FinishedJob(self._run(self.request(problem, shots), generator(seed)))

    def decide(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Result:
        rng = generator(seed)
        result = self._run(self.request(problem, shots, deciding=True), rng)
        return dataclasses.replace(result, choice=pick(result.uncorrected, rng))

    def _run(self, request: Request, rng: np.random.Generator) -> Result:
        jobs = self._commit(request)
        blocks = [block for job in jobs for block in job.blocks]
        qubits = max((len(block.qubits[0]) for block in blocks), default=0)
        if qubits > MAX_QUBITS:
            raise InputError(
                f"A fake device simulates at most {MAX_QUBITS} qubits a problem, but this one takes {qubits}. "
                "Use fewer clips or the compressed form; --dry-run still prices it."
            )
        require_memory(qubits, "density_matrix")
        tally = Tally(request, request.shots, corrected=self.options.correct is not False)
        for block in blocks:
            shares = self._simulate(request, block)
            if request.shots is not None:
                shares = rng.multinomial(request.shots, shares / shares.sum(axis=1, keepdims=True)) / request.shots
            tally.add(block, Readings.dense(shares))
        return tally.result(self.name, jobs)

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
