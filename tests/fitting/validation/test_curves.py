import numpy as np
import pandas as pd
import pytest

from amplearn.agents.choice import get_model
from amplearn.core.errors import AmplearnError, InputError
from amplearn.fitting import simulate_fits, simulate_people


@pytest.fixture(scope="module")
def study():
    return simulate_people(get_model("pvl-delta-tic").narrow(), people=30, trials=50, seed=0)


def test_observed_shares_agree_with_a_plain_count(study):
    trials, truth = study
    trials = trials.assign(group=np.where(trials["subject"].astype(int) <= 10, "short", "long"))
    trials = trials[(trials["group"] == "long") | (trials["trial"] <= 30)]
    curves = simulate_fits(trials, truth, runs=2, seed=0).set_index(["group", "trial", "measure"])["observed"]
    middle = trials[trials["trial"].between(21, 40)]
    assert curves["(all)", 40, "good decks"] == pytest.approx((middle["deck"] >= 3).mean())
    assert curves["short", 40, "deck B"] == pytest.approx((middle.query("group == 'short'")["deck"] == 2).mean())
    steps = trials[trials["trial"] <= 20].groupby("subject")["deck"].diff().dropna()
    assert curves["(all)", 20, "switches"] == pytest.approx((steps != 0).mean())
    assert ("short", 50, "deck A") not in curves


def test_the_true_parameters_reproduce_the_curves_and_wrong_ones_do_not(study):
    trials, truth = study

    def inside(fits):
        curves = simulate_fits(trials, fits, block=10, seed=0)
        return curves["observed"].between(curves["lower"], curves["upper"]).mean()

    assert inside(truth) > 0.85
    assert inside(truth.assign(loss_weight=0, consistency=2)) < 0.6


def test_the_seed_decides_the_result(study):
    first, again, other = (simulate_fits(*study, runs=5, scheme=2, seed=seed) for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert not first.equals(other)


def test_fits_of_other_people_are_refused(study):
    trials, truth = study
    with pytest.raises(InputError, match="Give the data that were fitted"):
        simulate_fits(trials, truth.assign(subject="x" + truth["subject"]))


def test_stored_repeats_serve_the_same_call_only(study, tmp_path, monkeypatch):
    options = {"runs": 5, "seed": 1, "journal": tmp_path / "journal.sqlite"}
    first = simulate_fits(*study, **options)
    monkeypatch.setattr("amplearn.fitting.validation.curves.simulate", None)
    pd.testing.assert_frame_equal(simulate_fits(*study, **options), first)
    with pytest.raises(AmplearnError, match="Simulating"):
        simulate_fits(study[0], study[1].assign(rate=0.5), **options)
