import json
from pathlib import Path

import pandas as pd
import pytest

from amplearn.backends import get_backend
from amplearn.core.errors import InputError, Stopped
from amplearn.experiments.studies import ps_interaction, ps_invasion

SMALL = {
    "grover-landscape": ("--agents 4 --trials 3 --people 4 --shots 100", "torus"),
    "ps-invasion": ("--agents 4 --trials 6 --dampings 0.1,0.5 --decays 0,1 --rules default --backend aer", "noise"),
    "ps-interaction": ("--agents 4 --trials 3 --pairs hopping:classical --modes 1", "curves_authors"),
    "ps-reflecting": ("--points 3", "cost"),
    "trotter": ("--problems 4 --step-counts 1,2 --device none --backend aer", "errors"),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("study", SMALL)
def test_a_study_writes_its_verdicts_figures_and_page(amplearn, study):
    options, figure = SMALL[study]
    status, output, _ = amplearn("reproduce", study, *options.split(), "--seed", 1, "--out", "run")
    assert status == 0
    assert ("Cross-check passed" in output) == ("aer" in options)
    claims = pd.read_csv("run/claims.csv")
    assert all(text in output for text in [*claims["statement"], *claims["verdict"]])
    assert Path(f"run/{figure}.pdf").read_bytes().startswith(b"%PDF")
    assert f'href="{figure}.png"' in Path("run/report.html").read_text(encoding="utf-8")
    assert json.loads(Path("run/run.json").read_text())["command"] == f"reproduce {study}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ps-invasoin", "ps-invasion"),
        ("ps-invasion --rules author", 'Did you mean "authors"'),
        ("ps-invasion --dampings 0.1,2", "dampings is 2"),
        ("ps-invasion --dampings 0.1,x", "--dampings"),
        ("ps-invasion --agents 1", "agents"),
        ("ps-invasion --agents 100000", "limit"),
        ("ps-interaction --pairs hopping", "hopping:classical"),
        ("ps-interaction --modes 3", "mode"),
        ("ps-reflecting --smallest 0.1", "less than largest"),
        ("grover-landscape --people 2", "people"),
        ("ps-invasion --agents 10000 --trials 10000", "settings x agents x trials"),
        ("trotter --size 6", "device to none"),
        ("trotter --orders 3", "1, 2 or 4"),
        ("trotter --device ibm", "fake:NAME"),
        ("trotter --backend aer --steps 2", "sets the steps itself"),
    ],
)
def test_a_mistake_gets_one_message(amplearn, arguments, cause):
    status, _, error = amplearn("reproduce", *arguments.split())
    assert status == 2
    assert cause in error


def test_a_device_prices_the_whole_study_before_it_runs_any():
    sizes = {"rules": ["default"], "agents": 4, "trials": 5, "seed": 0}
    with pytest.raises(Stopped, match=r"jobs +25\b"):  # 5 trials x (one first walk + 2 modes x 2 second walks)
        ps_interaction(
            pairs=["hopping:hopping", "classical:hopping"], backend=get_backend("fake:fez", dry_run=True), **sizes
        )
    backend = get_backend("fake:fez", budget=15)  # enough for one setting, at 2 seconds a trial
    with pytest.raises(InputError, match="budget"):
        ps_invasion(walks=["controlled"], dampings=[0.1, 0.5], decays=[0], backend=backend, **sizes)
    assert backend.spent == 0


def test_a_run_without_decay_is_not_paid_for_twice():
    backend = get_backend("fake:fez", dry_run=True)
    with pytest.raises(Stopped, match=r"jobs +16\b"):  # 12 trials, a quarter of them with decay, and one untrained
        ps_invasion(walks=["hopping"], rules=["default"], dampings=[0.1], agents=4, trials=12, backend=backend)
