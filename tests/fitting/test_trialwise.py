import numpy as np
import pandas as pd
import pytest

from amplearn.agents.choice import get_model
from amplearn.core.errors import InputError
from amplearn.fitting import fit, read_trials, regressors, simulate_fits, trialwise
from tests.agents.choice.loops import session
from tests.fitting.reading.samples import people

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


@pytest.mark.parametrize("function", [regressors, simulate_fits])
@pytest.mark.parametrize("length", [30, 12])
def test_fits_of_other_people_are_refused_however_short_the_session(fits, function, length):
    stranger = session(9, length, "b").assign(deck=np.arange(length) % 4 + 1)
    with pytest.raises(InputError, match="other_trials=True"):
        function(stranger, fits, "orl")
    assert len(function(stranger, fits, "orl", other_trials=True))


def test_published_fits_belong_to_their_own_people_only(real_data):
    fits = pd.read_csv(real_data / "li2020/controls_published_fits.csv").query("model == 'pvl-decay-tic'")
    assert regressors(real_data / "li2020/controls.csv", fits)["subject"].nunique() == 58
    pool = read_trials(real_data / "li2020/pool.csv")  # 100 trials, against the controls' 180
    for subject in fits["subject"].astype(str)[::4]:
        with pytest.raises(InputError, match="--other-trials"):
            regressors(pool[pool["subject"] == subject], fits)


@pytest.mark.parametrize("chunk", [5, 1000])
def test_means_by_block_and_group(monkeypatch, chunk):
    monkeypatch.setattr(trialwise, "_CHUNK_TRIALS", chunk)
    trials = people("a", "b", "failed", group=np.repeat(["x", "y", "y"], 12))
    trials = trials.assign(deck=trials["deck"].where(trials["subject"] == "a", 1)).drop(index=[22, 23])
    # Each parameter is a share of what is left: (0.1, 0.3, 0.3, 0.3) for a, and a quarter each for b.
    fits = pd.DataFrame([[0.1, 1 / 3, 0.5], [0.25, 1 / 3, 0.5], [np.nan] * 3], columns=get_model("baseline").names)
    fits = fits.assign(subject=["a", "b", "failed"], model="baseline", log_likelihood=[-1, -1, np.nan])
    table = (
        trialwise.choices_by_block(trials, fits).fillna({"group": "all"}).set_index(["group", "first_trial", "deck"])
    )

    columns = ["last_trial", "subjects", "observed", "predicted"]
    assert table.loc[("all", 1, "A"), columns].tolist() == pytest.approx([10, 2, (0.2 + 1) / 2, (0.1 + 0.25) / 2])
    assert table.loc[("all", 1, "A"), "standard_error"] == pytest.approx(0.4)
    assert table.loc[("all", 11, "D"), columns].tolist() == pytest.approx([12, 1, 0.5, 0.3])
    assert table.loc[("y", 1, "B"), columns].tolist() == pytest.approx([10, 1, 0, 0.25])


def test_a_missed_response_keeps_its_trial_number(tmp_path):
    rows = ["deck,gain,loss", "1,100,0", "2,100,0", ",,", "3,50,0", "4,50,0", "1,100,250"]
    (tmp_path / "p1.csv").write_text("".join(f"{'subject' if i == 0 else 'p1'},{row}\n" for i, row in enumerate(rows)))
    fits = pd.DataFrame({"subject": ["p1"], "model": "evl-delta-tic", "rate": 1, "loss_attention": 0, "consistency": 1})
    for source in tmp_path / "p1.csv", read_trials(tmp_path / "p1.csv"):
        assert regressors(source, fits)[["trial", "deck"]].to_numpy().T.tolist() == [[1, 2, 4, 5, 6], [1, 2, 3, 4, 1]]
