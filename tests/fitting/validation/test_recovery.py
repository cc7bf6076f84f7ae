from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from amplearn.agents.choice import get_model
from amplearn.core.errors import InputError
from amplearn.fitting import noise_control, recover_models, recover_parameters, simulate_people

CLASSICAL = get_model("evl-decay-tic").narrow()


def test_parameters_come_back_with_honest_intervals():
    summary = recover_parameters(CLASSICAL, people=30, seed=0, effort=0.2, workers=1).summary
    assert summary["parameter"].tolist() == list(CLASSICAL.names)
    assert summary["posterior_correlation"].min() > 0.7
    assert summary["fit_correlation"].min() > 0.6
    assert summary["coverage"].mean() == pytest.approx(0.95, abs=0.06)


def test_qspp_wins_its_own_people_and_not_the_classical_ones():
    recovery = recover_models(
        ["qspp", CLASSICAL], people=6, seed=0, effort=0.1, narrow=False, criteria=False, workers=1
    )
    assert recovery.winners["first"].tolist() == recovery.winners["simulated"].tolist()
    matrix = recovery.confusion()
    assert matrix.sum(axis=1).tolist() == pytest.approx([1, 1])
    assert min(matrix.loc[name, name] for name in matrix) > 0.6


def test_a_wrong_model_can_win():
    """Everyone is simulated from the same fit, which the rigid variant's prior rules out."""
    rigid = replace(CLASSICAL.with_bounds(loss_attention=(0.9, 1)), name="rigid")
    fits = pd.DataFrame({"subject": "1", "model": [CLASSICAL.name, "rigid"]})
    fits = fits.assign(rate=0.7, loss_attention=0.1, consistency=0.8)
    recovery = recover_models([CLASSICAL, rigid], people=6, fits=fits, seed=0, effort=0.05, criteria=False, workers=1)
    winners = recovery.winners.query("score == 'log_evidence'")
    assert winners["winner"].tolist() == [CLASSICAL.name] * 2


def test_one_model_cannot_be_confused():
    with pytest.raises(InputError, match="two or more"):
        recover_models(["qspp"])


def test_noise_fools_the_best_fit_but_not_the_evidence():
    trials = simulate_people("baseline", people=5, trials=99, seed=0)[0]
    control = noise_control(trials, ["qspp", "evl-decay-tic"], seed=0, effort=0.1, workers=1)
    summary = control.summary.set_index(["score", "noise", "model"])["advantage"].sort_index()
    assert (summary["log_evidence"] < 0).all()
    assert summary["log_likelihood", "random", "qspp"] > 10
    assert summary["aicc", "random", "qspp"] > 0

    random, shuffled = (each.evidence.groupby("model") for each in (control.random, control.shuffled))
    settled = random.get_group("qspp").query("held_out_converged")["held_out"]
    assert summary["held_out", "random", "qspp"] == pytest.approx(settled.mean() + 50 * np.log(4))
    bic = shuffled["bic"].mean()
    assert summary["bic", "shuffled", "qspp"] == pytest.approx((bic["baseline"] - bic["qspp"]) / 2)
