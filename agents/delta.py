"""The delta rule: the classical learner that the Grover learner is compared with."""

from dataclasses import dataclass

import numpy as np

from amplearn.agents.base import Agent, Decision
from amplearn.agents.choice.parts import delta_rule, power_utility, sharpness, softmax
from amplearn.agents.runner import Runner
from amplearn.agents.tasks.base import Outcome, Spaces
from amplearn.backends.base import pick
from amplearn.core.checks import Booleans, Integers, Seed, number


@dataclass(kw_only=True)
class Delta(Agent):
    """The delta rule (pvl-delta-tic): V_a += rate (u - V_a) and P = softmax((3^consistency - 1) V), for each percept.

    Parameters
    ----------
    rate
        The learning rate.
    alpha
        The exponent of utility: u = x^alpha for a reward x >= 0, and -loss_weight |x|^alpha otherwise.
    consistency
        How strongly the better action is preferred. 0 chooses at random.
    loss_weight
        How much more a loss weighs than a gain.
    """

    rate: float = 0.1
    alpha: float = 0.5
    consistency: float = 2.0
    loss_weight: float = 3.0

    def __post_init__(self) -> None:
        number("rate", self.rate, 0, 1)
        number("alpha", self.alpha, 0, 2)
        number("consistency", self.consistency, 0, 20)
        number("loss_weight", self.loss_weight, 0)

    def reset(self, spaces: Spaces, agents: int, runner: Runner | None = None, seed: Seed = None) -> None:
        super().reset(spaces, agents, runner, seed)
        self.values = np.zeros((agents, spaces.percepts, spaces.actions))

    def act(self, percept: Integers, allowed: Booleans | None = None) -> Decision:
        self.check_percept(percept)
        values = sharpness(self.consistency) * self.values[self.learner, percept]
        policy = softmax(values if allowed is None else np.where(allowed, values, -np.inf))
        return Decision(pick(policy, self.rng), policy)

    def update(self, percept: Integers, action: Integers, outcome: Outcome) -> None:
        chosen = action[:, None] == np.arange(self.spaces.actions)
        utility = power_utility(outcome.reward[:, None], self.alpha, 1, self.loss_weight)
        self.values[self.learner, percept] = delta_rule(self.values[self.learner, percept], chosen, utility, self.rate)
