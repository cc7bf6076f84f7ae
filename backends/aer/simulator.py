"""Run a circuit on Aer for a batch of angles: as whole vectors, qubit by qubit, or as matrix product states.

A density matrix is held as a vector of twice the qubits, as Aer itself holds it. Qubit q's ket is qubit 2q of that
vector, and its bra is qubit 2q + 1.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from amplearn.backends.aer.engine import CX, Gate, MatrixProductState, evolve, evolve_chains
from amplearn.backends.aer.operators import Matrix, Step, reached
from amplearn.core.checks import Booleans, Complexes, Floats, Integers

Blocks = Sequence[tuple[Sequence[Step], int]]
"""Steps in order, each group with the number of times that it runs."""

_CX = Matrix({(): CX})
_AMPLITUDES = 2**15  # of one register of rows, which then stays in the processor's cache
_ENTRIES = 2**21  # of all the matrices of the rows at hand
_GATE_ENTRIES = 2**14  # of one gate's matrices, which Aer copies several times
_LARGEST_MATRIX = 256  # rows of the matrix that many gates may become
_CONE = 2**13  # amplitudes, from which a smaller state repays a further call to Aer


class _Program:
    """Steps on a vector's qubits. Equal gates share their matrices, and alike ones are evaluated together.

    `count` is the number of gates. A row's matrices hold `entries` numbers in all, and the `largest` so many.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        places: dict[Matrix, dict[tuple[int, ...], int]] = {}
        gates = []
        for matrix, qubits, angles in steps:
            seen = places.setdefault(matrix, {})
            gates.append((qubits, matrix, seen.setdefault(angles, len(seen))))
        first = dict(zip(places, itertools.accumulate(map(len, places.values()), initial=0), strict=False))
        self._gates = [(qubits, first[matrix] + number) for qubits, matrix, number in gates]
        self._groups = [(matrix, np.array(list(seen), dtype=np.int64).T) for matrix, seen in places.items()]
        self.count = len(gates)
        self.entries = sum(math.prod(m.shape) * numbers.shape[1] for m, numbers in self._groups if m.rates)
        self.largest = max((math.prod(matrix.shape) for matrix in places if matrix.rates), default=1)

    def gates(self, angles: Floats) -> list[Gate]:
        """Each gate with its matrices for (angles, rows): (rows, d, d), or (d, d) if it is fixed or for one row."""
        shape = angles.shape[1:] if angles.shape[1] > 1 else ()
        matrices: list[Complexes] = []
        for matrix, numbers in self._groups:
            if matrix.rates:
                values = matrix.at(angles[numbers].reshape(len(numbers), -1))
                matrices.extend(values.reshape(-1, *shape, *matrix.shape))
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


def _by_difference(steps: Iterable[Step]) -> Iterator[Step]:
    """`_doubled`, but during jumps a CX turns each bra into ket XOR bra. Their matrices are then four times smaller."""
    turned: set[int] = set()
    for step in steps:
        blocks = step.matrix.by_difference if step.matrix.channel and step.angles and step.qubits[1:] else None
        for qubit in step.qubits:
            if (qubit in turned) == (blocks is None):
                turned ^= {qubit}
                yield Step(_CX, (2 * qubit, 2 * qubit + 1))
        for part in _doubled([step]):
            yield part._replace(matrix=blocks) if blocks else part
    yield from (Step(_CX, (2 * qubit, 2 * qubit + 1)) for qubit in sorted(turned))


def _matrices(program: _Program, angles: Floats, size: int, columns: Integers) -> Complexes:
    """Some columns of a program's matrices, (rows, size, size): Aer applies its gates to each of those basis states."""
    rows, room = angles.shape[1], 2 ** (len(columns) - 1).bit_length()
    basis = np.zeros((rows, room, size), dtype=np.complex128)
    basis[:, np.arange(len(columns)), columns] = 1
    found = evolve(basis.reshape(rows, -1), program.gates(angles)).reshape(basis.shape)
    matrices = np.zeros((rows, size, size), dtype=np.complex128)
    matrices[..., columns] = found[:, : len(columns)].mT
    return matrices if rows > 1 else matrices[0]


class _Repeated:
    """A program that runs many times. Aer finds its matrix once, and NumPy squares that."""

    def __init__(self, program: _Program, width: int, repeats: int) -> None:
        self._program, self._width, self._repeats = program, width, repeats
        self.count, self.largest, self.entries = program.count, 4**width, program.entries + 4**width

    def gates(self, angles: Floats) -> list[Gate]:
        once = _matrices(self._program, angles, 2**self._width, np.arange(2**self._width))
        return [(range(self._width), np.linalg.matrix_power(once, self._repeats))]


class _Coherent:
    """Unitary steps on a density matrix. Aer runs them once on each `occupied` ket, which serves the bras too."""

    def __init__(self, steps: Sequence[Step], qubits: int, occupied: set[int]) -> None:
        self._program, self._qubits, self._occupied = _Program(steps), qubits, np.array(sorted(occupied))
        self.count, self.largest, self.entries = len(steps), 4**qubits, self._program.entries + 2 * 4**qubits

    def gates(self, angles: Floats) -> list[Gate]:
        matrices = _matrices(self._program, angles, 2**self._qubits, self._occupied)
        return [(range(0, 2 * self._qubits, 2), matrices), (range(1, 2 * self._qubits, 2), matrices.conj())]


def _parts(blocks: Blocks, qubits: int, mixed: bool) -> Iterator[tuple[_Program | _Repeated | _Coherent, int]]:
    """The circuit in parts, each with its repeats. A part becomes one matrix where that is less work for Aer."""
    width = 2 * qubits if mixed else qubits
    for number, (steps, repeats) in enumerate(blocks):
        if number == 0 and mixed and repeats == 1 and 2**qubits <= _LARGEST_MATRIX:
            occupied, waiting = {0}, list[Step]()
            for channel, group in itertools.groupby(steps, lambda step: step.matrix.channel):
                run = list(group)
                if channel or len(run) < max(2**qubits // 2, 10):
                    waiting += run
                else:
                    occupied = reached(occupied, waiting)
                    yield _Program(_by_difference(waiting)), 1
                    yield _Coherent(run, qubits, occupied), 1
                    occupied, waiting = reached(occupied, run), []
            steps = waiting
        program = _Program(_by_difference(steps) if mixed else steps)
        if 2**width <= _LARGEST_MATRIX and 2 * repeats > max(2**width, 2):
            yield _Repeated(program, width, repeats), 1
        else:
            yield program, repeats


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
        self._parts = list(_parts(blocks, qubits, mixed))
        self._mixed, self._qubits, self._size = mixed, qubits, 2 ** (2 * qubits if mixed else qubits)
        self._repeats = any(repeats > 1 for _, repeats in self._parts)
        most = min(
            _AMPLITUDES // self._size,
            _ENTRIES // sum((part.entries for part, _ in self._parts), 1),
            _GATE_ENTRIES // max((part.largest for part, _ in self._parts), default=1),
        )
        self._most_rows = 2 ** max(most.bit_length() - 1, 0)
        # A register has a fixed cost of about 50 us and 5 us a gate, and a row costs 0.1 us and 6 ns an amplitude.
        gates = sum(part.count * repeats for part, repeats in self._parts)
        self._spare_rows = (50 + 5 * gates) / (max(gates, 1) * (0.1 + 0.006 * self._size))

    def outcomes(self, angles: Floats, patterns: Integers) -> Floats:
        """The probability of each of the bit `patterns`, (rows, outcomes), for `angles`, (angles, rows)."""
        if self._mixed:
            qubits = np.arange(self._qubits)
            patterns = (patterns[..., None] >> qubits & 1) @ (3 << 2 * qubits)  # the ket and the bra agree
        found = np.empty(patterns.shape, dtype=np.complex128)
        first = 0
        while left := len(found) - first:
            rows = min(2 ** (left - 1).bit_length(), self._most_rows)
            if rows - left > self._spare_rows:
                rows //= 2
            used = slice(first, first + rows)
            padded = angles[:, used] if rows <= left else angles.take(range(first, first + rows), axis=1, mode="clip")
            found[used] = self._amplitudes(padded, patterns[used])
            first += min(rows, left)
        return np.maximum(found.real, 0) if self._mixed else found.real**2 + found.imag**2

    def _amplitudes(self, angles: Floats, patterns: Integers) -> Complexes:
        """Run one register. It may hold more rows than `patterns`, to fill a power of two."""
        rows = angles.shape[1]
        passes = [gates for part, repeats in self._parts for gates in [part.gates(angles)] * repeats]
        gates = itertools.chain.from_iterable(passes)
        if self._size >= 64 and rows * self._size >= _CONE and not self._repeats:
            states, patterns = _in_light_cone(list(gates), rows, patterns)
        else:
            states = evolve(_widened(np.ones((rows, 1), dtype=np.complex128), self._size), gates)
        found: Complexes = states[np.arange(len(patterns))[:, None], patterns]
        return found


def _widened(states: Complexes, size: int) -> Complexes:
    """The same states with more qubits above, all at 0."""
    wider = np.zeros((len(states), size), dtype=np.complex128)
    wider[:, : states.shape[1]] = states
    return wider


def _in_light_cone(gates: Sequence[Gate], rows: int, patterns: Integers) -> tuple[Complexes, Integers]:
    """Run `gates` on only the qubits in play, and give the states with the places of `patterns` in them.

    A qubit joins at its first gate. One that is 0 in every pattern is projected onto 0 after its last gate, and leaves.
    """
    read = int(np.bitwise_or.reduce(patterns, axis=None))
    last = {qubit: number for number, (qubits, _) in enumerate(gates) for qubit in qubits}
    states = np.ones((rows, 1), dtype=np.complex128)
    live: list[int] = []
    waiting: list[Gate] = []

    def caught_up() -> Complexes:
        done = evolve(states, waiting) if waiting else states
        waiting.clear()
        return done

    for number, (qubits, matrix) in enumerate(gates):
        if joining := [qubit for qubit in qubits if qubit not in live]:
            live += joining
            states = _widened(caught_up(), 2 ** len(live))
        waiting.append(([live.index(qubit) for qubit in qubits], matrix))
        for qubit in qubits:
            if last[qubit] == number and not read >> qubit & 1:
                states = caught_up().reshape(rows, -1, 2, 2 ** live.index(qubit))[:, :, 0].reshape(rows, -1)
                live.remove(qubit)
    states = caught_up()
    if untouched := [qubit for qubit in range(read.bit_length()) if read >> qubit & 1 and qubit not in live]:
        live += untouched
        states = _widened(states, 2 ** len(live))
    return states, (patterns[..., None] >> np.array(live, dtype=np.int64) & 1) @ (1 << np.arange(len(live)))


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
        self._program = _Program(_doubled(steps) if mixed else steps)
        self._mixed, self._width = mixed, 2 * qubits if mixed else qubits

    def outcomes(self, angles: Floats, bits: Booleans) -> Floats:
        """The probability of each outcome's `bits`, (rows, outcomes, qubits), for `angles`, (angles, rows)."""
        found = np.empty(bits.shape[:2])
        most = max(_AMPLITUDES // (self._program.count + 10 * self._width * len(self._ends)), 1)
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
