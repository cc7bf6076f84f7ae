"""Trotter circuits of the hopping walk: a 2-CZ gate for each edge and sweep, and an ancilla for the jumps."""

import functools
from abc import abstractmethod
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Any, Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import XXPlusYYGate

from amplearn.core.checks import Booleans, Floats, Integers
from amplearn.qcircuits.gates import Slice, jump, jump_angle, slices
from amplearn.qcircuits.hopping.clips import Clips, Features
from amplearn.qcircuits.hopping.product import product_populations
from amplearn.qcircuits.synthesis import Formula, Trotter, ladder
from amplearn.qcircuits.template import Template, packed

_P = Any
_Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class _WalkTemplate(Template[_P]):
    """Terms are ("edge", i, j), ("hop", i, j), and the layers ("energy",) and ("decay",) on all clips."""

    formula: Formula
    size: int
    targets: tuple[int, ...]
    edges: _Pairs
    hops: _Pairs
    features: Features

    @classmethod
    def ladder(
        cls, trotter: Trotter, size: int, targets: tuple[int, ...], edges: _Pairs, hops: _Pairs, features: Features
    ) -> list[Self]:
        """This walk's templates, cheapest first."""
        jumps = len(hops) + size * (Features.UNEVEN_DECAY in features)
        formulas = ladder(trotter, terms=len(edges), jumps=jumps)
        return [cls(formula, size, targets, edges, hops, features) for formula in formulas]

    @property
    def label(self) -> str:
        return f"hopping walk, {self.formula}"

    @property
    def measured(self) -> int:
        return self.size

    @property
    def mixed(self) -> bool:
        return bool(self.features & ~Features.ENERGY & ~Features.EVEN_DECAY)

    @property
    def open(self) -> bool:
        return bool(self.features & ~Features.ENERGY)

    @property
    def one_excitation(self) -> bool:
        return True

    @property
    def jumps_are_final(self) -> bool:
        return self.open and not self.hops

    @property
    def start(self) -> int | None:
        """The clip that starts excited, if it is the same in every row."""
        return None

    @property
    def swapping(self) -> bool:
        """Whether each edge's gate also swaps its clips."""
        return False

    @abstractmethod
    def _clips(self, problem: _P) -> Clips:
        """The problem with its clips in the circuit's order."""

    def build(self) -> QuantumCircuit:
        circuit = QuantumCircuit(self.qubits)
        pieces, distinct, _ = _layout(self)
        angles = {
            piece: vector
            for kind, members in distinct.items()
            for piece, vector in zip(members, self._vectors(kind, len(members)), strict=True)
        }
        place = list(range(self.size))
        self._excite(circuit)
        for piece in pieces:
            kind, *clips = piece.term
            qubits = [place[clip] for clip in clips]
            if kind == "edge":
                self._edge(circuit, angles[piece][0], *qubits)
                if self.swapping and piece.direction:
                    place[clips[0]], place[clips[1]] = qubits[::-1]
            elif kind == "hop":
                jump(circuit, angles[piece][0], *qubits)
            else:
                for angle, qubit in zip(angles[piece], place, strict=True):
                    jump(circuit, angle, qubit) if kind == "decay" else circuit.rz(angle, qubit)
        return circuit

    def _vectors(self, kind: str, pieces: int) -> list[ParameterVector]:
        width = self.size if kind in ("energy", "decay") else 1
        vector = ParameterVector(kind, pieces * width)
        return [vector[first : first + width] for first in range(0, len(vector), width)]

    def _excite(self, circuit: QuantumCircuit) -> None:
        if self.start is None:
            for qubit, angle in enumerate(ParameterVector("start", self.size)):
                circuit.rx(angle, qubit)
        else:
            circuit.x(self.start)
        if Features.EVEN_DECAY in self.features:  # it commutes with the rest, so it runs once, on the excited clip
            for qubit, angle in enumerate(ParameterVector("even_decay", self.size)):
                if self.start in (None, qubit):
                    circuit.append(XXPlusYYGate(angle), [qubit, self.size])
                    if self.mixed:
                        circuit.reset(self.size)

    @staticmethod
    def _edge(circuit: QuantumCircuit, angle: object, first: int, second: int) -> None:
        if len(circuit) == 1 and circuit[0].name == "x":  # on a known state, one CZ does it
            circuit.rx(angle, second)
            circuit.cx(second, first)
        else:
            circuit.append(XXPlusYYGate(angle), [first, second])

    def angles(self, problem: _P) -> dict[str, Floats]:
        clips = self._clips(problem)
        excited = clips.start[:, None] == np.arange(self.size)
        angles = {"start": np.pi * excited, "even_decay": jump_angle(excited * clips.decay * clips.time[:, None])}
        for kind, pieces in _layout(self)[1].items():
            times = clips.time[:, None] * [piece.share for piece in pieces]
            ends = np.array([piece.term[1:] for piece in pieces], dtype=np.int64).T
            if kind == "edge":
                # Half a turn more swaps the clips. The phases that it leaves are a gauge of percepts and actions.
                swaps = np.pi * self.swapping * np.array([piece.direction for piece in pieces])
                angles[kind] = 2 * clips.couplings[:, ends[0], ends[1]] * times + swaps
            elif kind == "hop":
                angles[kind] = jump_angle(clips.hops[:, ends[0], ends[1]] * times)
            elif kind == "decay":
                angles[kind] = jump_angle(clips.decay[:, None] * times[..., None]).reshape(len(times), -1)
            else:
                angles[kind] = (-clips.energy[:, None] * times[..., None]).reshape(len(times), -1)
        return angles

    def bits(self, problem: _P) -> Booleans:
        bits = np.array(_layout(self)[2])[list(self.targets), None] == np.arange(self.size)
        return np.broadcast_to(bits, (*problem.shape, *bits.shape))

    def patterns(self, problem: _P) -> Integers:
        return packed(self.bits(problem))


@functools.lru_cache(maxsize=256)
def _layout(template: _WalkTemplate) -> tuple[list[Slice], dict[str, list[Slice]], list[int]]:
    """The gates in order, the distinct ones by kind (they share angles), and the qubit on which each clip ends."""
    coherent = [*[("energy",)] * (Features.ENERGY in template.features), *(("edge", i, j) for i, j in template.edges)]
    jumps = [*[("decay",)] * (Features.UNEVEN_DECAY in template.features), *(("hop", i, j) for i, j in template.hops)]
    pieces = slices(template.formula, coherent, jumps)
    distinct: dict[str, list[Slice]] = {}
    for piece in dict.fromkeys(pieces):
        distinct.setdefault(piece.term[0], []).append(piece)
    place = list(range(template.size))
    if template.swapping and template.formula.sweeps % 2:  # the actions have crossed to the front
        place = np.roll(place, -len(template.targets)).tolist()
    return pieces, distinct, place


class GraphTemplate(_WalkTemplate):
    """Clip j stays on qubit j, and a device's compiler routes the edges."""

    def _clips(self, problem: _P) -> Clips:
        return problem.clips()

    def predict(self, problem: _P) -> Floats:
        edges, hops = list(combinations(range(self.size), 2)), list(permutations(range(self.size), 2))
        return product_populations(self.formula, problem.clips(), edges, hops)[:, problem.targets]


class LineTemplate(_WalkTemplate):
    """Percepts and then actions on a line, with the shown percept next to the actions.

    With one excitation, a hop fused with a swap is still one 2-CZ gate. So all percepts cross all actions in a sweep
    and cross back in the next, and nothing needs routing.
    """

    @property
    def start(self) -> int:
        return self.targets[0] - 1

    @property
    def swapping(self) -> bool:
        return self.formula.order > 1 or self.formula.steps == 1  # first-order sweeps never cross back

    def _clips(self, problem: _P) -> Clips:
        clips, rows = problem.clips(), np.arange(len(problem.percept))
        order = np.tile(np.arange(self.size), (len(rows), 1))
        order[rows, problem.percept], order[:, self.start] = self.start, problem.percept
        vectors, matrices = (rows[:, None], order), (rows[:, None, None], order[:, :, None], order[:, None])
        return clips._replace(
            couplings=clips.couplings[matrices],
            hops=clips.hops[matrices] if self.hops else clips.hops,
            energy=clips.energy[vectors],
            decay=clips.decay[vectors],
            start=np.full(len(rows), self.start),
        )

    def predict(self, problem: _P) -> Floats:
        """The clips keep their own labels here, and the order of the edges follows the shown percept instead."""
        chances, percepts = np.empty((*problem.shape, problem.actions)), problem.weights.shape[1]
        for shown in np.unique(problem.percept).tolist():
            order = [shown] + [percepts - 1 if percept == shown else percept for percept in range(percepts - 2, -1, -1)]
            edges = [(percept, percepts + action) for percept in order for action in range(problem.actions)]
            hops = [hop for i, j in edges for hop in ((i, j), (j, i))]
            rows = problem.percept == shown
            chances[rows] = product_populations(self.formula, problem.take(rows).clips(), edges, hops)[:, percepts:]
        return chances
