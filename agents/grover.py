"""The Grover learner of Li et al. (2020), whose every choice is a measurement of its circuit."""

from dataclasses import dataclass

import numpy as np

from amplearn.agents.base import Agent, Decision, restrict
from amplearn.agents.choice.parts import grover_angles, mix_persistence, power_utility, quantum_persistence, softmax
from amplearn.agents.runner import Runner
from amplearn.agents.tasks.base import LOST, Outcome, Spaces
from amplearn.backends.base import pick
from amplearn.core.checks import Booleans, Floats, Integers, Seed, count, number, one_of
from amplearn.core.errors import InputError
from amplearn.qcircuits import GroverChain, GroverUpdate
from amplearn.qcircuits.grover.problem import MAX_ACTIONS, MAX_CHAIN


@dataclass(kw_only=True)
class Grover(Agent):
    """The Grover learner (qsl), with one state for each percept. The defaults are tuned on Iowa scheme 1.

    A trial's circuit prepares the carried state, applies the update that the percept's last reward calls for, and is
    measured. With u = gain_weight x^alpha for a reward x >= 0 and -loss_weight |x|^alpha otherwise, the oracle's angle
    is pi (u cos(pi eta) + b1) and the diffusion's pi (u sin(pi eta) + b2).

    Parameters
    ----------
    eta
        How utility is shared between the two angles.
    b1
        The oracle's angle at zero utility, over pi.
    b2
        The diffusion's angle at zero utility, over pi.
    alpha
        The exponent of utility.
    gain_weight
        The utility of a reward of 1.
    loss_weight
        The negative of the utility of a reward of -1.
    carry
        What the next circuit prepares: the "exact" state, or the "measured" (count + 1/2) / (shots + actions/2).
    chain
        How many updates, up to 4, a circuit applies coherently before the state is prepared afresh.
    """

    eta: float = 0.1
    b1: float = 0.0
    b2: float = 0.5
    alpha: float = 0.5
    gain_weight: float = 0.05
    loss_weight: float = 0.15
    carry: str = "exact"
    chain: int = 1

    def __post_init__(self) -> None:
        for name in "eta", "b1", "b2":
            number(name, getattr(self, name))
        number("alpha", self.alpha, 0, 2)
        number("gain_weight", self.gain_weight, 0)
        number("loss_weight", self.loss_weight, 0)
        one_of("carry", self.carry, "exact", "measured")
        count("chain", self.chain, maximum=MAX_CHAIN)

    def reset(self, spaces: Spaces, agents: int, runner: Runner | None = None, seed: Seed = None) -> None:
        super().reset(spaces, agents, runner, seed)
        count("The Grover learner's number of actions", spaces.actions, minimum=2, maximum=MAX_ACTIONS)
        if self.carry == "measured" and self.runner.shots is None:
            raise InputError("The measured carry is made of counts. Give a number of shots too, such as 1024.")
        self.amplitudes = np.full((agents, spaces.percepts, spaces.actions), spaces.actions**-0.5, dtype=np.complex128)
        # The updates since each state was stored. Angles of 0 change nothing, so they fill the unused places.
        self._waiting = np.zeros((agents, spaces.percepts), dtype=np.int64)
        self._actions = np.zeros((agents, spaces.percepts, self.chain), dtype=np.int64)
        self._angles = np.zeros((2, agents, spaces.percepts, self.chain))

    def _problem(self, percept: Integers) -> GroverUpdate | GroverChain:
        length = self._waiting[self.learner, percept].max()
        amplitudes, actions = self.amplitudes[self.learner, percept], self._actions[self.learner, percept]
        psi1, psi2 = self._angles[:, self.learner, percept]
        if length <= 1:
            return GroverUpdate(amplitudes, actions[:, 0], psi1[:, 0], psi2[:, 0])
        return GroverChain(amplitudes, actions[:, :length], psi1[:, :length], psi2[:, :length])

    def _mix(self, percept: Integers, probabilities: Floats) -> Floats:
        return probabilities

    def _choose(self, percept: Integers, measured: Integers) -> Integers:
        return measured

    def act(self, percept: Integers, allowed: Booleans | None = None) -> Decision:
        self.check_percept(percept)
        problem = self._problem(percept)
        action, policy, valid = self.runner.measure(problem)
        state = problem.updated_amplitudes()
        if self.carry == "measured" and (shots := self.runner.shots):
            counts = policy * (shots * valid[:, None]) + 0.5
            state = np.sqrt(counts / counts.sum(axis=-1, keepdims=True)).astype(np.complex128)
        full = np.flatnonzero(self._waiting[self.learner, percept] == self.chain)
        self.amplitudes[full, percept[full]] = state[full]
        self._waiting[full, percept[full]] = self._angles[:, full, percept[full]] = 0
        action, policy = self._choose(percept, action), self._mix(percept, policy)
        if allowed is not None:
            # A state that has settled on an empty deck could take 1e15 shots to show another, so those are not taken.
            again = restrict(self._mix(percept, np.abs(state) ** 2), allowed)
            action = np.where(allowed[self.learner, action] | (action == LOST), action, pick(again, self.rng))
            policy = policy * allowed + again * np.sum(policy * ~allowed, axis=-1, keepdims=True)
        return Decision(action, policy, valid)

    def update(self, percept: Integers, action: Integers, outcome: Outcome) -> None:
        acted = np.flatnonzero(action != LOST)
        shown = percept[acted]
        place = self._waiting[acted, shown]
        utility = power_utility(outcome.reward[acted], self.alpha, self.gain_weight, self.loss_weight)
        self._actions[acted, shown, place] = action[acted]
        self._angles[:, acted, shown, place] = grover_angles(utility, self.eta, self.b1, self.b2)
        self._waiting[acted, shown] += 1


@dataclass(kw_only=True)
class PersistentGrover(Grover):
    """The Grover learner with persistence (qspp): P = weight p + (1 - weight) softmax(S).

    Parameters
    ----------
    persistence_decay
        S is multiplied by this on every trial.
    persistence_gain
        After a gain, the action's S grows by sign(e) (3^|e| - 1), where e is this.
    persistence_loss
        e after a loss.
    weight
        The chance of acting on the circuit's outcome.
    """

    persistence_decay: float = 0.5
    persistence_gain: float = 0.5
    persistence_loss: float = -0.5
    weight: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "persistence_decay", "weight":
            number(name, getattr(self, name), 0, 1)
        for name in "persistence_gain", "persistence_loss":
            number(name, getattr(self, name), -10, 10)

    def reset(self, spaces: Spaces, agents: int, runner: Runner | None = None, seed: Seed = None) -> None:
        super().reset(spaces, agents, runner, seed)
        self.persistence = np.zeros(self.amplitudes.shape)

    def _mix(self, percept: Integers, probabilities: Floats) -> Floats:
        return np.asarray(mix_persistence(probabilities, self.persistence[self.learner, percept], self.weight))

    def _choose(self, percept: Integers, measured: Integers) -> Integers:
        habit = pick(softmax(self.persistence[self.learner, percept]), self.rng)
        return np.where(self.rng.random(len(percept)) < self.weight, measured, habit)

    def update(self, percept: Integers, action: Integers, outcome: Outcome) -> None:
        super().update(percept, action, outcome)
        self.persistence[self.learner, percept] = quantum_persistence(
            self.persistence[self.learner, percept],
            action[:, None] == np.arange(self.spaces.actions),
            outcome.reward[:, None],
            self.persistence_decay,
            self.persistence_gain,
            self.persistence_loss,
        )
