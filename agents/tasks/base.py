"""What every task provides."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from amplearn.core.checks import Booleans, Floats, Integers, Seed, count, generator
from amplearn.core.errors import InputError

LOST = -1  # the action of a learner that loses its turn
MAX_AGENTS = 1_000_000
MAX_ENTRIES = 2**26  # learners x percepts x actions, or x edges: half a gigabyte a table


def check_entries(agents: int, each: int) -> None:
    """Refuse an ensemble whose tables would not fit in memory."""
    count("agents", agents, maximum=MAX_AGENTS)
    if agents * each > MAX_ENTRIES:
        raise InputError(
            f"{agents:,} agents with {each:,} weights each pass the limit of {MAX_ENTRIES:,} in all. "
            "Use fewer agents or a smaller task."
        )


@dataclass(frozen=True)
class Spaces:
    """All that an agent is told about a task: how many values each feature of a percept and of an action has.

    Percepts and actions travel as flat indices, in the order of `numpy.ravel_multi_index`.

    >>> spaces = Spaces(percept_shape=(2, 3), action_shape=(4,))
    >>> spaces.percepts, spaces.actions
    (6, 4)
    """

    percept_shape: tuple[int, ...]
    action_shape: tuple[int, ...]

    @property
    def percepts(self) -> int:
        return math.prod(self.percept_shape)

    @property
    def actions(self) -> int:
        return math.prod(self.action_shape)


class Outcome(NamedTuple):
    """What a step gave each learner. `done` marks the end of an episode, and is None in a task without them."""

    reward: Floats
    done: Booleans | None = None


@dataclass(kw_only=True)
class Task(ABC):
    """An ensemble of worlds. The fields are the options, and `reset` makes the state.

    `percept`, of shape (agents,), is what each learner sees now. `allowed`, of shape (agents, actions), marks the
    actions that are open to it, and is None while all are.
    """

    @property
    @abstractmethod
    def spaces(self) -> Spaces:
        """The percepts and actions."""

    @property
    def max_trials(self) -> float:
        """How many trials the task can last."""
        return math.inf

    def reset(self, agents: int, seed: Seed = None) -> None:
        """Start `agents` fresh worlds."""
        check_entries(agents, self.spaces.actions)
        self.agents = agents
        self.rng = generator(seed)
        self.percept: Integers = np.zeros(agents, dtype=np.int64)
        self.allowed: Booleans | None = None

    def right(self) -> Booleans | None:
        """The best actions now, (agents, actions), or None if unknown. Only the scoring reads them."""
        return None

    @abstractmethod
    def step(self, action: Integers) -> Outcome:
        """Apply each learner's action, or `LOST`, and move on to the next percept."""


@dataclass(kw_only=True)
class EpisodicTask(Task):
    """A task whose worlds start again, each in its own time.

    Parameters
    ----------
    max_steps
        An episode is cut off after this many trials, lost turns included.
    """

    max_steps: int = 10_000

    def __post_init__(self) -> None:
        count("max_steps", self.max_steps)

    def reset(self, agents: int, seed: Seed = None) -> None:
        super().reset(agents, seed)
        self._steps = np.zeros(agents, dtype=np.int64)
        self.terminal: Booleans = np.zeros(agents, dtype=bool)  # whether the last step ended an episode by itself
        self.arrival = self.percept  # where the last step led, before any restart

    @abstractmethod
    def move(self, action: Integers) -> tuple[Floats, Booleans]:
        """Replace `percept`, and return the rewards and where an episode has ended."""

    @abstractmethod
    def restart(self, done: Booleans) -> None:
        """Replace `percept`, with a new episode where `done`."""

    def step(self, action: Integers) -> Outcome:
        reward, self.terminal = self.move(action)
        self.arrival = self.percept
        self._steps += 1
        done = self.terminal | (self._steps >= self.max_steps)
        if done.any():
            self._steps[done] = 0
            self.restart(done)
        return Outcome(reward, done)
