import numpy as np
import pandas as pd
import pytest
from scipy import stats

from amplearn.agents.choice import get_model
from amplearn.core.errors import InputError
from amplearn.fitting import Hyperprior
from amplearn.fitting.inference.population import Scale, designs_of, get_hyperpriors, populations_of


def test_a_standard_normal_population_is_the_prior():
    model = get_model("baseline")
    scale, prior = Scale(model, get_hyperpriors(model, "default")), stats.beta(1, [3, 2, 1])
    found = np.hstack([scale.statistics(j, np.zeros(1), np.ones(1)) for j in range(3)])
    np.testing.assert_allclose(found, [prior.mean(), prior.median(), prior.std()], atol=1e-6)


def test_hbayesdm_bounds_rates_tightly_and_leaves_weights_unbounded():
    model = get_model("orl").with_fixed(punishment_rate=0.1)
    priors = get_hyperpriors(model, "hbayesdm")
    assert [(p.spread_scale, p.spread_family) for p in priors.values()] == [(0.2, "normal")] * 2 + [(1, "cauchy")] * 2
    scale, z = Scale(model, priors), np.array([0.0, 0, 14, -12])
    assert scale.to_parameters(z).tolist() == [0.5, 0.1, 2.5, 14, -12]
    assert scale.from_parameters(scale.to_parameters(z)) == pytest.approx(z)
    vpp = get_hyperpriors(get_model("vpp-delta-tic"), "hbayesdm")
    assert [name for name, p in vpp.items() if p.link == "identity"] == ["persistence_gain", "persistence_loss"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: get_hyperpriors(get_model("qsl"), "hbayesdm"), "hBayesDM has no qsl"),
        (lambda: get_hyperpriors(get_model("orl"), "hBayesDM"), 'Did you mean "hbayesdm"'),
        (lambda: get_hyperpriors(get_model("qsl"), {"eta": Hyperprior()}), "Unknown pooled parameter"),
        (lambda: get_hyperpriors(get_model("orl"), {"K": 0.2}), "must be a Hyperprior"),
        (lambda: Hyperprior(spread_scale=0), "between 0.001"),
        (lambda: Hyperprior(link="logit"), "probit"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("groups", "designs"),
    [
        (None, [["session pre", "session post"]]),
        (["pre", "post"] * 4 + ["pre"], [["pre", "post"]]),
        (["x"] * 4 + ["y"] * 5, [["x/pre", "x/post"], ["y/pre", "y/post"]]),
        (["on", "off", "off", "on", "u", "v", "u", "v", "alone"], [["on", "off"], ["u", "v"]]),
    ],
)
def test_groups_that_share_people_are_sampled_together(groups, designs):
    people = pd.DataFrame(
        {"subject": range(9), "split_from": [*"aabbccdde"], "split_session": ["pre", "post"] * 4 + ["pre"]}
    )
    people = people.assign(group=groups) if groups else people
    found = designs_of(people.assign(group=populations_of(people)))
    assert [design.names for design in found] == designs
    assert found[0].person[:4].tolist() == [0, 0, 1, 1]
