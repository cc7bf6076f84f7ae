"""Rotations whose angle depends on other qubits, written out in gates that every simulator binds.

Qiskit's `StatePreparation` loses amplitudes that span many decades, and Aer does not bind controlled rotations.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from qiskit import QuantumCircuit

from amplearn.core.checks import Floats


def qubits_for(states: int) -> int:
    """The qubits that hold this many basis states."""
    return (states - 1).bit_length()


def pad(table: Floats) -> Floats:
    """Fill the last axis with zeros up to a power of two."""
    padded = np.zeros((*table.shape[:-1], 2 ** qubits_for(table.shape[-1])))
    padded[..., : table.shape[-1]] = table
    return padded


def multiplex(
    circuit: QuantumCircuit,
    axis: Literal["x", "y", "z"],
    controls: Sequence[int],
    target: int,
    angles: Iterator[Any],
    *,
    fresh: bool = False,
) -> None:
    """Rotate `target` by an angle that `controls` select, consuming what `multiplex_angles` made of those angles.

    A `fresh` target is in a state that Z leaves alone, which saves the first of the 2^k entangling gates.
    """
    entangle = circuit.cx if axis == "z" else circuit.cz
    for step in range(2 ** len(controls), 0, -1):
        if controls and not (fresh and step == 2 ** len(controls)):
            changed = min((step & -step).bit_length(), len(controls)) - 1  # the bit by which Gray codes differ
            entangle(controls[changed], target)
        getattr(circuit, f"r{axis}")(next(angles), target)


def multiplex_angles(wanted: Floats) -> Floats:
    """The gate angles that give `wanted[..., j]` when the controls read j."""
    states = np.arange(wanted.shape[-1])
    masks = (states ^ (states >> 1))[::-1]
    signs = 1.0 - 2.0 * (np.bitwise_count(states[:, None] & masks) & 1)
    angles: Floats = wanted @ signs / len(states)
    return angles


def split_angles(probabilities: Floats) -> list[Floats]:
    """For each qubit from the highest down, the y rotation that each value of the qubits above it calls for."""
    levels: list[Floats] = []
    while probabilities.shape[-1] > 1:
        low, high = probabilities[..., 0::2], probabilities[..., 1::2]
        levels.insert(0, 2 * np.arctan2(np.sqrt(high), np.sqrt(low)))
        probabilities = low + high
    return levels


def load(circuit: QuantumCircuit, qubits: Sequence[int], angles: Iterator[Any]) -> None:
    """Take `qubits` from zero to real amplitudes, consuming `load_angles`."""
    for level in reversed(range(len(qubits))):
        multiplex(circuit, "y", qubits[level + 1 :], qubits[level], angles, fresh=True)


def load_angles(probabilities: Floats) -> Floats:
    """The 2^k - 1 angles with which `load` prepares the square roots of `probabilities`."""
    levels = [multiplex_angles(level) for level in split_angles(pad(probabilities))]
    return np.concatenate([probabilities[..., :0], *levels], axis=-1)


def diagonal(circuit: QuantumCircuit, angles: Iterator[Any]) -> None:
    """Give each basis state a phase, consuming `diagonal_angles`."""
    for target in range(circuit.num_qubits):
        multiplex(circuit, "z", range(target + 1, circuit.num_qubits), target, angles)


def diagonal_angles(phases: Floats) -> Floats:
    """The 2^k - 1 angles with which `diagonal` applies exp(i phases), up to a global phase. Linear in `phases`."""
    levels, phases = [], pad(phases)
    while phases.shape[-1] > 1:
        levels.append(multiplex_angles(phases[..., 1::2] - phases[..., 0::2]))
        phases = (phases[..., 1::2] + phases[..., 0::2]) / 2
    return np.concatenate(levels, axis=-1)
