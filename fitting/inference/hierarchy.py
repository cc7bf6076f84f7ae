"""Partial pooling: each group's population, its people, and differences between groups."""

import hashlib
import itertools
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pandas as pd
from scipy import special

from amplearn.agents.choice import Model
from amplearn.core.checks import Booleans, Floats
from amplearn.core.errors import AmplearnError
from amplearn.core.parallel import Failure, run_tasks, task_seed
from amplearn.fitting.inference.pairs import Resources
from amplearn.fitting.inference.summary import SUMMARY, summarise, summarise_people
from amplearn.fitting.likelihood import Likelihood

CONVERGED = 1.05
_TEAMS, _CHAINS, _DRAWS = 2, 16, 40
_THINNING = 8
_DOUBLINGS = 6
# A round drops the oldest fifth of the draws as warm-up, and keeps every other one of the rest.
_KEPT = slice(_DRAWS // 5 + 1, None, 2)
_SETTLED = 1.03  # stricter than CONVERGED, since the teams must agree with each other too
_PROBIT_LIMIT = 8.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hierarchy:
    """Draws of each group's population `mean` and `sd` (groups, chains, draws, parameters), in the parameters' units.

    `people` summarises each person's partially pooled posterior.
    """

    names: list[str]
    parameters: list[str]
    mean: Floats
    sd: Floats
    people: pd.DataFrame

    @property
    def groups(self) -> pd.DataFrame:
        """Each group's mean with its 95% interval, the standard deviation `between_people`, and the chains' `r_hat`."""
        tables = [
            pd.DataFrame(summarise(np.concatenate(mean)), columns=SUMMARY).assign(
                group=name, parameter=self.parameters, between_people=sd.mean(axis=(0, 1)), r_hat=r_hat(mean)
            )
            for name, mean, sd in zip(self.names, self.mean, self.sd, strict=True)
        ]
        table = pd.concat(tables, ignore_index=True)[["group", "parameter", *SUMMARY, "between_people", "r_hat"]]
        return table.assign(converged=table["r_hat"] < CONVERGED)

    @property
    def differences(self) -> pd.DataFrame:
        """The mean of `group` minus that of `against`, with its 95% interval and the chance that it is `positive`.

        It has `converged` if both means have.
        """
        rows = []
        for (name, mean), (other, other_mean) in itertools.combinations(zip(self.names, self.mean, strict=True), 2):
            draws = np.concatenate(mean - other_mean)
            converged = np.maximum(r_hat(mean), r_hat(other_mean)) < CONVERGED
            columns = zip(self.parameters, summarise(draws), (draws > 0).mean(axis=0), converged, strict=True)
            rows += [(name, other, parameter, *summary, *rest) for parameter, summary, *rest in columns]
        return pd.DataFrame(rows, columns=["group", "against", "parameter", *SUMMARY, "positive", "converged"])


def pooled_parameters(model: Model) -> Booleans:
    """Angles are left out: they are known only up to symmetries, so a group has no mean of them."""
    pooled: Booleans = model.free & ~np.isin(model.names, list(model.periods))
    return pooled


def _shaped(model: Model) -> list[tuple[int, tuple[float, float]]]:
    return [(column, parameter.shape) for column, parameter in enumerate(model.parameters) if parameter.shape != (1, 1)]


def from_probit(model: Model, z: Floats) -> Floats:
    """The parameters (..., k) that lie at the prior's quantiles Phi(z)."""
    share: Floats = special.ndtr(z)
    for column, shape in _shaped(model):
        share[..., column] = special.betaincinv(*shape, share[..., column])
    return model.lower + (model.upper - model.lower) * share


def _to_probit(model: Model, parameters: Floats) -> Floats:
    width = model.upper - model.lower
    share = np.divide(parameters - model.lower, width, out=np.full(parameters.shape, 0.5), where=model.free)
    for column, shape in _shaped(model):
        share[..., column] = special.betainc(*shape, share[..., column])
    return np.asarray(special.ndtri(share).clip(-_PROBIT_LIMIT, _PROBIT_LIMIT))


def population_moments(model: Model, mean: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation of the parameters (..., k) in a population that is normal in their probits."""
    nodes, weights = special.roots_hermitenorm(64)
    values = from_probit(model, mean + np.multiply.outer(nodes, spread))
    centre: Floats = np.average(values, axis=0, weights=weights)
    return centre, np.sqrt(np.average((values - centre) ** 2, axis=0, weights=weights))


class _Team(TypedDict):
    mean: Floats
    sd: Floats
    people: Floats


def _run_team(model: Model, trials: pd.DataFrame, alone: Floats, thinning: int, seed: int) -> _Team:
    score, pooled = Likelihood(model, trials), pooled_parameters(model)
    rng = np.random.default_rng(seed)
    chains = Chains(lambda z: score(from_probit(model, z)), _to_probit(model, alone), pooled, _CHAINS, rng)
    chains.sample(_DRAWS // 2, thinning)
    trace = chains.sample(_DRAWS, thinning)
    for doubling in range(_DOUBLINGS + 1):
        if doubling:
            later = chains.sample(_DRAWS - len(range(_DRAWS)[_KEPT]), thinning << doubling)
            trace = trace.followed_by(later, _KEPT)
        mean, sd = (moment[..., pooled] for moment in population_moments(model, trace.mean, trace.spread))
        if r_hat(mean).max() < _SETTLED:
            break
    return {"mean": mean, "sd": sd, "people": from_probit(model, trace.people)}


def sample_hierarchy(
    model: Model, groups: Mapping[str, pd.DataFrame], alone: Mapping[str, Floats], seed: int, resources: Resources
) -> Hierarchy:
    """Pool the people within each of `groups`, given as trials. `alone` holds each person's unpooled draws."""
    subjects = {name: list(trials["subject"].unique()) for name, trials in groups.items()}
    starts = {name: np.stack([alone[subject] for subject in members]) for name, members in subjects.items()}
    thinning = max(1, round(_THINNING * resources["effort"]))
    digests = [hashlib.sha256(start.tobytes()).hexdigest() for start in starts.values()]
    results = run_tasks(
        _run_team,
        {
            (name, team): (model, trials, starts[name], thinning, task_seed(seed, "hierarchy", name, team))
            for name, trials in groups.items()
            for team in range(_TEAMS)
        },
        seconds=0.03 * thinning * max(map(len, groups.values())),
        workers=resources["workers"],
        scheduler=resources["scheduler"],
        journal=resources["journal"],
        context=["hierarchy", model.describe(), seed, thinning, digests],
        description="Pooling",
    )
    teams: dict[str, list[_Team]] = {name: [] for name in groups}
    for (name, _), result in results.items():
        if isinstance(result, Failure):
            raise AmplearnError(f"Pooling the group {name} failed: {result.message}")
        teams[name].append(result)
    people = {
        subject: np.concatenate([np.concatenate(team["people"][row]) for team in teams[name]])
        for name, members in subjects.items()
        for row, subject in enumerate(members)
    }
    hierarchy = Hierarchy(
        list(groups),
        [name for name, pooled in zip(model.names, pooled_parameters(model), strict=True) if pooled],
        np.stack([np.concatenate([team["mean"] for team in group]) for group in teams.values()]),
        np.stack([np.concatenate([team["sd"] for team in group]) for group in teams.values()]),
        summarise_people(model, people),
    )
    if not (table := hierarchy.groups)["converged"].all():
        _log.warning("The hierarchical chains have not converged (R-hat up to %.2f).", table["r_hat"].max())
    return hierarchy


# Markov chains for one group's population and its people.
#
# On the probit scale z = Phi^-1((theta - low) / (high - low)), where a flat prior is N(0, 1):
#
#     z[person] ~ N(mean, spread^2)        mean ~ N(0, 1)        spread ~ half-N(0, 1)
#
# A parameter that is not pooled keeps mean 0 and spread 1. All chains move at once, so z is (people, chains, k).


_CANDIDATES = 16


@dataclass(frozen=True)
class Trace:
    """Draws on the probit scale: `mean` and `spread` (chains, draws, k), `people` (people, chains, draws, k)."""

    mean: Floats
    spread: Floats
    people: Floats

    def followed_by(self, later: "Trace", own: slice) -> "Trace":
        """This trace's draws at `own`, then all those of `later`."""
        parts = zip(vars(self).values(), vars(later).values(), strict=True)
        return Trace(*(np.concatenate([old[..., own, :], new], axis=-2) for old, new in parts))


class Chains:
    """`log_likelihood` maps (people, n, k) to (people, n). `alone` (people, draws, k) are the unpooled posteriors."""

    def __init__(
        self,
        log_likelihood: Callable[[Floats], Floats],
        alone: Floats,
        pooled: Booleans,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        self._log_likelihood, self._pooled, self._rng = log_likelihood, pooled, rng
        self._alone, self._alone_score = alone, log_likelihood(alone)
        start = rng.integers(alone.shape[1], size=chains)
        self._z, self._score = alone[:, start], self._alone_score[:, start]
        self._mean = np.zeros((chains, len(pooled)))
        self._spread = np.ones_like(self._mean)
        self._draw_population()

    def sample(self, draws: int, thinning: int) -> Trace:
        """Keep one sweep in `thinning`. Proposals take their shape from the chains' scatter at the call's start."""
        self._scatter = self._z.copy()
        self._population_scatter = np.concatenate([self._mean, np.log(self._spread)], axis=1)
        kept = []
        for _ in range(draws):
            for _ in range(thinning):
                self._sweep()
            kept.append((self._mean.copy(), self._spread.copy(), self._z.copy()))
        return Trace(*(np.stack(part, axis=-2) for part in zip(*kept, strict=True)))

    def _sweep(self) -> None:
        self._jump_people()
        self._walk_people()
        self._redraw_people()
        self._draw_population()
        self._move_together()

    def _steps(self, scatter: Floats, smallest: float) -> Floats:
        """Differences between two chains (the last axis but one) at a log-uniform scale: a symmetric proposal."""
        chains = scatter.shape[-2]
        first = self._rng.permutation(chains)
        second = (first + self._rng.integers(1, chains, size=chains)) % chains
        # People share the pair of chains, so each needs a sign of their own to be accepted on their own.
        lots = self._rng.uniform(-1, 1, (*scatter.shape[:-1], 1))
        scale = np.copysign(smallest ** np.abs(lots), lots)
        steps: Floats = scale * (scatter.take(first, axis=-2) - scatter.take(second, axis=-2))
        return steps

    def _accepted(self, log_ratio: Floats) -> Booleans:
        return -self._rng.standard_exponential(log_ratio.shape) < log_ratio

    def _log_density(self, z: Floats) -> Floats:
        standard = (z - self._mean) / self._spread
        squares: Floats = np.einsum("pck,pck->pc", standard, standard)
        return -0.5 * squares

    def _keep(self, accepted: Booleans, z: Floats, score: Floats) -> None:
        np.copyto(self._z, z, where=accepted[..., None])
        np.copyto(self._score, score, where=accepted)

    def _jump_people(self) -> None:
        """Resample among the current point and some of a person's own draws, which reach every mode."""
        picks = self._rng.integers(self._alone.shape[1], size=_CANDIDATES)
        candidates = self._alone[:, picks]
        # log N(z; mean, spread) - log N(z; 0, 1) is linear in z and z^2.
        linear, square = self._mean / self._spread**2, (1 - self._spread**-2) / 2
        current = np.einsum("pck,pck->pc", linear + square * self._z, self._z)
        weights = candidates @ linear.T + candidates**2 @ square.T - current[:, None]
        total = np.exp(np.minimum(weights, 50)).cumsum(axis=1)
        chosen = (total < (self._rng.random(current.shape) * (1 + total[:, -1]))[:, None]).sum(axis=1)
        people, rows = np.arange(len(current))[:, None], picks[chosen % _CANDIDATES]
        self._keep(chosen < _CANDIDATES, self._alone[people, rows], self._alone_score[people, rows])

    def _walk_people(self) -> None:
        z = self._z + self._steps(self._scatter, 0.1)
        score = self._log_likelihood(z)
        self._keep(self._accepted(score - self._score + self._log_density(z) - self._log_density(self._z)), z, score)

    def _redraw_people(self) -> None:
        """Draw some parameters afresh from the population, which suits those that the choices say little about."""
        fresh = self._mean + self._spread * self._rng.standard_normal(self._z.shape)
        z = np.where(self._some_parameters(), fresh, self._z)
        score = self._log_likelihood(z)
        self._keep(self._accepted(score - self._score), z, score)

    def _some_parameters(self) -> Booleans:
        """For each chain one parameter, or now and then a few."""
        lots = self._rng.random(self._mean.shape)
        return np.asarray(lots <= np.maximum(lots.min(axis=1, keepdims=True), 1 / lots.shape[1]))

    def _draw_population(self) -> None:
        people = len(self._z)
        precision = 1 + people / self._spread**2
        centre = self._z.sum(axis=0) / self._spread**2 / precision
        np.copyto(self._mean, centre + self._rng.standard_normal(centre.shape) / np.sqrt(precision), where=self._pooled)
        # Exact under a flat prior on the spread, so only the half-normal is left for the Metropolis test.
        variance = ((self._z - self._mean) ** 2).sum(axis=0) / self._rng.chisquare(people - 1, self._mean.shape)
        np.copyto(
            self._spread, np.sqrt(variance), where=self._pooled & self._accepted((self._spread**2 - variance) / 2)
        )

    def _move_together(self) -> None:
        """Shift and stretch the population with its people in it. Gibbs steps alone crawl when the spread is small."""
        steps = self._steps(self._population_scatter, 0.1)
        shift, stretch = steps[:, : len(self._pooled)], steps[:, len(self._pooled) :]
        moved = self._some_parameters()
        mean, spread = self._mean + shift * moved, self._spread * np.exp(stretch * moved)
        z = mean + (self._z - self._mean) * (spread / self._spread)
        score = self._log_likelihood(z)
        prior = (self._mean**2 - mean**2 + self._spread**2 - spread**2) / 2 + stretch * moved
        accepted = self._accepted((score - self._score).sum(axis=0) + prior.sum(axis=1))
        self._keep(accepted, z, score)
        self._mean[accepted], self._spread[accepted] = mean[accepted], spread[accepted]


def r_hat(draws: Floats) -> Floats:
    """Split R-hat of draws (chains, draws, ...): near 1 when the chains' halves agree."""
    halves = np.concatenate(np.split(draws, 2, axis=1))
    within, between = halves.var(axis=1, ddof=1).mean(axis=0), halves.mean(axis=1).var(axis=0, ddof=1)
    ratio: Floats = np.sqrt(1 - 1 / halves.shape[1] + between / within)
    return ratio
