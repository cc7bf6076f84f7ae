"""What every study returns, and how it gets to its backend."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from amplearn.backends import Backend, CrossCheck, Run
from amplearn.core.checks import Seed, count, generator, number
from amplearn.core.errors import InputError
from amplearn.experiments.studies.claims import Claim, Test, judge

MIN_SAMPLES = 4  # learners or problems; fewer give no usable error bar
MAX_LEVELS = 32  # values of one setting

_T = TypeVar("_T")


@dataclass(frozen=True)
class Study:
    """The result of a study. A column `x_error` is the standard error of `x`.

    Attributes
    ----------
    claims
        A verdict for each claim and rule: holds, holds only when ..., fails, unresolved, or not tested by this run.
    evidence
        Each measurement behind a verdict, with its 99% interval from `low` to `high`.
    tables
        What the figures show, by name.
    check
        The cross-check of all circuits, or None if there were none.
    """

    claims: pd.DataFrame
    evidence: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    check: CrossCheck | None

    @classmethod
    def of(
        cls, claims: Iterable[Claim], tests: Iterable[Test], checks: Iterable[CrossCheck | None], **tables: pd.DataFrame
    ) -> "Study":
        """Judge the claims, and merge the cross-checks."""
        return cls(*judge(claims, tests), tables, CrossCheck.merge(checks))


def is_exact(backend: Backend) -> bool:
    """Whether the backend runs no circuits, so that a study can be large."""
    return backend.exact


def fixed_seed(backend: Backend, seed: Seed) -> int:
    """A seed that can be used again: by a rehearsal, a resumed run, and settings that are to be compared."""
    return int(generator(Run.of(backend).seeded(seed)).integers(np.iinfo(np.int64).max))


def priced(backend: Backend, work: Callable[[Backend], _T]) -> _T:
    """Do `work`, once a device has agreed to the price of all of it."""
    return Run.of(backend).perform(work)


def distinct(name: str, values: Iterable[_T]) -> list[_T]:
    """The values of a setting, each once."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{name} takes a list, such as [{values!r}].")
    listed = list(dict.fromkeys(values))
    count(f"The number of {name}", len(listed), maximum=MAX_LEVELS)
    return listed


def levels(name: str, values: Sequence[float], low: float, high: float) -> list[float]:
    """The values of a numeric setting, rising."""
    return sorted(number(name, value, low, high) for value in distinct(name, values))
