import numpy as np
import pytest
from scipy import stats

from amplearn.fitting.inference.hierarchy import Chains, r_hat

# How noisily each person's three parameters are seen: well, poorly and hardly at all.
NOISE = np.array([0.2, 1.0, 3.0])


def exact_moments(seen, noise):
    """The posterior means and deviations of a normal population's mean and spread, on a grid."""
    mean, spread = np.meshgrid(np.linspace(-4, 4, 321), np.linspace(0.005, 4, 400))
    log_density = stats.norm.logpdf(seen[:, None, None], mean, np.hypot(spread, noise)).sum(axis=0)
    weights = np.exp(log_density - (mean**2 + spread**2) / 2)
    centres = [np.average(grid, weights=weights) for grid in (mean, spread)]
    return centres, [
        np.average((g - c) ** 2, weights=weights) ** 0.5 for g, c in zip((mean, spread), centres, strict=True)
    ]


@pytest.fixture(scope="module")
def seen():
    rng = np.random.default_rng(1)
    return rng.normal([0.5, -1, 0.8], [0.6, 0.2, 1], (20, 3)) + NOISE * rng.normal(size=(20, 3))


def run(seen, pooled, draws):
    rng = np.random.default_rng(2)
    variance = 1 / (1 + NOISE**-2)
    alone = rng.normal((seen * variance / NOISE**2)[:, None], variance**0.5, (len(seen), 1000, 3))
    chains = Chains(
        lambda z: -0.5 * (((z - seen[:, None]) / NOISE) ** 2).sum(axis=-1), alone, np.array(pooled), 32, rng
    )
    chains.sample(1, 200)
    return chains.sample(draws, 5)


def test_the_population_agrees_with_quadrature(seen):
    trace = run(seen, [True] * 3, 200)
    for column, noise in enumerate(NOISE):
        for draws, centre, deviation in zip(
            (trace.mean, trace.spread), *exact_moments(seen[:, column], noise), strict=True
        ):
            assert draws[..., column].mean() == pytest.approx(centre, abs=0.12 * deviation)
            assert draws[..., column].std() == pytest.approx(deviation, rel=0.08)


def test_a_parameter_that_is_not_pooled_keeps_each_persons_own_posterior(seen):
    trace = run(seen, [True, False, True], 50)
    assert trace.people[..., 1].mean(axis=(1, 2)) == pytest.approx(seen[:, 1] / 2, abs=0.12)


def test_r_hat_notices_chains_that_differ_or_drift():
    draws = np.random.default_rng(0).normal(size=(8, 200))
    assert r_hat(draws) == pytest.approx(1, abs=0.01)
    assert r_hat(draws + np.arange(8)[:, None] / 2) > 1.3
    assert r_hat(draws + np.linspace(0, 3, 200)) > 1.1
