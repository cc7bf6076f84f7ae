"""Any `BaseSamplerV2` with a target, as a device. Its jobs have no tags, so they have no ledger."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.converters import circuit_to_dag, dag_to_circuit
from qiskit.primitives import BaseSamplerV2, StatevectorSampler

from amplearn.backends.base import Result
from amplearn.backends.device.backend import Call, LocalDevice
from amplearn.backends.device.calibration import Calibration
from amplearn.backends.device.jobs import JobPlan
from amplearn.backends.device.options import DEFAULT_SHOTS, DeviceOptions, Request
from amplearn.backends.device.planner import Planner
from amplearn.backends.device.results import Accumulator
from amplearn.core.errors import InputError
from amplearn.qcircuits.problem import Problem


@dataclass
class _SamplerCall(Call):
    _running: list[Any]
    _gather: Callable[[], list[Result]]

    def gather(self) -> list[Result]:
        return self._gather()

    def done(self) -> bool:
        return all(job.in_final_state() for job in self._running)

    def cancel(self) -> None:
        for job in self._running:
            job.cancel()


class SamplerDevice(LocalDevice):
    """It runs one tile unless told otherwise, since the sampler may well be a simulator.

    An agent draws among all 1,024 shots: a seeded sampler would give every learner the same first shot.
    """

    def __init__(self, sampler: BaseSamplerV2, calibration: Calibration, options: DeviceOptions) -> None:
        if options.twirling or options.decoupling:
            raise InputError("amplearn cannot twirl or decouple on this sampler. Set that in the sampler's options.")
        options = replace(options, tiles=options.tiles or 1, correct=bool(options.correct))
        super().__init__(calibration.name, options)
        self._sampler = sampler
        self._planner = Planner(calibration, options)

    @property
    def planner(self) -> Planner:
        return self._planner

    def request(self, problem: Problem, shots: int | None, *, deciding: bool = False) -> Request:
        return super().request(problem, shots)

    def execute(self, requests: Sequence[Request], jobs: Sequence[JobPlan], rng: np.random.Generator) -> Call:
        pubs = [self._planner.pubs(requests, job) for job in jobs]
        if isinstance(self._sampler, StatevectorSampler):
            pubs = [[(_for_statevector(circuit), angles) for circuit, angles in own] for own in pubs]
        running = [self._sampler.run(own, shots=job.shots) for own, job in zip(pubs, jobs, strict=True)]

        def gather() -> list[Result]:
            gathered = Accumulator(requests, requests[0].shots or DEFAULT_SHOTS, self.options)
            for job, handle in zip(jobs, running, strict=True):
                gathered.add_shots(job, job.trimmed([pub.join_data().array for pub in handle.result()]))
            return gathered.results(self.name, jobs)

        return _SamplerCall(running, gather)


def _for_statevector(circuit: QuantumCircuit) -> QuantumCircuit:
    """Qiskit's reference sampler simulates idle qubits too, and follows one branch of a reset for all shots."""
    if "reset" in circuit.count_ops():
        raise InputError("StatevectorSampler cannot hold decay or hops. Use Aer's SamplerV2, or the backend aer.")
    graph = circuit_to_dag(circuit)
    graph.remove_qubits(*graph.idle_wires())
    return dag_to_circuit(graph)
