"""The controlled walk: a percept register that drives a qubit for each action."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from amplearn.core.checks import Booleans, Complexes, Floats, Integers, unit_vectors
from amplearn.core.errors import InputError
from amplearn.qcircuits import gates
from amplearn.qcircuits.distances import IMPOSSIBLE
from amplearn.qcircuits.hopping.clips import Clips, present
from amplearn.qcircuits.hopping.exact import populations, require_resolvable, too_faint
from amplearn.qcircuits.hopping.product import graph_populations
from amplearn.qcircuits.problem import nonzero
from amplearn.qcircuits.synthesis import Formula, Trotter, candidate_formulas
from amplearn.qcircuits.template import Template, packed
from amplearn.qcircuits.walk import Walk, checked_clip, checked_weights

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

_TERMS = ("energy", "decay", "dephasing")
_NODE = 1e-12  # an amplitude this close to a zero of the sine or cosine counts as 0


class ControlledWalk(Walk):
    """A register holds the percept and drives a qubit for each action.

        H = sum_sa |s><s| W_sa (c_a^+ + c_a) + sum_a energy_a c_a^+ c_a

    The jumps are sqrt(decay_a) c_a and sqrt(dephasing_a) c_a^+ c_a. An outcome is valid if exactly one action is
    excited.

    Parameters
    ----------
    weights
        The h-values W, (..., P, A).
    percept
        The shown percept, (...).
    percept_amplitudes
        In place of `percept`: a superposition of percepts, (..., P), which is then measured with the actions.
    time
        When the walk is measured, (...). The default is pi / (2 sqrt(|W_s|^2 + energy^2 / 4)), with the largest
        energy, and for a superposition the largest row of W.
    energy, decay, dephasing
        One number, or one for each action, (..., A).

    Examples
    --------
    >>> ControlledWalk([[3, 1], [1, 1.5]], 0).exact().round(6)
    array([0.767886, 0.001472])
    """

    weights: Floats
    percept: Integers
    percept_amplitudes: Complexes

    def __init__(
        self,
        weights: ArrayLike,
        percept: ArrayLike | None = None,
        *,
        percept_amplitudes: ArrayLike | None = None,
        time: ArrayLike | None = None,
        energy: ArrayLike = 0,
        decay: ArrayLike = 0,
        dephasing: ArrayLike = 0,
    ) -> None:
        matrix = checked_weights("weights", weights)
        percepts, actions = matrix.shape[-2:]
        shown: dict[str, tuple[Any, tuple[int, ...]]]
        if percept is not None and percept_amplitudes is None:
            shown = {"percept": (checked_clip("percept", percept, percepts), ())}
        elif percept is None and percept_amplitudes is not None:
            state = unit_vectors("percept_amplitudes", percept_amplitudes)
            if state.shape[-1] != percepts:
                raise InputError(f"percept_amplitudes has {state.shape[-1]} entries, but weights has {percepts} rows.")
            shown = {"percept_amplitudes": (state, (percepts,))}
        else:
            raise InputError("Give either percept or percept_amplitudes.")
        terms = {"energy": (energy, (actions,)), "decay": (decay, (actions,)), "dephasing": (dephasing, (actions,))}
        self._store_walk(time, terms, weights=(matrix, (percepts, actions)), **shown)

    @property
    def _frequency(self) -> Floats:
        squares = np.einsum("...a,...a->...", self._drives, self._drives).max(axis=-1)
        if nonzero(self.energy):
            squares = squares + (self.energy**2).max(axis=-1) / 4
        return np.asarray(np.sqrt(squares))

    @property
    def actions(self) -> int:
        return int(self.weights.shape[-1])

    @property
    def superposed(self) -> bool:
        """Whether the percept register holds a superposition."""
        return "percept_amplitudes" in self._fields

    @property
    def outcome_shape(self) -> tuple[int, ...]:
        return self.weights.shape[-2:] if self.superposed else (self.actions,)

    def drives(self) -> Floats:
        """The rows of the weights that can act: (..., 1, A) for a known percept, else (..., P, A)."""
        return self._drives

    @functools.cached_property
    def _drives(self) -> Floats:
        if self.superposed:
            return self.weights
        rows = np.take_along_axis(self.weights, self.percept[..., None, None], axis=-2)
        rows.setflags(write=False)
        return rows

    def _qubits_by(self, solve: Callable[[Clips], Floats]) -> tuple[Floats, Floats]:
        """The probabilities of 0 and 1 on each action. Each is a walk on two clips, and its decay a hop back."""
        drives = self.drives()
        couplings, hops = np.zeros((2, drives.size, 2, 2))
        energy, dephasing, decay = np.zeros((3, drives.size, 2))
        couplings[:, 0, 1] = couplings[:, 1, 0] = drives.ravel()
        energy[:, 1], dephasing[:, 1], hops[:, 1, 0], time = (
            np.broadcast_to(field[..., None, :], drives.shape).ravel()
            for field in (self.energy, self.dephasing, self.decay, self.time[..., None])
        )
        levels = solve(Clips(couplings, energy, decay, dephasing, hops, np.zeros(drives.size, np.int64), time))
        return levels[:, 0].reshape(drives.shape), levels[:, 1].reshape(drives.shape)

    def _closed_qubits(self) -> tuple[Floats, Floats]:
        drives, detuning = self.drives(), self.energy[..., None, :] / 2
        frequency = np.sqrt(drives**2 + detuning**2 + 1e-300)
        phase = frequency * self.time[..., None, None]
        require_resolvable(phase)
        sine, cosine = np.sin(phase), np.cos(phase)
        sine[(np.abs(sine) < _NODE) & (phase > 1)] = cosine[np.abs(cosine) < _NODE] = 0
        swing = sine / frequency
        return cosine**2 + (detuning * swing) ** 2, (drives * swing) ** 2

    def _one_excited(self, quiet: Floats, excited: Floats) -> Floats:
        """The outcomes of independent qubits. An action that is certain cannot be divided out, and counts apart."""
        certain = quiet < IMPOSSIBLE
        if some_certain := certain.any():
            quiet = np.where(certain, 1, quiet)
        outcomes: Floats = excited / quiet * quiet.prod(axis=-1, keepdims=True)
        if some_certain:
            outcomes *= certain.sum(axis=-1, keepdims=True) == certain
        if self.superposed:
            outcomes *= gates.squared(self.percept_amplitudes[..., None])
        return outcomes.reshape(*self.shape, outcomes.shape[-2] * self.actions)

    def outcomes(self) -> Floats:
        mixed = present(self.decay, 1) | present(self.dephasing, 1)
        if np.any(mixed):
            quiet, excited = self._qubits_by(functools.partial(populations, percepts=1))
            if not np.all(mixed):
                quiet, excited = np.where(np.asarray(mixed)[..., None, None], (quiet, excited), self._closed_qubits())
        else:
            quiet, excited = self._closed_qubits()
        outcomes = self._one_excited(quiet, excited)
        if outcomes.min(initial=1) < IMPOSSIBLE:  # many actions, each often excited, can make the product underflow
            possible = self._one_excited(np.sign(quiet), np.sign(excited)).any(axis=-1)
            if (possible & (outcomes.sum(axis=-1) < IMPOSSIBLE)).any():
                raise too_faint()
        return outcomes

    def _variants(self) -> Integers:
        variants = np.zeros(self.shape, dtype=np.int64)
        for bit, term in enumerate(_TERMS):
            if nonzero(getattr(self, term)):
                variants += (1 << bit) * present(getattr(self, term), 1)
        return variants

    def _trotter_templates(self, variant: int, trotter: Trotter) -> Sequence[Template[Any]]:
        percepts = self.weights.shape[-2] if self.superposed else 1
        terms = tuple(term for bit, term in enumerate(_TERMS) if variant >> bit & 1)
        if not terms:  # the drives commute, so one step is exact
            trotter = Trotter(order=1, steps=1)
        jumps = self.actions * len(set(terms) - {"energy"})
        formulas = candidate_formulas(trotter, terms=percepts * self.actions, jumps=jumps, one_qubit=True)
        return [ControlledTemplate(formula, percepts, self.actions, terms) for formula in formulas]


@dataclass(frozen=True)
class ControlledTemplate(Template[ControlledWalk]):
    """The qubits of the actions, then the percept register, then an ancilla for the jumps.

    A known percept selects its row of weights classically, and needs no register. A superposed one is loaded without
    its phases, which no outcome can show. `terms` names what acts besides the drives.
    """

    formula: Formula
    percepts: int
    actions: int
    terms: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"controlled walk, {self.formula if self.terms else 'exact'}"

    @property
    def measured(self) -> int:
        return self.actions + gates.qubits_for(self.percepts)

    @property
    def mixed(self) -> bool:
        return "decay" in self.terms or "dephasing" in self.terms

    @property
    def product(self) -> bool:
        return self.percepts == 1

    def build(self) -> "QuantumCircuit":
        from qiskit import QuantumCircuit
        from qiskit.circuit import ParameterVector

        circuit = QuantumCircuit(self.qubits)
        register = range(self.actions, self.measured)
        if register:
            gates.mark(circuit, "preparation")
            gates.load(circuit, register, iter(ParameterVector("percept", 2 ** len(register))))
        pieces, names = _layers(self)
        vectors = {layer: ParameterVector(name, self.actions << len(register)) for layer, name in names.items()}
        single = {"energy": QuantumCircuit.rz, "decay": gates.jump, "dephasing": gates.dephase}
        for position, piece in enumerate(pieces):
            if not position or piece.section != pieces[position - 1].section:
                gates.mark(circuit, piece.section if self.terms else "drive")
            angles = iter(vectors[piece.term, piece.share])
            for action in range(self.actions):
                if piece.term == "drive":
                    gates.multiplex(circuit, "x", register, action, angles, fresh=position == 0)
                else:
                    single[piece.term](circuit, next(angles), action)
        return circuit

    def angles(self, problem: ControlledWalk) -> dict[str, Floats]:
        drives = gates.multiplex_angles(gates.pad(problem.drives().mT)).reshape(len(problem.time), -1)
        rates = {"drive": 2 * drives, "energy": -problem.energy, "decay": problem.decay, "dephasing": problem.dephasing}
        jumps = {"decay": gates.jump_angle, "dephasing": gates.dephasing_angle}
        angles = {"percept": gates.load_angles(gates.squared(problem.percept_amplitudes))} if problem.superposed else {}
        for (kind, share), name in _layers(self)[1].items():
            exposure = rates[kind] * share * problem.time[:, None]
            angles[name] = jumps[kind](exposure) if kind in jumps else exposure
        return angles

    def _bits(self) -> Booleans:
        percept, action = np.divmod(np.arange(self.percepts * self.actions)[:, None], self.actions)
        register = percept >> np.arange(self.measured - self.actions) & 1
        return np.hstack([action == np.arange(self.actions), register == 1])

    def bits(self, problem: ControlledWalk) -> Booleans:
        return np.broadcast_to(self._bits(), (*problem.shape, self.percepts * self.actions, self.measured))

    def patterns(self, problem: ControlledWalk) -> Integers:
        return np.broadcast_to(packed(self._bits()), (*problem.shape, self.percepts * self.actions))

    def predict(self, problem: ControlledWalk) -> Floats:
        solve = functools.partial(graph_populations, self.formula, bipartite=True)
        return problem._one_excited(*problem._qubits_by(solve))

    def wires(self, problem: ControlledWalk) -> list[str]:
        register = (f"percept bit {bit}" for bit in range(self.measured - self.actions))
        return [*(f"action {action}" for action in range(self.actions)), *register]


@functools.lru_cache(maxsize=256)
def _layers(template: ControlledTemplate) -> tuple[list[gates.Slice], dict[tuple[str, float], str]]:
    """Each term on all actions in order, and a parameter name for each distinct (term, share)."""
    coherent = ["energy", "drive"] if "energy" in template.terms else ["drive"]
    pieces = gates.slices(template.formula, coherent, [term for term in template.terms if term != "energy"])
    drives = [place for place, piece in enumerate(pieces) if piece.term == "drive"]
    # Before the first drive nothing is excited, and after the last no outcome shows a phase.
    pieces = pieces[drives[0] : drives[-1] + 1] + [piece for piece in pieces[drives[-1] :] if piece.term == "decay"]
    layers = dict.fromkeys((piece.term, piece.share) for piece in pieces)
    return pieces, {layer: f"{layer[0]}{number}" for number, layer in enumerate(layers)}
