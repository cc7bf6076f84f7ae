"""Amounts and decks are checked against the rest of the table, and a refusal's advice leads to the true trials."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from amplearn.core.errors import InputError
from amplearn.fitting.reading import inspect_trials, read_trials
from tests.fitting.reading.samples import CASES, NET, SESSION, assert_session, people, saved

BALANCE = 2000 + NET.cumsum()
STAKES = pd.read_csv(CASES / "stakes_not_outcomes.csv")


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        read_trials(source, **options)
    return str(caught.value)


def advice(source, **options):
    """`options`, with every option and value that the refusal spells out."""
    given = re.findall(r'--([a-z-]+) ("[^"]+"|NONE|\d)', refusal(source, **options))
    assert given
    values = {name.replace("-", "_"): shlex.split(value)[0] for name, value in given}
    return options | {name: int(value) if value.isdecimal() else value for name, value in values.items()}


def test_a_code_for_a_missing_value_is_no_amount():
    assert re.search("row 6: loss .* code for a missing", refusal(CASES / "missing_code_loss.csv"))


@pytest.mark.parametrize("code", [-99, 999, -9999])
@pytest.mark.parametrize("role", ["gain", "loss", "net"])
def test_codes_in_any_column_and_the_way_out(role, code):
    table = (SESSION[["deck"]].assign(net=NET) if role == "net" else SESSION.drop(columns="trial")).astype(float)
    table.loc[4, role] = code
    assert re.search("row 5.*write NA for the row's deck and amounts", refusal(table))
    table.loc[4] = np.nan
    trials = read_trials(table)
    assert dict(zip(trials["trial"] - 1, trials["gain"] - trials["loss"], strict=True)) == NET.drop(4).to_dict()


def test_among_uneven_amounts_only_size_or_sign_shows_a_code():
    uneven = SESSION.replace({"gain": {100: 99, 50: 52}})
    assert read_trials(uneven.replace(1250, 999))["loss"][2] == 999
    for code in -999, 9999:
        assert "code for a missing" in refusal(uneven.replace(1250, code))


def test_gains_clipped_to_the_net_outcome_are_net_outcomes():
    clipped = read_trials(CASES / "gains_clipped_to_net.csv")
    assert clipped["net_only"].all()
    assert (clipped["gain"] - clipped["loss"]).tolist() == [100, 100, -1150, 50, 50, 100, -25, 50, 100, -200, -50, 50]
    assert "net_only" in read_trials(pd.concat([people("a"), clipped.drop(columns="net_only")]))
    for true in SESSION.head(2), SESSION.assign(gain=SESSION["gain"].mask(SESSION["trial"] == 10, 0)):
        assert "net_only" not in read_trials(true)


@pytest.mark.parametrize("options", [{}, {"net_column": "value"}, {"net_column": "NONE"}, {"loss_column": "penalty"}])
@pytest.mark.parametrize("dropped", [[], ["score_before"], ["score_after"], ["score_before", "score_after"]])
def test_stakes_are_refused_and_the_advice_gives_the_outcomes(tmp_path, options, dropped):
    path = saved(tmp_path, STAKES.drop(columns=dropped))
    assert_session(read_trials(path, **advice(path, **options)))


def test_stakes_of_which_only_one_is_paid():
    table = STAKES[["choice", "reward", "penalty"]].assign(result=(paid := NET.mask(NET < 50, -SESSION["loss"])))
    table["bank"] = paid.cumsum()
    trials = read_trials(table, **advice(table))
    assert (trials["gain"] - trials["loss"]).tolist() == paid.tolist()
    assert trials["net_only"].all()


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (STAKES.drop(columns="value"), {}),
        (SESSION.replace(1250, 125).assign(total=BALANCE), {}),
        (SESSION.replace(1250, 125).assign(net=NET), {}),
        (SESSION.drop(columns="loss").assign(total=BALANCE), {"net_column": "gain"}),
    ],
)
def test_no_option_is_offered_where_no_column_is_right(table, options):
    message = refusal(table, **options)
    assert "Correct the row" in message
    assert "--" not in message


@pytest.mark.parametrize(
    "total",
    [
        BALANCE,
        BALANCE - NET,
        BALANCE / 100,
        BALANCE + 2000 * (SESSION["trial"] > 3),
        2000 + NET.groupby(SESSION.index // 4).cumsum(),
        NET.where(SESSION["deck"] == 2, 0).cumsum(),
        SESSION["gain"].cumsum(),
        -SESSION["loss"].cumsum(),
        np.where(SESSION["deck"] > 2, 1, -1).cumsum(),
        [100, 200, 0, 50, 100, 200, 200, 250, 350, 150, 100, 150],
        "n/a",
    ],
)
def test_totals_that_contradict_nothing(total):
    table = pd.concat([people(name, total=total) for name in "ab"])
    for rows in table, table.drop(columns="trial"), table.sort_values("trial"), table[::-1]:
        assert_session(read_trials(rows).query("subject == 'b'"))


@pytest.mark.parametrize(
    "table",
    [
        SESSION.assign(net=5),
        SESSION.drop(columns="loss").assign(gain=NET, lose=SESSION["loss"]),
        pd.concat([SESSION, pd.DataFrame([[13, 0, 0, 0]], columns=SESSION.columns)]),
    ],
)
def test_other_advice_gives_the_true_session(table):
    assert_session(read_trials(table, **advice(table)))


@pytest.mark.parametrize("options", [{}, {"first_deck": 0}, {"first_deck": 1}])
def test_one_person_numbered_from_one_among_people_numbered_from_zero(options):
    assert re.search('row 26: the decks of subject "p3".* 1-4', refusal(CASES / "mixed_deck_numbering.csv", **options))


@pytest.mark.parametrize("avoided", [0, 1])
def test_one_person_numbered_from_zero_among_people_numbered_from_one(avoided):
    odd = people("c").query(f"deck != {avoided}")
    table = pd.concat([people("a", "b"), odd.assign(deck=odd["deck"] - 1)])
    assert 'subject "c" pay as if numbered 0-3' in refusal(table)
    assert_session(read_trials(pd.concat([people("a", "b"), odd])).head(12))


def test_places_on_a_screen_are_no_mixed_numbering():
    places = [[1, 2, 3, 4], [3, 1, 2, 4], [4, 2, 1, 3], [1, 3, 2, 3]]
    table = pd.concat(people(str(n), deck=np.take(each, SESSION["deck"] - 1)) for n, each in enumerate(places))
    assert read_trials(table)["deck"].tolist() == table["deck"].tolist()


def choices(decks, subjects, trials, *, coins=False):
    random, size = np.random.default_rng(0), subjects * trials
    deck = random.choice(decks, size)
    loss = random.choice([0, 0, 250], size) * np.where(deck == decks[0], 1, 5)
    gain, loss = (100 * random.integers(2, size=size), 0) if coins else (100, loss)
    ids = np.repeat(np.arange(subjects), trials)
    return pd.DataFrame({"subject": ids, "choice": deck, "gain": gain, "loss": loss})


@pytest.mark.parametrize(
    "table",
    [
        choices([1, 2], 1, 100, coins=True),
        choices([0, 1], 1, 100, coins=True),
        choices(["A", "B"], 1, 100).assign(loss=0),
        choices([1, 2], 1, 100).replace(1250, 250),
        choices([1, 2], 2, 100),
        choices([2, 4], 12, 10),
        choices([1, 2, 3], 5, 100),
    ],
)
def test_tasks_with_fewer_options_are_refused(table):
    for options in {}, {"first_deck": 0}, {"scale": 100}:
        assert "nobody seems to have had four" in refusal(table, **options)


@pytest.mark.parametrize("decks", [[2], [1, 2], [2, 4], [1, 2, 3]])
def test_avoiding_decks_is_allowed(decks):
    assert "four were on offer" in " ".join(inspect_trials(choices(decks, 1, 100)).oddities)
    assert len(read_trials(choices(decks, 3, 10))) == 30


def test_real_people_are_read_alone_until_they_have_tried_every_deck(real_data):
    longest = 0
    for name in "controls", "smokers", "pool":
        for _, rows in read_trials(real_data / "li2020" / f"{name}.csv").groupby("subject"):
            start = rows[(~rows["deck"].duplicated()).cumsum() < 4]
            if len(start) > 15:
                pd.testing.assert_frame_equal(read_trials(start), start.reset_index(drop=True))
                longest = max(longest, len(start))
    assert longest >= 40
