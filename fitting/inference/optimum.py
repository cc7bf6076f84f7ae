"""The global search: annealing and quasi-Newton ascent put up candidates, and the best stable one wins."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from amplearn.core.checks import Booleans, Floats
from amplearn.fitting.compiler.engine import Array, Chains, Engine
from amplearn.fitting.compiler.moves import CLIPPED, FROM_PRIOR, ODDS, REDRAW, Move, whole_groups
from amplearn.fitting.inference.ascent import ascend

_NUDGES = 16
_NEAR_BOUND = 1e-4  # of a parameter's range: a candidate this close is also tried on the bound
_TIE = 1e-9  # nats
_JUMP = 0.01  # nats that a fit must owe to an exponent of exactly zero, to be flagged


class Optima(NamedTuple):
    """The best stable point of each session. A session without one has a log-likelihood of minus infinity."""

    parameters: Floats  # (sessions, k), in canonical form
    log_likelihoods: Floats
    sensitivities: Floats
    zero_exponents: Booleans


def _onto_bounds(engine: Engine, parameters: Array) -> Array:
    """An ascent nears a bound without end, so try each close parameter on it, and keep what is no worse."""
    xp, model = engine.xp, engine.model
    scores = engine.score(parameters)
    for j, parameter in enumerate(model.parameters):
        tried, column = parameters.copy(), parameters[..., j]
        near = _NEAR_BOUND * (parameter.high - parameter.low)
        tried[..., j] = xp.where(column - parameter.low < near, parameter.low, column)
        tried[..., j] = xp.where(parameter.high - column < near, parameter.high, tried[..., j])
        new = engine.score(tried)
        better = new > scores - _TIE
        parameters, scores = xp.where(better[..., None], tried, parameters), xp.where(better, new, scores)
    return parameters


def _choose(engine: Engine, candidates: Array) -> Optima:
    """Put candidates in canonical form, which changes their rounding, and only then score and test them."""
    xp = engine.xp
    if engine.model.symmetries or engine.model.periods:
        candidates = xp.asarray(engine.model.canonical(engine.to_host(candidates)))
    scores = engine.score(candidates)
    moved = sensitivity(engine, candidates, scores, _NUDGES)
    scores = xp.where(moved <= MAX_SENSITIVITY, scores, -np.inf)
    best = xp.arange(len(scores)), (scores >= scores.max(axis=1, keepdims=True) - _TIE).argmax(axis=1)
    parameters, scores = candidates[best], scores[best]
    exponents = xp.asarray([j in engine.program.exponents for j in range(parameters.shape[1])])
    off_zero = xp.where(exponents & (parameters == 0), NUDGE, parameters)
    jumped = abs(engine.score(off_zero[:, None])[:, 0] - scores) > _JUMP
    return Optima(*map(engine.to_host, (parameters, scores, moved[best], jumped)))


@np.errstate(invalid="ignore", over="ignore")
def search(engine: Engine, keys: NDArray[np.uint64], evaluations: float) -> Optima:
    """Maximise the likelihood of each of the engine's sessions, with one random key and about `evaluations` each."""
    if not engine.model.free.any():
        return _choose(engine, engine.parameters(engine.xp.zeros((len(keys), 1, len(engine.model.parameters)))))
    share = 0.97 if engine.model.rugged else 0.2
    annealed = anneal(engine, keys, share * evaluations)
    climbed = ascend(engine, ~keys, (1 - share) * evaluations, annealed[:, -4:])
    return _choose(engine, engine.xp.concatenate([_onto_bounds(engine, climbed), annealed], axis=1))


_PLAN = (
    Move(CLIPPED, 0, 1e-3, 1),
    Move(CLIPPED, 0.3, 0.01, 0.7),
    Move(CLIPPED, 0.3, 1e-3, 0.05),
    Move(CLIPPED, 0.3, 1e-3, 0.05),
    Move(ODDS, 1, 0.005, 0.3),
    Move(ODDS, 0.4, 0.005, 0.3),
    Move(REDRAW, 0.1),
)
_STAGES = 10  # of equal cost, with ever fewer chains
_POWERS = (0.3, 3)  # of the likelihood, in the first and the last stage
_FIRST_MOVES, _LAST_CHAINS = 100, 64
_PRIOR_SHARE = 0.08
_ON_THE_FACE = 8  # one chain in so many starts with its exponents at zero
_ANNEALING_NUDGES = 2


def _stable(engine: Engine, chains: Chains) -> Array:
    """Stricter than the final test, which has more nudges to find a fault with."""
    return (
        sensitivity(engine, engine.parameters(chains.positions), chains.scores, _ANNEALING_NUDGES) < MAX_SENSITIVITY / 4
    )


def _take(engine: Engine, chains: Chains, order: Array) -> Chains:
    rows = engine.xp.arange(len(order))[:, None]
    return replace(chains, positions=chains.positions[rows, order], scores=chains.scores[rows, order])


def _stage(engine: Engine, chains: Chains, moves: int, power: float) -> Chains:
    """Walk, and return the best stable point known to each chain, best chain first."""
    xp = engine.xp
    walkers, best = (replace(chains, positions=chains.positions.copy(), scores=chains.scores.copy()) for _ in range(2))
    engine.walk(walkers, _PLAN, moves, power, best=best)
    stable = _stable(engine, best)
    walkers.positions = xp.where(stable[..., None], best.positions, chains.positions)
    walkers.scores = xp.where(stable, best.scores, chains.scores)
    return _take(engine, walkers, xp.argsort(-walkers.scores, axis=1, kind="stable"))


def anneal(engine: Engine, keys: NDArray[np.uint64], evaluations: float) -> Array:
    """Good stable parameters (sessions, stages, k): the best after each stage."""
    xp = engine.xp
    for_stage = evaluations * (1 - _PRIOR_SHARE) / _STAGES
    n = whole_groups(for_stage / _FIRST_MOVES)
    chains = engine.start(np.arange(len(keys)), keys, n)
    engine.walk(chains, FROM_PRIOR, round(evaluations * _PRIOR_SHARE / n), 1e9)
    # The face on which an exponent is zero is a landscape of its own, to which no slope leads.
    for j in engine.program.exponents:
        chains.positions[:, ::_ON_THE_FACE, j] = 0
    chains.scores = engine.score(engine.parameters(chains.positions))
    chains.scores[~_stable(engine, chains)] = -np.inf

    sizes = [whole_groups(size) for size in np.geomspace(n, min(n, _LAST_CHAINS), _STAGES)]
    leaders = []
    for stage, (size, power) in enumerate(zip(sizes, np.geomspace(*_POWERS, _STAGES), strict=True)):
        if stage:
            chains = _take(engine, chains, xp.tile(xp.arange(size) % (size // 2), (len(keys), 1)))
        chains = _stage(engine, chains, max(1, round(for_stage / size) - _ANNEALING_NUDGES), power)
        leaders.append(chains.positions[:, :1].copy())
    return engine.parameters(xp.concatenate(leaders, axis=1))


NUDGE = 1e-12
MAX_SENSITIVITY = 1e-3  # nats


def sensitivity(engine: Engine, parameters: Array, scores: Array, nudges: int) -> Array:
    """The most that `scores` (sessions, n) move when `parameters` (sessions, n, k) change by a relative 1e-12.

    `nudges` patterns of signs are tried. A parameter of zero moves by 1e-12, unless it is an exponent, whose jump
    there is real and is reported apart.
    """
    xp, model, k = engine.xp, engine.model, parameters.shape[-1]
    directions = np.random.default_rng(0).choice([-NUDGE, NUDGE], (nudges // 2, k))
    directions *= np.linspace(1, 0.5, nudges // 2)[:, None]  # one size alone could fall in step with a fast ripple
    sizes = xp.where(
        parameters == 0, xp.asarray([float(j not in engine.program.exponents) for j in range(k)]), parameters
    )
    lower, upper = xp.asarray(model.lower), xp.asarray(model.upper)
    moved = xp.zeros(scores.shape)
    for direction in xp.asarray(np.concatenate([directions, -directions])):
        nudged = engine.score((parameters + sizes * direction).clip(lower, upper))
        moved = xp.maximum(moved, abs(nudged - scores))
    return moved
