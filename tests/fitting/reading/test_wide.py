import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from amplearn.core.errors import InputError
from amplearn.fitting.reading import read_trials
from tests.fitting.reading.samples import SESSION, assert_session, people, saved


def wide_set(folder, *, corner=False, separator=","):
    """Two people, the second of whom stopped after ten trials."""
    for name, title, cells in (
        ("choice", "Choice", SESSION["deck"]),
        ("wi", "Wins", SESSION["gain"]),
        ("lo", "Losses", -SESSION["loss"]),
    ):
        rows = [[""] * corner + [f"{title}_{trial}" for trial in SESSION["trial"]]]
        rows += [["Subj_1", *cells], ["Subj_2", *cells[:10], "NA", "NA"]]
        saved(folder, "".join(separator.join(map(str, row)) + "\n" for row in rows), f"{name}_12.csv")
    saved(folder, "Subj,Study\n2,Second\n1,First\n".replace(",", separator), "index_12.csv")
    return folder / "choice_12.csv"


@pytest.mark.parametrize("form", [{}, {"corner": True}, {"separator": " "}])
def test_a_short_header_shifts_no_trial(tmp_path, form):
    expected = people("Subj_1", "Subj_2", group=["First"] * 12 + ["Second"] * 12).head(22)
    pd.testing.assert_frame_equal(read_trials(wide_set(tmp_path, **form)), expected)
    pd.testing.assert_frame_equal(read_trials(tmp_path), expected)


def test_an_incomplete_set_is_refused(tmp_path):
    path, gains = wide_set(tmp_path), tmp_path / "wi_12.csv"
    with pytest.raises(InputError, match=r"Give .*choice_12\.csv"):
        read_trials(gains)
    gains.write_text(gains.read_text().replace("Subj_2", "Subj_3"))
    with pytest.raises(InputError, match="same order"):
        read_trials(path)
    gains.unlink()
    with pytest.raises(InputError, match=r"wi_12\.csv, beside it"):
        read_trials(path)


def test_matlab_matrices_of_unsigned_integers(tmp_path):
    kinds = {"ch": ("deck", np.uint8), "win": ("gain", np.uint8), "loss": ("loss", np.uint16)}
    matrices = {name: np.tile(SESSION[column].to_numpy(kind), (2, 1)) for name, (column, kind) in kinds.items()}
    savemat(tmp_path / "group.mat", matrices)
    pd.testing.assert_frame_equal(read_trials(tmp_path / "group.mat"), people("1", "2"))

    savemat(tmp_path / "p7.mat", {name: SESSION[[name]].to_numpy() for name in ("deck", "gain", "loss")})
    with pytest.raises(InputError, match="--deck-column"):
        read_trials(tmp_path / "p7.mat")
    trials = read_trials(tmp_path / "p7.mat", deck_column="deck", gain_column="gain")
    assert_session(trials)
    assert set(trials["subject"]) == {"p7"}
    with pytest.raises(InputError, match="cannot be read as a MATLAB file"):
        read_trials(saved(tmp_path, "text", "fake.mat"))


@pytest.mark.parametrize(
    ("source", "table"),
    [
        ("li2020/original/condata.mat", "controls"),
        ("li2020/original/smodata.mat", "smokers"),
        ("li2020/original/stein100data.mat", "pool"),
        ("steingroever2015/choice_100.csv", "pool"),
    ],
)
def test_the_public_sets_agree_with_their_long_tables(real_data, source, table):
    expected = pd.read_csv(real_data / "li2020" / f"{table}.csv").abs().to_numpy()[:, 1:]
    np.testing.assert_array_equal(read_trials(real_data / source)[list(SESSION)], expected)


def test_matrices_with_a_column_for_each_person_are_refused(tmp_path):
    decks = np.repeat([[1, 3], [4, 2]], 20, axis=0)
    savemat(tmp_path / "study.mat", {"ch": decks, "win": np.where(decks < 3, 100, 50), "loss": 0 * decks})
    with pytest.raises(InputError, match="a row for each person"):
        read_trials(tmp_path / "study.mat")


def test_a_small_file_of_huge_matrices_is_refused(tmp_path):
    matrices = dict.fromkeys(["win", "loss"], np.ones((1, 1))) | {"ch": np.ones((2001, 5000), np.uint8)}
    savemat(tmp_path / "study.mat", matrices, do_compression=True)
    with pytest.raises(InputError, match="over 10,000,000 cells"):
        read_trials(tmp_path / "study.mat")
