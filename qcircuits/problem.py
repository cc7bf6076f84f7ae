"""A problem: a frozen, validated batch of numbers that says what the physics is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from amplearn.core.checks import Floats, Integers
from amplearn.core.errors import InputError
from amplearn.qcircuits.distances import outcome_distance, policy_distance
from amplearn.qcircuits.synthesis import Synthesis, Trotter, check_synthesis
from amplearn.qcircuits.template import Template

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

MAX_NUMBERS = 200_000_000  # in one field of a batch
RARE = 1e-6  # the policy's tolerance holds wherever a valid outcome is at least this likely
FAINT = 1e-12  # and down to this, if any circuit of the ladder reaches it

_P = TypeVar("_P", bound="Problem")


class ToleranceError(InputError):
    """No circuit of the ladder is accurate enough."""


class Part(NamedTuple):
    """The rows of a flat problem that share a template, and what a faultless run gives for them."""

    template: Template[Any]
    rows: Integers
    predicted: Floats


def _spread(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if array.ndim == 0:  # several times quicker than broadcast_to, which counts in a single small problem
        return np.ndarray(shape, array.dtype, array.tobytes(), 0, (0,) * len(shape))
    array.flags.writeable = False
    return array if array.shape == shape else np.broadcast_to(array, shape)


class Problem(ABC):
    """The base of all kinds. Every field carries the batch axes `shape` in front of its own."""

    shape: tuple[int, ...]
    _fields: tuple[str, ...]
    _settings: ClassVar[tuple[str, ...]] = ()  # attributes that all rows share

    def _store(self, **fields: tuple[NDArray[Any], tuple[int, ...]]) -> None:
        """Broadcast each (array, shape of one row) to the common batch shape, and keep it."""
        try:
            batches = {array.shape[: max(array.ndim - len(row), 0)] for array, row in fields.values()} - {()}
            shape = np.broadcast_shapes(*batches) if len(batches) > 1 else next(iter(batches), ())
            stored = {name: _spread(array, shape + row) for name, (array, row) in fields.items()}
        except ValueError:
            shapes = "; ".join(
                f"{name} is {array.shape} and must fit ({', '.join(map(str, ('batch', *row)))})"
                for name, (array, row) in fields.items()
                if array.ndim
            )
            raise InputError(f"The shapes do not agree on one batch: {shapes}.") from None
        if math.prod(shape) * max(math.prod(row) for _, row in fields.values()) > MAX_NUMBERS:
            raise InputError(f"A batch of shape {shape} is too large for memory. Run it in smaller batches.")
        vars(self).update(stored, shape=shape, _fields=tuple(fields))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} is frozen. Make a new one.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.actions} actions, batch shape {self.shape}>"

    @property
    @abstractmethod
    def actions(self) -> int:
        """The number of actions."""

    @property
    def outcome_shape(self) -> tuple[int, ...]:
        """The valid outcomes of one row: (actions,), or (percepts, actions) where the percept is measured too."""
        return (self.actions,)

    @abstractmethod
    def outcomes(self) -> Floats:
        """The exact chance of each valid outcome, (..., outcomes), with `outcome_shape` flattened."""

    def exact(self) -> Floats:
        """The exact chance of each action before conditioning on a valid outcome, (..., actions)."""
        outcomes = self.outcomes()
        if len(self.outcome_shape) == 1:
            return outcomes
        actions: Floats = outcomes.reshape(self.shape + self.outcome_shape).sum(axis=-2)
        return actions

    def fields(self) -> dict[str, NDArray[Any]]:
        """Every number that defines the problem, by name."""
        return {name: np.asarray(getattr(self, name)) for name in self._fields + self._settings}

    @classmethod
    def from_fields(cls, fields: Mapping[str, ArrayLike]) -> Self:
        """Rebuild a problem, bit for bit, from what its `fields()` returned.

        Parameters
        ----------
        fields
            Arrays, or nested lists, under the names of the constructor's arguments. They are validated again.
        """
        checked = cls(**fields)
        # The constructor renormalises unit vectors, which may move their last bit.
        arrays = {name: getattr(checked, name) for name in checked._fields}
        kept = {name: _spread(np.array(fields[name], like.dtype), like.shape) for name, like in arrays.items()}
        return checked._remade(checked.shape, kept)

    @property
    def signature(self) -> Hashable:
        """The kind, the settings and the shapes of one row. Problems with equal signatures can be concatenated."""
        rows = tuple((name, getattr(self, name).shape[len(self.shape) :]) for name in self._fields)
        return type(self), rows, tuple(getattr(self, name) for name in self._settings)

    @staticmethod
    def concatenate(problems: Sequence[_P]) -> _P:
        """Join problems of one `signature`.

        Parameters
        ----------
        problems
            One or more problems, of any batch shapes.

        Returns
        -------
        Problem
            A problem of batch shape (rows,), with the flat rows of each in turn.
        """
        if len({problem.signature for problem in problems}) != 1:
            raise InputError("Only problems of one kind, size and set of terms can be concatenated, and at least one.")
        flats = [problem.rows() for problem in problems]
        fields = {name: np.concatenate([getattr(flat, name) for flat in flats]) for name in flats[0]._fields}
        rows = sum(flat.shape[0] for flat in flats)
        return flats[0]._remade((rows,), {name: _spread(array, array.shape) for name, array in fields.items()})

    def _remade(self, shape: tuple[int, ...], fields: dict[str, NDArray[Any]]) -> Self:
        problem = object.__new__(type(self))
        settings = {name: getattr(self, name) for name in self._settings}
        vars(problem).update(fields, **settings, shape=shape, _fields=self._fields)
        return problem

    def rows(self) -> Self:
        """The same problems on a single batch axis."""
        if len(self.shape) == 1:
            return self
        flat, arrays = (math.prod(self.shape),), {name: getattr(self, name) for name in self._fields}
        return self._remade(flat, {name: a.reshape(flat + a.shape[len(self.shape) :]) for name, a in arrays.items()})

    def take(self, index: int | slice | NDArray[Any] | tuple[Any, ...]) -> Self:
        """Some problems of the batch, indexed as an array's leading axes are."""
        key = (*index, ...) if isinstance(index, tuple) else (index, ...)
        shape = np.broadcast_to(0, self.shape)[key].shape
        return self._remade(shape, {name: getattr(self, name)[key] for name in self._fields})

    def _variants(self) -> Integers:
        """A number for each row of a flat problem. Rows with the same number can share templates."""
        return np.zeros(self.shape, dtype=np.int64)

    @abstractmethod
    def _templates(self, variant: int, synthesis: Synthesis) -> Sequence[Template[Self]]:
        """The templates that `synthesis` allows, from cheap to dear."""

    def candidates(self, synthesis: Synthesis | None = None) -> list[tuple[Integers, Sequence[Template[Self]]]]:
        """Groups of flat rows, each with the templates that could run it, from cheap to dear."""
        check_synthesis(synthesis)
        flat = self.rows()
        variants = flat._variants()
        return [
            (np.flatnonzero(variants == variant), flat._templates(int(variant), synthesis or Trotter()))
            for variant in np.unique(variants)
        ]

    def plan(self, synthesis: Synthesis | None = None, exact: Floats | None = None) -> list[Part]:
        """Give each flat row its cheapest template within tolerance. No choice depends on the other rows.

        `exact` is `rows().outcomes()`, for a caller that has it already.
        """
        synthesis = synthesis or Trotter()
        tolerance = synthesis.tolerance if isinstance(synthesis, Trotter) and synthesis.steps is None else math.inf
        flat = self.rows()
        groups = flat.candidates(synthesis)
        exact = flat.outcomes() if exact is None else exact
        parts: list[Part] = []
        for rows, templates in groups:
            for least in FAINT, RARE:
                for template in templates:
                    if not rows.size:
                        break
                    predicted = template.predict(flat.take(rows))
                    met = _error(predicted, exact[rows], least) <= tolerance
                    if met.any():
                        parts.append(Part(template, rows[met], predicted[met]))
                    rows = rows[~met]
            if rows.size:
                raise ToleranceError(
                    f"Problem {rows[0]} of the batch misses the tolerance of {tolerance:g} even with the longest "
                    f"circuit ({templates[-1].label}). Shorten the time, loosen the tolerance, or use the reference "
                    "backend or the compressed form."
                )
        return parts

    def circuit(self, synthesis: Synthesis | None = None) -> "QuantumCircuit":
        """One problem's bound, measured circuit. `metadata["outcomes"]` lists the bits of each valid outcome."""
        flat = self.rows()
        if flat.shape != (1,):
            raise InputError(f"A circuit shows one problem, but the batch has shape {self.shape}. Use .take(i) first.")
        return flat.plan(synthesis)[0].template.bound(flat)


def _error(predicted: Floats, exact: Floats, least: float) -> Floats:
    """The worst of three errors: outcomes, policy, and a tenth of the relative error in the chance of being valid."""
    valid = exact.sum(axis=-1)
    policy = np.nan_to_num(policy_distance(predicted, exact), nan=1.0)
    tries = np.abs(predicted.sum(axis=-1) - valid) / np.maximum(valid, least) / 10
    return np.maximum(outcome_distance(predicted, exact), np.where(valid >= least, np.maximum(policy, tries), 0))
