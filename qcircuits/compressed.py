"""The compressed form: it prepares a walk's outcomes, computed classically, and does not run the walk.

Each outcome has a qubit on a line, and the excitation spreads along it in 2N - 3 CZ gates on N qubits. One faulty
qubit gives no excitation or two, and post-selection drops that shot. "Invalid" comes first, so that what a fault lets
leak from it is still shared out by the right policy.
"""

from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import XXPlusYYGate

from amplearn.core.checks import Floats, Integers
from amplearn.qcircuits.distances import with_invalid
from amplearn.qcircuits.problem import Problem
from amplearn.qcircuits.template import Template


@dataclass(frozen=True)
class CompressedTemplate(Template[Problem]):
    outcomes: int

    @property
    def label(self) -> str:
        return "compressed form: a classically computed state"

    @property
    def measured(self) -> int:
        return self.outcomes + 1

    def build(self) -> QuantumCircuit:
        circuit = QuantumCircuit(self.measured)
        angles = ParameterVector("share", self.outcomes)
        circuit.x(0)
        circuit.rx(angles[0], 1)
        circuit.cx(1, 0)
        for qubit in range(1, self.outcomes):
            circuit.append(XXPlusYYGate(angles[qubit]), [qubit, qubit + 1])
        return circuit

    def angles(self, problem: Problem) -> dict[str, Floats]:
        chances = np.roll(with_invalid(problem.outcomes()), 1, axis=1)
        beyond = chances[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return {"share": 2 * np.arctan2(np.sqrt(beyond), np.sqrt(chances[:, :-1]))}

    def patterns(self, problem: Problem) -> Integers:
        return np.broadcast_to(2 << np.arange(self.outcomes), (*problem.shape, self.outcomes))
