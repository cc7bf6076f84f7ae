"""Gymnasium in both directions: its environments as tasks, and amplearn's tasks as environments."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv
from numpy.typing import ArrayLike

from amplearn.agents.state import Capture, StateError, restore
from amplearn.agents.tasks.base import LOST, EpisodicTask, Layout, Spaces, Task
from amplearn.agents.tasks.coding import Coding, Env, copied, reset_env, step_env
from amplearn.core.checks import Booleans, Floats, Integers, Seed, count, indices
from amplearn.core.errors import InputError

MAX_ENVIRONMENTS = 10_000  # each learner has its own, stepped in Python
_CONSTANT = "P", "spec", "_cached_spec", "_saved_kwargs", "render_mode"  # P is a table of all transitions


def _worlds(env: object, found: dict[int, object]) -> dict[int, object]:
    """Add an environment, and all that it wraps or holds, by identity."""
    found[id(env)] = env
    for held in getattr(env, "__dict__", {}).values():
        if isinstance(held, gymnasium.Env) and id(held) not in found:
            _worlds(held, found)
    return found


@dataclass(kw_only=True)
class GymTask(EpisodicTask):
    """A Gymnasium environment, of which each learner has its own.

    Spaces can be discrete or a Box, and tuples and dictionaries of those. Continuous observations are binned, and each
    number of a continuous action takes five even levels.

    Parameters
    ----------
    env
        A registered id, which the name gym:ID fills in, a function that makes an environment, or one to copy.
    env_options
        Keywords for the environment, such as {"is_slippery": false}.
    masks
        Whether to follow an action_mask in the info or the observation, or a method action_masks.
    bins
        How many equal bins each continuous feature has: one number, or one for each. By default 6, and for a Box of
        integers one for each value.
    bounds
        The [low, high] that the bins of each continuous feature divide. By default the space's own bounds, and where
        it has none, the range that random actions reach.
    """

    env: str | Callable[..., Env] | Env = "FrozenLake-v1"
    env_options: Mapping[str, Any] = field(default_factory=dict)
    masks: bool = True
    bins: int | Sequence[int] | None = None
    bounds: ArrayLike | None = None

    _derived = "_shared", "_coding", "_layout", "_envs"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.env_options, Mapping):
            raise InputError('env_options must map names to values, such as {"is_slippery": false}.')
        if not isinstance(self.masks, bool):
            raise InputError(f"masks must be true or false, but is {self.masks!r}.")
        sample = self._make()
        # A function may hand out one environment, or wrap one. Learners would then share a world, so it is copied.
        self._shared = not isinstance(self.env, str) and bool(_worlds(sample, {}).keys() & _worlds(self._make(), {}))
        sample = copied(sample) if self._shared else sample
        try:
            self._coding = Coding(sample, self.masks, self.bins, self.bounds)
            self._layout = _layout(sample, self._coding.spaces)
        finally:
            sample.close()

    def _make(self) -> Env:
        if isinstance(self.env, gymnasium.Env):
            if self.env_options:
                raise InputError("env_options cannot change an environment that has been made. Give its id instead.")
            return self.env
        make = functools.partial(gymnasium.make, self.env) if isinstance(self.env, str) else self.env
        try:
            env = make(**self.env_options)
        except (gymnasium.error.Error, AssertionError, ImportError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"Gymnasium cannot make {self.env} with options {self.env_options}: {error}") from None
        if not all(hasattr(env, name) for name in ("observation_space", "action_space", "reset", "step", "close")):
            raise InputError(f"{self.env} gave {env!r}, which is no Gymnasium environment with both of its spaces.")
        return env

    def make(self) -> Env:
        """Make an environment that shares nothing with any other.

        Returns
        -------
        gymnasium.Env
        """
        return copied(self._make()) if self._shared else self._make()

    def binned_like(self, trained: Spaces) -> "GymTask":
        """Return this task with the bins of a trained agent's spaces, `trained`, where it has none of its own."""
        if self.spaces == trained or not trained.bounds:
            return self
        with self.make() as sample:
            coding = Coding(sample, self.masks, self.bins, self.bounds, like=trained)
        return replace(self, bins=coding.bins, bounds=coding.spaces.bounds)

    def _separate(self, agents: int) -> Iterator[Env]:
        taken: dict[int, object] = {}
        for _ in range(agents):
            worlds = _worlds(env := self.make(), {})
            yield env if taken.keys().isdisjoint(worlds) else copied(env)  # a function may hand out a few in turn
            taken |= worlds

    @property
    def spaces(self) -> Spaces:
        return self._coding.spaces

    def grid_layout(self) -> Layout | None:
        return self._layout

    def reset(self, agents: int, seed: Seed = None) -> None:
        super().reset(count("agents in Gymnasium environments", agents, maximum=MAX_ENVIRONMENTS), seed)
        self._envs = list(self._separate(agents))
        for learner, env in enumerate(self._envs):
            self._show(learner, *reset_env(env, int(self.rng.integers(2**63))))

    def _show(self, learner: int, observation: Any, info: Any, ended: bool = False) -> None:
        self.percept[learner] = self._coding.percept(observation)
        allowed = self._coding.allowed(self._envs[learner], observation, info, ended)
        if allowed is not None and self.allowed is None:
            self.allowed = np.ones((self.agents, allowed.size), dtype=bool)
        if self.allowed is not None:
            self.allowed[learner] = True if allowed is None else allowed

    def _replace_arrays(self) -> None:
        """Agents and scores may still hold the last percepts and masks."""
        self.percept, self.allowed = self.percept.copy(), None if self.allowed is None else self.allowed.copy()

    def move(self, action: Integers) -> tuple[Floats, Booleans, Booleans]:
        if not LOST <= action.min() <= action.max() < (actions := self._coding.spaces.actions):
            raise InputError(f"Each action must be LOST or lie in 0..{actions - 1}, but they are {action}.")
        self._replace_arrays()
        reward, (terminated, truncated) = np.zeros(self.agents), np.zeros((2, self.agents), dtype=bool)
        for learner, (env, index) in enumerate(zip(self._envs, action.tolist(), strict=True)):
            if index != LOST:
                observation, reward[learner], ends, is_cut, info = step_env(env, self._coding.action(index))
                terminated[learner], truncated[learner] = ends, is_cut
                self._show(learner, observation, info, ends or is_cut)
        if not np.isfinite(reward).all():
            raise InputError(f"{self.env} gave a reward of NaN or infinity. Wrap it so that rewards are finite.")
        return reward, terminated, truncated

    def restart(self, done: Booleans) -> None:
        self._replace_arrays()
        for learner in np.flatnonzero(done).tolist():
            self._show(learner, *reset_env(self._envs[learner]))

    def get_state(self) -> dict[str, Any]:
        """As for `Task`, with the plain attributes of each environment and its wrappers.

        What an environment keeps outside Python, such as a physics engine's bodies, is not included.
        """
        state = super().get_state()
        return state | {"environments": [Capture(foreign=_CONSTANT).value(env, "env") for env in self._envs]}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state({name: value for name, value in state.items() if name != "environments"})
        if len(state.get("environments", ())) != self.agents:
            raise StateError(f"The state does not hold the environments of {self.agents} learners.")
        restore(list(state["environments"]), self._envs, "env", foreign=True)


def _layout(env: Env, known: Spaces) -> Layout | None:
    world = getattr(env, "unwrapped", env)
    if isinstance(world, FrozenLakeEnv):
        layout = Layout.of(
            np.char.replace(np.array(world.desc, dtype=str), "F", "."), [(0, -1), (1, 0), (0, 1), (-1, 0)]
        )
    elif isinstance(world, CliffWalkingEnv):
        cells = np.full(world.shape, ".")
        cells[-1] = ["S", *"H" * (cells.shape[1] - 2), "G"]
        layout = Layout.of(cells, [(-1, 0), (0, 1), (1, 0), (0, -1)])
    else:
        return None
    return layout if (known.percept_shape, known.action_shape) == ((layout.cells.size,), (4,)) else None


class _TaskEnv(gymnasium.Env[Any, Any]):
    """One world of a task."""

    def __init__(self, task: Task) -> None:
        self._task = copy.copy(task)
        self._shape = shape = task.spaces.percept_shape
        self._actions = task.spaces.actions
        self.observation_space = spaces.Discrete(shape[0]) if len(shape) == 1 else spaces.MultiDiscrete(list(shape))
        self.action_space = spaces.Discrete(self._actions)

    def _observe(self, percept: Integers, allowed: Booleans | None) -> tuple[Any, dict[str, Any]]:
        observation = int(percept[0]) if len(self._shape) == 1 else np.array(np.unravel_index(percept[0], self._shape))
        mask = np.ones(self._actions) if allowed is None else allowed[0]
        return observation, {"action_mask": mask.astype(np.int8)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._task.reset(1, self.np_random)
        return self._observe(self._task.percept, self._task.allowed)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        task = self._task
        outcome = task.step(indices("action", [action], self._actions))
        if outcome.arrival is not None and outcome.terminated is not None:
            percept, allowed, terminated = outcome.arrival, outcome.allowed, bool(outcome.terminated[0])
        else:
            percept, allowed = task.percept, task.allowed
            terminated = allowed is not None and not allowed.any()
        observation, info = self._observe(percept, allowed)
        return observation, float(outcome.reward[0]), terminated, bool(outcome.done) and not terminated, info


def make_env(task: Task) -> Env:
    """One world of a task as a Gymnasium environment, for agents from other libraries.

    Parameters
    ----------
    task
        A task without episodes goes on for ever: wrap its environment in `gymnasium.wrappers.TimeLimit`.

    Returns
    -------
    gymnasium.Env
        It reports an episode that was cut off as truncated, and marks the open actions in `info["action_mask"]`.
    """
    return gymnasium.make(EnvSpec(f"amplearn/{type(task).__name__}-v0", entry_point=functools.partial(_TaskEnv, task)))
