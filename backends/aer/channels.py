"""A circuit's jumps as channels, without their ancilla.

A channel cannot be a parameter, so each row becomes a circuit of its own. On a wide density matrix that costs far less
than the ancilla, which makes every gate four times slower and every jump several gates.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Instruction
from qiskit.circuit.library import UnitaryGate, XXPlusYYGate
from qiskit_aer.library import SaveProbabilities

from amplearn.backends.aer.binding import plain_parameters
from amplearn.backends.aer.simulator import execute, simulator
from amplearn.core.checks import Floats

MIN_QUBITS = 5  # besides the ancilla; on fewer, one parameterized circuit for the whole batch is as quick
_INSTRUCTIONS = 20_000  # in one call


def _jump_terms(idle: Floats, arrive: Floats) -> Floats:
    """The superoperator of a jump from the lowest qubit, split by its powers of the amplitude to stay or to leave."""
    empty, excited = np.kron(idle, np.diag([1, 0])), np.kron(idle, np.diag([0, 1]))
    leave = np.kron(arrive, np.eye(2, k=1))
    between = np.kron(empty, excited) + np.kron(excited, empty)
    return np.stack([np.kron(empty, empty), between, np.kron(excited, excited), np.kron(leave, leave)], axis=-1)


_JUMPS = {1: _jump_terms(np.eye(1), np.eye(1)), 2: _jump_terms(np.eye(2), np.eye(2)[::-1])}


class ChannelSimulation:
    """Like `Simulation`, for a circuit whose last qubit serves only `trotter.gates.jump`."""

    def __init__(self, circuit: QuantumCircuit, measured: int) -> None:
        self._plain = plain_parameters(circuit, circuit)
        self._empty = QuantumCircuit(circuit.num_qubits - 1)
        self._save = CircuitInstruction(SaveProbabilities(measured), self._empty.qubits[:measured])
        self._simulator = simulator("density_matrix", self._empty.num_qubits)
        # Each step is (gate or "jump", its angle's column, qubits). A hop's CX adds its target to the jump before it.
        self._steps: list[tuple[Any, int | None, list[Any]]] = []
        ancilla = self._plain.circuit.qubits[-1]
        for gate in self._plain.circuit.data:
            qubits = [self._empty.qubits[circuit.find_bit(q).index] for q in gate.qubits if q != ancilla]
            column = gate.params[0].index if gate.is_parameterized() else None
            if ancilla not in gate.qubits:
                self._steps.append((gate.operation, column, qubits))
            elif gate.name == "xx_plus_yy":
                self._steps.append(("jump", column, qubits))
            elif gate.name == "cx":
                self._steps[-1][2].extend(qubits)

    def _circuit(self, angles: Floats) -> QuantumCircuit:
        circuit = self._empty.copy()
        made: dict[int | None, Instruction] = {}
        for gate, column, qubits in self._steps:
            if column is not None and column not in made:
                made[column] = _bound(gate, angles[column], len(qubits))
            circuit._append(CircuitInstruction(made.get(column, gate), qubits))
        circuit._append(self._save)
        return circuit

    def chunks(self, values: Floats) -> Iterator[tuple[slice, Floats]]:
        """Some rows at a time, with their (rows, 2^measured) probabilities."""
        size = max(_INSTRUCTIONS // len(self._steps), 1)
        for first in range(0, len(values), size):
            rows = slice(first, first + size)
            yield rows, execute(self._simulator, [self._circuit(row) for row in self._plain.values(values[rows])])


def _bound(gate: Any, angle: float, qubits: int) -> Instruction:
    if gate != "jump":
        if isinstance(gate, XXPlusYYGate):
            return UnitaryGate(XXPlusYYGate(angle).to_matrix(), check_input=False)
        return gate.base_class(angle)
    # Kraus operators would lose nine digits when Aer fuses them.
    kept = np.cos(angle / 2)
    return Instruction("superop", qubits, 0, [_JUMPS[qubits] @ [1, kept, kept**2, np.sin(angle / 2) ** 2]])
