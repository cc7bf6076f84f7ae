"""A formula as a list of gates, and the ancilla circuit that stands for a Lindblad jump."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import XXPlusYYGate

from amplearn.core.checks import Floats
from amplearn.qcircuits.trotter.formula import Formula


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


def jump(circuit: QuantumCircuit, angle: Any, source: int, target: int | None = None) -> None:
    """Let the excitation leave `source` through the last qubit, and arrive on `target` if there is one."""
    ancilla = circuit.num_qubits - 1
    circuit.append(XXPlusYYGate(angle), [source, ancilla])
    if target is not None:
        circuit.cx(ancilla, target)
    circuit.reset(ancilla)


def jump_angle(exposure: Floats) -> Floats:
    """The angle at which `jump` happens with probability 1 - exp(-exposure), for exposure = rate x time."""
    angle: Floats = 2 * np.arctan2(np.sqrt(-np.expm1(-exposure)), np.exp(-exposure / 2))
    return angle
