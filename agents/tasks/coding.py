"""Gymnasium's observations, actions and action masks as the flat indices that agents use."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from amplearn.agents.tasks.base import MAX_ENTRIES, Spaces
from amplearn.core.checks import Booleans, count, reals, sizes
from amplearn.core.errors import InputError

DEFAULT_BINS = 6
ACTION_LEVELS = 5  # of each number in a continuous action, from its least to its greatest value
MASK = "action_mask"
_MAX_FEATURES = 64  # NumPy's limit on axes
_UNBOUNDED = 1e9  # many environments write the largest float for no bound
_PROBE_STEPS = 2000

Env = gymnasium.Env[Any, Any]


class _Feature(NamedTuple):
    """One number of a space. It may lie from `least` to `most`, and `size` equal bins divide `low` to `high`."""

    least: float
    most: float
    whole: bool
    boxed: bool
    low: float
    high: float
    size: int

    @classmethod
    def discrete(cls, start: int, size: int, boxed: bool = False) -> "_Feature":
        return cls(start, start + size - 1, True, boxed, start - 0.5, start + size - 0.5, size)


def _parts(space: gymnasium.Space[Any]) -> Iterator[_Feature]:
    """The features of a space. A continuous one has no bins yet."""
    match space:
        case spaces.Discrete():
            yield _Feature.discrete(int(space.start), int(space.n))
        case spaces.MultiDiscrete():
            yield from map(_Feature.discrete, space.start.ravel().tolist(), space.nvec.ravel().tolist())
        case spaces.MultiBinary():
            yield from [_Feature.discrete(0, 2)] * math.prod(space.shape)
        case spaces.Box():
            count("The number of features in a Box", space.low.size, maximum=_MAX_FEATURES)
            whole = space.low.dtype.kind != "f"
            for low, high in zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True):
                if whole and max(-low, high) < _UNBOUNDED:
                    yield _Feature.discrete(int(low), int(high) - int(low) + 1, boxed=True)
                else:  # an observation may be rounded to another precision than its bounds
                    yield _Feature(low - 1e-6 * abs(low), high + 1e-6 * abs(high), whole, True, low, high, 0)
        case spaces.Tuple() | spaces.Dict():
            for part in space.spaces if isinstance(space, spaces.Tuple) else space.spaces.values():
                yield from _parts(part)
        case _:
            raise InputError(
                f"Agents need discrete spaces or a Box, but this environment has a {type(space).__name__}. "
                "Wrap it so that it has one of those."
            )


def _numbers(space: gymnasium.Space[Any], value: Any) -> list[Any]:
    """An element of `space` as one number for each feature."""
    match space:
        case spaces.Tuple():
            return [number for pair in zip(space.spaces, value, strict=True) for number in _numbers(*pair)]
        case spaces.Dict():
            return [number for key, part in space.spaces.items() for number in _numbers(part, value[key])]
    return list(np.ravel(value).tolist())


def _element(space: gymnasium.Space[Any], numbers: Iterator[Any]) -> Any:
    """The element of `space` that the next of `numbers` stand for."""
    match space:
        case spaces.Discrete():
            return next(numbers)
        case spaces.Tuple():
            return tuple(_element(part, numbers) for part in space.spaces)
        case spaces.Dict():
            return {key: _element(part, numbers) for key, part in space.spaces.items()}
    shape = space.shape or ()
    return np.reshape([next(numbers) for _ in range(math.prod(shape))], shape).astype(space.dtype)


def copied(env: Env) -> Env:
    """An environment of one's own, in the state of `env`."""
    try:
        return copy.deepcopy(env)
    except (TypeError, ValueError, copy.Error) as error:
        raise InputError(
            f"{env} is needed more than once, but cannot be copied ({error}). Give a function that makes a new "
            "environment on every call, and bounds for features that have none."
        ) from None


def reset_env(env: Env, seed: int | None = None) -> tuple[Any, Any]:
    """`env.reset`, with a clear refusal of the old Gym interface."""
    try:
        result = env.reset(seed=seed)
    except (AssertionError, TypeError) as error:
        if "reset" not in str(error):
            raise
        result = None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError(
            "The environment's reset must take seed= and options=, and return (observation, info). "
            "This one follows the old Gym interface: update it, or wrap it with the package shimmy."
        )
    return result


def step_env(env: Env, action: Any) -> tuple[Any, Any, Any, Any, Any]:
    """`env.step`, with a clear refusal of the old Gym interface."""
    try:
        observation, reward, terminated, truncated, info = env.step(action)
    except ValueError as error:  # raised here, or by the first wrapper that takes the values apart
        if "values to unpack (expected 5" not in str(error):
            raise
        if "got 4)" not in str(error):
            raise InputError(
                "The environment's step must return (observation, reward, terminated, truncated, info)."
            ) from None
        raise InputError(
            "The environment's step returns four values, as in the old Gym interface. "
            "It must return (observation, reward, terminated, truncated, info)."
        ) from None
    if type(reward) not in (float, int) and (shape := np.asarray(reward).shape):
        raise InputError(f"The environment's reward must be one number, but has shape {shape}.")
    return observation, reward, terminated, truncated, info


class Coding:
    """The map between an environment's spaces and flat percepts and actions.

    Parameters
    ----------
    env
        An environment. If a feature has no bounds, a copy of it is played at random.
    masks, bins, bounds
        As for `GymTask`.
    like
        The spaces of a trained agent, whose bins serve unless others are given.
    """

    def __init__(
        self,
        env: Env,
        masks: bool,
        bins: int | Sequence[int] | None,
        bounds: ArrayLike | None,
        like: Spaces | None = None,
    ) -> None:
        self._masks, self._action_space = masks, env.action_space
        self._observed = seen = env.observation_space
        self._mask_is_observed = (
            masks and isinstance(seen, spaces.Dict) and MASK in seen.spaces and len(seen.spaces) > 1
        )
        if self._mask_is_observed and isinstance(seen, spaces.Dict):
            self._observed = spaces.Dict([(key, part) for key, part in seen.spaces.items() if key != MASK])
        self._mask_is_asked = masks and hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr("action_masks")
        self._plain_percepts = isinstance(seen, spaces.Discrete)
        self._plain_actions = isinstance(env.action_space, spaces.Discrete)
        self._levels = [self._levels_of(feature) for feature in _parts(env.action_space)]
        self._action_shape = tuple(map(len, self._levels))
        self._actions = math.prod(self._action_shape)
        features = list(_parts(self._observed))
        if like is not None and like.bounds and len(like.percept_shape) == len(features):
            known = [size for size, feature in zip(like.percept_shape, features, strict=True) if feature.boxed]
            bins, bounds = known if bins is None else bins, like.bounds if bounds is None else bounds
        self._features = self._binned(env, features, bins, bounds)
        self.bins = [feature.size for feature in self._features if feature.boxed]
        ranges = tuple((feature.low, feature.high) for feature in self._features if feature.boxed)
        self.spaces = Spaces(tuple(feature.size for feature in self._features), self._action_shape, True, ranges)
        name = "The number of percepts x actions" + (", which fewer bins would lower," if ranges else "")
        count(name, self.spaces.percepts * self._actions, maximum=MAX_ENTRIES)

    @staticmethod
    def _levels_of(feature: _Feature) -> Sequence[Any]:
        if feature.size:
            return range(int(feature.least), int(feature.most) + 1)
        if max(-feature.low, feature.high) >= _UNBOUNDED:
            raise InputError("The action space has no bounds to space actions between. Wrap it so that it has.")
        return list(np.linspace(feature.low, feature.high, ACTION_LEVELS))

    def _binned(
        self, env: Env, features: list[_Feature], bins: int | Sequence[int] | None, bounds: ArrayLike | None
    ) -> list[_Feature]:
        boxed = [place for place, feature in enumerate(features) if feature.boxed]
        numbers = [features[place].size or DEFAULT_BINS for place in boxed] if bins is None else sizes("bins", bins)
        if not boxed and (bins is not None or bounds is not None):
            raise InputError("bins and bounds divide the observations of a Box, but this environment has none.")
        if len(numbers) not in (1, len(boxed)):
            raise InputError(f"bins must be one number, or one for each of the {len(boxed)} continuous features.")
        if bounds is None:
            ranges = np.reshape([(features[place].low, features[place].high) for place in boxed], (-1, 2))
            if (unbounded := np.abs(ranges) >= _UNBOUNDED).any():
                ranges = np.where(unbounded, self._ranges_seen(env, features)[boxed], ranges)
        else:
            ranges = np.atleast_2d(reals("bounds", bounds))
            if ranges.shape != (len(boxed), 2) or (ranges[:, 0] > ranges[:, 1]).any():
                raise InputError(f"bounds must list [low, high] for each of the {len(boxed)} continuous features.")
        for place, (low, high), size in zip(boxed, ranges.tolist(), np.broadcast_to(numbers, len(boxed)), strict=True):
            features[place] = features[place]._replace(low=low, high=high if high > low else low + 1, size=int(size))
        return features

    def _ranges_seen(self, env: Env, features: list[_Feature]) -> Any:
        """The central 98% of each feature under random actions, always with one seed. It is even about 0, if across."""
        env, seen, ended = copied(env), [], False
        reset_env(env, 0)
        for action in np.random.default_rng(0).integers(self._actions, size=_PROBE_STEPS).tolist():
            if ended:
                reset_env(env)
            observation, _, terminated, truncated, _ = step_env(env, self.action(action))
            seen.append(self._checked(observation, features))
            ended = terminated or truncated
        low, high = np.quantile(seen, [0.01, 0.99], axis=0)
        across, reach = (low < 0) & (high > 0), np.maximum(-low, high)
        return np.column_stack([np.where(across, -reach, low), np.where(across, reach, high)]).astype(np.float32)

    def _checked(self, observation: Any, features: list[_Feature]) -> list[Any]:
        try:
            numbers = _numbers(self._observed, observation)
            if all(
                feature.least <= number <= feature.most and math.isfinite(number) and not (feature.whole and number % 1)
                for number, feature in zip(numbers, features, strict=True)
            ):
                return numbers
        except (IndexError, KeyError, TypeError, ValueError):
            pass
        raise InputError(
            f"The observation {observation!r} lies outside the environment's observation_space, {self._observed}. "
            "Correct the space, or wrap the environment so that its observations fit."
        )

    def percept(self, observation: Any) -> int:
        """The flat index of an observation. A value beyond the bins' bounds joins the outermost bin."""
        first = self._features[0]
        if self._plain_percepts and isinstance(observation, int | np.integer) and first.low < observation < first.high:
            return int(observation - first.least)
        index = 0
        for number, (*_, low, high, size) in zip(
            self._checked(observation, self._features), self._features, strict=True
        ):
            index = index * size + min(max(int((number - low) / (high - low) * size), 0), size - 1)
        return index

    def action(self, index: int) -> Any:
        """The element of the action space that a flat index stands for."""
        if self._plain_actions:
            return self._levels[0][index]
        places = map(int, np.unravel_index(index, self._action_shape))
        return _element(self._action_space, (levels[place] for levels, place in zip(self._levels, places, strict=True)))

    def allowed(self, env: Env, observation: Any, info: Any, ended: bool = False) -> Booleans | None:
        """The open actions, shape (actions,), or None if the environment gives no mask."""
        mask = info.get(MASK) if self._masks and info else None
        if mask is None and self._mask_is_observed:
            mask = observation[MASK]
        if mask is None and self._mask_is_asked:
            mask = env.get_wrapper_attr("action_masks")()
        if mask is None:
            return None
        shape = self._action_shape
        flat = np.hstack(mask) if isinstance(mask, tuple) else np.ravel(mask)
        allowed: Booleans = flat.astype(bool)
        if len(shape) > 1 and flat.size == sum(shape):  # one mask for each feature of the action
            allowed = np.all(np.meshgrid(*np.split(allowed, np.cumsum(shape[:-1])), indexing="ij"), axis=0).ravel()
        if allowed.size != self._actions:
            raise InputError(f"The action mask has {flat.size} entries, but there are {self._actions} actions.")
        if not (ended or allowed.any()):
            raise InputError("The action mask leaves no action open, in an episode that has not ended.")
        return allowed
