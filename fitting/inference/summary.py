"""Means and intervals from draws, also where parameters are angles that several values describe equally well."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from amplearn.agents.choice import Model
from amplearn.core.checks import Floats

SUMMARY = ["mean", "sd", "median", "lower", "upper"]
_RELABELLINGS = 4


def summarise(draws: Floats) -> Floats:
    """Draws (n, k) to (k, 5), in the order of `SUMMARY`. The interval is the central 95%."""
    return np.column_stack([draws.mean(axis=0), draws.std(axis=0), *np.quantile(draws, [0.5, 0.025, 0.975], axis=0)])


def _angles(model: Model) -> tuple[list[int], Floats]:
    return [model.names.index(name) for name in model.periods], np.array(list(model.periods.values()), dtype=float)


def nearest_equivalent(model: Model, parameters: Floats, centre: Floats) -> Floats:
    """Of all the sets that predict as a row of `parameters` (n, k) does, the one nearest `centre` (k,)."""
    if not model.periods:
        return parameters
    columns, periods = _angles(model)
    images = model.equivalents(parameters)
    offsets = (images[..., columns] - centre[columns] + periods / 2) % periods - periods / 2
    images[..., columns] = centre[columns] + offsets
    moves_a_fixed_angle = (np.abs(offsets[..., ~model.free[columns]]) > 1e-9).any(axis=-1)
    distance = np.where(moves_a_fixed_angle, np.inf, (offsets**2).sum(axis=-1))
    nearest: Floats = images[distance.argmin(axis=0), np.arange(len(parameters))]
    return nearest


def gather(model: Model, draws: Floats) -> Floats:
    """One person's draws (n, k), relabelled to lie together around a centre in canonical form.

    The canonical form alone would cut in two any mode that lies across one of its edges, and the mean of the halves
    can be a point that fits nothing. An angle's gathered draws may therefore pass its bounds.
    """
    if not model.periods:
        return draws
    columns, periods = _angles(model)
    draws = model.canonical(draws)
    for _ in range(_RELABELLINGS):
        centre = draws.mean(axis=0)
        direction = np.exp(2j * np.pi * draws[:, columns] / periods).mean(axis=0)
        centre[columns] = np.angle(direction) * periods / (2 * np.pi)
        draws = nearest_equivalent(model, draws, model.canonical(centre))
    return draws


def summarise_people(model: Model, draws: Mapping[str, Floats]) -> pd.DataFrame:
    """A row for each subject and free parameter."""
    index = pd.MultiIndex.from_product([list(draws), np.array(model.names)[model.free]], names=["subject", "parameter"])
    rows = [summarise(gather(model, own))[model.free] for own in draws.values()]
    return pd.DataFrame(np.concatenate(rows), index, SUMMARY).reset_index()
