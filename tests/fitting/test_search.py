import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from amplearn.agents.choice import Parameter, get_model, model_names
from amplearn.core.errors import InputError
from amplearn.fitting import fit, log_likelihood, read_fits, read_trials
from tests.agents.choice import loops

PEOPLE = pd.concat([loops.session(seed, 40 + 10 * seed, f"00{seed}") for seed in range(3)], ignore_index=True)


def test_the_baseline_reaches_each_persons_own_frequencies():
    fits = fit(PEOPLE.assign(group=PEOPLE["subject"] + "s"), "baseline", seed=0).set_index("subject")
    for subject, rows in PEOPLE.groupby("subject"):
        counts, n, found = np.bincount(rows["deck"]), len(rows), fits.loc[subject]
        best = special.xlogy(counts, counts / n).sum()
        assert found["log_likelihood"] == pytest.approx(best, abs=1e-7)
        assert found["aicc"] == pytest.approx(6 - 2 * best + 24 / (n - 4))
        assert found["bic"] == pytest.approx(3 * math.log(n) - 2 * best)
        assert (found["group"], found["trials"], found["error"]) == (subject + "s", n, "")


def test_changed_bounds_and_fixed_parameters_against_scipy():
    rows = loops.session(5)
    model = (
        get_model("orl").with_fixed(reward_rate=0.2, punishment_rate=0.1, K=1).with_bounds(persistence_weight=(0, 1))
    )
    found = fit(rows, model, seed=0).iloc[0]
    best = optimize.minimize(lambda x: -loops.orl(rows, 0.2, 0.1, 1, *x), [0, 0.5], bounds=[(-10, 10), (0, 1)])
    assert found["log_likelihood"] == pytest.approx(-best.fun, abs=1e-6)
    assert (found["free_parameters"], found["K"], found["on_bound"]) == (2, 1, "persistence_weight")
    assert found["persistence_weight"] == 1


def test_a_model_with_nothing_free_is_scored():
    model = get_model("baseline").with_fixed(share_a=1 / 4, share_b=1 / 3, share_c=1 / 2)
    assert fit(loops.session(0), model, seed=0).loc[0, "log_likelihood"] == pytest.approx(-60 * math.log(4))


def test_priors_do_not_move_the_optimum():
    plain, shaped = (fit(PEOPLE, get_model("orl").with_shapes(K=shape), seed=0) for shape in [(1, 1), (200, 2)])
    np.testing.assert_allclose(shaped["log_likelihood"], plain["log_likelihood"], atol=1e-4)


def test_quantum_fits_are_canonical_stable_and_what_their_parameters_score():
    model, rng = get_model("qsl"), np.random.default_rng(1)
    people = pd.concat([loops.session(seed, 150, str(seed)) for seed in range(6)])
    people["deck"] = rng.integers(1, 5, len(people))
    for _, found in fit(people, model, seed=0, effort=0.05).iterrows():
        rows, parameters = (
            people[people["subject"] == found["subject"]],
            model.array(found[list(model.names)].astype(float)),
        )
        assert log_likelihood(model, rows, parameters) == found["log_likelihood"]
        assert loops.qsl(rows, *parameters) == pytest.approx(found["log_likelihood"], abs=1e-4)
        nudged = parameters * (1 + 1e-12 * rng.uniform(-1, 1, (50, 6)))
        assert abs(log_likelihood(model, rows, nudged) - found["log_likelihood"]).max() < 0.01
        np.testing.assert_array_equal(model.canonical(parameters), parameters)


def test_a_higher_peak_that_rounding_made_is_passed_over():
    def start(p):
        ripple = np.sin(1e13 * p.x) * np.sin(math.e * 1e13 * p.x)
        noise = np.where(p.x > 0.5, ripple, p.x)  # up to 1 in the noisy half, and 0.5 in the other
        return {"frequency": [0.5 + 0.3 * noise, *[(0.5 - 0.3 * noise) / 3] * 3]}

    model = dataclasses.replace(get_model("baseline"), name="noisy", parameters=[Parameter("x", 0, 1)], start=start)
    rows = pd.DataFrame({"deck": [1] * 200, "gain": 100, "loss": 0})
    assert log_likelihood(model, rows, model.draw(100, seed=0)).max() > 200 * math.log(0.75)
    assert fit(rows, model, seed=0).loc[0, "log_likelihood"] == pytest.approx(200 * math.log(0.65), abs=0.5)


def test_a_fit_that_rests_on_a_zero_exponent_is_found_and_flagged():
    """Every net outcome is zero, so only 0^0 = 1 lets the model learn that this person stays."""
    rows = pd.DataFrame({"deck": np.repeat([1, 2, 3], 10), "gain": 100, "loss": 100})
    on_face, off_face = (fit(rows, get_model("pvl-decay-tic").with_bounds(alpha=(low, 2)), seed=0) for low in (0, 1e-9))
    assert (on_face.loc[0, "alpha"], on_face.loc[0, "zero_exponent"], off_face.loc[0, "zero_exponent"]) == (
        0,
        True,
        False,
    )
    assert on_face.loc[0, "log_likelihood"] > off_face.loc[0, "log_likelihood"] + 20


def test_one_deck_and_one_trial_are_fitted_by_every_model():
    rows = pd.DataFrame({"subject": ["stays"] * 30 + ["once"], "deck": 3, "gain": 50, "loss": 0})
    fits = fit(rows, model_names()[:17], seed=0, effort=0.02, workers=1)
    assert (fits["error"] == "").all()
    stays = fits[fits["subject"] == "stays"].set_index("model")["log_likelihood"]
    assert stays.min() > -20  # chance is -41.6
    assert stays[["baseline", "pvl-delta-tic"]].tolist() == pytest.approx([0, -math.log(4)], abs=1e-6)
    assert fits["aicc"].isna().tolist() == (fits["subject"] == "once").tolist()


def test_a_result_depends_on_the_seed_but_not_on_workers_or_company():
    def run(people, models, **options):
        fits = fit(people, models, effort=0.02, **options)
        return fits[fits["model"] == "qsl"].set_index("subject").dropna(axis=1)

    serial = run(PEOPLE, ["orl", "qsl"], seed=1, workers=1)
    pd.testing.assert_frame_equal(run(PEOPLE, ["orl", "qsl"], seed=1, workers=2), serial, check_exact=True)
    pd.testing.assert_frame_equal(run(PEOPLE[PEOPLE["subject"] == "002"], "qsl", seed=1), serial[2:], check_exact=True)
    assert (run(PEOPLE, "qsl", seed=2)["eta"] != serial["eta"]).all()


def test_a_journal_gives_back_only_what_is_still_right(tmp_path, monkeypatch):
    options = {"seed": 0, "journal": tmp_path / "journal.sqlite", "workers": 1}
    first = fit(PEOPLE, "baseline", **options)
    monkeypatch.setattr("amplearn.fitting.inference.optimum.search", lambda *_: 1 / 0)
    pd.testing.assert_frame_equal(fit(PEOPLE, "baseline", **options), first, check_exact=True)
    edited = PEOPLE.assign(loss=PEOPLE["loss"].where(PEOPLE.index != 0, 7))
    assert (fit(edited, "baseline", **options)["error"] != "").tolist() == [True, False, False]
    assert (fit(PEOPLE, get_model("baseline").with_fixed(share_a=0.5), **options)["error"] != "").all()


def test_a_person_who_cannot_be_fitted_does_not_stop_the_rest():
    def learn(p, state, outcome):
        return {"frequency": state.frequency + 0 * np.sqrt(p.share_a + 20 - outcome.loss)}

    model = dataclasses.replace(get_model("baseline"), name="fragile", learn=learn)
    fits = fit(PEOPLE.assign(loss=PEOPLE["loss"].where(PEOPLE.index != 0, 5000)), model, seed=0)
    assert fits["log_likelihood"].isna().tolist() == [True, False, False]
    assert "no number" in fits.loc[0, "error"]


@pytest.mark.parametrize("options", [{"effort": 0}, {"effort": 101}, {"effort": np.nan}, {"seed": -1}, {"seed": 1.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        fit(PEOPLE, "orl", **options)


def test_real_people_are_fitted_at_least_as_well_as_published(real_data):
    trials = read_trials(real_data / "li2020" / "pool.csv").query(
        "trial < 100 and subject in ['3', '103', '203', '303']"
    )
    published = read_fits(real_data / "li2020" / "pool_published_fits.csv").set_index(["model", "subject"])
    fits = fit(trials, model_names()[:14], seed=0, effort=0.5, workers=1).set_index(["model", "subject"])
    gains = (fits["log_likelihood"] - published["log_likelihood"]).dropna()
    assert len(gains) == 56
    assert (gains.drop(["qsl", "qspp"]) > -0.01).mean() > 0.95
    assert gains[["qsl", "qspp"]].mean() > 0.5
