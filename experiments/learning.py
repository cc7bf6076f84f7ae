"""Train an ensemble of agents on a task."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from amplearn.agents.base import Agent
from amplearn.agents.registry import configure, name_of
from amplearn.agents.runner import Runner
from amplearn.agents.tasks.base import MAX_ENTRIES, EpisodicTask, Task
from amplearn.agents.training import EpisodeScores, Trial, TrialScores, late_start, mean_and_error, train
from amplearn.backends import Backend, CrossCheck, get_backend
from amplearn.core.checks import Seed, count, generator, option_values
from amplearn.core.errors import InputError
from amplearn.core.progress import track
from amplearn.qcircuits import Problem

DEFAULT_SIZE = 100  # learners, and trials or episodes
MAX_TRIALS = 10_000_000
MAX_EPISODES = 100_000
MAX_TURNS = 10**10  # agents x trials; the quickest agent takes ten minutes over them
_BASELINE_AGENTS, _BASELINE_TRIALS = (10, 50), (1000, 10_000)  # the least and the most


@dataclass(frozen=True)
class Learning:
    """What `learn` returns. Each column `x_error` is the standard error of `x` over the learners.

    Attributes
    ----------
    curve
        A row for each trial: efficiency (if the task knows the right action), reward, valid, lost and, with
        reflection, cost.
    episodes
        A row for each episode that every learner completed: steps and total_reward. None in a task without them.
    learners
        A row for each learner: its means over the last third of the run.
    check
        The cross-check of all circuits, or None if there were none.
    problem
        The last trial's batch, or None for a classical agent.
    agent, task
        The trained ensemble and its worlds.
    """

    curve: pd.DataFrame
    episodes: pd.DataFrame | None
    learners: pd.DataFrame
    check: CrossCheck | None
    problem: Problem | None
    agent: Agent
    task: Task

    @property
    def summary(self) -> pd.DataFrame:
        """One row: the ensemble's means over the last third of the run."""
        scores = self.learners.drop(columns="learner")
        means = (mean_and_error(name, scores[name].to_numpy()[None]) for name in scores.columns)
        return pd.concat(map(pd.DataFrame, means), axis=1)


@dataclass(frozen=True)
class Plan:
    """A run whose settings have been checked. It is counted in `episodes` if that is not None, else in `trials`."""

    agent: Agent
    task: Task
    agents: int
    trials: int
    episodes: int | None

    @classmethod
    def of(
        cls,
        /,
        agent: str | Agent,
        task: str | Task,
        *,
        agents: int = DEFAULT_SIZE,
        trials: int | None = None,
        episodes: int | None = None,
        **options: Any,
    ) -> "Plan":
        """From the arguments of `learn`. In a run of episodes, `trials` becomes the most that they can take."""
        agent, task = configure(agent, task, **options)
        if trials is not None and episodes is not None:
            raise InputError("Give trials or episodes, not both: each says how long the run is.")
        if isinstance(task, EpisodicTask) and trials is None:
            episodes = count("episodes", DEFAULT_SIZE if episodes is None else episodes, maximum=MAX_EPISODES)
            count("agents x episodes", count("agents", agents) * episodes, maximum=MAX_ENTRIES)
            return cls(agent, task, agents, episodes * task.max_steps, episodes)
        if episodes is not None:
            raise InputError(f"The {name_of(task)} task has no episodes. Give trials instead.")
        trials = count("trials", DEFAULT_SIZE if trials is None else trials, maximum=MAX_TRIALS)
        if trials > task.max_trials:
            raise InputError(f"This {name_of(task)} task ends after {task.max_trials} trials. Ask for no more.")
        count("agents x trials", count("agents", agents) * trials, maximum=MAX_TURNS)
        return cls(agent, task, agents, trials, None)

    def settings(self) -> dict[str, Any]:
        """The names, the size and every option, defaults included."""
        length = {"trials": self.trials} if self.episodes is None else {"episodes": self.episodes}
        names = {"agent": name_of(self.agent), "task": name_of(self.task), "agents": self.agents}
        return names | length | option_values(self.agent) | option_values(self.task)


def _run_trials(loop: Iterator[Trial], trials: int, scores: TrialScores, ends: EpisodeScores) -> None:
    for number, trial in enumerate(track(islice(loop, trials), "Learning", trials)):
        scores.add(trial, late=number >= late_start(trials))
        ends.add(trial.outcome)


def _run_episodes(loop: Iterator[Trial], episodes: int, scores: TrialScores, ends: EpisodeScores) -> None:
    for episode in track(range(episodes), "Learning"):
        while ends.completed.min() <= episode:
            trial = next(loop)
            scores.add(trial, late=(ends.completed >= late_start(episodes)) & (ends.completed < episodes))
            ends.add(trial.outcome)


def _run(plan: Plan, backend: Backend, shots: int | None, seed: Seed) -> Learning:
    agent, task = plan.agent, plan.task
    task_rng, agent_rng, runner_rng = generator(seed).spawn(3)
    runner = Runner(backend, shots=shots, calls=plan.trials, seed=runner_rng)
    agent.reset(task.spaces, plan.agents, runner, agent_rng)
    task.reset(plan.agents, task_rng)
    scores, ends = TrialScores(plan.agents), EpisodeScores(plan.agents)
    if plan.episodes is None:
        _run_trials(train(agent, task), plan.trials, scores, ends)
    else:
        _run_episodes(train(agent, task), plan.episodes, scores, ends)
    curve, learners = scores.tables()
    episodes = None
    if isinstance(task, EpisodicTask):
        episodes, late_episodes = ends.tables(int(ends.completed.min()))
        learners = learners.join(late_episodes)
    learners.insert(0, "learner", learners.index + 1)
    return Learning(curve, episodes, learners, runner.check, runner.problem, agent, task)


def learn(
    agent: str | Agent,
    task: str | Task,
    *,
    agents: int = DEFAULT_SIZE,
    trials: int | None = None,
    episodes: int | None = None,
    backend: str | Backend = "reference",
    shots: int | None = None,
    seed: Seed = None,
    **options: Any,
) -> Learning:
    """Train independent learners side by side, with one backend call a trial.

    Parameters
    ----------
    agent, task
        Names, or instances, of which fresh copies are used.
    agents
        The number of learners.
    trials, episodes
        How long to run: so many trials, or until every learner has completed so many episodes. The default is 100
        episodes in a task that has them, and otherwise 100 trials.
    backend, shots
        Where the circuits run. Without shots a simulator draws from exact probabilities, and a device takes the
        shots that one valid outcome needs.
    seed
        The same seed gives the same tables.
    **options
        Options of the agent or the task.

    Examples
    --------
    >>> run = learn("hopping", "invasion", damping=0.1, seed=1)
    >>> run.curve["efficiency"].iloc[[0, -1]].round(1).tolist()
    [0.5, 1.0]
    """
    plan = Plan.of(agent, task, agents=agents, trials=trials, episodes=episodes, **options)
    backend = get_backend(backend)
    seed = backend.seeded(seed)
    # Later trials can need more shots than the first, so a device prices a whole run on the reference.
    backend.rehearse(lambda stand_in: _run(plan, stand_in, shots, 0))
    return _run(plan, backend, shots, seed)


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
