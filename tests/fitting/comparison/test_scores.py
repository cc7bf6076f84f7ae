import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from amplearn.agents.choice import get_model
from amplearn.fitting import compare, fit, sampling, simulate_people
from amplearn.fitting.comparison.scores import suitable_models
from amplearn.fitting.reading import read_trials
from benchmarks.evidence import dirichlet_evidence, quadrature_evidence

SMALL = "evl-decay-tic"
QUICK = {"seed": 1, "effort": 0.1, "workers": 1}


@pytest.fixture(scope="module")
def trials():
    return simulate_people(get_model(SMALL).with_bounds(consistency=(0.2, 1), rate=(0.3, 0.9)), people=3, seed=0)[0]


@pytest.mark.parametrize(
    ("model", "exact"), [("baseline", dirichlet_evidence), (SMALL, lambda rows: quadrature_evidence(SMALL, rows, 64))]
)
def test_evidence_and_held_out_score_agree_with_exact_values(trials, model, exact):
    found = compare(trials, [model], seed=0, narrow=False, criteria=False, workers=1).evidence
    whole = np.array([exact(rows) for _, rows in trials.groupby("subject")])
    half = np.array([exact(rows.head(50)) for _, rows in trials.groupby("subject")])
    assert found["log_evidence"].to_numpy() == pytest.approx(whole, abs=0.1)
    assert found["held_out"].to_numpy() == pytest.approx(whole - half, abs=0.15)


def test_the_other_columns_are_those_of_the_narrow_model_and_of_fit(trials):
    models = [SMALL, "baseline"]
    found = compare(trials, models, **QUICK).evidence
    narrow = compare(trials, [get_model(name).narrow() for name in models], **QUICK).evidence
    assert found["narrow_log_evidence"].tolist() == narrow["log_evidence"].tolist()
    assert (found["narrow_held_out"] != found["held_out"]).tolist() == [True, False] * 3
    assert found["bic"].tolist() == fit(trials, models, **QUICK)["bic"].tolist()


def test_a_failed_person_is_reported_and_the_rest_are_ranked(trials, monkeypatch):
    def fragile(model, program, sessions, *rest, **options):
        if len(sessions[0].decks) == 99 and model.name == SMALL:
            raise FloatingPointError("overflow")
        return sample(model, program, sessions, *rest, **options)

    sample = sampling._sample
    monkeypatch.setattr(sampling, "_sample", fragile)
    result = compare(trials.drop(index=199), [SMALL, "baseline"], **QUICK)
    assert result.failures.to_numpy().tolist() == [["2", SMALL, "FloatingPointError: overflow"]]
    assert result.gaps["people"].tolist() == [2, 2]


def test_a_changed_prior_is_stated_and_can_share_a_comparison_with_the_original(trials):
    variant = replace(get_model(SMALL).with_bounds(consistency=(3, 5)), name="rigid")
    result = compare(trials, [SMALL, variant], criteria=False, **QUICK)
    stated = result.priors.set_index(["model", "parameter"])
    assert stated.loc[(SMALL, "consistency"), ["high", "narrow_high"]].tolist() == [5, 2]
    assert stated.loc[("rigid", "consistency"), "low"] == 3
    assert result.ranking.iloc[0]["model"] == SMALL


def _stored(journal):
    if not journal.exists():
        return {}
    with closing(sqlite3.connect(journal)) as database:
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            return {}
        return {row[0]: row[1:] for row in database.execute("SELECT rowid, * FROM results")}


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_comparison_resumes_with_nothing_lost(tmp_path):
    data, journal = tmp_path / "trials.csv", tmp_path / "journal.sqlite"
    simulate_people(SMALL, people=10, seed=1)[0].to_csv(data, index=False)
    script = (
        "import sys; from amplearn.fitting import compare; "
        f"compare(sys.argv[1], [{SMALL!r}], seed=1, effort=0.5, workers=1, journal=sys.argv[2])"
    )
    with subprocess.Popen([sys.executable, "-c", script, data, journal]) as process:
        while process.poll() is None and not _stored(journal):
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    before = _stored(journal)
    resumed = compare(data, [SMALL], seed=1, effort=0.5, workers=1, journal=journal)
    # A result that is computed again gets a new row id.
    assert before.items() < _stored(journal).items()
    pd.testing.assert_frame_equal(resumed.evidence, compare(data, [SMALL], seed=1, effort=0.5, workers=1).evidence)


def test_net_outcomes_leave_out_the_models_that_need_more():
    both = pd.DataFrame({"deck": [1, 4], "gain": [100, 50], "loss": [250, 0]})
    every, some = (suitable_models(read_trials(t)) for t in (both, both[["deck"]].assign(net=[-150, 50])))
    assert set(every) - set(some) == {"vse", "evl-delta-tic", "evl-delta-tdc", "evl-decay-tic", "evl-decay-tdc"}
