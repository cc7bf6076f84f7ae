"""The combination lock: a task with one rewarded sequence of actions, and an oracle for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from amplearn.agents.tasks.base import EpisodicTask, Spaces
from amplearn.agents.tasks.oracle import Oracle
from amplearn.core.checks import Booleans, Floats, Integers, Seed, count, indices, number
from amplearn.core.errors import InputError

MAX_LENGTH = MAX_DIGITS = 1000


@dataclass(kw_only=True)
class Lock(EpisodicTask):
    """A combination lock: an episode enters one digit a step, and only the whole code is rewarded.

    The percept is the number of digits entered, so nothing shows that a part of the code is right. A lost turn enters
    a wrong digit. Efficiency is the probability of the code's digit. The task offers the hybrid agent an oracle.

    Parameters
    ----------
    length
        The steps of an episode.
    digits
        The number of actions. There are digits^length sequences.
    code
        The rewarded sequence, such as 1,0,1,1. By default 1, 2, 3 and so on, modulo digits.
    prize
        What the code earns, on its last step.
    """

    length: int = 4
    digits: int = 2
    code: Sequence[int] | None = None
    prize: float = 1.0
    max_steps: int = field(init=False, repr=False)

    _derived = "max_steps", "_code", "_oracle"

    def __post_init__(self) -> None:
        self.max_steps = count("length", self.length, maximum=MAX_LENGTH)
        count("digits", self.digits, minimum=2, maximum=MAX_DIGITS)
        number("prize", self.prize, 1e-300)
        code = np.arange(1, self.length + 1) % self.digits if self.code is None else self.code
        self._code = np.atleast_1d(indices("code", code, self.digits))
        if self._code.shape != (self.length,):
            raise InputError(f"code must list one digit for each of the {self.length} steps. Or change length.")
        self._oracle = Oracle([self._code], self.digits)

    @property
    def spaces(self) -> Spaces:
        return Spaces((self.length,), (self.digits,), oracle=self._oracle)

    def reset(self, agents: int, seed: Seed = None) -> None:
        super().reset(agents, seed)
        self._matching = np.ones(agents, dtype=bool)

    def right(self) -> Booleans:
        return np.asarray(self._code[self.percept, None] == np.arange(self.digits))

    def move(self, action: Integers) -> tuple[Floats, Booleans]:
        self._matching &= action == self._code[self.percept]
        last = self.percept == self.length - 1
        self.percept = np.where(last, self.percept, self.percept + 1)
        return np.where(last & self._matching, float(self.prize), 0.0), last

    def restart(self, done: Booleans) -> None:
        self._matching |= done
        self.percept = np.where(done, 0, self.percept)
