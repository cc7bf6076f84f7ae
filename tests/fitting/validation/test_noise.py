import numpy as np
import pytest

from amplearn.fitting import noise_control, simulate_people


def test_noise_fools_the_best_fit_but_not_the_evidence():
    trials = simulate_people("baseline", people=5, trials=99, seed=0)[0]
    control = noise_control(trials, ["qspp", "evl-decay-tic"], seed=0, effort=0.1, workers=1)
    summary = control.summary.set_index(["score", "noise", "model"])["advantage"].sort_index()
    assert (summary["log_evidence"] < 0).all()
    assert summary["log_likelihood", "random", "qspp"] > 10
    assert summary["aicc", "random", "qspp"] > 0

    random, shuffled = (each.evidence.groupby("model") for each in (control.random, control.shuffled))
    assert summary["held_out", "random", "qspp"] == pytest.approx(random["held_out"].mean()["qspp"] + 50 * np.log(4))
    bic = shuffled["bic"].mean()
    assert summary["bic", "shuffled", "qspp"] == pytest.approx((bic["baseline"] - bic["qspp"]) / 2)
