from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from amplearn.agents.choice import get_model, model_names, trial_values
from amplearn.core.errors import InputError
from amplearn.fitting import log_likelihood, read_fits, read_trials
from amplearn.fitting.likelihood import Likelihood
from tests.agents.choice import loops


@pytest.mark.parametrize("people", ["controls", "pool"])
def test_every_reproducible_published_fit(real_data, people):
    trials = read_trials(real_data / "li2020" / f"{people}.csv")
    trials = trials[trials["trial"] < trials["trial"].max()]
    published = read_fits(real_data / "li2020" / f"{people}_published_fits.csv")
    assert published["model"].nunique() == 14
    for name, fits in published.groupby("model"):
        score = Likelihood(name, trials)
        fits = fits.set_index("subject").loc[score.subjects]
        errors = score(score.model.array(fits)[:, None])[:, 0] - fits["log_likelihood"]
        assert errors[fits["reproducible"]].abs().max(skipna=False) < 1e-6, name


@pytest.mark.parametrize("name", ["orl", "vse", "qsl"])
def test_against_a_plain_loop(name):
    rows, draws = loops.session(2, 30), get_model(name).draw(21, seed=0)
    draws[:5, 0 if name == "vse" else 1] = 0
    expected = [getattr(loops, name)(rows, *parameters) for parameters in draws.tolist()]
    np.testing.assert_allclose(log_likelihood(name, rows, draws), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", model_names()[:17])
def test_compiled_and_trial_wise_values_agree_on_a_long_session_with_many_outcomes(name):
    model = get_model(name)
    rows, draws = loops.session(3, 700), model.draw(40, seed=1)
    rows["loss"] = np.tile(rows["loss"][:350], 2)
    draws[:2] = model.lower, model.upper
    if model.rugged:  # small angles, since rounding decides a long chaotic run
        draws[:, 2:6] *= 0.05
    chances = trial_values(model, draws, rows["deck"] - 1, rows["gain"], rows["loss"])["p_chosen"]
    np.testing.assert_allclose(log_likelihood(name, rows, draws), np.log(chances + 1e-20).sum(axis=1), rtol=1e-8)


def test_the_result_has_the_shape_of_the_batch():
    rows, draws = loops.session(0), get_model("orl").draw(6, seed=0)
    flat = log_likelihood("orl", rows, draws)
    np.testing.assert_array_equal(log_likelihood("orl", rows, draws.reshape(2, 3, 5)), flat.reshape(2, 3))
    np.testing.assert_array_equal(
        log_likelihood("orl", rows, pd.DataFrame(draws, columns=get_model("orl").names)), flat
    )
    assert log_likelihood("orl", rows, draws[4]) == flat[4]
    assert log_likelihood("orl", rows, draws[:0]).shape == (0,)


def test_a_table_changed_in_place_is_read_again():
    rows, parameters = loops.session(0), [0.1, 0.2, 1, 1, 1]
    before = log_likelihood("orl", rows, parameters)
    rows.loc[3, "loss"] += 500
    assert before != log_likelihood("orl", rows, parameters) == pytest.approx(loops.orl(rows, *parameters))


def test_threads_may_share_a_likelihood():
    score = Likelihood("orl", loops.session(0))
    draws = score.model.draw(40_000, seed=0).reshape(4, 1, -1, 5)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(score, draws)), list(map(score, draws)))


def test_parameters_that_give_no_probability_score_minus_infinity():
    rows = pd.DataFrame({"deck": [2, 2], "gain": 100, "loss": 0})
    assert log_likelihood("baseline", rows, [2, 0.5, 0.5]) == -np.inf


def test_mistakes_are_refused():
    rows = loops.session(0)
    with pytest.raises(InputError, match="2 subjects"):
        log_likelihood("baseline", pd.concat([rows, rows.assign(subject="2")]), [0.5] * 3)
    with pytest.raises(InputError, match="NaN"):
        log_likelihood("baseline", rows, [np.nan] * 3)
    with pytest.raises(InputError, match="must be"):
        Likelihood("baseline", rows)(np.zeros((2, 1, 3)))


def test_net_outcomes_serve_only_the_models_that_need_no_more():
    rows, parameters = loops.session(0), [0.5] * 5
    net = read_trials(rows.assign(net=rows["gain"] - rows["loss"]).drop(columns=["gain", "loss"]))
    assert log_likelihood("orl", net, parameters) == log_likelihood("orl", rows, parameters)
    with pytest.raises(InputError, match="only their difference"):
        log_likelihood("vse", net, parameters)
