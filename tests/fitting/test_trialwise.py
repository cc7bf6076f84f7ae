import numpy as np
import pandas as pd
import pytest

from amplearn.core.errors import InputError
from amplearn.fitting import fit, regressors
from tests.agents.choice.loops import session

PEOPLE = pd.concat([session(0, 30, "b"), session(1, 20, "007"), session(2, 30, "a")], ignore_index=True)


@pytest.fixture(scope="module")
def fits():
    return fit(PEOPLE, ["qsl", "orl"], seed=0, effort=0.01)


def test_each_trial_has_a_row_and_the_rows_add_up_to_the_fit(fits):
    table = regressors(PEOPLE, fits.sample(frac=1, random_state=0), ["orl", "qsl"])
    assert table["subject"].tolist() == PEOPLE["subject"].tolist() * 2
    totals = np.log(table["p_chosen"]).groupby([table["subject"], table["model"]]).sum()
    np.testing.assert_allclose(totals[zip(fits["subject"], fits["model"], strict=True)], fits["log_likelihood"])
    chosen = table[["p_1", "p_2", "p_3", "p_4"]].to_numpy()[table.index, table["deck"] - 1]
    np.testing.assert_array_equal(chosen, table["p_chosen"])
    assert table["psi1"].notna().tolist() == (table["model"] == "qsl").tolist()


def test_subjects_without_a_fit_are_left_out(fits):
    assert set(regressors(PEOPLE, fits[fits["subject"] != "a"])["subject"]) == {"b", "007"}


def test_missing_and_repeated_fits_are_refused(fits):
    with pytest.raises(InputError, match="no vse parameters"):
        regressors(PEOPLE, fits, "vse")
    with pytest.raises(InputError, match=r"two|twice|more than one"):
        regressors(PEOPLE, pd.concat([fits, fits]))
