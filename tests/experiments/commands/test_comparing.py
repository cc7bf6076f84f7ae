"""`amplearn compare`, `posterior` and `validate`."""

import numpy as np
import pandas as pd
import pytest

from amplearn.agents.choice import get_model
from amplearn.fitting import compare, simulate_people

MODEL = "evl-decay-tic"
QUICK = "--effort", 0.1, "--workers", 1, "--seed", 1, "--out", "run"


@pytest.fixture
def data(tmp_path):
    trials, truth = simulate_people(get_model(MODEL).with_bounds(consistency=(0.5, 1.5)), people=4, trials=60, seed=0)
    trials["group"] = np.where(trials["subject"] <= "2", "<b>x</b>", "$\\nonsense$")
    for name, table in ("trials", trials), ("fits", truth):
        table.assign(subject=table["subject"].replace("1", "=1+1")).to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


def test_compare_writes_what_the_function_returns(amplearn, data):
    status, out, _ = amplearn("compare", "trials.csv", "--model", MODEL, "--model", "baseline", *QUICK)
    assert status == 0
    assert f"by evidence: no winner among {MODEL}, baseline" in out
    assert " leads " not in out.splitlines()[1]
    written = pd.read_csv(data / "run/evidence.csv")
    expected = compare(data / "trials.csv", [MODEL, "baseline"], seed=1, effort=0.1).evidence
    pd.testing.assert_frame_equal(
        written.select_dtypes("number").drop(columns="error"), expected.select_dtypes("number")
    )
    assert written["subject"][0] == "'=1+1"
    assert amplearn("validate", "simulate", "trials.csv", "--params", "run", "--runs", 2, "--out", "free")[0] == 0
    assert len(pd.read_csv(data / "free/curves.csv")) == 2 * 3 * 3 * 6
    page = (data / "run/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x" in page
    assert "<b>x" not in page

    status, _, error = amplearn("compare", "trials.csv", "--model", f"{MODEL},baseline", "--fix", "rate=0.5", *QUICK)
    assert status == 2
    assert "Choose another --out" in error


def test_compare_says_so_when_every_estimate_fails(amplearn, data):
    impossible = "--model", MODEL, "--bound", "consistency=1000:2000"
    status, out, _ = amplearn("compare", "trials.csv", *impossible, *QUICK)
    assert status == 1
    assert "Estimates are missing for 4 of the people" in out
    assert len(pd.read_csv(data / "run/failures.csv")) == 4


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_posterior_writes_differences_and_files_that_arviz_reads(amplearn, data):
    import arviz

    status, out, _ = amplearn("posterior", "trials.csv", "--model", MODEL, "--fix", "rate=0.5", "--arviz", *QUICK)
    assert status == 0
    assert "of 2 converged differences between groups" in out
    mean = (
        pd.read_csv(data / "run/groups.csv").set_index(["group", "parameter"]).loc[("<b>x</b>", "consistency"), "mean"]
    )
    draws = arviz.from_netcdf(data / "run/groups.nc").posterior["consistency_mean"].sel(group="<b>x</b>")
    assert float(draws.mean()) == pytest.approx(mean)


def test_chains_that_have_not_converged_give_no_difference(amplearn, data, monkeypatch):
    monkeypatch.setattr("amplearn.fitting.inference.hierarchy._DOUBLINGS", 0)
    monkeypatch.setattr("amplearn.fitting.inference.hierarchy.CONVERGED", 0.5)
    status, out, _ = amplearn("posterior", "trials.csv", "--model", MODEL, "--fix", "rate=0.5", *QUICK)
    assert status == 1
    assert "have not converged for loss_attention, consistency" in out
    assert "0 of 0 converged differences" in out
    assert not pd.read_csv(data / "run/differences.csv")["converged"].any()


@pytest.mark.parametrize(
    ("arguments", "table", "rows"),
    [
        (["parameters", "--model", MODEL, "--people", 3, "--params", "fits.csv", *QUICK], "estimates", 3 * 3),
        (["models", "--model", f"{MODEL},baseline", "--people", 2, "--trials", 40, *QUICK], "confusion", 6 * 2),
        (["noise", "trials.csv", "--model", MODEL, "--no-criteria", *QUICK], "noise", 3 * 2),
    ],
)
def test_validate(amplearn, data, arguments, table, rows):
    assert amplearn("validate", *arguments)[0] == 0
    assert len(pd.read_csv(data / f"run/{table}.csv")) == rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["posterior", "trials.csv", "--model", "orl,vse"], "takes one --model"),
        (["compare", "trials.csv", "--effort", 0], "effort"),
        (["validate", "parameters", "--model", "orl", "--scheme", 4], "scheme"),
        (["validate", "models", "--model", "orl,vse", "--people", 10**9], "limit"),
        (["reproduce", "li2020"], "amplearn data fetch li2020"),
    ],
)
def test_mistakes_get_one_line(amplearn, data, arguments, message):
    status, _, error = amplearn(*arguments)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
