"""What every task provides, and what passes between a task and an agent."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from amplearn.agents.state import Stateful, stream
from amplearn.agents.tasks.oracle import Oracle
from amplearn.core.checks import Booleans, Floats, Integers, Seed, count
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
    """All that an agent is told about a task.

    Percepts and actions travel as flat indices, in the order of `numpy.ravel_multi_index`.

    Parameters
    ----------
    percept_shape, action_shape
        How many values each feature of a percept, and of an action, has.
    episodic
        Whether the task has episodes. `EpisodicTask` sets it.
    bounds
        The (low, high) range that the bins of each continuous feature divide.
    oracle
        The quantum access that the task offers to the hybrid agent, if any.

    Examples
    --------
    >>> spaces = Spaces(percept_shape=(2, 3), action_shape=(4,))
    >>> spaces.percepts, spaces.actions
    (6, 4)
    """

    percept_shape: tuple[int, ...]
    action_shape: tuple[int, ...]
    episodic: bool = False
    bounds: tuple[tuple[float, float], ...] = ()
    oracle: Oracle | None = field(default=None, compare=False, repr=False)

    @property
    def percepts(self) -> int:
        """The number of percepts."""
        return math.prod(self.percept_shape)

    @property
    def actions(self) -> int:
        """The number of actions."""
        return math.prod(self.action_shape)


class Outcome(NamedTuple):
    """What a step gave each learner. A task without episodes gives the reward alone.

    Attributes
    ----------
    reward
        Shape (agents,).
    done
        Whether an episode ended, by termination or by truncation. Shape (agents,).
    arrival
        The percept that the step led to, before any new episode began. Shape (agents,).
    terminated
        Whether the episode reached an end of its own, so that no reward can follow. Shape (agents,).
    allowed
        The actions that are open at `arrival`, shape (agents, actions), or None if all are.
    """

    reward: Floats
    done: Booleans | None = None
    arrival: Integers | None = None
    terminated: Booleans | None = None
    allowed: Booleans | None = None


class Script(NamedTuple):
    """The coming trials of a task whose random numbers do not depend on the actions.

    `percept` has the shape (trials, agents). `reward`, for each action, and `right` have (trials, agents, actions).
    """

    percept: Integers
    reward: Floats
    right: Booleans


class Layout(NamedTuple):
    """Where the percepts of a grid world lie, for pictures.

    Attributes
    ----------
    cells
        Shape (rows, columns): "S" start, "G" goal, "#" wall, "H" hole or cliff, "." free.
    percepts
        Each cell's percept. Shape (rows, columns).
    moves
        Each action's (down, right) step. Shape (actions, 2).
    """

    cells: NDArray[np.str_]
    percepts: Integers
    moves: Integers

    @classmethod
    def of(cls, cells: NDArray[np.str_], moves: Any) -> "Layout":
        """The layout whose percepts number the `cells` row by row, with these `moves`."""
        return cls(cells, np.arange(cells.size).reshape(cells.shape), np.array(moves))


@dataclass(kw_only=True)
class Task(Stateful, ABC):
    """An ensemble of independent worlds. The fields are the options, and `reset` makes the state.

    Attributes
    ----------
    percept
        What each learner sees now. Shape (agents,).
    allowed
        The actions that are open to each learner, shape (agents, actions), or None while all are.
    rng
        The generator for all of the task's random numbers.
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
        """Start fresh worlds.

        Parameters
        ----------
        agents
            The number of worlds.
        seed
            The task's random numbers are independent of those of an agent with the same seed.
        """
        check_entries(agents, self.spaces.actions)
        self._mark_started(agents)
        self.rng = stream(seed, "task")
        self.percept: Integers = np.zeros(agents, dtype=np.int64)
        self.allowed: Booleans | None = None

    def right(self) -> Booleans | None:
        """The best actions now. Only the scoring reads them.

        Returns
        -------
        ndarray or None
            Shape (agents, actions), or None if they are unknown.
        """
        return None

    def grid_layout(self) -> Layout | None:
        """Where the percepts lie, if the task is a grid world.

        Returns
        -------
        Layout or None
        """
        return None

    @abstractmethod
    def step(self, action: Integers) -> Outcome:
        """Apply the actions, and move on to the next percept.

        Parameters
        ----------
        action
            Each learner's action, or `LOST`. Shape (agents,).

        Returns
        -------
        Outcome
        """


@dataclass(kw_only=True)
class EpisodicTask(Task):
    """A task whose worlds start again, each in its own time.

    Parameters
    ----------
    max_steps
        An episode is truncated after this many trials, lost turns included.
    """

    max_steps: int = 10_000

    def __init_subclass__(cls) -> None:
        """Mark the `spaces` of a subclass as episodic, so that a task cannot forget to tell its agent."""
        super().__init_subclass__()
        if (own := vars(cls).get("spaces")) is None or "spaces" in cls.__annotations__:
            return

        def spaces(self: EpisodicTask) -> Spaces:
            return dataclasses.replace(own if isinstance(own, Spaces) else own.__get__(self, cls), episodic=True)

        cls.spaces = property(spaces, doc=Task.spaces.__doc__)  # type: ignore[assignment, method-assign]

    def __post_init__(self) -> None:
        count("max_steps", self.max_steps)

    def reset(self, agents: int, seed: Seed = None) -> None:
        super().reset(agents, seed)
        self._steps = np.zeros(agents, dtype=np.int64)

    @abstractmethod
    def move(self, action: Integers) -> tuple[Floats, Booleans] | tuple[Floats, Booleans, Booleans]:
        """Apply the actions, and replace `percept`.

        Parameters
        ----------
        action
            Each learner's action, or `LOST`. Shape (agents,).

        Returns
        -------
        reward, terminated : ndarray
            Shape (agents,) each. A third array may mark episodes that the task truncates by a limit of its own.
        """

    @abstractmethod
    def restart(self, done: Booleans) -> None:
        """Replace `percept`, with a new episode for some learners.

        Parameters
        ----------
        done
            Whose episode has ended. Shape (agents,).
        """

    def step(self, action: Integers) -> Outcome:
        reward, terminated, *truncated = self.move(action)
        self._steps += 1
        done = terminated | (self._steps >= self.max_steps)
        if truncated:
            done |= truncated[0]
        if not done.any():
            return Outcome(reward, done, self.percept, terminated, self.allowed)
        arrival, allowed = self.percept.copy(), None if self.allowed is None else self.allowed.copy()
        self._steps[done] = 0
        self.restart(done)
        return Outcome(reward, done, arrival, terminated, allowed)
