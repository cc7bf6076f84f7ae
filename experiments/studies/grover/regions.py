"""What one Grover update does to the chosen action, and where that is sensible learning."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq

from amplearn.agents.choice.parts import grover_angles, grover_update
from amplearn.core.checks import Floats, number, reals
from amplearn.core.errors import InputError

START = 0.25  # the probability of each of four decks on the first trial
MAX_UTILITY = 1000.0
_SAMPLES = 1024  # for a unit of utility, in which the update has at most a few turning points
_FLAT = 1e-13
_NARROWEST = 1e-9
_INSIDE = 0.381966  # of an interval; its middle is too often a point of symmetry, where a slope vanishes


def updated(psi1: ArrayLike, psi2: ArrayLike, probability: float = START) -> NDArray[Any]:
    """The chosen action's probability after an update. It does not depend on how the other actions share the rest."""
    before, chosen = np.array([probability, 1 - probability]), np.array([True, False])
    return np.asarray(grover_update(before, chosen, np.asarray(psi1)[..., None], np.asarray(psi2)[..., None])[..., 0])


def _roots(function: Callable[[Any], Any], grid: Floats) -> list[float]:
    values = function(grid)
    clear = np.abs(values) > _FLAT
    grid, signs = grid[clear], np.sign(values[clear])
    return [brentq(function, grid[index], grid[index + 1]) for index in np.flatnonzero(np.diff(signs))]


def learning_regions(
    eta: float, b1: float, b2: float, utility: tuple[float, float] = (-1.0, 1.0), *, probability: float = START
) -> pd.DataFrame:
    """Cut a range of `utility` into intervals, by how the Grover learner responds within them.

    `probability` is that of the chosen action before the update. Each row is an interval from `low` to `high`. It is
    `rising` if more utility leaves the action more likely, has the `right_sign` if a gain makes the action more likely
    than it was and a loss less, and is `sensible` if it is both.

    >>> learning_regions(0.1, 0, 0.5, (-0.5, 1)).round(3)
         low   high  rising  right_sign  sensible
    0 -0.500 -0.412   False        True     False
    1 -0.412  0.849    True        True      True
    2  0.849  1.000   False        True     False
    """
    angles = partial(grover_angles, eta=number("eta", eta), b1=number("b1", b1), b2=number("b2", b2))
    probability = number("probability", probability, 1e-6, 1 - 1e-6)
    span = reals("utility", utility, largest=MAX_UTILITY)
    if span.shape != (2,) or span[0] >= span[1]:
        raise InputError(f"utility must be a range (low, high) with low < high, but is {utility}.")

    def change(u: Any) -> Any:
        return updated(*angles(u), probability) - probability

    def slope(u: Any) -> Any:
        return change(u + 1e-30j).imag * 1e30  # a complex step, which has no cancellation

    grid = np.linspace(span[0], span[1], _SAMPLES * int(np.ceil(np.ptp(span))) + 1)
    cuts = np.unique(np.clip([*span, 0, *_roots(change, grid), *_roots(slope, grid)], *span))
    inside = np.array([low + _INSIDE * (high - low) for low, high in pairwise(cuts)])
    pieces = pd.DataFrame(
        {"low": cuts[:-1], "rising": slope(inside) > _FLAT, "right_sign": change(inside) * np.sign(inside) > _FLAT}
    )[np.diff(cuts) >= _NARROWEST * min(np.ptp(span), 1)]
    kinds = pieces[["rising", "right_sign"]]
    regions = pieces[kinds.ne(kinds.shift()).any(axis=1)].reset_index(drop=True)
    regions.loc[0, "low"] = span[0]
    regions.insert(1, "high", np.append(regions["low"][1:], span[1]))
    return regions.assign(sensible=regions["rising"] & regions["right_sign"])
