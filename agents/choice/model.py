"""What a choice model is: parameters with priors, and three functions of one trial."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from amplearn.agents.choice.parts import Value
from amplearn.core.checks import Booleans, Floats, Seed, count, generator, reals
from amplearn.core.errors import InputError, look_up

DECKS = 4
PAYOFF_SCALE = 100
FLOOR = 1e-20  # added to each trial's probability before its logarithm
MAX_PARAMETERS = 32
MAX_SHAPE = 1000

# Values as attributes: `p.rate`, `state.value`.
Named: TypeAlias = Any


class Outcome(NamedTuple):
    """One trial as a model's `learn` sees it.

    Attributes
    ----------
    chosen
        True for the deck that was taken, shape (..., 4).
    gain, loss, net
        The payoffs over the payoff scale of 100, shape (..., 1). `loss` is 0 or more, and `net` is gain - loss.
    """

    chosen: Value
    gain: Value
    loss: Value
    net: Value


def _pair(name: str, value: Any) -> tuple[float, float]:
    pair = reals(name, value)
    if pair.shape != (2,):
        raise InputError(f"{name} must be two numbers, but is {value}.")
    return float(pair[0]), float(pair[1])


@dataclass(frozen=True)
class Parameter:
    """A parameter of a choice model, with the prior (theta - low) / (high - low) ~ Beta(*shape).

    Parameters
    ----------
    name
        A Python identifier.
    low, high
        The bounds. Equal bounds fix the parameter.
    shape
        The Beta prior's two shapes, from 1 to 1,000. (1, 1) is uniform.
    narrow
        The bounds in the narrow set of priors, if they differ.
    period
        The period with which the model repeats in this parameter, if it is an angle.
    meaning
        A few plain words for reports, such as "how fast values are learnt".
    """

    name: str
    low: float
    high: float
    _: KW_ONLY
    shape: tuple[float, float] = (1.0, 1.0)
    narrow: tuple[float, float] | None = field(default=None, compare=False)
    period: float | None = None
    meaning: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        if not self.name.isidentifier():
            raise InputError(f'A parameter\'s name must be a Python identifier, but is "{self.name}".')
        low, high = _pair(f"The range of {self.name}", (self.low, self.high))
        if low > high:
            raise InputError(f"{self.name} has bounds {low:g} to {high:g}. Give the lower one first.")
        shape = _pair(f"The prior's shape for {self.name}", self.shape)
        if min(shape) < 1 or max(shape) > MAX_SHAPE:
            raise InputError(f"The prior's shape for {self.name} is {shape}, but must be from 1 to {MAX_SHAPE}.")
        for name, value in ("low", low), ("high", high), ("shape", shape):
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class Model:
    """A choice model. Its functions use NumPy and `amplearn.agents.choice.parts`, with decks on the last axis.

    Parameters
    ----------
    name
        What tables and commands call it.
    parameters
        Up to 32, in the order of the columns of every parameter array. The functions get them by name, as `p.rate`.
    start
        `start(p)` returns the starting state as a dict. Each deck has its own copy of an entry: give one value, or a
        list of four.
    choose
        `choose(p, state, completed)` returns the probability of each deck after `completed` trials.
    learn
        `learn(p, state, outcome)` returns a dict of the entries of the state that change. Its other entries are
        reported as trial-wise values.
    symmetries
        `symmetries(p)` returns a list of dicts, each a change of parameters that leaves every prediction as it is.
    rugged
        Whether the likelihood has very many narrow peaks, so that search and sampling need far more work.
    """

    name: str
    parameters: Sequence[Parameter]
    _: KW_ONLY
    start: Callable[[Named], Mapping[str, Value]]
    choose: Callable[[Named, Named, Value], Value]
    learn: Callable[[Named, Named, Outcome], Mapping[str, Value]]
    symmetries: Callable[[Named], Sequence[Mapping[str, Value]]] | None = None
    rugged: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", tuple(self.parameters))
        count(f"The number of parameters of {self.name}", len(self.parameters), maximum=MAX_PARAMETERS)
        if len(set(self.names)) < len(self.names):
            raise InputError(f"{self.name} has two parameters of one name. Rename one.")

    def __repr__(self) -> str:
        return f"Model({self.name}: {', '.join(f'{p.name} [{p.low:g}, {p.high:g}]' for p in self.parameters)})"

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names, in the order of the columns of every parameter array."""
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def lower(self) -> Floats:
        """The lower bounds."""
        return np.array([parameter.low for parameter in self.parameters])

    @property
    def upper(self) -> Floats:
        """The upper bounds."""
        return np.array([parameter.high for parameter in self.parameters])

    @property
    def free(self) -> Booleans:
        """Which parameters are not fixed."""
        return self.lower < self.upper

    @property
    def periods(self) -> dict[str, float]:
        """The period of each parameter in which the model repeats."""
        return {parameter.name: parameter.period for parameter in self.parameters if parameter.period}

    def _changed(self, changes: Mapping[str, Mapping[str, Any]]) -> Self:
        parameters = dict(zip(self.names, self.parameters, strict=True))
        for name, change in changes.items():
            parameters[name] = replace(look_up(f"{self.name} parameter", name, parameters), **change)
        return replace(self, parameters=tuple(parameters.values()))

    def with_bounds(self, **bounds: tuple[float, float]) -> Self:
        """This model with other bounds, which are also those of its priors.

        Parameters
        ----------
        **bounds
            (low, high) by name, as in `with_bounds(alpha=(0, 1))`.

        Returns
        -------
        Model
            A changed copy.
        """
        pairs = {name: _pair(f"The range of {name}", pair) for name, pair in bounds.items()}
        return self._changed({name: {"low": low, "high": high} for name, (low, high) in pairs.items()})

    def with_fixed(self, **values: float) -> Self:
        """This model with some parameters fixed. They keep their columns.

        Parameters
        ----------
        **values
            Values by name, as in `with_fixed(alpha=1)`.

        Returns
        -------
        Model
            A changed copy.
        """
        return self.with_bounds(**{name: (value, value) for name, value in values.items()})

    def with_shapes(self, **shapes: tuple[float, float]) -> Self:
        """This model with Beta priors between the bounds.

        Parameters
        ----------
        **shapes
            Two shapes by name, as in `with_shapes(rate=(2, 5))`. (1, 1) is uniform.

        Returns
        -------
        Model
            A changed copy.
        """
        return self._changed({name: {"shape": shape} for name, shape in shapes.items()})

    def narrow(self) -> Self:
        """This model under the narrow set of priors. Bounds that lie outside their narrow range stay as they are.

        Returns
        -------
        Model
            A changed copy.
        """
        overlaps = {p.name: (max(p.low, p.narrow[0]), min(p.high, p.narrow[1])) for p in self.parameters if p.narrow}
        return self.with_bounds(**{name: (low, high) for name, (low, high) in overlaps.items() if low < high})

    def describe(self) -> dict[str, Any]:
        """The name and the priors, as plain data."""
        priors = {p.name: {"low": p.low, "high": p.high, "shape": list(p.shape)} for p in self.parameters}
        return {"name": self.name, "parameters": priors}

    def array(self, parameters: Any) -> Floats:
        """Check parameters, and put them in the model's order.

        Parameters
        ----------
        parameters
            An array (..., k), or a mapping or table by name, from which fixed ones may be left out.

        Returns
        -------
        numpy.ndarray
            Shape (..., k).
        """
        if hasattr(parameters, "keys"):
            missing = [p.name for p in self.parameters if p.name not in parameters and p.low < p.high]
            if missing:
                raise InputError(f"{self.name} needs a value for {', '.join(missing)}.")
            columns = [reals(p.name, parameters.get(p.name, p.low)) for p in self.parameters]
            if len({column.shape for column in columns if column.size != 1}) > 1:
                raise InputError("The parameters have unequal lengths. Give each one value, or the same number.")
            return np.stack(np.broadcast_arrays(*columns), axis=-1)
        values = reals("parameters", parameters)
        if values.shape[-1:] != (len(self.parameters),):
            raise InputError(
                f"parameters has shape {values.shape}, but {self.name} needs {len(self.parameters)} columns: "
                f"{', '.join(self.names)}."
            )
        return values

    def named(self, parameters: Floats) -> Named:
        """Parameters as the `p` that the model's functions take.

        Parameters
        ----------
        parameters
            Parameter sets, shape (..., k).

        Returns
        -------
        object
            With an attribute (..., 1) for each parameter.
        """
        return Names(f"{self.name} parameter", {name: parameters[..., j, None] for j, name in enumerate(self.names)})

    def draw(self, n: int, seed: Seed = None) -> Floats:
        """Draw parameter sets from the prior.

        Parameters
        ----------
        n
            How many.
        seed
            A seed or a generator.

        Returns
        -------
        numpy.ndarray
            Shape (n, k).
        """
        a, b = zip(*(parameter.shape for parameter in self.parameters), strict=True)
        unit = generator(seed).beta(a, b, size=(count("n", n), len(self.parameters)))
        return self.lower + (self.upper - self.lower) * unit

    def contains(self, parameters: Floats) -> Booleans:
        """Which parameter sets lie within the bounds.

        Parameters
        ----------
        parameters
            Parameter sets, shape (..., k).

        Returns
        -------
        numpy.ndarray
            Booleans, shape (...).
        """
        return np.asarray(((self.lower <= parameters) & (parameters <= self.upper)).all(axis=-1))

    def equivalents(self, parameters: Floats) -> Floats:
        """The parameter sets that make the same predictions.

        Parameters
        ----------
        parameters
            Parameter sets, shape (..., k).

        Returns
        -------
        numpy.ndarray
            Shape (m, ..., k), with the given sets first. Each angle takes its least value that is not below its
            lower bound, so some may lie above the bounds.
        """
        changes = self.symmetries(self.named(parameters)) if self.symmetries else []
        images = np.stack([parameters] * (1 + len(changes)))
        for image, change in zip(images[1:], changes, strict=True):
            for name, value in change.items():
                image[..., self.names.index(name), None] = value
        for j, parameter in enumerate(self.parameters):
            if parameter.period:
                images[..., j] -= parameter.period * np.floor((images[..., j] - parameter.low) / parameter.period)
        return images

    def canonical(self, parameters: Floats) -> Floats:
        """Of the equivalent sets within the bounds, the least, comparing parameters in the order of their names.

        For the Grover models that is the least (b1, b2, eta).

        Parameters
        ----------
        parameters
            Parameter sets, shape (..., k).

        Returns
        -------
        numpy.ndarray
            Shape (..., k).
        """
        images = self.equivalents(parameters)
        keys = [images[..., j] for j in np.argsort(self.names)[::-1]]
        least = np.lexsort([*keys, ~self.contains(images)], axis=0)[:1]
        chosen: Floats = np.take_along_axis(images, least[..., None], axis=0)[0]
        return chosen


class Names:
    """Values as attributes. A wrong name in a user's model gets a message that lists the right ones."""

    def __init__(self, kind: str, values: Mapping[str, Value]) -> None:
        self.__kind, self.__values = kind, values

    def __getattr__(self, name: str) -> Value:
        if name.startswith("_"):
            raise AttributeError(name)
        return look_up(self.__kind, name, self.__values)
