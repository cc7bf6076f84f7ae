import numpy as np
import pandas as pd
import pytest

from amplearn.core.errors import InputError
from amplearn.core.spreadsheet import write_csv
from amplearn.fitting.reading import read_fits
from tests.fitting.reading.samples import SESSION, saved

FITS = pd.DataFrame(
    {
        "subject": ["007", "7", "NA", "=1+1", "<b>x</b>"],
        "group": "01",
        "model": "qsl",
        "trials": 100,
        "aicc": [np.inf, 1.125, -np.inf, 2.0, 1234.567],
        "zero_exponent": [True, False, False, False, True],
        "on_bound": ["alpha b1", "", "", "", ""],
        "error": "",
        "alpha": [*np.random.default_rng(0).normal(size=3), -1e-300, np.nan],
    }
)


def test_fits_come_back_to_the_last_bit(tmp_path):
    write_csv(FITS, tmp_path / "fits.csv")
    for source in tmp_path, tmp_path / "fits.csv", FITS:
        pd.testing.assert_frame_equal(read_fits(source), FITS, check_exact=True)


def test_fits_saved_by_a_spreadsheet(tmp_path):
    fits = read_fits(saved(tmp_path, "subjID;Model;alpha;b1\n007;qsl;0,125;1,250\n"))
    assert fits.to_dict("records") == [{"subject": "007", "model": "qsl", "alpha": 0.125, "b1": 1.25}]


def test_numeric_ids_become_text():
    assert read_fits(pd.DataFrame({"subject": [1.0, 2.0], "model": "qsl"}))["subject"].tolist() == ["1", "2"]


@pytest.mark.parametrize(
    ("table", "message"),
    [(SESSION, "no subject and model"), (FITS.head(0), "no fits"), (FITS.assign(subject="a"), "two fits")],
)
def test_other_tables_are_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        read_fits(saved(tmp_path, table))
