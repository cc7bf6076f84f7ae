"""The critique's curves: the change in the chosen deck's probability on the first trial, exact and from circuits."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import logit

from amplearn.agents.choice.parts import delta_rule, grover_angles, grover_update, softmax
from amplearn.backends import Result
from amplearn.core.checks import Floats, number, reals
from amplearn.core.errors import InputError
from amplearn.qcircuits import GroverUpdate

WIDE, NARROW = (-4.0, 4.0), (-0.2, 0.5)
ETAS = 0.0, 0.1, 0.2, 0.3, 0.4
RATES = 0.1, 0.3, 0.5, 0.7, 0.9
_DECKS = 4
_SAMPLES, _PLANE = 401, 121


class Curve(NamedTuple):
    """A setting of the learner, and the figure that shows it."""

    figure: str
    eta: float
    b1: float
    b2: float

    @property
    def span(self) -> tuple[float, float]:
        """The range of utility."""
        return NARROW if self.figure in ("sensible", "sweep") else WIDE

    def angles(self, utility: Floats) -> tuple[Floats, Floats]:
        """psi1 and psi2."""
        return grover_angles(utility, self.eta, self.b1, self.b2)


OSCILLATING = Curve("oscillation", 0.1, 0.9, 0.7)
SENSIBLE = Curve("sensible", 0.1, 0.0, 0.5)
BASES = (0.0, 0.5), (-0.2, 0.3)
CURVES = (
    OSCILLATING,
    SENSIBLE,
    SENSIBLE._replace(figure="beyond"),
    *(Curve("sweep", eta, *b) for b in BASES for eta in sorted({*ETAS, *(-eta for eta in ETAS)})),
)


def _changes(probability: Floats) -> dict[str, Floats]:
    """log R, which the critique calls the change in log-odds, and the true change in log-odds."""
    inside = probability.clip(1e-12, 1 - 1e-12)
    return {"probability": probability, "log_ratio": np.log(inside / START), "log_odds": logit(inside) - logit(START)}


def delta_table() -> pd.DataFrame:
    """The delta rule from values of 0, with a softmax."""
    rate, utility = (axis.reshape(-1, 1) for axis in np.meshgrid(RATES, np.linspace(*WIDE, 81), indexing="ij"))
    values = delta_rule(np.zeros(_DECKS), np.arange(_DECKS) == 0, utility, rate)
    return pd.DataFrame({"rate": rate[:, 0], "utility": utility[:, 0]} | _changes(softmax(values)[:, 0]))


def plane_table() -> pd.DataFrame:
    """One period of both angles."""
    psi1, psi2 = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-np.pi, np.pi, _PLANE)] * 2))
    return pd.DataFrame({"psi1": psi1, "psi2": psi2} | _changes(updated(psi1, psi2)))


def _along(curve: Curve, samples: int) -> pd.DataFrame:
    utility = np.linspace(*curve.span, samples)
    psi1, psi2 = curve.angles(utility)
    return pd.DataFrame(curve._asdict() | {"utility": utility, "psi1": psi1, "psi2": psi2})


def exact_table() -> pd.DataFrame:
    """Every curve, finely."""
    table = pd.concat([_along(curve, _SAMPLES) for curve in CURVES], ignore_index=True)
    return table.assign(**_changes(updated(table["psi1"], table["psi2"])))


def chosen_points(points: int) -> tuple[pd.DataFrame, GroverUpdate]:
    """Where circuits are to be measured, and their problem. A wide curve takes four times as many steps."""
    counts = (points if curve.span == NARROW else 4 * points - 3 for curve in CURVES)
    table = pd.concat(map(_along, CURVES, counts), ignore_index=True)
    return table, GroverUpdate(np.full(_DECKS, START**0.5), 0, table["psi1"], table["psi2"])


def measured_table(points: pd.DataFrame, result: Result) -> pd.DataFrame:
    """The points with what the backend gave. With shots, half a count keeps the logarithms finite."""
    probability, error = result.probabilities[:, 0], result.standard_error[:, 0]
    half = 0.5 / (result.shots or np.inf)
    inside = probability.clip(max(half, 1e-12), 1 - max(half, 1e-12))
    return points.assign(
        **_changes(inside) | {"probability": probability},
        probability_error=error,
        log_ratio_error=error / inside,
        log_odds_error=error / (inside * (1 - inside)),
        uncorrected=result.uncorrected[:, 0],
        exact=updated(points["psi1"], points["psi2"]),
    )


def rows_of(table: pd.DataFrame, curve: Curve) -> pd.DataFrame:
    """One curve's part of a table."""
    return table[(table[list(Curve._fields)] == list(curve)).all(axis=1)]


START = 0.25  # the probability of each of four decks on the first trial
MAX_UTILITY = 1000.0
_REGION_SAMPLES = 1024  # for a unit of utility, in which the update has at most a few turning points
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

    Parameters
    ----------
    eta, b1, b2
        The learner's parameters, as `Grover` takes them.
    utility
        The range, as (low, high).
    probability
        That of the chosen action before the update.

    Returns
    -------
    pandas.DataFrame
        A row for each interval from `low` to `high`. It is `rising` if more utility leaves the action more likely, has
        the `right_sign` if a gain makes the action more likely than it was and a loss less, and is `sensible` if both.

    Examples
    --------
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

    grid = np.linspace(span[0], span[1], _REGION_SAMPLES * int(np.ceil(np.ptp(span))) + 1)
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
