import numpy as np
import pytest
from scipy import stats

from amplearn.agents.choice import get_model, model_names, simulate, trial_values
from amplearn.core.errors import InputError
from tests.agents.choice import loops

GAINS = np.array([[100.0], [100], [50], [50]]) + np.arange(40)
LOSSES = np.array([[300.0], [250], [50], [25]]) * (np.arange(40) % 3 == 2)


@pytest.mark.parametrize("name", ["orl", "vse", "qsl"])
def test_values_agree_with_a_plain_loop(name):
    rows, draws = loops.session(1, 25), get_model(name).draw(20, seed=2)
    draws[:5, 0 if name == "vse" else 1] = 0
    found = trial_values(name, draws, rows["deck"] - 1, rows["gain"], rows["loss"])["p_chosen"]
    expected = [getattr(loops, name)(rows, *parameters) for parameters in draws.tolist()]
    np.testing.assert_allclose(np.log(found + 1e-20).sum(axis=1), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in model_names()[:17] if "-" in name])
def test_composed_models_agree_with_a_plain_loop(name):
    rows, model = loops.session(1, 25), get_model(name)
    draws = model.narrow().draw(10, seed=2)
    found = trial_values(name, draws, rows["deck"] - 1, rows["gain"], rows["loss"])["p_chosen"]
    expected = [loops.composed(name, rows, **dict(zip(model.names, own, strict=True))) for own in draws.tolist()]
    np.testing.assert_allclose(np.log(found + 1e-20).sum(axis=1), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "parameters", "drives"),
    [
        # u is 0.75 and then 0.75 - 0.25 * 2 = 0.25, so V is 0.375 and then 0.3125. The sharpness is 3^1 - 1.
        ("evl-delta-tic", [0.5, 0.25, 1], [0.75, 0.625]),
        # V is 0.75 and then 0.375 + 0.25. The sharpness is (1 / 10)^2 and then (2 / 10)^2.
        ("evl-decay-tdc", [0.5, 0.25, 2], [0.0075, 0.025]),
        # u is 1 and then -3, so V is 0.5 and then -1.25. S is 2 and then 1 - 4. They count a quarter and three.
        ("vpp-delta-tic", [0.5, 0.7, 1, 3, 0.5, 2, -4, 0.25], [3.25, -5.125]),
    ],
)
def test_three_trials_worked_out_on_paper(name, parameters, drives):
    found = trial_values(name, parameters, [0, 0, 0], [100, 100, 100], [0, 200, 0])["p_chosen"]
    assert found == pytest.approx([0.25, *(1 / (1 + 3 * np.exp(-np.array(drives))))])


def test_states_are_from_before_the_choice_and_reactions_from_after():
    values = trial_values("pvl-delta-tic", [0.5, 0.5, 1, 2], [0, 0, 1], [400, 100, 50], [0, 200, 0])
    np.testing.assert_allclose(values["utility"], [2, -2, 0.5**0.5])
    np.testing.assert_allclose(values["value"][:, 0], [0, 1, -0.5])
    np.testing.assert_allclose(values["prediction_error"], [2, -3, 0.5**0.5])
    np.testing.assert_allclose(values["p_chosen"], [0.25, np.e**2 / (np.e**2 + 3), 1 / (3 + np.e**-1)])
    np.testing.assert_allclose(values["entropy"], stats.entropy(values["probabilities"], axis=1))
    decaying = trial_values("pvl-decay-tic", [0.5, 0.5, 1, 2], [0, 0, 0], [400, 100, 100], [0, 200, 0])
    np.testing.assert_allclose(decaying["prediction_error"], [2, -4, 2])


@pytest.mark.parametrize("name", model_names()[:17])
def test_simulated_choices_follow_the_models_own_probabilities(name):
    parameters = get_model(name).narrow().draw(300, seed=3)
    decks, gains, losses = simulate(name, parameters, GAINS, LOSSES, trials=20, seed=4)
    p = trial_values(name, parameters, decks, gains, losses)["probabilities"]
    np.testing.assert_allclose(p.sum(axis=-1), 1)
    # Each choice's place in its own distribution is uniform, and would not be if the two disagreed.
    own, upto = (np.take_along_axis(x, decks[..., None], axis=-1).ravel() for x in (p, p.cumsum(axis=-1)))
    assert stats.kstest(upto - own * np.random.default_rng(5).random(own.size), "uniform").pvalue > 1e-3


def test_cards_come_in_order_and_an_empty_deck_is_not_chosen():
    decks, gains, _ = simulate("baseline", [1, 0, 0], GAINS[:, :3], LOSSES[:, :3], trials=12, seed=0)
    assert decks[:3].tolist() == [0, 0, 0]
    for deck in range(4):
        assert gains[decks == deck].tolist() == GAINS[deck, :3].tolist()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: simulate("baseline", [1, 0, 0], GAINS, LOSSES, trials=161), "more cards"),
        (lambda: simulate("baseline", [1, 0, 0], GAINS[:3], LOSSES[:3], trials=5), r"\(\.\.\., 4, cards\)"),
        (lambda: simulate("baseline", [2, 0, 0], GAINS, LOSSES, trials=5), "within its bounds"),
        (lambda: trial_values("baseline", [1, 0, 0], [4], [50], [0]), "0..3"),
        (lambda: trial_values("baseline", [1, 0, 0], [1], [50], [-50]), "0 or more"),
        (lambda: trial_values("baseline", [1, 0, 0], [1, 2], [50] * 3, [0]), "broadcast"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
