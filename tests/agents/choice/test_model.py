import dataclasses
import pickle

import numpy as np
import pytest
from scipy import stats

from amplearn.agents.choice import Parameter, get_model, get_models, model_names, register_model, trial_values
from amplearn.core.errors import InputError
from tests.agents.choice.loops import session


def probabilities(model, parameters):
    rows = session(0, 12)
    return trial_values(model, parameters, rows["deck"] - 1, rows["gain"], rows["loss"])["p_chosen"]


def test_there_are_17_models_and_each_survives_a_pickle():
    models = get_models(model_names()[:17])
    assert [len(model.names) for model in models] == [6, 10] + [3] * 4 + [4] * 4 + [8] * 4 + [5, 5, 3]
    for model in models:
        draws = model.draw(3, seed=0)
        np.testing.assert_array_equal(
            probabilities(pickle.loads(pickle.dumps(model)), draws), probabilities(model, draws)
        )


@pytest.mark.parametrize("name", ["qsl", "qspp"])
def test_equivalent_parameters_predict_alike_and_share_the_least_as_canonical_form(name):
    model = get_model(name)
    draws = model.draw(200, seed=1)
    images, canonical = model.equivalents(draws), model.canonical(draws)
    assert model.contains(canonical).all()
    assert (canonical != draws).any()
    for image in images:
        np.testing.assert_allclose(probabilities(model, image), probabilities(model, draws), atol=1e-7)
        np.testing.assert_allclose(model.canonical(image), canonical, atol=1e-12)
    for index, best in enumerate(canonical):
        assert tuple(best[[4, 5, 0]]) == min(tuple(row[[4, 5, 0]]) for row in images[:, index] if model.contains(row))


def test_canonical_form_by_hand_and_under_other_bounds():
    model, given = get_model("qsl"), np.array([0.1, 0.5, 1, 1, 0.7, 1.8])
    np.testing.assert_allclose(model.canonical(given), [-0.6, 0.5, 1, 1, 0.2, 1.3])
    np.testing.assert_array_equal(model.with_fixed(eta=0.1).canonical(given), given)


def test_narrow_priors_keep_what_the_user_changed():
    vpp = get_model("vpp-decay-tic")
    assert vpp.narrow().upper.tolist() == [1, 1, 2, 5, 1, 5, 5, 1]
    changed = vpp.with_bounds(alpha=(0.5, 1.5)).with_fixed(consistency=3).narrow()
    assert (changed.lower[1:3].tolist(), changed.upper[1:3].tolist()) == ([0.5, 3], [1, 3])
    assert get_model("qspp").narrow().lower[7:9].tolist() == [-2, -2]
    assert get_model("qsl").narrow() == get_model("qsl")


def test_the_prior_is_a_stretched_beta():
    model = get_model("evl-delta-tic").with_shapes(consistency=(2, 5)).with_fixed(rate=0.2)
    draws = model.draw(500, seed=0)
    assert stats.kstest(draws[:, 2], stats.beta(2, 5, scale=5).cdf).pvalue > 0.01
    assert (draws[:, 0] == 0.2).all()


def test_the_baseline_prior_is_a_flat_dirichlet():
    frequencies = trial_values("baseline", get_model("baseline").draw(2000, seed=0), [0], [0], [0])["probabilities"]
    assert min(stats.kstest(frequencies[:, 0, deck], stats.beta(1, 3).cdf).pvalue for deck in range(4)) > 0.01


def test_parameters_by_name_may_leave_out_fixed_ones():
    model = get_model("evl-delta-tic").with_fixed(rate=0.2)
    assert model.array({"consistency": [1, 2], "loss_attention": 0.5}).tolist() == [[0.2, 0.5, 1], [0.2, 0.5, 2]]


def test_a_model_from_a_file_is_known_by_name_afterwards(tmp_path, monkeypatch):
    monkeypatch.setattr("amplearn.agents.choice.catalogue._MODELS", {m.name: m for m in get_models(None)})
    path = tmp_path / "mine.py"
    path.write_text(
        "import dataclasses\nfrom amplearn.agents.choice import get_model\n"
        "slow = dataclasses.replace(get_model('orl').with_fixed(K=1), name='slow-orl')\n"
    )
    assert get_model(f"{path}:slow") is get_model("slow-orl")
    with pytest.raises(InputError, match='Did you mean "slow"'):
        get_model(f"{path}:slo")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: get_model("qspl"), "Did you mean"),
        (lambda: get_model("missing.py:model"), "no file"),
        (lambda: get_models([]), "No model"),
        (lambda: get_models(["orl", get_model("orl").narrow()]), "given twice"),
        (lambda: register_model(get_model("orl")), "built-in"),
        (lambda: get_model("qsl").with_fixed(alfa=1), 'Did you mean "alpha"'),
        (lambda: get_model("qsl").with_bounds(alpha=(1, 0)), "lower one first"),
        (lambda: get_model("qsl").with_bounds(alpha=(0, np.inf)), "finite"),
        (lambda: get_model("qsl").with_bounds(alpha=1), "two numbers"),
        (lambda: get_model("qsl").with_shapes(alpha=(0.5, 2)), "from 1 to"),
        (lambda: get_model("qsl").array(np.zeros((3, 5))), "needs 6 columns"),
        (lambda: get_model("qsl").array({"eta": 0}), "needs a value for alpha"),
        (lambda: Parameter("a b", 0, 1), "identifier"),
        (lambda: dataclasses.replace(get_model("qsl"), parameters=[Parameter("a", 0, 1)] * 2), "one name"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
