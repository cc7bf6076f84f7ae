"""The Grover update in A - 2 CZ gates, for A a power of two.

The update stays in the plane of the chosen action and "the rest". The chosen action is relabelled 0, and qubit 0
flags the rest. Both reflections act on that qubit alone, as gates whose angles are psi1 and psi2. The rest is then
spread over the other actions by rotations that depend on the old state only.
"""

from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from amplearn.core.checks import Floats, Integers
from amplearn.qcircuits.grover.problem import GroverUpdate, squared
from amplearn.qcircuits.multiplex import multiplex, multiplex_angles, pad, qubits_for, split_angles
from amplearn.qcircuits.template import Template


@dataclass(frozen=True)
class UpdateTemplate(Template[GroverUpdate]):
    actions: int

    @property
    def label(self) -> str:
        return "Grover update"

    @property
    def measured(self) -> int:
        return qubits_for(self.actions)

    def build(self) -> QuantumCircuit:
        (theta,), (psi1,), (psi2,) = (ParameterVector(name, 1) for name in ("theta", "psi1", "psi2"))
        circuit = QuantumCircuit(self.measured)
        circuit.ry(theta, 0)
        circuit.barrier(0)  # without the fences a transpiler would compute the update itself
        circuit.rz(-psi1, 0)
        circuit.barrier(0)
        circuit.ry(-theta, 0)
        circuit.rz(-psi2, 0)
        circuit.ry(theta, 0)
        circuit.barrier(0)

        spread = iter(ParameterVector("spread", 2**self.measured + self.measured))
        for target in reversed(range(1, self.measured)):
            # An unset flag leaves all higher qubits at zero, so one more rotation, signed by the flag, cancels
            # that case. The flag need not double the multiplexer.
            circuit.ry(next(spread), target)
            circuit.cz(0, target)
            multiplex(circuit, "y", range(target + 1, self.measured), target, spread, fresh=True)
        if self.measured > 1:
            multiplex(circuit, "y", range(1, self.measured), 0, spread, fresh=True)
        return circuit

    def angles(self, problem: GroverUpdate) -> dict[str, Floats]:
        rest = pad(np.take_along_axis(squared(problem.amplitudes), self.patterns(problem), axis=1))
        chosen = rest[:, :1].copy()
        rest[:, 0] = 0
        *upper, lowest = split_angles(rest)
        spread = []
        for wanted in upper:
            cancel = -wanted[:, :1] / 2
            # The multiplexer's own CZ gates flip the sign of the rotation before it, by the highest control.
            flips = np.where(2 * np.arange(wanted.shape[1]) >= wanted.shape[1], -1, 1)
            spread += [cancel, multiplex_angles(wanted + flips * cancel)]
        turn = lowest - np.pi  # qubit 0 starts from 1
        turn[:, 0] = 0
        return {
            "theta": 2 * np.arctan2(np.sqrt(rest.sum(axis=1, keepdims=True)), np.sqrt(chosen)),
            "psi1": problem.psi1[:, None],
            "psi2": problem.psi2[:, None],
            "spread": np.concatenate([*spread, multiplex_angles(turn)], axis=1),
        }

    def patterns(self, problem: GroverUpdate) -> Integers:
        """The chosen action and action 0 trade labels."""
        labels = np.tile(np.arange(self.actions), (len(problem.action), 1))
        labels[:, 0] = problem.action
        np.put_along_axis(labels, problem.action[:, None], 0, axis=1)
        return labels
