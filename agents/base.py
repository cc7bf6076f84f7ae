"""What every agent provides, and the arithmetic of choosing that they share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from amplearn.agents.runner import Runner
from amplearn.agents.tasks.base import LOST, Outcome, Spaces, check_entries
from amplearn.backends.base import pick
from amplearn.core.checks import Booleans, Floats, Integers, Seed, generator
from amplearn.core.errors import InputError


class Decision(NamedTuple):
    """What each learner does on one trial.

    `action` is `LOST` for a lost turn. `policy`, of shape (agents, actions), is the chance that each action had; it
    sums to less than 1 where the turn could be lost. `valid` is the chance of a valid outcome of the circuit, and
    `cost` counts the steps of deliberation. Each of those two is None where it does not apply.
    """

    action: Integers
    policy: Floats
    valid: Floats | None = None
    cost: Floats | None = None

    def within(self, allowed: Booleans | None) -> "Decision":
        """Lose the tries in which noise gave a masked action. The arrays have a second axis, of tries."""
        if allowed is None:
            return self
        kept = np.take_along_axis(allowed, self.action, axis=-1)
        return self._replace(action=np.where(kept, self.action, LOST), policy=self.policy * allowed[:, None])


def restrict(policy: Floats, allowed: Booleans | None) -> Floats:
    """`policy` given an allowed action. It is uniform over those where none of them had a chance."""
    if allowed is None:
        return policy
    kept = (policy + 1e-300) * allowed
    restricted: Floats = kept / np.maximum(kept.sum(axis=-1, keepdims=True), 1e-300)
    return restricted


@dataclass(kw_only=True)
class Agent(ABC):
    """An ensemble of independent learners. The fields are the options, and `reset` makes the state."""

    def reset(self, spaces: Spaces, agents: int, runner: Runner | None = None, seed: Seed = None) -> None:
        """Start `agents` untrained learners, whose problems go to `runner` (by default the exact reference)."""
        check_entries(agents, spaces.percepts * spaces.actions)
        self.spaces = spaces
        self.learner = np.arange(agents)
        self.rng = generator(seed)
        self.runner = runner or Runner(seed=self.rng)

    def check_percept(self, percept: Integers) -> None:
        """Refuse anything but one percept for each learner. NumPy would read a negative one as another."""
        if (
            getattr(percept, "shape", None) != self.learner.shape
            or not 0 <= percept.min() <= percept.max() < self.spaces.percepts
        ):
            raise InputError(
                f"percept must be an array with a number from 0 to {self.spaces.percepts - 1} "
                f"for each of the {len(self.learner)} learners."
            )

    @abstractmethod
    def act(self, percept: Integers, allowed: Booleans | None = None) -> Decision:
        """Choose for each learner's percept, among the actions that `allowed` marks, with one backend call at most."""

    @abstractmethod
    def update(self, percept: Integers, action: Integers, outcome: Outcome) -> None:
        """Learn from what the action, which may be `LOST`, led to."""


@dataclass(kw_only=True)
class Random(Agent):
    """The baseline: every open action is equally likely, and nothing is learnt."""

    def act(self, percept: Integers, allowed: Booleans | None = None) -> Decision:
        self.check_percept(percept)
        policy = restrict(np.full((len(percept), self.spaces.actions), 1 / self.spaces.actions), allowed)
        return Decision(pick(policy, self.rng), policy)

    def update(self, percept: Integers, action: Integers, outcome: Outcome) -> None:
        pass
