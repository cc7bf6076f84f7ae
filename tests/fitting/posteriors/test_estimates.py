import numpy as np
import pandas as pd
import pytest
from scipy import stats

from amplearn.agents.choice import get_model
from amplearn.core.errors import InputError
from amplearn.fitting import posterior, simulate_people
from amplearn.fitting.inference.hierarchy import population_moments
from amplearn.fitting.validation.sessions import play

MODEL = get_model("evl-decay-tic").narrow()


@pytest.fixture(scope="module")
def study():
    """Two groups that differ in loss attention alone, and a third of one person."""
    rng = np.random.default_rng(0)
    parameters = rng.normal([0.7, 0.25, 0.8], 0.05, (25, 3))
    parameters[12:, 1] += 0.35
    trials = play(MODEL, parameters, trials=100, seed=rng)
    trials["group"] = np.repeat(["low"] * 12 + ["high"] * 12 + ["alone"], 100)
    return parameters, posterior(trials, MODEL, seed=0, draws=300, effort=0.25, workers=1)


def test_group_means_and_their_difference_are_recovered(study):
    hierarchy = study[1].hierarchy
    groups, differences = hierarchy.groups, hierarchy.differences
    assert pd.Series([0.7, 0.25, 0.8, 0.7, 0.6, 0.8]).between(groups["lower"], groups["upper"]).all()
    assert pd.Series([0, -0.35, 0]).between(differences["lower"], differences["upper"]).all()
    assert differences["upper"][1] < -0.2
    assert groups["r_hat"].max() < 1.05


def test_pooling_brings_people_closer_to_their_true_values(study):
    parameters, result = study
    alone, pooled = (
        np.abs(table["mean"].to_numpy()[:72] - parameters[:24].ravel()).mean()
        for table in (result.people, result.hierarchy.people)
    )
    assert pooled < 0.8 * alone


def test_a_group_of_one_is_estimated_but_not_pooled(study):
    result = study[1]
    assert result.failures["subject"].tolist() == ["25"]
    assert result.hierarchy.names == ["low", "high"]
    assert result.draws.groupby("subject").size()["25"] == 300


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_arviz_gets_the_same_draws(study):
    result = study[1]
    people, groups = result.to_arviz().posterior, result.to_arviz(groups=True).posterior
    assert float(people["rate"].sel(subject="10").mean()) == pytest.approx(result.samples["10"][:, 0].mean())
    assert float(groups["loss_attention_mean"].sel(group="high").mean()) == pytest.approx(
        result.hierarchy.groups["mean"][4]
    )
    assert groups["rate_sd"].dims == ("chain", "draw", "group")


def test_a_persons_interval_agrees_with_the_conjugate_one():
    trials = simulate_people("baseline", people=1, seed=3)[0]
    first = (trials["deck"] == 1).sum()
    result = posterior(trials, "baseline", seed=0, draws=4000)
    exact = stats.beta(1 + first, 3 + 100 - first)
    assert result.people.loc[0, ["mean", "lower", "upper"]].tolist() == pytest.approx(
        [exact.mean(), *exact.interval(0.95)], abs=0.01
    )
    assert result.hierarchy is None


def test_a_standard_normal_population_is_the_prior():
    mean, sd = population_moments(get_model("baseline"), np.zeros(3), np.ones(3))
    prior = stats.beta(1, [3, 2, 1])
    assert [*mean, *sd] == pytest.approx([*prior.mean(), *prior.std()], abs=1e-6)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (MODEL, {"draws": 5}, "200 or more"),
        (MODEL, {"draws": 10**8}, "the limit is 10,000,000"),
        (MODEL.with_fixed(rate=0.5, loss_attention=0.5, consistency=1), {}, "nothing to estimate"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(InputError, match=message):
        posterior(simulate_people(MODEL, people=1, seed=0)[0], model, **options)
