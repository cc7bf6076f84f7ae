import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from amplearn.agents.choice import Parameter, get_model
from amplearn.core.parallel import Failure
from amplearn.fitting import compare, log_likelihood, read_trials
from amplearn.fitting.sampling import sample_posteriors
from tests.agents.choice.loops import session


def one(rows, model, **options):
    (posterior,) = sample_posteriors(rows, model, **{"seed": 0} | options).values()
    return posterior


def dirichlet(decks):
    return math.log(6) + special.gammaln(np.bincount(decks) + 1).sum() - special.gammaln(len(decks) + 4)


def test_evidence_held_out_score_and_draws_against_the_dirichlet():
    rows = session(0, 61)
    posterior = one(rows, "baseline", draws=2000)
    assert posterior.log_evidence == pytest.approx(dirichlet(rows["deck"]), abs=0.06)
    assert posterior.held_out == pytest.approx(dirichlet(rows["deck"]) - dirichlet(rows["deck"][:30]), abs=0.1)
    a = (rows["deck"] == 1).sum()
    assert stats.kstest(posterior.draws[:, 0], stats.beta(1 + a, 3 + 61 - a).cdf).statistic < 0.04


def test_the_standard_error_is_the_size_of_the_true_error():
    people = pd.concat([session(seed, 40, str(seed)) for seed in range(60)])
    posteriors = sample_posteriors(people, "baseline", seed=0, effort=0.03, workers=1)
    errors = [
        posteriors[who, "baseline"].log_evidence - dirichlet(rows["deck"]) for who, rows in people.groupby("subject")
    ]
    stated = [posterior.standard_error for posterior in posteriors.values()]
    assert np.linalg.norm(errors) / np.linalg.norm(stated) == pytest.approx(1, abs=0.3)


def test_a_quantum_model_against_plain_monte_carlo_under_a_changed_prior():
    rows, model = session(1, 10), get_model("qspp").with_shapes(weight=(5, 2)).with_fixed(alpha=0.5)
    scores = log_likelihood(model, rows, model.draw(400_000, seed=1))
    posterior = one(rows, model, draws=50)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(scores) - math.log(len(scores)), abs=0.1)
    assert model.contains(posterior.draws).all()


def test_asking_for_draws_changes_no_evidence():
    with_draws, without = (one(session(2), "orl", effort=0.1, draws=draws) for draws in (7, 0))
    np.testing.assert_array_equal(with_draws.replicates, without.replicates)
    assert (with_draws.draws.shape, without.draws.shape) == ((7, 5), (0, 5))


def test_one_trial_has_an_empty_first_half():
    posterior = one(session(0, 1), "orl", effort=0.1)
    assert (posterior.first_half_log_evidence, posterior.held_out) == pytest.approx((0, -math.log(4)))


def test_a_likelihood_that_is_no_number_counts_as_zero_and_fails_only_when_it_is_all_there_is():
    def learn(p, state, outcome):
        return {"frequency": state.frequency + 0 * np.sqrt(p.share_c - outcome.loss / 10)}

    model = dataclasses.replace(get_model("baseline"), name="fragile", learn=learn)
    people = pd.DataFrame({"subject": [*"aaabbb"], "deck": 1, "gain": 100, "loss": [500, 0, 0, 1250, 0, 0]})
    posteriors = sample_posteriors(people, model, seed=0)
    assert posteriors["a", "fragile"].log_evidence == pytest.approx(dirichlet([1, 1, 1]) - math.log(2), abs=0.06)
    assert isinstance(posteriors["b", "fragile"], Failure)


def test_both_paths_of_a_rugged_model_reach_the_dirichlet():
    rows = session(0, 61)
    posterior = one(rows, dataclasses.replace(get_model("baseline"), name="rough", rugged=True), effort=0.3, draws=2000)
    for path in posterior.replicates[:16].reshape(2, 8):
        assert special.logsumexp(path, b=1 / 8) == pytest.approx(dirichlet(rows["deck"]), abs=0.25)
    a = (rows["deck"] == 1).sum()
    assert stats.kstest(posterior.draws[:, 0], stats.beta(1 + a, 3 + 61 - a).cdf).statistic < 0.06


def needle(width):
    """On 30 choices of deck A its evidence lies almost wholly in x < `width`, and is width x 0.9^30."""

    def start(p):
        own = np.where(p.x < width, 0.9, 0.25)
        return {"frequency": [own, *[(1 - own) / 3] * 3]}

    return dataclasses.replace(get_model("baseline"), name="needle", parameters=[Parameter("x", 0, 1)], start=start)


def test_runs_that_disagree_earn_more_work_and_are_marked():
    rows = pd.DataFrame({"deck": [1] * 30, "gain": 100, "loss": 0})
    easy, hard = (one(rows, needle(width), draws=200) for width in (0.3, 7e-5))
    assert (len(easy.replicates), easy.converged) == (8, True)
    assert easy.log_evidence == pytest.approx(math.log(0.3 * 0.9**30), abs=0.05)
    assert (len(hard.replicates), hard.converged) == (32, False)
    assert (hard.draws < 7e-5).all()  # they come from the few runs that found the peak


def test_the_monte_carlo_error_of_a_mean_is_the_size_of_its_true_error():
    people = pd.concat([session(seed, 40, str(seed)) for seed in range(60)])
    posteriors = sample_posteriors(people, "baseline", seed=0, effort=0.03, draws=400, workers=1)
    errors, stated = [], []
    for who, rows in people.groupby("subject"):
        posterior = posteriors[who, "baseline"]
        errors.append(posterior.draws[:, 0].mean() - (1 + (rows["deck"] == 1).sum()) / 44)
        stated.append(posterior.monte_carlo_error(lambda draws: draws[:, 0].mean()))
    assert np.linalg.norm(errors) / np.linalg.norm(stated) == pytest.approx(1, abs=0.3)


def test_a_real_person_with_a_hidden_peak_gets_no_wrong_verdict(real_data):
    """Long runs put this person's qsl evidence at -232.2 or above, and orl's at -233.0. Most short runs miss it."""
    rows = read_trials(real_data / "li2020" / "controls.csv").query("subject == '8'")
    result = compare(rows, ["qsl", "orl"], seed=2, narrow=False, criteria=False)
    qsl = result.evidence.iloc[0]
    assert qsl["log_evidence"] + 2 * qsl["standard_error"] > -232.2
    assert not ((result.gaps["model"] == "orl") & result.gaps["verdict"].str.startswith("resolved")).iloc[0]
