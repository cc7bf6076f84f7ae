"""The textbook building blocks on the full register. Action j is basis state j, with qubit 0 as the lowest bit.

Each equals its matrix up to a global phase. A number of actions that is no power of two is padded with zeros.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression

from amplearn.core.checks import count, indices, reals
from amplearn.core.errors import InputError
from amplearn.qcircuits.grover.problem import MAX_ACTIONS, checked_amplitudes, squared
from amplearn.qcircuits.multiplex import diagonal, diagonal_angles, load, load_angles, qubits_for


def preparation(amplitudes: ArrayLike) -> QuantumCircuit:
    """A circuit that takes |0> to the unit vector `amplitudes`."""
    state = checked_amplitudes(amplitudes)
    if state.ndim != 1:
        raise InputError(f"A building block takes one vector of amplitudes, not an array of shape {state.shape}.")
    circuit = loaded(len(state), load_angles(squared(state)))
    if np.angle(state).any():
        diagonal(circuit, iter(diagonal_angles(np.angle(state))))
    return circuit


def phase_oracle(actions: int, action: ArrayLike, psi1: float | ParameterExpression) -> QuantumCircuit:
    """U1 = I - (1 - exp(i psi1)) e e^H, for one `action` or a list of them. `psi1` may be a Parameter.

    >>> from qiskit.quantum_info import Operator
    >>> Operator(phase_oracle(4, 2, np.pi)).equiv(np.diag([1, 1, -1, 1]))
    True
    """
    marked = np.zeros(count("actions", actions, minimum=2, maximum=MAX_ACTIONS))
    marked[indices("action", action, actions)] = 1
    angle = psi1 if isinstance(psi1, ParameterExpression) else float(reals("the angle", psi1))
    return phased(actions, (float(slope) * angle for slope in diagonal_angles(marked)))


def diffusion(amplitudes: ArrayLike, psi2: float | ParameterExpression) -> QuantumCircuit:
    """U2 = (1 - exp(i psi2)) z z^H - I, about the state z = `amplitudes`. `psi2` may be a Parameter."""
    return reflected(preparation(amplitudes), psi2)


def loaded(actions: int, angles: Iterable[Any]) -> QuantumCircuit:
    """`multiplex.load` as a circuit of its own."""
    circuit = QuantumCircuit(qubits_for(actions))
    load(circuit, range(circuit.num_qubits), iter(angles))
    return circuit


def phased(actions: int, angles: Iterable[Any]) -> QuantumCircuit:
    """`multiplex.diagonal` as a circuit of its own."""
    circuit = QuantumCircuit(qubits_for(actions))
    diagonal(circuit, iter(angles))
    return circuit


def reflected(prepare: QuantumCircuit, psi2: float | ParameterExpression) -> QuantumCircuit:
    """The diffusion about whatever state `prepare` makes."""
    return prepare.inverse().compose(phase_oracle(2**prepare.num_qubits, 0, psi2)).compose(prepare)
