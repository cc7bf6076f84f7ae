"""How much work each model gets by default. docs/search.md has the quality that these sizes give."""

from typing import NamedTuple

import numpy as np

from amplearn.agents.choice.model import Model
from amplearn.core.checks import Floats

REPLICATES = 8


class SamplerSize(NamedTuple):
    """One run of the sampler."""

    particles: int  # in each replicate
    moves: int  # of each particle at each temperature
    good_enough: float  # nats; a larger standard error earns a second, larger run


def seconds(evaluations: float) -> float:
    """The rough CPU time of so many likelihoods of 100 trials, and of the work around them."""
    return 0.03 + evaluations * 6e-7


def search_evaluations(model: Model) -> int:
    """The likelihoods that one search may use."""
    free = int(model.free.sum())
    return 400_000 * min(max(free, 1), 10) if model.rugged else max(80_000, 1_500 << min(free, 8))


def sampler_size(model: Model) -> SamplerSize:
    """Narrow peaks are found by long walks, and smooth likelihoods are averaged best by many particles."""
    free = int(model.free.sum())
    if model.rugged:
        return SamplerSize(128, 170 if free <= 6 else 72, 0.5)
    if free <= 3:
        return SamplerSize(2048, 4, 0.05)
    return SamplerSize(384, 9, 0.12) if free <= 5 else SamplerSize(256, 20, 0.2)


def pooled(replicates: Floats) -> Floats:
    """The log of the mean evidence, since it is the evidence and not its log that a run estimates without bias."""
    return np.asarray(np.logaddexp.reduce(replicates, axis=-1) - np.log(replicates.shape[-1]))


def pooled_error(replicates: Floats) -> Floats:
    """The jackknife standard error of `pooled`, which is large when one run outweighs the others."""
    n = replicates.shape[-1]
    without_one = np.logaddexp.reduce(np.where(np.eye(n, dtype=bool), -np.inf, replicates[..., None, :]), axis=-1)
    return np.asarray(np.sqrt((n - 1) * without_one.var(axis=-1)))
