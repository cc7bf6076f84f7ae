"""The notebooks under docs/ run in a real kernel."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "docs/notebooks").glob("*.ipynb"))
SLOW_WORK = """
import time
from amplearn.core.progress import track
from IPython.display import DisplayHandle
shown = []
DisplayHandle.update = lambda self, bundle, raw: shown.append(bundle["text/plain"])
for _ in track(range(2), "<Waiting>"):
    time.sleep(0.51)
assert shown == [""]
"""


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_tables_figures_and_progress(path, tmp_path, monkeypatch):
    book = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in book.cells), "Clear the outputs before committing."
    book.cells.append(nbformat.v4.new_code_cell(SLOW_WORK))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(book, resources={"metadata": {"path": tmp_path}}).execute()
    *shown, bar = (output.get("data", {}) for cell in book.cells for output in cell.get("outputs", []))
    assert any("image/png" in data for data in shown)
    assert any("<table" in data.get("text/html", "") and "<img" in data["text/html"] for data in shown)
    assert bar["text/html"].startswith('&lt;Waiting&gt; <progress value="1" max="2">')
