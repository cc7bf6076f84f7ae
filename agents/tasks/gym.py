"""Gymnasium in both directions: its environments as tasks, and amplearn's tasks as environments."""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from amplearn.agents.tasks.base import LOST, MAX_ENTRIES, EpisodicTask, Spaces, Task
from amplearn.core.checks import Booleans, Floats, Integers, Seed, count, indices
from amplearn.core.errors import InputError

MAX_ENVIRONMENTS = 10_000  # each learner has its own, stepped in Python


def _shape(space: gymnasium.Space[Any]) -> tuple[int, ...]:
    """How many values each feature of a discrete space has."""
    match space:
        case spaces.Discrete():
            return (int(space.n),)
        case spaces.MultiDiscrete():
            return tuple(space.nvec.ravel().tolist())
        case spaces.MultiBinary():
            return (2,) * int(np.prod(space.shape))
        case spaces.Tuple():
            return sum(map(_shape, space.spaces), ())
        case spaces.Dict():
            return sum(map(_shape, space.spaces.values()), ())
    raise InputError(
        f"Agents need discrete spaces, but this environment has a {type(space).__name__}. "
        "Wrap it, for example in gymnasium.wrappers.DiscretizeObservation."
    )


def _features(space: gymnasium.Space[Any], value: Any) -> list[int]:
    """An element of `space` as numbers from 0."""
    match space:
        case spaces.Discrete():
            return [int(value) - int(space.start)]
        case spaces.Tuple():
            return [feature for pair in zip(space.spaces, value, strict=True) for feature in _features(*pair)]
        case spaces.Dict():
            return [feature for key, part in space.spaces.items() for feature in _features(part, value[key])]
    return list(np.ravel(value - getattr(space, "start", np.int64(0))))


def _element(space: gymnasium.Space[Any], features: list[int]) -> Any:
    """The element of `space` that the first of `features` stand for. Those are removed from the list."""
    match space:
        case spaces.Discrete():
            return features.pop(0) + int(space.start)
        case spaces.Tuple():
            return tuple(_element(part, features) for part in space.spaces)
        case spaces.Dict():
            return {key: _element(part, features) for key, part in space.spaces.items()}
    values = np.reshape([features.pop(0) for _ in _shape(space)], space.shape or ())
    return (values + getattr(space, "start", 0)).astype(space.dtype)


@dataclass(kw_only=True)
class GymTask(EpisodicTask):
    """A Gymnasium environment with discrete spaces, tuples and dictionaries of them included.

    Parameters
    ----------
    env
        A registered id, which the name gym:ID fills in, or a function that makes an environment.
    env_options
        Keywords for the environment, such as {"is_slippery": false}.
    """

    env: str | Callable[..., gymnasium.Env[Any, Any]] = "FrozenLake-v1"
    env_options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.env_options, Mapping):
            raise InputError('env_options must map names to values, such as {"is_slippery": false}.')
        with self._make() as sample:
            self._observation_space, self._action_space = sample.observation_space, sample.action_space
        self._spaces = Spaces(_shape(self._observation_space), _shape(self._action_space))
        count("The number of percepts x actions", self._spaces.percepts * self._spaces.actions, maximum=MAX_ENTRIES)

    def _make(self) -> gymnasium.Env[Any, Any]:
        make = functools.partial(gymnasium.make, self.env) if isinstance(self.env, str) else self.env
        try:
            return make(**self.env_options)
        except (gymnasium.error.Error, AssertionError, ImportError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"Gymnasium cannot make {self.env} with options {self.env_options}: {error}") from None

    @property
    def spaces(self) -> Spaces:
        return self._spaces

    def _index(self, observations: list[Any]) -> Integers:
        features = np.array([_features(self._observation_space, observation) for observation in observations])
        return np.asarray(np.ravel_multi_index(tuple(features.T), self._spaces.percept_shape))

    def reset(self, agents: int, seed: Seed = None) -> None:
        super().reset(count("agents in Gymnasium environments", agents, maximum=MAX_ENVIRONMENTS), seed)
        self._envs = [self._make() for _ in range(agents)]
        self._observations = [env.reset(seed=int(self.rng.integers(2**63)))[0] for env in self._envs]
        self.percept = self._index(self._observations)

    def move(self, action: Integers) -> tuple[Floats, Booleans]:
        reward, ended = np.zeros(self.agents), np.zeros(self.agents, dtype=bool)
        acting = np.flatnonzero(action != LOST)
        chosen = np.transpose(np.unravel_index(action[acting], self._spaces.action_shape))
        for learner, features in zip(acting.tolist(), chosen.tolist(), strict=True):
            step = self._envs[learner].step(_element(self._action_space, features))
            self._observations[learner], reward[learner], terminated, truncated, _ = step
            ended[learner] = terminated or truncated
        if not np.isfinite(reward).all():
            raise InputError(f"{self.env} gave a reward of NaN or infinity. Wrap it so that rewards are finite.")
        self.percept = self._index(self._observations)
        return reward, ended

    def restart(self, done: Booleans) -> None:
        for learner in np.flatnonzero(done).tolist():
            self._observations[learner] = self._envs[learner].reset()[0]
        self.percept = self._index(self._observations)


class _TaskEnv(gymnasium.Env[Any, Any]):
    """One world of a task."""

    def __init__(self, task: Task) -> None:
        self._task = copy.copy(task)
        shape = task.spaces.percept_shape
        self.observation_space = spaces.Discrete(shape[0]) if len(shape) == 1 else spaces.MultiDiscrete(list(shape))
        self.action_space = spaces.Discrete(task.spaces.actions)

    def _observe(self, percept: Integers) -> tuple[Any, dict[str, Any]]:
        features = np.unravel_index(percept[0], self._task.spaces.percept_shape)
        allowed = self._task.allowed
        mask = np.ones(self._task.spaces.actions) if allowed is None else allowed[0]
        return _element(self.observation_space, list(map(int, features))), {"action_mask": mask.astype(np.int8)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._task.reset(1, self.np_random)
        return self._observe(self._task.percept)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        task = self._task
        reward, done = task.step(indices("action", [action], task.spaces.actions))
        if isinstance(task, EpisodicTask):
            percept, terminated = task.arrival, bool(task.terminal[0])
        else:
            percept, terminated = task.percept, task.allowed is not None and not task.allowed.any()
        observation, info = self._observe(percept)
        return observation, float(reward[0]), terminated, bool(done) and not terminated, info


def make_env(task: Task) -> gymnasium.Env[Any, Any]:
    """A task as a Gymnasium environment, for agents from other libraries.

    A task without episodes goes on for ever: wrap it in `gymnasium.wrappers.TimeLimit`.
    """
    return gymnasium.make(EnvSpec(f"amplearn/{type(task).__name__}-v0", entry_point=functools.partial(_TaskEnv, task)))
