"""People's estimated parameters, from a fit or from a posterior, in one form."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from amplearn.agents.choice import Model
from amplearn.core.checks import Booleans, Floats, Integers
from amplearn.core.errors import InputError
from amplearn.core.spreadsheet import restore_text
from amplearn.fitting.reading import read_fits

DRAWS, POOLED_DRAWS = "draws", "pooled_draws"  # the tables of a posterior run


@runtime_checkable
class Sampled(Protocol):
    """The result of `posterior`."""

    @property
    def best_draws(self) -> pd.DataFrame:
        """Each person's pooled draws, or the unpooled ones of a person who was not pooled."""


ParameterSource: TypeAlias = pd.DataFrame | str | PathLike[str] | Sampled


def evenly(size: int, most: int) -> Integers:
    """At most so many indices below `size`, evenly spaced."""
    return np.linspace(0, size - 1, min(most, size)).astype(np.int64)


def prefer_pooled(alone: pd.DataFrame, pooled: pd.DataFrame) -> pd.DataFrame:
    """The draws of `pooled`, then as many for each of the people who are only in `alone`."""
    others = alone[~alone["subject"].isin(pooled["subject"].unique()) & (alone["draw"] <= pooled["draw"].max())]
    return pd.concat([pooled, others], ignore_index=True)


def _read_draws(path: Path) -> pd.DataFrame:
    labels = {"subject": str, "model": str}
    try:
        table = pd.read_csv(path, dtype=labels, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"{path} cannot be read ({error}). Repeat `amplearn posterior` with the same --out.") from None
    if not {*labels, "draw"} <= set(table):
        raise InputError(f"{path} does not name its model. Repeat `amplearn posterior` with the same --out.")
    return table.assign(**{label: restore_text(table[label]) for label in labels})


def read_parameters(source: ParameterSource) -> pd.DataFrame:
    """A table of fits, or of posterior draws, which has a `draw` column and many rows for each subject."""
    if isinstance(source, Sampled):
        return source.best_draws
    if isinstance(source, pd.DataFrame):
        return source if {"subject", "model", "draw"} <= set(source) else read_fits(source)
    path = Path(source).expanduser()
    alone, pooled = path / f"{DRAWS}.csv", path / f"{POOLED_DRAWS}.csv"
    if path.name in (alone.name, pooled.name) and path.is_file():
        return _read_draws(path)
    if not alone.is_file():
        return read_fits(path)
    return prefer_pooled(_read_draws(alone), _read_draws(pooled)) if pooled.is_file() else _read_draws(alone)


@dataclass(frozen=True)
class Estimates:
    """One model's parameters `values` (people, draws, k). A fit is one draw.

    `log_likelihood` (people, draws) is as it was recorded, or NaN where it cannot be checked.
    """

    subjects: NDArray[Any]
    values: Floats
    log_likelihood: Floats
    converged: Booleans

    @property
    def draws(self) -> int:
        """The number of draws for each person."""
        return int(self.values.shape[1])

    def of(self, subjects: Any) -> Self:
        """The estimates of these subjects, in this order."""
        rows = pd.Index(self.subjects).get_indexer(subjects)
        return type(self)(self.subjects[rows], self.values[rows], self.log_likelihood[rows], self.converged[rows])

    def thinned(self, most: int) -> Self:
        """At most so many draws, evenly spaced."""
        kept = evenly(self.draws, most)
        return type(self)(self.subjects, self.values[:, kept], self.log_likelihood[:, kept], self.converged)


def estimates_of(parameters: pd.DataFrame, model: Model) -> Estimates:
    """The estimates of `model` in a table that `read_parameters` returned. Failed fits are left out."""
    rows = parameters[parameters["model"] == model.name]
    rows = rows.dropna(subset=[name for name in model.names if name in rows])
    if rows.empty:
        raise InputError(
            f"The estimates hold no {model.name} parameters for these subjects. Fit that model first, and give the "
            "data that were fitted."
        )
    person, subjects = pd.factorize(rows["subject"])
    if np.ptp(np.bincount(person)):
        raise InputError("Some subjects have more posterior draws than others. Give the whole table of draws.")
    rows = rows.iloc[np.argsort(person, kind="stable")]
    optional = rows.reindex(columns=["log_likelihood", "reproducible", "converged"])
    recorded = pd.to_numeric(optional["log_likelihood"], errors="coerce")
    if "reproducible" in rows:
        recorded = recorded.where(rows["reproducible"].eq(True))
    shape = len(subjects), -1
    return Estimates(
        np.asarray(subjects, dtype=object),
        model.array(rows).reshape(*shape, len(model.names)),
        recorded.to_numpy(float).reshape(shape),
        np.asarray(optional["converged"].ne(False).to_numpy(bool).reshape(shape).all(axis=1)),
    )
