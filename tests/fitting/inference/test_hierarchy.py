import numpy as np
import pandas as pd
import pytest
from scipy import special

from amplearn.agents.choice import get_model
from amplearn.fitting import Likelihood, simulate_people
from amplearn.fitting.inference import hierarchy
from amplearn.fitting.inference.population import designs_of, get_hyperpriors


def pooled(model, trials, effort, journal=None):
    """The chains, started from the prior: no unpooled draw may decide the answer."""
    people = pd.DataFrame({"subject": trials["subject"].unique(), "group": "all"})
    alone = {subject: model.draw(200, seed) for seed, subject in enumerate(people["subject"])}
    resources = {"effort": effort, "workers": 1, "scheduler": None, "journal": journal}
    priors = get_hyperpriors(model, "default")
    return hierarchy.sample_hierarchy(model, priors, designs_of(people), trials, alone, 0, resources)


def metropolis_within_gibbs(model, trials, steps, chains=128):
    """Draws (2, n, k) of the population's mean and deviation, by textbook steps that share no code with the sampler."""
    rng, score, k = np.random.default_rng(0), Likelihood(model, trials), len(model.names)
    is_pooled, people = ~np.isin(model.names, list(model.periods)), len(score.subjects)

    def theta(z):
        return model.lower + (model.upper - model.lower) * special.ndtr(z)

    def accept(log_ratio):
        return np.log(rng.random(log_ratio.shape)) < log_ratio

    m, s, e = np.zeros((chains, k)), np.ones((chains, k)), rng.normal(size=(people, chains, k))  # z = m + s e
    likelihood, kept = score(theta(e)), []
    for step in range(steps):
        for one_parameter in False, True:
            turn = rng.uniform(0, np.pi / 2) * (np.arange(k) == step % k if one_parameter else 1)
            tried = np.cos(turn) * e + np.sin(turn) * rng.normal(size=e.shape)  # this keeps the prior of e
            new = score(theta(m + s * tried))
            good = accept(new - likelihood)
            e[good], likelihood[good] = tried[good], new[good]
        moved = np.arange(k) == rng.choice(np.flatnonzero(is_pooled))
        m2, s2 = m + 0.4 * moved * rng.normal(size=m.shape), np.abs(s + 0.4 * moved * rng.normal(size=s.shape))
        new = score(theta(m2 + s2 * e))
        good = accept((new - likelihood).sum(axis=0) + (m**2 + s**2 - m2**2 - s2**2).sum(axis=1) / 2)
        m[good], s[good], likelihood[:, good] = m2[good], s2[good], new[:, good]
        z, precision = m + s * e, 1 + people / s**2
        m = is_pooled * rng.normal(z.sum(axis=0) / s**2 / precision, precision**-0.5)
        s2 = np.sqrt(((z - m) ** 2).sum(axis=0) / rng.chisquare(people - 1, s.shape))
        s = np.where(is_pooled & accept((s**2 - s2**2) / 2), s2, s)
        e = (z - m) / s
        if step > steps // 5 and step % 12 == 0:
            values = theta(m + s * special.ndtri(np.arange(0.5, 100) / 100)[:, None, None])
            kept.append([values.mean(axis=0), values.std(axis=0)])
    return np.concatenate(kept, axis=1)[..., is_pooled]


@pytest.mark.parametrize(
    ("model", "trials"),
    [(get_model("orl").narrow(), 40), (get_model("qsl").with_bounds(gain_weight=(0, 0.5), loss_weight=(0, 0.2)), 12)],
    ids=["orl", "qsl"],
)
def test_group_means_and_deviations_agree_with_an_independent_sampler(model, trials):
    sessions = simulate_people(model, people=5, trials=trials, seed=1)[0]
    found, expected = pooled(model, sessions, effort=1.5), metropolis_within_gibbs(model, sessions, 2500)
    for table, draws in zip((found.groups, found.spreads), expected, strict=True):
        assert table["converged"].all()
        assert np.abs((table["mean"] - draws.mean(axis=0)) / draws.std(axis=0)).max() < 0.1
        assert table["sd"].to_numpy() == pytest.approx(draws.std(axis=0), rel=0.1)


def test_interrupted_chains_go_on_and_end_as_unbroken_ones(tmp_path, monkeypatch):
    model = get_model("evl-decay-tic").narrow().with_fixed(rate=0.5)
    trials = simulate_people(model, people=3, trials=20, seed=0)[0]
    monkeypatch.setattr(hierarchy, "_PIECE_SECONDS", 0.02)
    monkeypatch.setattr(hierarchy, "_TWO_TEAMS", 3)
    advance, calls, stops = hierarchy._advance, [], []

    def counted(*arguments):
        if len(calls) in stops:
            raise KeyboardInterrupt(stops.pop())
        calls.append(arguments)
        return advance(*arguments)

    monkeypatch.setattr(hierarchy, "_advance", counted)
    unbroken = pooled(model, trials, 0.1)
    pieces = len(calls)
    stops.append(2 * pieces - 3)  # within the last round
    with pytest.raises(KeyboardInterrupt):
        pooled(model, trials, 0.1, tmp_path / "journal.sqlite")
    resumed = pooled(model, trials, 0.1, tmp_path / "journal.sqlite")
    assert len(calls) == 2 * pieces > 20
    pd.testing.assert_frame_equal(resumed.people, unbroken.people, check_exact=True)
    np.testing.assert_array_equal(resumed.mean, unbroken.mean)


def test_a_difference_whose_interval_ends_near_zero_is_borderline_for_every_seed():
    def verdict(shift, seed, drift=0):
        draws = np.random.default_rng(seed).normal(size=(2, 32, 128, 1)) / 2**0.5
        draws[0] += shift + drift * np.arange(32)[:, None, None]
        return hierarchy.Hierarchy(["a", "b"], ["x"], draws, draws, draws, {}, None, {}).differences["verdict"].item()

    near = [verdict(1.96, seed) for seed in range(10)]
    assert near.count("borderline") >= 9
    assert [verdict(shift, 0) for shift in (-2.3, -1.6, 1.6, 2.3)] == ["different", *["unresolved"] * 2, "different"]
    assert verdict(-1.96, 0) == "borderline"
    assert verdict(9, 0, drift=0.1) == "unconverged"
