import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special

from amplearn.core.errors import InputError
from amplearn.fitting.comparison.groups import exceedance, select_models


@pytest.mark.parametrize("counts", [[1, 1, 1], [1.2, 7, 5.5, 1], [3000, 2950, 1, 40]])
def test_exceedance_agrees_with_sampling(counts):
    largest = np.random.default_rng(0).dirichlet(counts, 200_000).argmax(axis=1)
    assert exceedance(np.array(counts, float)) == pytest.approx(
        np.bincount(largest, minlength=len(counts)) / 2e5, abs=4e-3
    )


def test_protection_agrees_with_exact_integration_for_decisive_people():
    wins, losses = 14, 6
    table = pd.DataFrame({"a": [0] * wins + [-50] * losses, "b": [-50] * wins + [0] * losses})
    unequal = integrate.quad(lambda r: r**wins * (1 - r) ** losses, 0, 1)[0]
    risk = 0.5**20 / (0.5**20 + unequal)
    largest = special.betaincc(wins + 1, losses + 1, 0.5)
    expected = [(wins + 1) / 22, largest, (1 - risk) * largest + risk / 2]
    assert select_models(table).loc["a"].tolist() == pytest.approx(expected, abs=1e-6)


def test_one_outlier_does_not_decide_the_frequencies():
    table = pd.DataFrame({"a": [5] * 19 + [-5000], "b": [0] * 20})
    assert select_models(table).loc["a", "protected_exceedance"] > 0.99


@pytest.mark.parametrize("table", [pd.DataFrame(), pd.DataFrame({"a": [np.nan], "b": [0]})])
def test_unusable_tables_are_refused(table):
    with pytest.raises(InputError, match="log_evidence"):
        select_models(table)
