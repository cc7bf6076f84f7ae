"""A circuit's gates as matrices that can be evaluated for a whole batch of angles at once.

Every matrix is read from Qiskit's own definition of the gate, and every channel is worked out from the gates that
touch the ancilla, so a fault in a template reaches the result. Qubit 0 is the lowest bit. A superoperator acts on the
kets and then the bras of its qubits, as in Qiskit.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Gate, ParameterExpression, Reset
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Operator, SuperOp

from amplearn.backends.aer.binding import Angles
from amplearn.core.checks import Complexes, Floats, Integers
from amplearn.core.errors import InputError

_Terms = dict[tuple[int, ...], Complexes]
_MOST_ANGLES = 2  # of gates that are joined; each more would triple the terms


@dataclass(frozen=True, eq=False)
class Matrix:
    """A matrix whose entries are polynomials in cos(rate_k angle_k) and sin(rate_k angle_k).

    `terms` maps each monomial to its coefficients. A monomial lists its factors: 2k for the cosine of angle k, and
    2k + 1 for its sine. Entries that are always zero stay exactly zero, which keeps faint outcomes accurate.
    """

    terms: _Terms
    rates: tuple[float, ...] = ()
    channel: bool = False
    """Whether it is a superoperator."""
    lossy: bool = False
    """Whether it is the no-jump branch of a channel, which lowers the norm."""

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """(d, d), or (blocks, d, d) for a matrix that is given by its diagonal blocks."""
        return self.terms[()].shape

    @functools.cached_property
    def conjugate(self) -> "Matrix":
        """What acts on the bra when this acts on the ket."""
        return Matrix({key: term.conj() for key, term in self.terms.items()}, self.rates, lossy=self.lossy)

    @functools.cached_property
    def by_difference(self) -> "Matrix | None":
        """A superoperator's blocks for each value of ket XOR bra, if it never changes that value, as no jump does."""
        levels = math.isqrt(self.shape[0])
        kets = np.arange(levels)
        places = (kets ^ kets[:, None]) * levels + kets
        blocks = {key: term[places[:, :, None], places[:, None]] for key, term in self.terms.items()}
        whole = all(np.count_nonzero(blocks[key]) == np.count_nonzero(term) for key, term in self.terms.items())
        return Matrix(blocks, self.rates) if whole else None

    @functools.cached_property
    def successors(self) -> list[list[int]]:
        """For each basis state of its qubits, those to which it can lead. Of a superoperator, the kets."""
        links = np.any(list(self.terms.values()), axis=0)
        if self.channel:
            links = links.reshape((math.isqrt(len(links)),) * 4).any(axis=(0, 2))
        return [np.flatnonzero(column).tolist() for column in links.T]

    @functools.cached_property
    def _tables(self) -> tuple[Floats, Integers, Floats]:
        degree = max(map(len, self.terms))
        factors = np.array([key + (-1,) * (degree - len(key)) for key in self.terms], dtype=np.int64)
        coefficients = np.array([term.ravel() for term in self.terms.values()]).view(np.float64)
        return np.reshape(self.rates, (-1, 1)), factors.T, coefficients

    def at(self, angles: Floats) -> Complexes:
        """The matrices, (n, *shape), at n sets of `angles`, (angles, n)."""
        rates, factors, coefficients = self._tables
        phases = rates * angles
        table = np.empty((2 * len(rates) + 1, angles.shape[1]))
        np.cos(phases, out=table[:-1:2])
        np.sin(phases, out=table[1::2])
        table[-1] = 1
        monomials = functools.reduce(operator.mul, table[factors])
        matrices: Complexes = (monomials.T @ coefficients).view(np.complex128).reshape(-1, *self.shape)
        return matrices


class Step(NamedTuple):
    """A matrix, the qubits on which it acts, and the numbers that `Angles` gave its angles."""

    matrix: Matrix
    qubits: tuple[int, ...]
    angles: tuple[int, ...] = ()


RESET = Matrix({(): SuperOp(Reset()).data}, channel=True)


def steps_of(circuit: QuantumCircuit, angles: Angles) -> list[Step]:
    """A step for each gate, reset and channel of `circuit`. Their angles are numbered in `angles`."""
    return list(_steps(circuit, range(circuit.num_qubits), angles))


def _steps(circuit: QuantumCircuit, qubits: Sequence[int], angles: Angles) -> Iterator[Step]:
    place = dict(zip(circuit.qubits, qubits, strict=True)).__getitem__
    for instruction in circuit.data:
        acted = tuple(map(place, instruction.qubits))
        if instruction.is_standard_gate():
            fixed: list[float | None] = []
            free = []
            for value in instruction.params:
                if isinstance(value, ParameterExpression):
                    free.append(angles.number(value))
                    value = None
                fixed.append(value)
            yield Step(_standard(instruction.name, tuple(fixed)), acted, tuple(free))
        elif instruction.is_parameterized():
            if instruction.operation.definition is None:
                raise InputError(f"The gate {instruction.name} has no definition, so Aer cannot run it.")
            yield from _steps(instruction.operation.definition, acted, angles)
        elif not instruction.is_directive():
            yield Step(_constant(instruction), acted)


def _constant(instruction: CircuitInstruction) -> Matrix:
    operation = instruction.operation
    if isinstance(operation, Reset):
        return RESET
    if isinstance(operation, Gate):
        return Matrix({(): Operator(operation).data})
    # Aer's own instruction for a superoperator has no class.
    channel = operation.params[0] if operation.name == "superop" else SuperOp(operation).data
    return _channel(np.asarray(channel, dtype=np.complex128).tobytes(), 4**operation.num_qubits)


@functools.lru_cache(maxsize=4096)
def _channel(entries: bytes, size: int) -> Matrix:
    """Equal channels are one object, so that their products with gates are worked out once."""
    return Matrix({(): np.frombuffer(entries, dtype=np.complex128).reshape(size, size)}, channel=True)


@functools.lru_cache(maxsize=4096)
def _standard(name: str, parameters: tuple[float | None, ...]) -> Matrix:
    """One of Qiskit's standard gates, with None for each free angle.

    Each is of first degree in the cosine and sine of each angle, or of half of it. Three values of each angle fix the
    coefficients, and a fourth tells which of the two holds.
    """
    free = parameters.count(None)

    def matrix(angles: Iterable[float]) -> Complexes:
        given = iter(angles)
        gate = _gates()[name].base_class(*(next(given) if value is None else value for value in parameters))
        return np.asarray(gate.to_matrix(), dtype=np.complex128)

    if not free:
        return Matrix({(): matrix(())})
    solve = functools.reduce(np.kron, [np.array([[1, 0, 1], [1, 0, -1], [-1, 2, -1]]) / 2] * free)
    monomials = [sum(parts, ()) for parts in itertools.product(*([(), (2 * k,), (2 * k + 1,)] for k in range(free)))]
    probe = 1 / np.arange(1.1, 1 + free)
    for rates in itertools.product((0.5, 1.0), repeat=free):
        samples = [matrix(phases) for phases in itertools.product(*(np.pi * np.arange(3) / 2 / r for r in rates))]
        terms = np.tensordot(solve, samples, 1)
        parts = terms.view(np.float64)
        whole = np.abs(parts - parts.round()) < 1e-14
        parts[whole] = parts[whole].round()
        found = Matrix(_nonzero(dict(zip(monomials, terms, strict=True))), rates)
        if np.abs(found.at(probe[:, None])[0] - matrix(probe)).max() < 1e-13:
            return found
    raise InputError(f"Aer cannot bind the angles of {name}. Use other gates.")


_gates = functools.cache(get_standard_gate_name_mapping)


def _nonzero(terms: _Terms) -> _Terms:
    return {key: term for key, term in terms.items() if term.any() or not key}


def _product(first: _Terms, second: _Terms, multiply: Callable[[Complexes, Complexes], Complexes]) -> _Terms:
    terms: _Terms = {}
    for (left, a), (right, b) in itertools.product(first.items(), second.items()):
        key = tuple(sorted(left + right))
        terms[key] = terms.get(key, 0) + multiply(a, b)
    return _nonzero(terms)


def _kron(high: Complexes, low: Complexes) -> Complexes:
    return (high[:, None, :, None] * low[:, None]).reshape(len(high) * len(low), -1)


def _superoperator(*kraus: _Terms) -> _Terms:
    terms: _Terms = {}
    for branch in kraus:
        for key, term in _product(branch, branch, lambda bra, ket: _kron(bra.conj(), ket)).items():
            terms[key] = terms.get(key, 0) + term
    return terms


def _widened(term: Complexes, places: tuple[int, ...], width: int) -> Complexes:
    """`term` on the qubits `places`, as a matrix on `width` qubits."""
    if places == tuple(range(width)):
        return term
    order = [*places, *(qubit for qubit in range(width) if qubit not in places)][::-1]
    axes = [order.index(qubit) for qubit in reversed(range(width))]
    full = _kron(np.eye(2 ** (width - len(places)), dtype=np.complex128), term).reshape((2,) * 2 * width)
    return full.transpose(axes + [axis + width for axis in axes]).reshape(2**width, -1)


@functools.lru_cache(maxsize=4096)
def _in_turn(factors: tuple[tuple[Matrix, tuple[int, ...]], ...], width: int) -> Matrix:
    """The product of matrices that act in turn, each on its places among `width` qubits."""
    channel = any(matrix.channel for matrix, _ in factors)
    total: _Terms | None = None
    rates: tuple[float, ...] = ()
    for matrix, places in factors:
        terms = _superoperator(matrix.terms) if channel and not matrix.channel else matrix.terms
        if channel:
            places += tuple(place + width for place in places)
        terms = {
            tuple(factor + 2 * len(rates) for factor in key): _widened(term, places, width << channel)
            for key, term in terms.items()
        }
        total = terms if total is None else _product(terms, total, np.matmul)
        rates += matrix.rates
    return Matrix(total or {}, rates, channel)


def _joined(steps: Sequence[Step], qubits: tuple[int, ...]) -> Step:
    factors = tuple((step.matrix, tuple(map(qubits.index, step.qubits))) for step in steps)
    return Step(_in_turn(factors, len(qubits)), qubits, tuple(angle for step in steps for angle in step.angles))


@functools.lru_cache(maxsize=256)
def _traced(unitary: Matrix, final: bool, one_excitation: bool) -> Matrix:
    """What `unitary` does to the other qubits, if its highest qubit starts at 0 and is then discarded."""
    half = unitary.shape[0] // 2
    stay, jump = (
        _nonzero({key: term[first : first + half, :half] for key, term in unitary.terms.items()}) for first in (0, half)
    )
    only_loses = half == 2 and not any(term[1].any() or term[0, 0] for term in jump.values())
    if final or (one_excitation and only_loses):
        return Matrix(stay, unitary.rates, lossy=True)
    return Matrix(_superoperator(stay, jump), unitary.rates, channel=True)


def without_ancilla(steps: Sequence[Step], ancilla: int, *, final: bool, one_excitation: bool) -> list[Step] | None:
    """Replace each use of the ancilla, from one reset to the next, by its channel on the other qubits.

    Parameters
    ----------
    steps
        The circuit.
    ancilla
        The qubit to remove, which is the last.
    final
        Whether no shot in which the ancilla fired can be valid. Only the no-jump branch is then kept.
    one_excitation
        Whether valid shots need the circuit's one excitation. A branch that loses it is then dropped too.

    Returns
    -------
    The steps, or None if the ancilla must stay, because a use spans more than two other qubits or is not unitary.
    """
    kept: list[Step] = []
    use: list[Step] = []
    for step in [*steps, Step(RESET, (ancilla,))]:
        ends = step.matrix is RESET and step.qubits == (ancilla,)
        if not ends:
            (use if use or ancilla in step.qubits else kept).append(step)
        if use and (final or ends):
            end = max(number for number, part in enumerate(use, 1) if ancilla in part.qubits)
            others = tuple(dict.fromkeys(q for part in use[:end] for q in part.qubits if q != ancilla))
            angles = sum(len(part.angles) for part in use[:end])
            if len(others) > 2 or angles > 2 * _MOST_ANGLES or any(part.matrix.channel for part in use[:end]):
                return None
            if others:
                whole = _joined(use[:end], (*others, ancilla))
                kept.append(Step(_traced(whole.matrix, final, one_excitation), others, whole.angles))
            kept += use[end:]
            use = []
    return kept


def fused(steps: Iterable[Step]) -> list[Step]:
    """Join neighbours on the same qubits, since each step costs a pass over the whole density matrix.

    As in Aer's own fusion no step gets wider, and a lossy step stays apart.
    """
    groups: list[list[Step]] = []
    spans: list[tuple[int, ...]] = []
    last: dict[int, int] = {}

    def fits(group: list[Step], other: list[Step]) -> bool:
        angles = [sum(len(step.angles) for step in part) for part in (group, other)]
        return not (group[0].matrix.lossy or other[0].matrix.lossy) and (sum(angles) <= _MOST_ANGLES or 0 in angles)

    for step in steps:
        before = {last.get(qubit, -1) for qubit in step.qubits}
        if len(before) == 1 and -1 not in before and fits(groups[index := min(before)], [step]):
            groups[index].append(step)
            continue
        group = [step]
        for index in before - {-1}:
            if len(spans[index]) == 1 and fits(groups[index], group):
                group, groups[index] = groups[index] + group, []
        last.update(dict.fromkeys(step.qubits, len(groups)))
        groups.append(group)
        spans.append(step.qubits)
    return [_joined(group, span) if group[1:] else group[0] for group, span in zip(groups, spans, strict=True) if group]


def reached(states: set[int], steps: Iterable[Step]) -> set[int]:
    """The basis states that can be occupied after `steps`, at any angles, if only `states` are before them."""
    for matrix, qubits, _ in steps:
        spread = [sum((local >> k & 1) << q for k, q in enumerate(qubits)) for local in range(2 ** len(qubits))]
        states = {
            state & ~spread[-1] | spread[local]
            for state in states
            for local in matrix.successors[spread.index(state & spread[-1])]
        }
    return states
