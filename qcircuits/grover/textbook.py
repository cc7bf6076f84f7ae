"""Templates built from the full-register blocks. Phases never reach a probability, so only magnitudes are loaded."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from amplearn.core.checks import Floats, Integers
from amplearn.qcircuits.grover.blocks import loaded, phased, reflected
from amplearn.qcircuits.grover.problem import Amplification, GroverChain, squared
from amplearn.qcircuits.multiplex import diagonal_angles, load_angles, qubits_for
from amplearn.qcircuits.template import Template

_P = TypeVar("_P", GroverChain, Amplification)


@dataclass(frozen=True)
class _Textbook(Template[_P]):
    actions: int
    rounds: int

    @property
    def measured(self) -> int:
        return qubits_for(self.actions)

    def patterns(self, problem: _P) -> Integers:
        return np.broadcast_to(np.arange(self.actions), problem.amplitudes.shape)

    def _vector(self, name: str) -> ParameterVector:
        return ParameterVector(name, 2**self.measured - 1)

    def _round(self, oracle: str, diffuse: QuantumCircuit) -> QuantumCircuit:
        circuit = QuantumCircuit(self.measured)
        for reflection in phased(self.actions, self._vector(oracle)), diffuse:
            circuit.barrier()
            circuit.compose(reflection, inplace=True)
        return circuit


class ChainTemplate(_Textbook[GroverChain]):
    @property
    def label(self) -> str:
        return f"coherent chain of {self.rounds} Grover updates"

    def build(self) -> QuantumCircuit:
        circuit = loaded(self.actions, self._vector("state"))
        for step, psi2 in enumerate(ParameterVector("psi2", self.rounds)):
            circuit.compose(self._round(f"oracle{step}", reflected(circuit, psi2)), inplace=True)
        return circuit

    def angles(self, problem: GroverChain) -> dict[str, Floats]:
        oracles = diagonal_angles(problem.psi1[..., None] * (problem.action[..., None] == np.arange(self.actions)))
        angles = {"state": load_angles(squared(problem.amplitudes)), "psi2": problem.psi2}
        return angles | {f"oracle{step}": oracles[:, step] for step in range(self.rounds)}


class AmplificationTemplate(_Textbook[Amplification]):
    @property
    def label(self) -> str:
        return f"{self.rounds} Grover iterations"

    def build(self) -> QuantumCircuit:
        circuit = loaded(self.actions, self._vector("state"))
        iteration = self._round("oracle", reflected(circuit, np.pi))
        for _ in range(self.rounds):
            circuit.compose(iteration, inplace=True)
        return circuit

    def angles(self, problem: Amplification) -> dict[str, Floats]:
        oracle = diagonal_angles(np.where(problem.tagged, np.pi, 0))
        return {"state": load_angles(squared(problem.amplitudes)), "oracle": oracle}
