"""The learning loop."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from amplearn.agents.base import Agent, Decision
from amplearn.agents.tasks.base import LOST, Outcome, Task
from amplearn.core.checks import Booleans, Floats, Integers


class Trial(NamedTuple):
    """One trial of a whole ensemble. `efficiency` is the chance that a right action had, if the task knows one."""

    percept: Integers
    decision: Decision
    outcome: Outcome
    efficiency: Floats | None


def train(agent: Agent, task: Task) -> Iterator[Trial]:
    """Run one trial after another, for as long as they are asked for. Both arguments must have been reset.

    The agent is handed the percept, the open actions and the outcome. The right action goes into the score alone.
    """
    while True:
        percept, right = task.percept, task.right()
        decision = agent.act(percept, task.allowed)
        outcome = task.step(decision.action)
        agent.update(percept, decision.action, outcome)
        efficiency = None if right is None else np.einsum("na,na->n", decision.policy, right)
        yield Trial(percept, decision, outcome, efficiency)


_BUFFER = 2**15  # numbers a column; few enough to stay in the cache


def late_start(length: int) -> int:
    """Where the last third of `length` trials or episodes starts, counted from 0."""
    return 2 * length // 3


def mean_and_error(name: str, values: Floats) -> dict[str, Floats]:
    """The mean over the last axis and its standard error, which is NaN for a single learner."""
    learners = values.shape[-1]
    error = values.std(axis=-1) / np.sqrt(learners - 1 if learners > 1 else np.nan)
    return {name: values.mean(axis=-1), f"{name}_error": error}


class TrialScores:
    """The ensemble's mean on each trial, and each learner's mean over its late trials."""

    def __init__(self, agents: int) -> None:
        self._shape = max(1, _BUFFER // agents), agents
        self._late = np.zeros(self._shape)
        self._buffers: dict[str, Floats] = {}
        self._filled = 0
        self._blocks: list[dict[str, Floats]] = []
        self._late_sums: dict[str, Floats] = {}
        self._late_trials = np.zeros(agents)

    def add(self, trial: Trial, late: bool | Booleans) -> None:
        """Record one trial. `late` says for which learners it counts as late."""
        decision = trial.decision
        columns = {
            "efficiency": trial.efficiency,
            "reward": trial.outcome.reward,
            "valid": decision.valid,
            "lost": None if decision.valid is None else decision.action == LOST,
            "cost": decision.cost,
        }
        if not self._buffers:
            self._buffers = {name: np.empty(self._shape) for name, values in columns.items() if values is not None}
        for name, buffer in self._buffers.items():
            buffer[self._filled] = columns[name]
        self._late[self._filled] = late
        self._filled += 1
        if self._filled == self._shape[0]:
            self._flush()

    def _flush(self) -> None:
        late = self._late[: self._filled]
        block: dict[str, Floats] = {}
        for name, buffer in self._buffers.items():
            values = buffer[: self._filled]
            block |= mean_and_error(name, values)
            self._late_sums[name] = self._late_sums.get(name, 0) + np.einsum("tn,tn->n", late, values)
        self._late_trials += late.sum(axis=0)
        self._blocks.append(block)
        self._filled = 0

    def tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The curve, with a row for each trial, and the late means, with a row for each learner."""
        self._flush()
        curve = pd.DataFrame(
            {name: np.concatenate([block[name] for block in self._blocks]) for name in self._blocks[0]}
        )
        curve.insert(0, "trial", curve.index + 1)
        learners = pd.DataFrame(self._late_sums).div(self._late_trials, axis=0)
        if "valid" not in curve:  # an agent without circuits has no invalid outcomes
            curve = curve.assign(valid=1.0, valid_error=0.0, lost=0.0, lost_error=0.0)
            learners = learners.assign(valid=1.0, lost=0.0)
        return curve, learners


class EpisodeScores:
    """The length and the total reward of each learner's episodes."""

    def __init__(self, agents: int) -> None:
        self.completed = np.zeros(agents, dtype=np.int64)
        self._running = np.zeros((2, agents))
        self._ended: list[tuple[Integers, Integers, Floats]] = []

    def add(self, outcome: Outcome) -> None:
        """Record one trial, if the task has episodes."""
        reward, done = outcome.reward, outcome.done
        if done is None:
            return
        self._running[0] += 1
        self._running[1] += reward
        if (learner := np.flatnonzero(done)).size:
            self._ended.append((self.completed[learner], learner, self._running[:, learner]))
            self._running[:, learner] = 0
            self.completed[learner] += 1

    def tables(self, episodes: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The first `episodes`, which every learner must have completed, and each learner's late means."""
        scores = np.empty((2, episodes, len(self.completed)))
        for episode, learner, totals in self._ended:
            wanted = episode < episodes
            scores[:, episode[wanted], learner[wanted]] = totals[:, wanted]
        named = dict(zip(("steps", "total_reward"), scores, strict=True))
        table = pd.DataFrame({"episode": np.arange(episodes) + 1})
        for name, values in named.items():
            table = table.assign(**mean_and_error(name, values))
        return table, pd.DataFrame(
            {name: pd.DataFrame(values[late_start(episodes) :]).mean() for name, values in named.items()}
        )
