"""Which rows are trials of this task, whose they are, and under which numbers."""

import numpy as np
import pandas as pd
import pytest

from amplearn.core.errors import InputError
from amplearn.fitting.reading import convert_trials, inspect_trials, read_trials
from amplearn.fitting.reading.trials import people_of
from tests.fitting.reading.samples import CASES, SESSION, assert_session, people, saved

NESTED = pd.read_csv(CASES / "nested_loops.csv")
OFFERS = pd.read_csv(CASES / "play_or_pass.csv")


@pytest.mark.parametrize(
    ("name", "subject", "change"),
    [
        ("two_tasks_one_table.csv", "p1", "rows of another task: 3 rows"),
        ("folder_with_summary", "p1", "p1_summary.txt"),
        ("nested_loops.csv", "p1", ""),
        ("prefixed_columns.iqdat", "7", ""),
        ("ids_outside_cp1252.csv", "Łódź-1", ""),
    ],
)
def test_awkward_files_hold_the_session(name, subject, change):
    reading = inspect_trials(CASES / name)
    pd.testing.assert_frame_equal(reading.trials.drop(columns="group", errors="ignore"), people(subject))
    assert [change in sentence for sentence in reading.changes] == ([True] if change else [])
    assert not reading.oddities


def test_an_eprime_log_is_named():
    for options in {}, {"deck_column": 2}:
        with pytest.raises(InputError, match=r"E-Prime log.*as a table"):
            read_trials(CASES / "eprime_log.txt", **options)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (OFFERS, {}),
        (OFFERS, {"deck_column": "shown_deck"}),
        (OFFERS.drop(columns="choice"), {"deck_column": "shown_deck"}),
        (OFFERS.rename(columns={"shown_deck": "deck", "choice": "decision"}), {}),
        (SESSION.assign(played=[1, 1, 0] * 4), {}),
    ],
)
def test_play_or_pass_is_refused(tmp_path, table, options):
    for source in table, saved(tmp_path, table):
        with pytest.raises(InputError, match="variant of the task is not modelled"):
            read_trials(source, **options)


def test_lost_choices_are_not_taken_for_another_task():
    lost = SESSION["deck"].mask(SESSION["trial"].isin([4, 5]))
    whole_person = people("a", "b", deck=[*SESSION["deck"], *[None] * 12])
    for table in people("a", deck=lost, section="cards"), whole_person:
        with pytest.raises(InputError, match="deck is empty"):
            read_trials(table)


def test_a_folder_leaves_out_summaries_but_no_trials(tmp_path):
    saved(tmp_path, "subject,total\np1,1200\n", "totals.csv")
    saved(tmp_path, "Deck A: 3\nDeck B: 3\nDeck C: 3\nDeck D: 3\n", "counts.txt")
    with pytest.raises(InputError, match=r"counts\.txt"):
        read_trials(tmp_path)
    saved(tmp_path, SESSION, "p1.csv")
    for options in {}, {"deck_column": "deck"}:
        assert_session(read_trials(tmp_path, **options))
    keys = SESSION.drop(columns="deck").assign(key=list("dfjk") * 3)
    for unread in SESSION.to_csv(header=False, index=False), keys, SESSION[["trial", "deck"]]:
        saved(tmp_path, unread, "p2.csv")
        with pytest.raises(InputError, match=r"p2\.csv"):
            read_trials(tmp_path)


def test_blocks_are_one_session_and_two_sessions_are_two():
    twice = pd.concat([NESTED, NESTED])
    with pytest.raises(InputError, match="--repeats split"):
        read_trials(twice)
    expected = people("p1/1", "p1/2", split_from="p1", split_session=["1"] * 12 + ["2"] * 12)
    pd.testing.assert_frame_equal(read_trials(twice, repeats="split"), expected)
    assert read_trials(twice, repeats="join")["trial"].tolist() == list(range(1, 25))
    long = pd.concat([SESSION] * 16).assign(trial=[*range(96)] * 2, block=np.repeat([1, 2], 96))
    with pytest.raises(InputError, match="--repeats split"):
        read_trials(long)


def test_a_damaged_block_number_is_named():
    with pytest.raises(InputError, match=r"row 2: blocks\.thisN .* no block number"):
        read_trials(NESTED.assign(**{"blocks.thisN": NESTED["blocks.thisN"].mask(NESTED.index == 1)}))


def test_a_missed_response_at_the_end_of_a_block_keeps_its_place():
    table = NESTED.copy()
    table.loc[3, ["mouse.clicked_name", "reward", "loss"]] = np.nan
    assert read_trials(table)["trial"].tolist() == [1, 2, 3, *range(5, 13)]


def test_a_count_of_screens_keeps_a_gap_and_trial_numbers_keep_theirs():
    screens = SESSION.drop(columns="trial").assign(trial_index=3 * SESSION["trial"] + 4).drop(4)
    assert read_trials(screens)["trial"].tolist() == [1, 2, 3, 4, *range(6, 13)]
    assert read_trials(SESSION[::2])["trial"].tolist() == [1, 3, 5, 7, 9, 11]


@pytest.mark.parametrize("cells", [("", "", ""), ("NA", "NA", "NA"), ("timeout", 0, 0), ("", 0, 0), (0, 0, 0)])
def test_without_trial_numbers_a_missed_response_keeps_its_place(tmp_path, cells):
    expected = people("a", "b")
    table, missed = expected.drop(columns="trial").astype(object), [0, 5, 6, 11, 15]
    table.loc[missed, ["deck", "gain", "loss"]] = cells
    for rows in table, table.loc[expected.sort_values("trial", kind="stable").index]:
        trials = read_trials(saved(tmp_path, rows), first_deck=1).sort_values(["subject", "trial"], ignore_index=True)
        pd.testing.assert_frame_equal(trials, expected.drop(missed).reset_index(drop=True))


def test_other_screens_take_no_place(tmp_path):
    header, *rows = people("a", key="").drop(columns="trial").to_csv(index=False).splitlines()
    lines = [header, ",-,$,$,", "a,,,,space", *rows[:6], "a,,,,space", *rows[6:9], "", *rows[9:]]
    reading = inspect_trials(saved(tmp_path, "\n".join(lines)))
    assert_session(reading.trials)
    assert "not counted as missed responses" in reading.oddities[0]


def test_joined_sessions_keep_their_gaps():
    table = people("a", "a").drop([3, 13, 20])
    assert read_trials(table, repeats="join")["trial"].tolist() == (table.index + 1).tolist()


@pytest.mark.parametrize("dropped", [[], ["trial"]])
def test_split_sessions_name_their_person(tmp_path, dropped):
    table = people("=a", "=a", "b", session=np.repeat(["pre", "post", "pre"], 12)).drop(columns=dropped)
    trials = convert_trials(table, tmp_path / "all.csv", repeats="split", group_column="session")
    assert people_of(trials).to_numpy().tolist() == [
        ["=a/1", "pre", "=a", "1"],
        ["=a/2", "post", "=a", "2"],
        ["b", "pre", "b", "1"],
    ]
    assert people_of(read_trials(table, repeats="split"))["split_session"].tolist() == ["pre", "post", "pre"]
    assert_session(trials[12:24])
    for again in trials, tmp_path / "all.csv":
        pd.testing.assert_frame_equal(read_trials(again), trials)
    assert "split_from" not in read_trials(people("a", "b"), repeats="split")


def test_a_doubled_row_is_not_advised_away():
    with pytest.raises(InputError, match="Correct the row") as caught:
        read_trials(SESSION.loc[sorted([5, *range(12)])])
    assert "NONE" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "others", "missed"), [("timeout", "", "1"), ("feedback", "", "Too slow"), ("trial_type", "task", "missed")]
)
def test_a_row_that_is_flagged_as_missed_keeps_its_place(tmp_path, name, others, missed):
    table = SESSION[["deck", "gain", "loss"]].assign(subject="a", **{name: others}).astype(object)
    table.loc[4, ["deck", "gain", "loss", name]] = "", "", "", missed
    assert read_trials(saved(tmp_path, table))["trial"].tolist() == [1, 2, 3, 4, *range(6, 13)]


@pytest.mark.parametrize(("name", "numbers"), [("trials.thisN", range(12)), ("trialnum", range(1, 24, 2))])
def test_a_missed_first_response_shifts_no_later_trial(tmp_path, name, numbers):
    table = SESSION[["deck", "gain", "loss"]].assign(subject="a", **{name: numbers}).astype(object)
    table.loc[0, ["deck", "gain", "loss"]] = ""
    assert read_trials(saved(tmp_path, table))["trial"].tolist() == list(range(2, 13))


def test_the_advice_on_a_missing_code_keeps_the_place_of_its_trial(tmp_path):
    table = SESSION[["deck", "gain", "loss"]].astype(object)
    table.loc[4] = "NA"
    assert read_trials(saved(tmp_path, table))["trial"].tolist() == [1, 2, 3, 4, *range(6, 13)]


def test_a_rare_uneven_amount_is_pointed_out():
    table = pd.concat([SESSION[["deck", "gain", "loss"]]] * 5, ignore_index=True)
    table.loc[7, "loss"] = 888
    assert ["codes for missing values" in sentence for sentence in inspect_trials(table).oddities].count(True) == 1


def test_a_screen_that_is_numbered_0_shifts_no_trial(tmp_path):
    table = SESSION[["trial", "deck", "gain", "loss"]].head(10)
    text = table.to_csv(index=False).replace("loss\n", "loss\n0,,,\n")
    assert read_trials(saved(tmp_path, text))["trial"].tolist() == list(range(1, 11))
