import csv
import json

import pandas as pd
import pytest

from amplearn.core.folder import open_run
from amplearn.core.report import Report
from amplearn.core.spreadsheet import restore_text
from amplearn.qcircuits import InputError


def started(path, command="learn", seed=None, **settings):
    with open_run(path, command, {"trials": 5} | settings, seed) as run:
        (run.path / "curve.csv").write_text("kept")
        return run


def test_the_seed_is_stored_first_and_the_same_run_resumes(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_run(tmp_path, "learn", {"trials": 5}, None) as first:
        raise KeyboardInterrupt
    assert json.loads((tmp_path / "run.json").read_text())["seed"] == first.seed
    assert started(tmp_path) == first


@pytest.mark.parametrize(
    ("change", "message"),
    [({"trials": 6}, "trials = 5, not 6"), ({"seed": 2}, "seed = 1, not 2"), ({"command": "fit"}, "command = learn")],
)
def test_other_settings_are_refused_and_nothing_is_lost(tmp_path, change, message):
    run = started(tmp_path, seed=1)
    with pytest.raises(InputError, match=message):
        started(tmp_path, **change)
    assert started(tmp_path) == run


def test_a_refusal_leaves_an_interrupted_run_its_seed(tmp_path):
    with open_run(tmp_path, "learn", {"trials": 5}, None) as first:
        pass
    with pytest.raises(InputError, match="trials = 5"):
        started(tmp_path, trials=6)
    assert started(tmp_path).seed == first.seed


def test_a_run_resumed_after_an_upgrade_credits_both_versions(tmp_path):
    now = started(tmp_path).versions["numpy"]
    record = tmp_path / "run.json"
    record.write_text(record.read_text().replace(f'"numpy": "{now}"', '"numpy": "1.0"'))
    assert [started(tmp_path).versions["numpy"] for _ in range(2)] == [f"1.0 then {now}"] * 2


def test_a_mistake_does_not_bind_the_folder(tmp_path):
    with pytest.raises(InputError), open_run(tmp_path / "run", "learn", {"trials": -5}, None):
        raise InputError("trials must be positive")
    assert not (tmp_path / "run").exists()
    assert started(tmp_path / "run").settings == {"trials": 5}


def test_foreign_newer_and_busy_folders_are_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="not an amplearn run"):
        started(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    with open_run(tmp_path / "run", "learn", {}, 0), pytest.raises(InputError, match="Another amplearn process"):
        started(tmp_path / "run")
    (tmp_path / "run/run.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer amplearn"):
        started(tmp_path / "run")


def test_text_stays_text_in_the_page_and_the_spreadsheet(tmp_path):
    ids = ["<b>x</b>", "=1+1", "+1", "-2", "@a", "'=b", "007", "a\r=1"]
    with open_run(tmp_path, "fit", {"data": "<i>y</i>"}, 0) as run:
        report = Report(run, "<script>")
        report.finding(ids[0])
        report.table("fits", pd.DataFrame({"subject": ids, "=score": -1.5}))
        page = report.write().read_text()
    assert not any(tag in page for tag in ("<b>", "<i>", "<script>"))
    assert page.count("&lt;b&gt;x&lt;/b&gt;") == 2
    with (tmp_path / "fits.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["subject", "'=score"]
    assert rows[1] == ["'=1+1", "-1.5"]
    assert not any(row[0].startswith(tuple("=+-@")) for row in rows)
    assert restore_text(pd.Series([row[0] for row in rows])).tolist() == ids
