import numpy as np
import pandas as pd
import pytest
from scipy import signal

from amplearn.agents.choice import get_model, trial_values
from amplearn.fitting.inference.summary import SUMMARY, diagnose, gather, has_converged, quantile_error, summarise

QSL = get_model("qsl")


def mode(eta, b1, b2):
    """Draws around one point, each under a random one of its equivalent labels."""
    rng = np.random.default_rng(0)
    draws = rng.normal([eta, 0.5, 1, 0.5, b1, b2], 0.02, (2000, 6))
    return QSL.equivalents(draws)[rng.integers(4, size=2000), np.arange(2000)]


@pytest.mark.parametrize(
    "angles",
    [(0.2, 0.2, 0.7), (1, 0.2, 0.7), (0.8, 0.4, 0.4), (0.1, 0, 0.5), (0.6, 0.3, 1.7)],
    ids=["inside", "eta wraps", "on the fold", "b1 at its bound", "on the other fold"],
)
def test_a_mode_gets_one_narrow_interval_wherever_it_lies(angles):
    summary = pd.DataFrame(summarise(gather(QSL, mode(*angles))), columns=SUMMARY)
    assert (summary["upper"] - summary["lower"]).to_numpy() == pytest.approx(2 * 1.96 * 0.02, rel=0.15)
    true = np.array([angles[0], 0.5, 1, 0.5, *angles[1:]])
    assert np.abs((QSL.equivalents(true) - summary["mean"].to_numpy() + 1) % 2 - 1).max(axis=1).min() < 0.005


def test_gathering_changes_no_prediction():
    draws, session = QSL.draw(200, 0), ([0, 1, 1, 3, 2], [100, 100, 100, 50, 50], [0, 1250, 0, 0, 50])
    before, after = (trial_values(QSL, each, *session)["p_chosen"] for each in (draws, gather(QSL, draws)))
    assert after == pytest.approx(before, abs=1e-9)


def test_a_fixed_angle_stays_fixed():
    model = QSL.with_fixed(b1=0.3)
    assert gather(model, model.draw(500, 0))[:, 4] == pytest.approx(0.3)


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
@pytest.mark.parametrize("length", [64, 201])
def test_diagnostics_are_those_of_arviz(length):
    import arviz

    noise = np.random.default_rng(0).normal(size=(8, length))
    slow, chain = signal.lfilter([1], [1, -0.9], noise), np.arange(8)[:, None]
    cases = {
        "independent": noise,
        "slow": slow,
        "antithetic": signal.lfilter([1], [1, 0.5], noise),
        "heavy tails": np.exp(slow),
        "ties": slow.round(),
        "apart": noise + chain / 2,
        "drifting": noise + np.linspace(0, 3, length),
        "unequal spreads": noise * (1 + chain),
    }
    stacked = np.stack(list(cases.values()))
    found = diagnose(stacked) | {"lower": quantile_error(stacked, 0.025)}
    for row, (name, draws) in enumerate(cases.items()):
        expected = {
            "mcse": arviz.mcse(draws),
            "ess_bulk": arviz.ess(draws),
            "ess_tail": arviz.ess(draws, method="tail"),
            "r_hat": arviz.rhat(draws),
            "lower": arviz.mcse(draws, method="quantile", prob=0.025),
        }
        for key, value in expected.items():
            np.testing.assert_allclose(found[key][row], value, rtol=1e-9, err_msg=f"{key}, {name}")
    assert has_converged(found)[[0, 1, 5, 6, 7]].tolist() == [True, False, False, False, False]


def test_draws_that_never_change_have_not_converged():
    assert not has_converged(diagnose(np.ones((1, 4, 1000)))).any()
