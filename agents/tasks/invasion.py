"""The invasion game."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amplearn.agents.tasks.base import LOST, MAX_ENTRIES, Outcome, Script, Spaces, Task
from amplearn.core.checks import Booleans, Integers, Seed, count, indices, number, sizes
from amplearn.core.errors import InputError


@dataclass(kw_only=True)
class Invasion(Task):
    """The invasion game: a random sign is shown, and the action that matches it earns a reward.

    Parameters
    ----------
    size
        The number of signs.
    actions
        The number of actions, by default as many as signs.
    answers
        The right action for each sign, such as 0,0 for two that share one. By default sign s calls for action s,
        modulo the number of actions.
    flip
        The rule changes after every so many trials: each sign then calls for the next action.
    late
        The last sign is held back for this many trials.
    distractors
        Sizes of further features of a percept, such as a colour. They are random and mean nothing.
    prize
        What a paid action earns.
    penalty
        What an unpaid action costs.
    pay_right
        The probability that the right action is paid.
    pay_wrong
        The probability that a wrong action is paid.
    noise
        The standard deviation of normal noise on every reward.
    """

    size: int = 2
    actions: int | None = None
    answers: Sequence[int] | None = None
    flip: int | None = None
    late: int = 0
    distractors: tuple[int, ...] = ()
    prize: float = 1.0
    penalty: float = 0.0
    pay_right: float = 1.0
    pay_wrong: float = 0.0
    noise: float = 0.0

    _derived = "_actions", "_variants", "_answers"

    def __post_init__(self) -> None:
        count("size", self.size, minimum=2 if self.actions is None or self.late else 1)
        self._actions = count("actions", self.size if self.actions is None else self.actions, minimum=2)
        self.distractors = sizes("distractors", self.distractors)
        count("The number of percepts x actions", self.spaces.percepts * self._actions, maximum=MAX_ENTRIES)
        self._variants = self.spaces.percepts // self.size
        answers = np.arange(self.size) % self._actions if self.answers is None else self.answers
        self._answers = indices("answers", answers, self._actions)
        if self._answers.shape != (self.size,):
            raise InputError(f"answers must list one action for each of the {self.size} signs. Or change size.")
        if self.flip is not None:
            count("flip", self.flip)
        count("late", self.late, minimum=0)
        for name in "prize", "penalty", "noise":
            number(name, getattr(self, name), 0)
        number("pay_wrong", self.pay_wrong, 0, number("pay_right", self.pay_right, 0, 1))

    @property
    def spaces(self) -> Spaces:
        return Spaces((self.size, *self.distractors), (self._actions,))

    def reset(self, agents: int, seed: Seed = None) -> None:
        super().reset(agents, seed)
        self._trial = 0
        self._show()

    def _draw(self, trial: int | Integers, shape: tuple[int, ...]) -> tuple[Integers, Integers]:
        """The percepts of a trial, or of a column of trials, and their right actions."""
        percept = self.rng.integers((self.size - (trial < self.late)) * self._variants, size=shape)
        answer = self._answers.take(percept // self._variants)
        return percept, (answer + trial // self.flip) % self._actions if self.flip else answer

    def _show(self) -> None:
        self.percept, self._answer = self._draw(self._trial, (self.agents,))

    def right(self) -> Booleans:
        right: Booleans = np.arange(self._actions)[:, None] == self._answer
        return right.T

    def step(self, action: Integers) -> Outcome:
        paid = action == self._answer
        if self.pay_right < 1 or self.pay_wrong > 0:
            paid = self.rng.random(self.agents) < np.where(paid, self.pay_right, self.pay_wrong)
        reward = np.array([0.0 - self.penalty, self.prize]).take(paid)
        if self.noise:
            reward += self.rng.normal(0, self.noise, self.agents)
        reward[action == LOST] = 0
        self._trial += 1
        self._show()
        return Outcome(reward)

    def script(self, trials: int) -> Script | None:
        """Draw the next `trials` at once, as that many steps would. None if the rewards are random."""
        if self.pay_right < 1 or self.pay_wrong > 0 or self.noise:
            return None
        percept, answer = self._draw(self._trial + 1 + np.arange(trials)[:, None], (trials, self.agents))
        shown = np.vstack([self.percept, percept[:-1]])
        right = np.vstack([self._answer, answer[:-1]])[..., None] == np.arange(self._actions)
        self.percept, self._answer, self._trial = percept[-1], answer[-1], self._trial + trials
        return Script(shown, np.where(right, self.prize, 0.0 - self.penalty), right)
