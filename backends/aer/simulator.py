"""Run a circuit on Aer for a batch of angles: as whole vectors, qubit by qubit, or as matrix product states.

A density matrix is held as a vector of twice the qubits, as Aer itself holds it. Qubit q's ket is qubit 2q of that
vector, and its bra is qubit 2q + 1.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from amplearn.backends.aer.engine import Gate, MatrixProductState, evolve, evolve_chains
from amplearn.backends.aer.operators import Matrix, Step
from amplearn.core.checks import Booleans, Complexes, Floats, Integers

Blocks = Sequence[tuple[Sequence[Step], int]]
"""Steps in order, each group with the number of times that it runs."""

_AMPLITUDES = 2**16  # of one register of rows, which then stays in the processor's cache
_ENTRIES = 2**21  # of all the matrices of the rows at hand
_LARGEST_POWER = 256  # amplitudes of a row, for a repeated block to become a matrix


class _Program:
    """Steps laid out on a vector's qubits. Equal gates share their matrices, and alike ones are evaluated together."""

    def __init__(self, steps: Sequence[Step], mixed: bool) -> None:
        places: dict[Matrix, dict[tuple[int, ...], int]] = {}
        gates = []
        for matrix, qubits, angles in _doubled(steps) if mixed else steps:
            seen = places.setdefault(matrix, {})
            gates.append((qubits, matrix, seen.setdefault(angles, len(seen))))
        first = dict(zip(places, itertools.accumulate(map(len, places.values()), initial=0), strict=False))
        self._gates = [(qubits, first[matrix] + number) for qubits, matrix, number in gates]
        self._groups = [(matrix, np.array(list(seen), dtype=np.int64).T) for matrix, seen in places.items()]
        self.entries = sum(matrix.size**2 * numbers.shape[1] for matrix, numbers in self._groups if matrix.rates)

    def __len__(self) -> int:
        return len(self._gates)

    def gates(self, angles: Floats) -> list[Gate]:
        """Each gate with its matrices for (angles, rows): (rows, d, d), or (d, d) if it is fixed or for one row."""
        shape = angles.shape[1:] if angles.shape[1] > 1 else ()
        matrices: list[Complexes] = []
        for matrix, numbers in self._groups:
            if matrix.rates:
                values = matrix.at(angles[numbers].reshape(len(numbers), -1))
                matrices.extend(values.reshape(-1, *shape, matrix.size, matrix.size))
            else:
                matrices.append(matrix.terms[()])
        return [(qubits, matrices[number]) for qubits, number in self._gates]


def _doubled(steps: Sequence[Step]) -> Iterator[Step]:
    for matrix, qubits, angles in steps:
        kets, bras = tuple(2 * qubit for qubit in qubits), tuple(2 * qubit + 1 for qubit in qubits)
        if matrix.channel:
            yield Step(matrix, kets + bras, angles)
        else:
            yield Step(matrix, kets, angles)
            yield Step(matrix.conjugate, bras, angles)


class Vectors:
    """Statevectors or density matrices in full, many rows at a time.

    Parameters
    ----------
    blocks
        The circuit.
    qubits
        Its width. A qubit that is not read must end at 0.
    mixed
        Whether the state is a density matrix.
    """

    def __init__(self, blocks: Blocks, qubits: int, mixed: bool) -> None:
        self._blocks = [(_Program(steps, mixed), repeats) for steps, repeats in blocks if repeats]
        self._mixed, self._qubits, self._size = mixed, qubits, 2 ** (2 * qubits if mixed else qubits)
        entries = sum(program.entries for program, _ in self._blocks)
        amplitudes = self._size**2 if any(self._squares(repeats) for _, repeats in self._blocks) else self._size
        self._most_rows = 2 ** max(min(_AMPLITUDES // amplitudes, _ENTRIES // max(entries, 1)).bit_length() - 1, 0)
        # A register has a fixed cost of about 100 us and 5 us a gate, and a row costs 0.1 us and 6 ns an amplitude.
        gates = sum(len(program) * repeats for program, repeats in self._blocks)
        self._spare_rows = (100 + 5 * gates) / (max(gates, 1) * (0.1 + 0.006 * self._size))

    def _squares(self, repeats: int) -> bool:
        return self._size <= _LARGEST_POWER and 2 * repeats > max(self._size, 2)

    def outcomes(self, angles: Floats, patterns: Integers) -> Floats:
        """The probability of each of the bit `patterns`, (rows, outcomes), for `angles`, (angles, rows)."""
        if self._mixed:
            bits = np.arange(self._qubits)
            patterns = ((np.arange(2**self._qubits)[:, None] >> bits & 1) @ (3 << 2 * bits))[patterns]
        found = np.empty(patterns.shape, dtype=np.complex128)
        first = 0
        while left := len(found) - first:
            rows = min(2 ** (left - 1).bit_length(), self._most_rows)
            if rows - left > self._spare_rows:
                rows //= 2
            used = slice(first, first + min(rows, left))
            states = self._evolve(angles.take(np.arange(first, first + rows), axis=1, mode="clip"))
            found[used] = states[np.arange(used.stop - first)[:, None], patterns[used]]
            first = used.stop
        return np.maximum(found.real, 0) if self._mixed else found.real**2 + found.imag**2

    def _evolve(self, angles: Floats) -> Complexes:
        states = np.zeros((angles.shape[1], self._size), dtype=np.complex128)
        states[:, 0] = 1
        passes = list(self._passes(angles))  # a squared block needs Aer first
        return evolve(states, itertools.chain.from_iterable(passes))

    def _passes(self, angles: Floats) -> Iterator[list[Gate]]:
        for program, repeats in self._blocks:
            gates = program.gates(angles)
            if self._squares(repeats):
                # Aer applies the block's gates to every basis state, and the matrix that they make is then squared.
                basis = np.tile(np.eye(self._size, dtype=np.complex128).ravel(), (angles.shape[1], 1))
                block = evolve(basis, gates).reshape(-1, self._size, self._size).mT
                power = np.ascontiguousarray(np.linalg.matrix_power(block, repeats))
                yield [(range(self._size.bit_length() - 1), power if len(power) > 1 else power[0])]
            else:
                yield from itertools.repeat(gates, repeats)


class Products:
    """A circuit of one-qubit steps. Each qubit of each problem is a row of its own, so the cost is linear in the width.

    The parameters are those of `Vectors`.
    """

    def __init__(self, blocks: Blocks, qubits: int, mixed: bool) -> None:
        wires: list[list[Step]] = [[] for _ in range(qubits)]
        for steps, repeats in blocks:
            for step in list(steps) * repeats:
                (qubit,) = step.qubits
                wires[qubit].append(step)
        alike: dict[tuple[Matrix, ...], list[int]] = {}
        for qubit, wire in enumerate(wires):
            alike.setdefault(tuple(step.matrix for step in wire), []).append(qubit)
        self._groups = []
        for matrices, members in alike.items():
            count = itertools.count()
            steps = [Step(matrix, (0,), tuple(next(count) for _ in matrix.rates)) for matrix in matrices]
            numbers = [[angle for step in wires[qubit] for angle in step.angles] for qubit in members]
            self._groups.append((Vectors([(steps, 1)], 1, mixed), members, np.array(numbers, dtype=np.int64).T))

    def outcomes(self, angles: Floats, bits: Booleans) -> Floats:
        """The probability of each outcome's `bits`, (rows, outcomes, qubits), for `angles`, (angles, rows)."""
        rows, outcomes, qubits = bits.shape
        each = np.empty((qubits, rows, 2))
        for vectors, members, numbers in self._groups:
            both = np.broadcast_to([0, 1], (len(members) * rows, 2))
            each[members] = vectors.outcomes(angles[numbers].reshape(-1, len(both)), both).reshape(-1, rows, 2)
        found = np.ones((rows, outcomes))
        for qubit, probabilities in enumerate(each):
            found *= np.where(bits[..., qubit], probabilities[:, 1:], probabilities[:, :1])
        return found


class Chains:
    """Matrix product states, whose cost is polynomial in the width while the entanglement stays small.

    One excitation on N qubits has bond dimension 2, and its density matrix at most N + 2. The parameters are those of
    `Vectors`, and every qubit is read.
    """

    def __init__(self, blocks: Blocks, qubits: int, mixed: bool) -> None:
        steps = [step for block, repeats in blocks for step in list(block) * repeats]
        # Aer rescales the state, so what lossy steps take is measured: by the norms before and after each run of them.
        runs = [(lossy, list(run)) for lossy, run in itertools.groupby(steps, lambda step: step.matrix.lossy)]
        self._lossy = [number for number, (lossy, _) in enumerate(runs) if lossy]
        self._ends = list(itertools.accumulate(len(list(_doubled(run)) if mixed else run) for _, run in runs))
        self._program = _Program(steps, mixed)
        self._mixed, self._width = mixed, 2 * qubits if mixed else qubits

    def outcomes(self, angles: Floats, bits: Booleans) -> Floats:
        """The probability of each outcome's `bits`, (rows, outcomes, qubits), for `angles`, (angles, rows)."""
        found = np.empty(bits.shape[:2])
        most = max(_AMPLITUDES // (len(self._program) + 10 * self._width * len(self._ends)), 1)
        for first in range(0, len(found), most):
            rows = range(first, min(first + most, len(found)))
            circuits = (self._stretches(angles[:, row : row + 1]) for row in rows)
            for row, states in zip(rows, evolve_chains(self._width, circuits), strict=True):
                found[row] = self._read(states, bits[row])
        return found

    def _stretches(self, angles: Floats) -> list[list[Gate]]:
        gates = self._program.gates(angles)
        return [gates[start:end] for start, end in itertools.pairwise([0, *self._ends])]

    def _read(self, states: list[MatrixProductState], bits: Booleans) -> Floats:
        tensors = [self._tensors(state) for state in states]
        left = np.ones((len(bits), 1), dtype=np.complex128)
        everyone = np.arange(len(bits))
        for tensor, bit in zip(tensors[-1], bits.T.astype(np.intp), strict=True):
            left = (left @ tensor)[bit, everyone]
        found: Floats = np.abs(left[:, 0]) ** (1 if self._mixed else 2)
        if not (self._mixed or self._lossy):
            return found
        norms = [self._norm(chain) for chain in tensors] + [1.0]  # the last stands before the first
        return found / norms[-2] * math.prod(norms[run] / norms[run - 1] for run in self._lossy)

    def _tensors(self, state: MatrixProductState) -> list[Complexes]:
        """For each of the circuit's qubits, its matrices for 0 and 1. Of a density matrix only the diagonal is kept."""
        tensors = state.tensors()
        return list(map(np.matmul, tensors[::2], tensors[1::2])) if self._mixed else tensors

    def _norm(self, tensors: list[Complexes]) -> float:
        """The sum of the probabilities of all outcomes."""
        left = np.ones((1, 1), dtype=np.complex128)
        for tensor in tensors:
            both = left @ tensor if self._mixed else tensor.conj().mT @ left @ tensor
            left = both[0] + both[1]
        return float(abs(left[0, 0]))
