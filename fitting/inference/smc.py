"""Tempered sequential Monte Carlo: from the prior to the posterior, gathering the evidence on the way."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from amplearn.core.checks import Booleans, Floats, Integers
from amplearn.fitting.compiler.engine import Array, Chains, Engine
from amplearn.fitting.compiler.kernels import branch, uniform
from amplearn.fitting.compiler.moves import ODDS, REDRAW, STEP, Move, whole_groups
from amplearn.fitting.inference.sizes import REPLICATES, pooled_error, sampler_size

_SMOOTH = (
    Move(ODDS, 1, 0.15, 1),
    Move(ODDS, 1, 0.15, 1),
    Move(ODDS, 0.5, 0.2, 1.2),
    Move(ODDS, 0.2, 0.3, 1.5),
    Move(REDRAW, 0.1),
)
_RUGGED = (
    Move(ODDS, 1, 0.01, 0.3),
    Move(ODDS, 0.5, 0.03, 1),
    Move(ODDS, 0.2, 0.1, 1.5),
    Move(ODDS, 0, 0.1, 2),
    Move(STEP, 0.4, 0.003, 0.1),
    Move(REDRAW, 0),
    Move(REDRAW, 0),
)
_SURVIVAL = 0.8  # the effective share of particles that a rise in the likelihood's power leaves
_BISECTIONS = 8
_SECOND_RUN = 3  # its particles, as a multiple of the first run's
_IMPOSSIBLE = -1e300  # stands for minus infinity, from which nothing can be subtracted


class Runs(NamedTuple):
    """What the sampler found for each session."""

    log_evidence: Floats  # (sessions, REPLICATES); NaN if no particle had a likelihood
    draws: Floats  # (sessions, draws, k)


def _next_rise(engine: Engine, gaps: Array, powers: Floats) -> Floats:
    """How far each session's power may rise. `gaps` (sessions, replicates, n) are log-likelihoods less their peak."""
    xp, remaining = engine.xp, 1 - powers
    low, high = xp.asarray(np.log(1e-8 + powers / 50)), xp.asarray(np.log(2 * remaining + powers / 25))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        weights = xp.exp(xp.exp(middle)[:, None, None] * gaps)
        effective = (weights.sum(axis=2) ** 2 / (weights * weights).sum(axis=2)).sum(axis=1)
        enough = effective > _SURVIVAL * gaps[0].size
        low, high = xp.where(enough, middle, low), xp.where(enough, high, middle)
    return np.asarray(np.minimum(np.exp(engine.to_host(low)), remaining))


def _resample(engine: Engine, weights: Array, keys: NDArray[np.uint64], n: int) -> Array:
    """Systematic resampling of each row of `weights`: (rows, n) indices into the flattened array.

    Copies of one particle are dealt far apart, since neighbours make similar moves.
    """
    xp, rows, width = engine.xp, engine.xp.arange(len(weights))[:, None], weights.shape[1]
    stride = next(s for s in range(round(0.618 * n), 2 * n) if math.gcd(s, n) == 1)
    cumulative = xp.cumsum(weights, axis=1)
    targets = (xp.arange(n) + xp.asarray(uniform(keys, 2))[:, None]) / n
    found = xp.searchsorted((rows + cumulative / cumulative[:, -1:]).ravel(), (rows + targets).ravel())
    return found.reshape(-1, n).clip(rows * width, (rows + 1) * width - 1)[:, xp.arange(n) * stride % n]


def _renewed(engine: Engine, chains: Chains, picked: Array, which: Booleans, powers: Floats, moves: int) -> Chains:
    """The `picked` particles of the sessions in `which`, moved."""
    rows = np.flatnonzero(np.repeat(which, REPLICATES))
    kept = picked[engine.xp.asarray(rows)]
    positions = engine.xp.ascontiguousarray(chains.positions.reshape(-1, chains.positions.shape[2])[kept])
    renewed = Chains(chains.sessions[rows], chains.keys[rows], positions, chains.scores.take(kept))
    plan = _RUGGED if engine.model.rugged else _SMOOTH
    engine.walk(renewed, plan, moves, engine.xp.asarray(np.repeat(powers[which], REPLICATES)))
    return renewed


def _draws(engine: Engine, chains: Chains, log_evidence: Floats, draws: int) -> Floats:
    """Draws from all of each session's replicates, which count in proportion to their evidence."""
    xp, (_, particles, k) = engine.xp, chains.positions.shape
    shares = xp.asarray(np.exp(log_evidence - log_evidence.max(axis=1, keepdims=True)))
    picked = _resample(engine, xp.repeat(shares, particles, axis=1), chains.keys[::REPLICATES], draws)
    return engine.to_host(engine.parameters(chains.positions.reshape(-1, k)[picked]))


def _temper(engine: Engine, sessions: Integers, keys: NDArray[np.uint64], n: int, moves: int, draws: int) -> Runs:
    """Replicates of `n` particles for each of `sessions`. They share nothing but their sequence of powers."""
    xp = engine.xp
    own_keys = np.stack([branch(keys, replicate) for replicate in range(REPLICATES)], axis=1).ravel()
    chains = engine.start(np.repeat(sessions, REPLICATES), own_keys, n)
    runs = Runs(np.zeros((len(keys), REPLICATES)), np.empty((len(keys), draws, len(engine.model.parameters))))
    active, powers = np.arange(len(keys)), np.zeros(len(keys))
    while True:
        scores = xp.maximum(chains.scores, _IMPOSSIBLE).reshape(-1, REPLICATES, n)
        peaks = scores.max(axis=2)
        gaps = scores - peaks[..., None]
        rises = _next_rise(engine, gaps, powers)
        weights = xp.exp(xp.asarray(rises)[:, None, None] * gaps)
        runs.log_evidence[active] += engine.to_host(xp.asarray(rises)[:, None] * peaks + xp.log(weights.mean(axis=2)))
        picked = _resample(engine, weights.reshape(-1, n), chains.keys, n)
        going, powers = rises < 1 - powers, powers + rises
        if draws and not going.all():
            done = _renewed(engine, chains, picked, ~going, powers, moves)
            runs.draws[active[~going]] = _draws(engine, done, runs.log_evidence[active[~going]], draws)
        if not going.any():
            runs.log_evidence[runs.log_evidence < _IMPOSSIBLE * 1e-20] = np.nan
            return runs
        chains = _renewed(engine, chains, picked, going, powers, moves)
        active, powers = active[going], powers[going]


@np.errstate(invalid="ignore", over="ignore")
def sample(engine: Engine, sessions: Integers, keys: NDArray[np.uint64], effort: float, draws: int) -> Runs:
    """Temper each of `sessions` from its random key, and again with more particles if its replicates disagree."""
    size = sampler_size(engine.model)
    n = whole_groups(size.particles * max(effort, math.sqrt(effort)))  # a small effort also takes from the moves
    moves = max(2, round(size.moves * size.particles * effort / n))
    runs = _temper(engine, sessions, keys, n, moves, draws)
    unsure = pooled_error(runs.log_evidence) > size.good_enough / math.sqrt(min(effort, 1))
    if unsure.any():
        second = _temper(engine, sessions[unsure], branch(keys[unsure], REPLICATES), _SECOND_RUN * n, moves, draws)
        both = np.logaddexp(runs.log_evidence[unsure], second.log_evidence + math.log(_SECOND_RUN))
        runs.log_evidence[unsure], runs.draws[unsure] = both - math.log(1 + _SECOND_RUN), second.draws
    return runs
