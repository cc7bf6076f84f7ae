"""Rotations whose angle depends on other qubits, written out in gates that every simulator binds.

Qiskit's `StatePreparation` loses amplitudes that span many decades, and Aer does not bind controlled rotations.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from amplearn.core.checks import Complexes, Floats, unit_vectors
from amplearn.core.errors import InputError
from amplearn.qcircuits.synthesis import Formula

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

MAX_ACTIONS = 64  # on one register


def checked_amplitudes(amplitudes: ArrayLike) -> Complexes:
    """Unit vectors over a number of actions that a register supports."""
    state = unit_vectors("amplitudes", amplitudes)
    if not 2 <= state.shape[-1] <= MAX_ACTIONS:
        raise InputError(f"amplitudes has {state.shape[-1]} actions on its last axis, but 2 to {MAX_ACTIONS} fit.")
    return state


def squared(amplitudes: Complexes) -> Floats:
    """The probabilities of these amplitudes."""
    return amplitudes.real**2 + amplitudes.imag**2


def mark(circuit: "QuantumCircuit", label: str) -> None:
    """Start a section that pictures show under `label`. It is only metadata, so no transpiler is held back."""
    circuit.metadata.setdefault("sections", []).append([label, len(circuit)])


def qubits_for(states: int) -> int:
    """The qubits that hold this many basis states."""
    return (states - 1).bit_length()


def pad(table: Floats) -> Floats:
    """Fill the last axis with zeros up to a power of two."""
    padded = np.zeros((*table.shape[:-1], 2 ** qubits_for(table.shape[-1])))
    padded[..., : table.shape[-1]] = table
    return padded


def multiplex(
    circuit: "QuantumCircuit",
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


def load(circuit: "QuantumCircuit", qubits: Sequence[int], angles: Iterator[Any]) -> None:
    """Take `qubits` from zero to real amplitudes, consuming `load_angles`."""
    for level in reversed(range(len(qubits))):
        multiplex(circuit, "y", qubits[level + 1 :], qubits[level], angles, fresh=True)


def load_angles(probabilities: Floats) -> Floats:
    """The 2^k - 1 angles with which `load` prepares the square roots of `probabilities`."""
    levels = [multiplex_angles(level) for level in split_angles(pad(probabilities))]
    return np.concatenate([probabilities[..., :0], *levels], axis=-1)


def diagonal(circuit: "QuantumCircuit", angles: Iterator[Any]) -> None:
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


class Slice(NamedTuple):
    """A term, run for a share of the whole time. `direction` is 1 or -1 with its sweep, or 0 where the sweep turns."""

    term: Any
    share: float
    direction: int


def _passes(formula: Formula, coherent: Sequence[Hashable], jumps: Sequence[Hashable]) -> Iterator[Slice]:
    passes = [(coherent, share, (-1) ** sweep) for sweep, share in enumerate(formula.shares)]
    passes = [(jumps, 1.0, 1), *passes] if formula.order == 1 else [(jumps, 0.5, 1), *passes, (jumps, 0.5, -1)]
    for terms, share, direction in passes * formula.steps:
        for term in terms[::direction]:
            yield Slice(term, share / formula.steps, direction)


def slices(formula: Formula, coherent: Sequence[Hashable], jumps: Sequence[Hashable]) -> list[Slice]:
    """The terms in the order in which they run. Neighbours that are the same term become one gate."""
    merged: list[Slice] = []
    for piece in _passes(formula, coherent, jumps):
        if merged and merged[-1].term == piece.term:
            last = merged.pop()
            piece = Slice(piece.term, last.share + piece.share, last.direction + piece.direction)
        merged.append(piece)
    return merged


def jump(circuit: "QuantumCircuit", angle: Any, source: int, target: int | None = None) -> None:
    """Let the excitation leave `source` through the last qubit, and arrive on `target` if there is one."""
    from qiskit.circuit.library import XXPlusYYGate

    ancilla = circuit.num_qubits - 1
    circuit.append(XXPlusYYGate(angle), [source, ancilla])
    if target is not None:
        circuit.cx(ancilla, target)
    circuit.reset(ancilla)


def jump_angle(exposure: Floats) -> Floats:
    """The angle at which `jump` happens with probability 1 - exp(-exposure), for exposure = rate x time."""
    angle: Floats = 2 * np.arctan2(np.sqrt(-np.expm1(-exposure)), np.exp(-exposure / 2))
    return angle
