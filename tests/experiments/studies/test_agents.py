"""The studies of the hybrid agent and of Gymnasium's tasks."""

from pathlib import Path

import pandas as pd
import pytest

from amplearn.core.errors import InputError
from amplearn.experiments.studies import gym_comparison, hybrid_learning
from tests.experiments.studies.helpers import Scrambled, verdicts


def test_the_hybrid_agent_meets_its_check_values_and_grows_as_a_square_root():
    study = hybrid_learning(lengths=[4, 5, 6, 7, 8], agents=60, device="none", seed=0)
    hundred = study.tables["hundred"].set_index("source")
    assert hundred["expected"].round(1).to_dict() == {"reference": 96.3, "classical": 292.9}
    assert ((hundred["time"] - hundred["expected"]).abs() < 3 * hundred["time_error"]).all()
    exponents = study.tables["exponents"].set_index("source")["exponent"]
    assert exponents.to_dict() == pytest.approx({"reference": 0.5, "classical": 1}, abs=0.12)
    assert verdicts(study)["faster", "reference"] == "holds"


def test_a_backend_that_scrambles_is_not_called_faster():
    study = hybrid_learning(lengths=[4], agents=4, device="none", backend=Scrambled(), seed=0)
    assert "holds" not in verdicts(study)["faster", "scrambled"]


def test_the_critic_learns_where_the_papers_rule_does_not():
    study = gym_comparison(tasks=["firm"], kinds=["grover", "grover-paper"], agents=4, episodes=240, seed=0)
    returns = study.tables["returns"].set_index("agent")["total_reward"]
    assert returns["grover-paper"] < 0.1 < 0.7 < returns["grover"]
    assert returns["random"] == pytest.approx(0.014, abs=0.012)


@pytest.mark.parametrize(
    ("arguments", "figure"),
    [
        ("hybrid --lengths 2,3 --agents 4 --device none", "learning_times"),
        ("gym --kinds grover,q-learning --agents 4 --episodes 4 --backend aer", "returns"),
    ],
)
def test_the_commands(amplearn, arguments, figure):
    status, output, _ = amplearn("reproduce", *arguments.split(), "--seed", 1, "--out", "run")
    assert status == 0
    assert all(text in output for text in pd.read_csv("run/claims.csv")["statement"])
    assert Path(f"run/{figure}.png").exists()


def test_refusals():
    with pytest.raises(InputError, match='Did you mean "taxi"'):
        gym_comparison(tasks=["taxy"])
    with pytest.raises(InputError, match="limit is 16"):
        hybrid_learning(lengths=[40])
    with pytest.raises(InputError, match="fake:NAME"):
        hybrid_learning(device="ibm")
