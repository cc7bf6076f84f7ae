from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from amplearn.agents import Bandit
from amplearn.backends import get_backend
from amplearn.core.errors import AmplearnError, InputError
from amplearn.experiments import sweeping
from amplearn.experiments.learning import learn
from amplearn.experiments.reports.sweep import pool
from amplearn.experiments.sweeping import sweep

SMALL = {"task": "invasion", "agents": 10, "trials": 9}
GRID = {"agent": ["classical", "hopping"], "decay": np.array([0, 0.5])}


def test_a_row_is_what_learn_gives_and_an_option_goes_to_those_that_have_it():
    table = sweep(GRID, seeds=2, seed=5, invalid="lose", **SMALL)
    assert table[["agent", "decay", "seed"]].fillna(-1).to_numpy().tolist() == [
        [agent, decay, seed]
        for agent, decay in [("classical", -1), ("hopping", 0), ("hopping", 0.5)]
        for seed in (5, 6)
    ]
    expected = learn("hopping", decay=0.5, invalid="lose", seed=6, **SMALL).summary.iloc[0]
    assert table.iloc[-1][expected.index].tolist() == expected.tolist()


def test_curves_are_stacked():
    table = sweep({"means": [(0.9, 0.1), (0.1, 0.5, 0.2)]}, agent="delta", task="bandit", trials=4, table="curve")
    assert table["trial"].tolist() == [1, 2, 3, 4] * 2
    assert table.groupby("means", sort=False)["efficiency"].first().tolist() == pytest.approx([1 / 2, 1 / 3])


def test_workers_change_nothing():
    pd.testing.assert_frame_equal(
        *(sweep(GRID, seed=0, workers=workers, **SMALL) for workers in (1, 2)), check_exact=True
    )


def test_a_journal_resumes_only_the_same_settings(tmp_path, monkeypatch):
    options = SMALL | {"seed": 0, "journal": tmp_path / "journal.sqlite"}
    first = sweep(GRID, **options)
    monkeypatch.setattr(sweeping, "train_all", None)
    pd.testing.assert_frame_equal(sweep(GRID, **options), first)
    assert sweep(GRID, damping=0.1, **options)["error"].all()


def test_a_task_from_a_file_is_run_afresh_after_an_edit(amplearn, tmp_path):
    source = """
from amplearn.agents import Bandit, Outcome
class Fixed(Bandit):
    def step(self, action):
        return Outcome(0.0 * action + PAY)
"""
    for pay in 1, 2:
        (tmp_path / "mine.py").write_text(source.replace("PAY", str(pay)))
        assert amplearn("sweep", "--task", "mine.py:Fixed", "--trials", 2, "--out", "run")[0] == 0
        assert pd.read_csv(tmp_path / "run/sweep.csv")["reward"].item() == pay
    assert 'Did you mean "Fixed"' in amplearn("learn", "--task", "mine.py:Fixes")[2]


@dataclass(kw_only=True)
class Fragile(Bandit):
    def step(self, action):
        if self.noise:
            raise RuntimeError("broken")
        return super().step(action)


def test_a_failed_run_is_reported_and_stops_no_other():
    table = sweep({"noise": [1, 0]}, agent="delta", task=Fragile(), trials=3)
    assert table["error"].tolist() == ["RuntimeError: broken", ""]
    assert table["efficiency"].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"dampin": [0]}, {}, 'Did you mean "damping"'),
        ({"damping": [0, 2]}, {}, "between 0 and 1"),
        ({"decay": [0, -1]}, {}, "0 or more"),
        ({"damping": 0.1}, {}, "list"),
        ({"damping": [0]}, {"damping": 0}, "both varied and fixed"),
        ({"seed": [0, 1]}, {}, "number of seeds"),
        ({"damping": [0]}, {"seeds": 10**6}, "limit"),
        ({}, {"table": "episodes"}, "no episodes"),
    ],
)
def test_mistakes_are_refused_before_any_run(grid, options, message):
    with pytest.raises(InputError, match=message):
        sweep(grid, agent="hopping", **SMALL, **options)


def test_pooling_seeds_is_like_one_larger_ensemble():
    table = pd.DataFrame({"x": 1, "reward": [1, 3], "reward_error": [0.3, 0.4]})
    assert pool(table, ["x"], "reward").iloc[0].tolist() == pytest.approx([1, 2, 0.25])


@pytest.mark.parametrize("table", ["summary", "curve"])
def test_the_command(amplearn, tmp_path, table):
    arguments = "sweep --vary agent=classical,hopping --vary decay=0,0.5 --agents 10 --trials 9 --seeds 2 --seed 5"
    assert amplearn(*arguments.split(), "--table", table, "--out", "run")[0] == 0
    written = pd.read_csv(tmp_path / "run/sweep.csv").drop(columns="error")
    pd.testing.assert_frame_equal(written, sweep(GRID, seeds=2, seed=5, table=table, **SMALL).drop(columns="error"))
    assert (tmp_path / "run/sweep.png").exists()


def test_a_device_prices_the_whole_sweep_before_its_first_run():
    """Trial by trial, each run fits the budget, and two do not."""
    device = get_backend("fake:fez", budget=9)
    with pytest.raises(AmplearnError, match="over the budget"):
        sweep({"eta": [0.1, 0.2]}, agent="grover", task="iowa", agents=2, trials=3, backend=device, look_ahead=False)
    assert device.spent == 0
    assert (
        sweep({"eta": [0.1]}, agent="grover", task="iowa", agents=2, trials=3, backend=device, look_ahead=False)[
            "policy_error"
        ][0]
        > 0
    )


def test_a_table_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("amplearn.experiments.sweeping.MAX_ROWS", 35)
    with pytest.raises(InputError, match="rows in the curve table is 36"):
        sweep({"damping": [0, 0.1]}, agent="classical", seeds=2, table="curve", **SMALL)
