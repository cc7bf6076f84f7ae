import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from amplearn.agents.choice import get_model
from amplearn.core.parallel import Failure
from amplearn.fitting import log_likelihood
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
