"""A tile's calibrated noise, written into its circuit.

It is Aer's model of a device: after each gate, depolarisation and then relaxation for the gate's duration, which
together have the calibrated error. Aer's own builder takes a tenth of a second a tile, and seconds for a device.
"""

import functools
from collections.abc import Sequence

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate, Instruction

from amplearn.backends.device.calibration import Calibration
from amplearn.core.checks import Complexes

_IDLE = np.eye(4, dtype=np.complex128)


def _side_by_side(channels: Sequence[Complexes]) -> Complexes:
    """The superoperator of one qubit's channel, or of two qubits' with the first as the lower bit."""
    if len(channels) == 1:
        return channels[0]
    low, high = channels
    return (high.reshape((2, 1) * 4) * low.reshape((1, 2) * 4)).reshape(16, 16)


def _relaxation(duration: float, t1: float, t2: float) -> Complexes:
    excited, coherent = np.exp(-duration / np.array([t1, t2]))
    matrix = np.diag([1 + 0j, coherent, coherent, excited])
    matrix[0, 3] = 1 - excited
    return matrix


@functools.lru_cache(maxsize=8192)
def _noise(name: str, qubits: tuple[int, ...], calibration: Calibration) -> Complexes:
    properties, levels = calibration.target[name][qubits], 2 ** len(qubits)
    error, duration = (getattr(properties, field, None) or 0 for field in ("error", "duration"))
    relaxation = _side_by_side([_relaxation(duration, *calibration.lifetimes[qubit]) for qubit in qubits])
    fidelity = (np.trace(relaxation).real / levels + 1) / (levels + 1)
    chance = max(levels * (error - 1 + fidelity) / (levels * fidelity - 1), 0)
    identity = np.eye(levels).ravel()
    return np.asarray(relaxation @ ((1 - chance) * np.eye(levels**2) + chance * np.outer(identity, identity) / levels))


def _faultless(gate: Complexes) -> Complexes:
    return (gate.conj()[:, None, :, None] * gate[:, None]).reshape(gate.size, gate.size)


def with_noise(circuit: QuantumCircuit, tile: Sequence[int], calibration: Calibration) -> QuantumCircuit:
    """`circuit` with the noise that its gates have on the qubits `tile`.

    Aer's time goes by the number of instructions, so a qubit's fixed gates and noise wait, and join the next channel.
    """
    noisy, places = circuit.copy_empty_like(), dict(zip(circuit.qubits, tile, strict=True))
    waiting: dict[object, Complexes] = {}

    def add(channel: Complexes, qubits: Sequence[object]) -> None:
        noisy._append(CircuitInstruction(Instruction("superop", len(qubits), 0, [channel]), qubits))

    def release(qubits: Sequence[object]) -> None:
        for qubit in qubits:
            if not np.array_equal(channel := waiting.pop(qubit, _IDLE), _IDLE):
                add(channel, [qubit])

    for step in circuit.data:
        gate = isinstance(step.operation, Gate)
        if not gate or step.is_parameterized():
            release(step.qubits)
            noisy._append(step)
        if gate:
            channel = _noise(step.name, tuple(places[qubit] for qubit in step.qubits), calibration)
            if not step.is_parameterized():
                before = _side_by_side([waiting.pop(qubit, _IDLE) for qubit in step.qubits])
                channel = channel @ _faultless(step.matrix) @ before
            if len(step.qubits) == 1:
                waiting[step.qubits[0]] = channel
            else:
                add(channel, step.qubits)
    release(circuit.qubits)
    return noisy
