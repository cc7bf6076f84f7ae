"""The multi-armed bandit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amplearn.agents.tasks.base import LOST, Outcome, Script, Spaces, Task
from amplearn.core.checks import Booleans, Floats, Integers, number, reals
from amplearn.core.errors import InputError


@dataclass(kw_only=True)
class Bandit(Task):
    """A bandit: one percept, and a random reward for each arm. The right arms are those of the highest mean.

    Parameters
    ----------
    means
        Each arm's mean reward. Without `noise` an arm pays 1 with that probability, and otherwise 0.
    noise
        If given, rewards are normal with this standard deviation.
    """

    means: Sequence[float] = (0.8, 0.4)
    noise: float | None = None

    _derived = ("_means",)

    def __post_init__(self) -> None:
        means = reals("means", self.means)
        if means.ndim != 1 or means.size < 2:
            raise InputError("means must list the mean reward of two arms or more, such as 0.8,0.4.")
        if self.noise is not None:
            number("noise", self.noise, 0)
        elif means.min() < 0 or means.max() > 1:
            raise InputError("means are probabilities, from 0 to 1. For other rewards give noise too (it may be 0).")
        self._means = np.array([number("means", mean) for mean in means])

    @property
    def spaces(self) -> Spaces:
        return Spaces((1,), self._means.shape)

    def right(self) -> Booleans:
        return np.broadcast_to(self._means == self._means.max(), (self.agents, self._means.size))

    def step(self, action: Integers) -> Outcome:
        return Outcome(np.where(action == LOST, 0.0, self._rewards(self._means[action], (self.agents,))))

    def _rewards(self, mean: Floats, draws: tuple[int, ...]) -> Floats:
        if self.noise is None:
            return (self.rng.random(draws) < mean).astype(np.float64)
        return mean + self.noise * self.rng.standard_normal(draws)

    def script(self, trials: int) -> Script:
        """Draw the next `trials` at once, as that many steps would."""
        reward = self._rewards(self._means, (trials, self.agents, 1))
        return Script(np.zeros(reward.shape[:2], dtype=np.int64), reward, np.broadcast_to(self.right(), reward.shape))
