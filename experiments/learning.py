"""Train an ensemble of agents on a task."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from amplearn.agents.base import Agent
from amplearn.agents.driver import train_all
from amplearn.agents.plans import Plan, Training
from amplearn.agents.registry import configure
from amplearn.agents.tasks.base import Task
from amplearn.agents.training import EpisodeScores, train
from amplearn.backends import Backend, get_backend
from amplearn.backends.run import Run
from amplearn.core.checks import Seed, generator

_BASELINE_AGENTS, _BASELINE_TRIALS = (10, 50), (1000, 10_000)  # the least and the most


@dataclass(frozen=True)
class Learning(Training):
    """What `learn` returns: the tables of `Training`, the cross-check, and the trained agent."""


def learn(
    agent: str | Agent,
    task: str | Task,
    *,
    agents: int | None = None,
    trials: int | None = None,
    episodes: int | None = None,
    backend: str | Backend = "reference",
    shots: int | None = None,
    seed: Seed = None,
    look_ahead: bool = True,
    **options: Any,
) -> Learning:
    """Train independent learners side by side.

    Parameters
    ----------
    agent, task
        Names, or instances, of which copies are used. An agent that has been trained goes on from what it has learnt.
    agents
        The number of learners: by default 100, or as many as a trained agent has.
    trials, episodes
        How long to run: so many trials, or until every learner has completed so many episodes. The default is 100
        episodes in a task that has them, and otherwise 100 trials.
    backend, shots
        Where the circuits run. Without shots a simulator draws from exact probabilities, and a device takes the
        shots that one valid outcome needs.
    seed
        The same seed gives the same tables.
    look_ahead
        On a device, let one job serve many trials. If false, each trial is a job.
    **options
        Options of the agent or the task.

    Examples
    --------
    >>> run = learn("hopping", "invasion", damping=0.1, seed=1)
    >>> run.curve["efficiency"].iloc[[0, -1]].round(1).tolist()
    [0.5, 1.0]
    """
    run = Run.of(get_backend(backend))
    size = {"agents": agents, "trials": trials, "episodes": episodes}
    plan = Plan.of(agent, task, **size, shots=shots, seed=run.seeded(seed), **options)
    return Learning(**vars(train_all([plan], run, look_ahead=look_ahead)[0]))


def random_baseline(learning: Learning, seed: Seed = None) -> "pd.Series[float] | None":
    """What random actions score in an episode of the same task: steps and total_reward, with their errors.

    They get about half as many turns as the run had. None if that completes no episode, or the task has none.
    """
    if learning.episodes is None:
        return None
    agents = int(np.clip(len(learning.learners) // 2, *_BASELINE_AGENTS))
    trials = int(np.clip(len(learning.curve), *_BASELINE_TRIALS))
    (agent, task), rng, ends = configure("random", learning.task), generator(seed), EpisodeScores(agents)
    agent.reset(task.spaces, agents, seed=rng)
    task.reset(agents, rng)
    loop = train(agent, task)
    for trial in islice(loop, trials):
        ends.add(trial.outcome)
    if not ends.completed.all():
        return None
    # Episodes that fit into a number of trials are shorter than most, so the one that was cut counts too.
    episodes = int(ends.completed.min()) + 1
    while ends.completed.min() < episodes:
        ends.add(next(loop).outcome)
    table = ends.tables(episodes)[0]
    errors = table.filter(like="_error")
    return pd.Series({**table[["steps", "total_reward"]].mean(), **((errors**2).sum() ** 0.5 / episodes)})
