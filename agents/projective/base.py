"""What all projective-simulation agents share: the memory, its update, and emotion tags."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amplearn.agents.base import Agent, Decision
from amplearn.agents.projective import clips
from amplearn.agents.projective.memory import GraphMemory, Memory
from amplearn.agents.runner import Runner
from amplearn.agents.tasks.base import LOST, Outcome, Spaces
from amplearn.core.checks import Booleans, Floats, Integers, Seed, count, number, one_of, sizes
from amplearn.core.errors import InputError

EPISODE_FADING = 0.1


@dataclass(kw_only=True)
class ProjectiveAgent(Agent):
    """After each trial W <- max(W - damping (W - 1) + reward x glow, floor). The used edges have a glow of 1.

    Parameters
    ----------
    damping
        The share of each weight's distance from 1 that is forgotten on every trial.
    fading
        The share of an edge's glow that is lost on every trial. By default 0.1 in a task with episodes, where a
        reward has to reach earlier steps, and otherwise 1, which is no glow.
    floor
        The least that a weight can be.
    reflections
        Deliberate up to this many times, until an action comes up that was rewarded when it was last taken.
    """

    damping: float = 0.0
    fading: float | None = None
    floor: float = 0.01
    reflections: int = 1

    def __post_init__(self) -> None:
        number("damping", self.damping, 0, 1)
        number("floor", self.floor, 1e-12, 1)
        count("reflections", self.reflections, maximum=10**12)
        if self.fading is not None:
            number("fading", self.fading, 0, 1)

    def hop_probabilities(self, weights: Floats) -> Floats:
        """The chance that a classical walk takes each of a clip's edges."""
        probabilities: Floats = weights / weights.sum(axis=-1, keepdims=True)
        return probabilities

    def _new_memory(self, agents: int) -> Memory:
        return Memory(self.spaces, agents, self.hop_probabilities)

    def reset(self, spaces: Spaces, agents: int, runner: Runner | None = None, seed: Seed = None) -> None:
        super().reset(spaces, agents, runner, seed)
        self.memory = self._new_memory(agents)
        self.tags = np.zeros((agents, spaces.percepts, spaces.actions), dtype=bool)

    @abstractmethod
    def deliberate(self, percept: Integers, allowed: Booleans | None) -> Decision:
        """Choose, once the percept's clips exist."""

    def act(self, percept: Integers, allowed: Booleans | None = None) -> Decision:
        self.check_percept(percept)
        self.memory.see(percept)
        return self.deliberate(percept, allowed)

    def tagged(self, percept: Integers, allowed: Booleans | None) -> Booleans:
        """The actions that end a reflection: the open ones with a tag or, if there are none, any."""
        tags = self.tags[self.learner, percept] & (True if allowed is None else allowed)
        tagged: Booleans = tags | ~tags.any(axis=-1, keepdims=True)
        return tagged

    def update(self, percept: Integers, action: Integers, outcome: Outcome) -> None:
        default_fading = 1.0 if outcome.done is None else EPISODE_FADING
        fading = default_fading if self.fading is None else self.fading
        self.memory.update(percept, action, outcome, self.rng, damping=self.damping, fading=fading, floor=self.floor)
        if self._reads_tags:
            acted = np.flatnonzero(action != LOST)
            self.tags[acted, percept[acted], action[acted]] = outcome.reward[acted] > 0

    @property
    def _reads_tags(self) -> bool:
        return self.reflections > 1


@dataclass(kw_only=True)
class GraphAgent(ProjectiveAgent):
    """An agent whose memory can have more than two layers.

    Parameters
    ----------
    middle
        The sizes of layers of clips between percepts and actions, each joined to all of the next.
    graph
        Any graph without cycles, as (from, to) pairs. Clips are numbered percepts first and actions last.
    generalise
        "wildcards" adds a clip for what any two percepts have in common. The default is "none".
    """

    middle: tuple[int, ...] = ()
    graph: Sequence[Sequence[int]] | None = None
    generalise: str = "none"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.middle = sizes("middle", self.middle)
        one_of("generalise", self.generalise, "none", "wildcards")
        if bool(self.middle) + (self.graph is not None) + (self.generalise != "none") > 1:
            raise InputError("middle, graph and generalise each set the shape of the memory. Give one of them.")

    def _new_memory(self, agents: int) -> Memory:
        if self.middle:
            graph = clips.layered(self.spaces, self.middle)
        elif self.graph is not None:
            graph = clips.from_edges(self.spaces, self.graph)
        elif self.generalise == "wildcards":
            graph = clips.Wildcards(self.spaces)
        else:
            return super()._new_memory(agents)
        return GraphMemory(graph, agents, self.hop_probabilities)
