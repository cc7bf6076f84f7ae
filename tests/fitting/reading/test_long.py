"""Files of many shapes read as the one session that they all hold."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amplearn.core.errors import InputError
from amplearn.core.spreadsheet import write_csv
from amplearn.fitting.reading import cells, inspect_trials, read_trials
from tests.fitting.reading.samples import LAYOUTS, SESSION, assert_session, people, saved

TEXT = people("Zoë").to_csv(index=False, float_format="%g", lineterminator="\n")
HEADER, *ROWS = TEXT.splitlines(keepends=True)


@pytest.mark.parametrize(
    ("name", "subject"),
    [
        ("expected.csv", "expected"),
        ("hbayesdm.txt", "1001"),
        ("matlab_task.csv", "matlab_task"),
        ("pebl.csv", "007"),
        ("psychopy.csv", "p01"),
        ("psytoolkit_export.csv", "psytoolkit_export"),
        ("pygame_task.csv", "pygame_task"),
        ("spreadsheet_semicolons.csv", "Zoë"),
    ],
)
def test_task_programs_files(name, subject):
    trials = read_trials(LAYOUTS / name)
    pd.testing.assert_frame_equal(trials, people(subject))
    pd.testing.assert_frame_equal(read_trials(trials), trials)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("refuse_no_header.txt", "no header.*--deck-column"),
        ("refuse_no_outcomes.csv", "no outcomes.*--gain-column"),
        ("refuse_trials_restart.csv", "row 8.*start again.*--repeats split"),
    ],
)
def test_refusals_name_the_cause_and_the_way_out(name, message):
    with pytest.raises(InputError, match=message):
        read_trials(LAYOUTS / name)


def test_columns_by_number():
    options = {"subject_column": 1, "trial_column": 2, "deck_column": 3, "gain_column": 4, "loss_column": 5}
    pd.testing.assert_frame_equal(read_trials(LAYOUTS / "refuse_no_header.txt", **options), people("999"))


def test_columns_by_name(tmp_path):
    path = saved(tmp_path, TEXT.replace(HEADER, "VP,Durchgang,Stapel,Gewinn,Verlust\n"))
    options = {"subject_column": "vp", "deck_column": "Stapel", "gain_column": "Gewinn", "loss_column": "5"}
    pd.testing.assert_frame_equal(read_trials(path, **options), people("Zoë"))


VARIANTS = {
    "utf-16": TEXT.encode("utf-16"),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old mac": TEXT.replace("\n", "\r"),
    "decomposed accent": TEXT.replace("ë", "e\N{COMBINING DIAERESIS}", 1),
    "tabs": TEXT.replace(",", "\t"),
    "spaces": TEXT.replace(",", "   "),
    "padding": TEXT.replace(",", " , "),
    "titles": "sep=,\nSubject choice and gain\nExported: today, by hand\n\n" + TEXT,
    "capitals and units": TEXT.replace(HEADER, "SUBJECT ID,Trial No.,Deck_Choice,Gain ($),LOSS [$]\n"),
    "units row": HEADER + ",,-,$,$\n" + "".join(ROWS),
    "blank rows": TEXT.replace("Zoë,4,", "\n,,,,\n \nZoë,4,"),
    "totals": TEXT + "Total,,,900,1700\n",
    "header again": TEXT.replace("Zoë,4,", HEADER + "Zoë,4,"),
    "trailing separator": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "minus sign": HEADER
    + "".join(f"Zoë,{t},{d},${g:g},\N{MINUS SIGN}{x:g}\n" for t, d, g, x in SESSION.itertuples(False)),
    "accounts": HEADER
    + "".join(f'Zoë,{t},deck {d},{g:.2f},"({x:,.2f})"\n' for t, d, g, x in SESSION.itertuples(False)),
    "row names of R": HEADER + "".join(f'"{20 + number}",{row}' for number, row in enumerate(ROWS)),
    "zeros left out": TEXT.replace(",0\n", ",\n"),
    "newest first": HEADER + "".join(reversed(ROWS)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_varied_copies(tmp_path, variant):
    pd.testing.assert_frame_equal(read_trials(saved(tmp_path, VARIANTS[variant])), people("Zoë"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace("Zoë,4,3", "Zoë,4,E"), 'row 5: deck is "E", but decks are A-D or 1-4'),
        (TEXT.replace("Zoë,4,3", "Zoë,4,"), "row 5: deck is empty"),
        (TEXT.replace("Zoë,4,", ",4,"), "row 5: subject is empty"),
        (TEXT.replace("Zoë,4,", "Zoë,4.5,"), "row 5: trial .* no trial number"),
        (TEXT.replace("1250", "#DIV/0!"), "row 4: loss .* not a number"),
        (TEXT.replace("1250", "1e999"), "row 4: loss .* not a number"),
        (TEXT.replace("1250", ""), "row 4: loss is empty, but a deck was chosen"),
        (TEXT.replace("1250", "1,250"), "row 4 has 6 cells"),
        (TEXT.replace("1250", '"1,250"'), "two ways.*--decimal"),
        (TEXT.replace("1250", "-1250"), "one sign"),
        (TEXT.replace("2,2,100", "2,2,-100"), "row 3: gain .* cannot be negative"),
        (people("a", note="x").to_csv(index=False).replace(",x", ',"x', 1), "line 2.*quotation mark"),
        (people("a", choice=1), "both .* could be the deck.*--deck-column"),
        (people("a", net=5), "row 2: net .* gain minus loss is 100"),
        (people("a", loss=(SESSION["loss"] > 0) * 1), "like a flag"),
        (people("a").drop(columns="loss"), "no loss column"),
        (HEADER, "no trials"),
        ("", "empty"),
        ("\n\n", "empty"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_damaged_files_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_trials(saved(tmp_path, content))


def test_decimal_mark_settles_a_doubt(tmp_path):
    path = saved(tmp_path, TEXT.replace("1250", '"1,250"'))
    assert [read_trials(path, decimal=mark)["loss"][2] for mark in ("point", "comma")] == [1250, 1.25]


def test_encoding_can_be_named(tmp_path):
    path = saved(tmp_path, TEXT.replace("Zoë", "Зоя").encode("cp1251"))
    assert "--encoding" in inspect_trials(path).oddities[0]
    assert set(read_trials(path, encoding="cp1251")["subject"]) == {"Зоя"}


def test_what_is_left_out_is_said(tmp_path, caplog):
    table = pd.concat([people("a", phase="practice").head(3), people("a", phase="main")]).astype(object)
    table.loc[99] = ["a", 13, "timeout", 0, 0, "main"]
    assert_session(read_trials(saved(tmp_path, table)))
    assert "practice trials: 3 rows, first" in caplog.text
    assert "no choice and no outcome: " + str(tmp_path / "trials.csv") + ", row 17" in caplog.text


def test_awkward_ids_survive_amplearns_own_tables(tmp_path):
    ids = [
        "007",
        "7",
        "7.0",
        "NA",
        "nan",
        "=1+1",
        "'=1+1",
        "-3",
        "<b>x</b>",
        'a,"b"',
        "a\nb",
        "Total",
        "\N{MINUS SIGN}",
    ]
    table = people(*ids, group="@home", gain=lambda t: t["gain"] + 0.1 + 0.2)
    write_csv(table, tmp_path / "own.csv")
    pd.testing.assert_frame_equal(read_trials(tmp_path / "own.csv"), table, check_exact=True)


@given(st.text(st.characters(categories=["Lu", "Ll", "Nd", "Po", "Sm", "So"], max_codepoint=0x0370), min_size=1))
def test_any_id_survives(tmp_path_factory, subject):
    path = tmp_path_factory.getbasetemp() / "any-id.csv"
    write_csv(people(subject), path)
    assert set(read_trials(path)["subject"]) == {subject}


def test_workbooks(tmp_path):
    path = tmp_path / "study.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["wave 2"]}).to_excel(book, sheet_name="notes")
        people(7, "007").to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    pd.testing.assert_frame_equal(read_trials(path), people("7", "007"))

    with pd.ExcelWriter(path, engine="openpyxl") as book:
        for name in "p1", "p2":
            SESSION.to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match=r"several sheets.*--sheet"):
        read_trials(path)
    pd.testing.assert_frame_equal(read_trials(path, sheet="ALL"), people("p1", "p2"))
    assert_session(read_trials(path, sheet="p2"))
    with pytest.raises(InputError, match="cannot be opened as a workbook"):
        read_trials(saved(tmp_path, TEXT, "fake.xlsx"))


def test_rows_are_read_the_same_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "_CHUNK_ROWS", 5)
    pd.testing.assert_frame_equal(read_trials(saved(tmp_path, people("a", "b"))), people("a", "b"))


@pytest.mark.parametrize(("filler", "number"), [("\n", cells.MAX_ROWS), (",", 2 * cells.MAX_LINE_BYTES)])
def test_too_many_rows_or_too_long_a_line(tmp_path, filler, number):
    with pytest.raises(InputError, match="over"):
        read_trials(saved(tmp_path, TEXT + filler * number))


def test_a_file_past_the_limit_is_not_opened(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(cells.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit is 500 MB"):
        read_trials(tmp_path / "huge.csv")
