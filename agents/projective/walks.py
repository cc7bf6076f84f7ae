"""Agents that deliberate by a quantum walk under a Hamiltonian made from their weights."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from amplearn.agents.base import Decision
from amplearn.agents.projective.base import GraphAgent, ProjectiveAgent
from amplearn.agents.projective.first_peak import controlled_peak, hopping_peak
from amplearn.agents.projective.memory import GraphMemory
from amplearn.agents.projective.reflection import first_tagged
from amplearn.agents.runner import Runner
from amplearn.agents.tasks.base import LOST, MAX_ENTRIES, Spaces, check_entries
from amplearn.core.checks import Booleans, Floats, Integers, Seed, count, number, one_of, reals
from amplearn.core.errors import InputError
from amplearn.qcircuits import ControlledWalk, GraphWalk, HoppingWalk, Problem

_ZERO = np.zeros(())


def _for_each(name: str, value: ArrayLike, shape: tuple[int, ...], each: str, minimum: float = 0) -> Floats:
    if isinstance(value, str) or (array := reals(name, value, minimum=minimum)).shape not in ((), shape):
        raise InputError(f"{name} must be one number, or one for each {each} ({' x '.join(map(str, shape))}).")
    return array


@dataclass(kw_only=True)
class WalkAgent(ProjectiveAgent):
    """Evolve, measure, and act on the action that is excited.

    Parameters
    ----------
    time
        When to measure: "default", the paper's "first-peak" of the total action probability, or a number.
    couplings
        "weights" puts W into the Hamiltonian, and "sqrt" its square root, which explores more.
    invalid
        After an invalid outcome, "repeat" the walk or "lose" the turn.
    energy
        The energy of an excited clip: one number, or one for each qubit of the walk.
    decay
        The rate at which an excitation is lost, given like energy.
    """

    time: float | str = "default"
    couplings: str = "weights"
    invalid: str = "repeat"
    energy: ArrayLike = 0.0
    decay: ArrayLike = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.time, str):
            one_of("time", self.time, "default", "first-peak")
        else:
            number("time", self.time, 1e-12)
        one_of("couplings", self.couplings, "weights", "sqrt")
        one_of("invalid", self.invalid, "repeat", "lose")

    def reset(self, spaces: Spaces, agents: int, runner: Runner | None = None, seed: Seed = None) -> None:
        super().reset(spaces, agents, runner, seed)
        count("agents x edges x reflections", self.memory.weights.size * self.reflections, maximum=MAX_ENTRIES)

    def _set_qubits(self, qubits: int, each: str) -> None:
        self._energy = _for_each("energy", self.energy, (qubits,), each, minimum=-np.inf)
        self._decay = _for_each("decay", self.decay, (qubits,), each)

    def _couplings(self, present: Booleans) -> Floats:
        return (np.sqrt(self.memory.weights) if self.couplings == "sqrt" else self.memory.weights) * present

    @abstractmethod
    def walk(self, percept: Integers, allowed: Booleans | None = None, time: ArrayLike | None = None) -> Problem:
        """Each learner's problem. The batch shape is (agents,), or that of `time` if it is (..., agents)."""

    @abstractmethod
    def _first_peak(self, percept: Integers, allowed: Booleans | None) -> Floats: ...

    def measurement_time(self, percept: Integers, allowed: Booleans | None) -> Floats | None:
        """When each learner measures. None leaves that to the problem."""
        if self.time == "first-peak":
            return self._first_peak(percept, allowed)
        return None if self.time == "default" else np.full(len(percept), self.time, dtype=np.float64)

    def deliberate(self, percept: Integers, allowed: Booleans | None) -> Decision:
        problem = self.walk(percept, allowed, self.measurement_time(percept, allowed))
        if self._reads_tags:
            problem = problem.take(np.repeat(self.learner, self.reflections))
        measured = self.runner.measure(problem)
        action, valid = measured.action.reshape(len(percept), -1), measured.valid.reshape(len(percept), -1)
        policy = measured.policy.reshape(*valid.shape, -1)
        if self.invalid == "lose":
            action = np.where(self.rng.random(valid.shape) < valid, action, LOST)
            policy = policy * valid[..., None]
        tries = Decision(action, policy, valid).within(allowed)
        if self._reads_tags:
            return first_tagged(tries, self.tagged(percept, allowed))
        return Decision(tries.action[:, 0], tries.policy[:, 0], valid[:, 0])


class _System(NamedTuple):
    """The clips of a hopping walk. `edges` holds couplings, forward rates and backward rates, laid out as `targets`."""

    edges: list[Floats]
    energy: Floats
    decay: Floats
    start: Integers
    targets: Integers
    actions: int

    def _matrix(self, forward: Floats, backward: Floats) -> Floats:
        """Values of the edges in each direction, as (learners, from clip, to clip)."""
        learners, sources, _ = self.edges[0].shape
        clips = sources + self.actions
        check_entries(learners, clips**2)
        place = np.arange(learners)[:, None, None], np.arange(sources)[:, None], self.targets
        matrix = np.zeros((learners, clips + 1, clips + 1))  # the last place takes what stands for no edge
        matrix[place], matrix.mT[place] = forward, backward
        return matrix[:, :clips, :clips]

    def hamiltonian(self) -> Floats:
        matrix = self._matrix(self.edges[0], self.edges[0])
        return matrix + self.energy[..., None] * np.eye(matrix.shape[-1])

    def hopping_walk(self, time: ArrayLike | None) -> HoppingWalk:
        weights, forward, backward = self.edges
        terms = {"energy": self.energy, "decay": self.decay, "forward": forward, "backward": backward}
        return HoppingWalk(weights, self.start, time=time, **terms)

    def graph_walk(self, time: ArrayLike | None) -> GraphWalk:
        weights, forward, backward = self.edges
        couplings, hops = self._matrix(weights, weights), self._matrix(forward, backward)
        actions = weights.shape[1] + np.arange(self.actions)
        return GraphWalk(couplings, self.start, actions, time=time, energy=self.energy, decay=self.decay, hops=hops)


@dataclass(kw_only=True)
class Hopping(GraphAgent, WalkAgent):
    """The hopping walk: one qubit a clip, and one excitation that starts on the percept.

    Parameters
    ----------
    edges
        "all" edges are switched on, or only the "star" of those that the shown percept can reach.
    forward
        The rate of incoherent hops towards the actions: one number, or one for each edge.
    backward
        The rate of incoherent hops away from the actions.
    """

    edges: str = "all"
    forward: ArrayLike = 0.0
    backward: ArrayLike = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("edges", self.edges, "all", "star")

    def reset(self, spaces: Spaces, agents: int, runner: Runner | None = None, seed: Seed = None) -> None:
        super().reset(spaces, agents, runner, seed)
        shape = self.memory.targets.shape
        self._set_qubits(shape[0] + spaces.actions, "clip")
        self._hops = [_for_each(name, getattr(self, name), shape, "edge") for name in ("forward", "backward")]

    def _system(self, percept: Integers, allowed: Booleans | None) -> _System:
        present = self.memory.present(allowed)
        edges = [self._couplings(present), *(rate * present if rate.any() else _ZERO for rate in self._hops)]
        if self.edges == "all":
            return _System(edges, self._energy, self._decay, percept, self.memory.targets, self.spaces.actions)
        # Clips outside the star would be idle qubits, so they are left out.
        sources, targets = self.memory.star(percept)
        actions = len(self.memory.targets) + np.arange(self.spaces.actions)
        clips = np.column_stack([sources, np.tile(actions, (len(percept), 1))])
        edges = [values[self.learner[:, None], sources] if values.ndim else values for values in edges]
        energy, decay = (values[clips] if values.ndim else values for values in (self._energy, self._decay))
        return _System(edges, energy, decay, np.zeros_like(percept), targets, self.spaces.actions)

    def walk(self, percept: Integers, allowed: Booleans | None = None, time: ArrayLike | None = None) -> Problem:
        system = self._system(percept, allowed)
        return system.graph_walk(time) if isinstance(self.memory, GraphMemory) else system.hopping_walk(time)

    def _first_peak(self, percept: Integers, allowed: Booleans | None) -> Floats:
        system = self._system(percept, allowed)
        return hopping_peak(system.hamiltonian(), system.start, system.actions)


@dataclass(kw_only=True)
class Controlled(WalkAgent):
    """The controlled walk: the percept is held in a register, and drives one qubit for each action."""

    def reset(self, spaces: Spaces, agents: int, runner: Runner | None = None, seed: Seed = None) -> None:
        super().reset(spaces, agents, runner, seed)
        self._set_qubits(spaces.actions, "action")

    def walk(self, percept: Integers, allowed: Booleans | None = None, time: ArrayLike | None = None) -> Problem:
        couplings = self._couplings(self.memory.present(allowed))
        return ControlledWalk(couplings, percept, time=time, energy=self._energy, decay=self._decay)

    def _first_peak(self, percept: Integers, allowed: Booleans | None) -> Floats:
        return controlled_peak(self._couplings(self.memory.present(allowed))[self.learner, percept], self._energy)
