"""Aer as a backend: statevector or density matrix, ideal or under a user's noise model."""

import functools
from typing import Any

import numpy as np
from qiskit import QuantumCircuit

from amplearn.backends.aer.channels import MIN_QUBITS, ChannelSimulation
from amplearn.backends.aer.noise import Noise
from amplearn.backends.aer.simulator import Simulation, require_memory
from amplearn.backends.base import Backend, Estimate, Job, checked_request, sample, simulated_job
from amplearn.backends.crosscheck import CrossCheck, MismatchError
from amplearn.core.checks import Floats, Seed
from amplearn.core.errors import InputError
from amplearn.qcircuits.problem import Part, Problem
from amplearn.qcircuits.synthesis import Synthesis, check_synthesis
from amplearn.qcircuits.template import Template

_RESOLUTION = 1e-14  # a density matrix's rounding is on probabilities; a statevector's is on their square roots


class Aer(Backend):
    """Without a `method`, each circuit takes a statevector unless resets or noise call for a density matrix."""

    def __init__(self, method: str | None, *, synthesis: Synthesis | None = None, noise_model: object = None) -> None:
        check_synthesis(synthesis)
        self.name = f"aer:{method.replace('_', '-')}" if method else "aer"
        self.synthesis = synthesis
        self._method = method
        noise = None if noise_model is None else Noise(noise_model)
        self._noise = None if noise is None or noise.model.is_ideal() else noise

    def _method_for(self, template: Template[Any]) -> str:
        if self._method == "statevector" and (template.open or self._noise):
            raise InputError(
                "A statevector cannot hold decay, incoherent hops or noise. Use aer or aer:density-matrix."
            )
        return self._method or ("density_matrix" if template.mixed or self._noise else "statevector")

    def _plan(self, problem: Problem, shots: int | None) -> tuple[Floats, list[Part]]:
        self.approve(problem, shots)
        flat = problem.rows()
        exact = flat.outcomes()
        return exact, flat.plan(self.synthesis, exact)

    def approve(self, problem: Problem, shots: int | None = None, *, calls: int = 1) -> None:
        checked_request(problem, shots)
        for _, templates in problem.candidates(self.synthesis):
            require_memory(templates[0].qubits, self._method_for(templates[0]))

    def estimate(self, problem: Problem, shots: int | None = None) -> Estimate:
        exact, parts = self._plan(problem, shots)
        gates = [part.template.circuit.count_ops() for part in parts]
        return Estimate(
            jobs=len(parts),
            executions=len(exact) * (shots or 1),
            qubits=max((part.template.qubits for part in parts), default=0),
            gates=max((g.get("cz", 0) + g.get("cx", 0) + 2 * g.get("xx_plus_yy", 0) for g in gates), default=0),
        )

    def submit(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Job:
        exact, parts = self._plan(problem, shots)
        predicted, simulated = np.empty_like(exact), np.empty_like(exact)
        flat = problem.rows()
        for part in parts:
            predicted[part.rows] = part.predicted
            simulated[part.rows] = self._simulate(part.template, flat.take(part.rows))
        counts = None if shots is None else sample(simulated, shots, seed)
        check = CrossCheck.of(exact, predicted, ideal=not self._noise, simulated=simulated, counts=counts, shots=shots)
        if check.ideal and check.deviates:
            raise MismatchError(check)
        return simulated_job(problem, simulated, shots, counts, check=check)

    def _simulate(self, template: Template[Any], problem: Problem) -> Floats:
        method, patterns = self._method_for(template), template.patterns(problem)
        outcomes = np.empty(patterns.shape)
        for rows, chances in _simulation(template, method, self._noise).chunks(template.values(problem)):
            outcomes[rows] = np.take_along_axis(
                self._noise.read(chances) if self._noise else chances, patterns[rows], 1
            )
        if method == "density_matrix":
            outcomes[outcomes.sum(axis=1) < _RESOLUTION] = 0
        return outcomes


@functools.lru_cache(maxsize=256)
def _simulation(template: Template[Any], method: str, noise: Noise | None) -> Simulation | ChannelSimulation:
    if template.open and method == "density_matrix" and template.measured >= MIN_QUBITS and not noise:
        return ChannelSimulation(template.circuit, template.measured)
    circuit = noise.translate(template.circuit, template.measured) if noise else _native(template.circuit)
    return Simulation(circuit, template.circuit, range(template.measured), method, noise.model if noise else None)


def _native(circuit: QuantumCircuit) -> QuantumCircuit:
    """The same gates in Aer's terms. A transpiler would spend a dozen on each hop."""
    native = circuit.copy_empty_like()
    for gate in circuit.data:
        if gate.name == "xx_plus_yy":
            half = gate.params[0] / 2
            native.rxx(half, *gate.qubits)
            native.ryy(half, *gate.qubits)
        elif gate.name != "barrier":
            native.append(gate, copy=False)
    return native
