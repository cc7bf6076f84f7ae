"""A run's tables and figures, written as files and gathered in one self-contained page."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib.resources import files
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pandas as pd

from amplearn.core.folder import PAGE, RunFolder, open_run
from amplearn.core.spreadsheet import write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BRIEF_ROWS = 12


def _render(template: str, **values: object) -> str:
    import jinja2

    source = files(__package__).joinpath(template).read_text(encoding="utf-8")
    return str(jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(values))


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.1f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


class Report:
    """A page in the making. Add blocks in reading order, then call `write`. Every string is shown as text.

    Parameters
    ----------
    run
        The folder that gets the files.
    title
        The page's heading.
    brief
        Whether this is only for display in a notebook, so that no file needs writing.
    """

    def __init__(self, run: RunFolder, title: str, *, brief: bool = False) -> None:
        self.run = run
        self.brief = brief
        self._title = title
        self._blocks: list[dict[str, Any]] = []

    def section(self, heading: str) -> None:
        """Start a section."""
        self._blocks.append({"kind": "section", "text": heading})

    def text(self, paragraph: str) -> None:
        """Add a paragraph."""
        self._blocks.append({"kind": "text", "text": paragraph})

    def finding(self, sentence: str, tone: Literal["good", "bad", "neutral"] = "neutral") -> None:
        """Add a highlighted sentence. The findings are also the command's summary on the terminal."""
        self._blocks.append({"kind": "finding", "text": sentence, "tone": tone})

    def table(self, name: str | None, table: pd.DataFrame, caption: str = "", *, rows: int = 20) -> None:
        """Show the first `rows` of a table, and write all of it to `name`.csv unless `name` is None."""
        if name is not None and not self.brief:
            write_csv(table, self.run.path / f"{name}.csv")
        self._blocks.append(
            {
                "kind": "table",
                "name": name,
                "text": caption,
                "columns": list(table.columns),
                "numeric": [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes],
                "rows": [[_cell(value) for value in row] for row in table.head(rows).itertuples(index=False)],
                "total": len(table),
            }
        )

    def figure(self, name: str, figure: "Figure", caption: str) -> None:
        """Show a figure, and write it to `name`.png and `name`.pdf."""
        from amplearn.core.figures import as_png, write_pdf

        picture = as_png(figure)
        if not self.brief:
            (self.run.path / f"{name}.png").write_bytes(picture)
            with (self.run.path / f"{name}.pdf").open("wb") as file:
                write_pdf(figure, file)
        self._blocks.append(
            {
                "kind": "figure",
                "name": name,
                "text": caption,
                "width": round(100 * figure.get_figwidth()),
                "data": base64.b64encode(picture).decode(),
            }
        )

    def write(self) -> Path:
        """Write `report.html`, and only then print the findings, so that a closed pipe loses nothing."""
        page = _render("report.html", title=self._title, blocks=self._blocks, run=self.run)
        path = self.run.path / PAGE
        partial = path.with_name(f".{PAGE}.partial")  # a whole page marks the run as finished
        partial.write_text(page, encoding="utf-8")
        partial.replace(path)
        print(*(block["text"] for block in self._blocks if block["kind"] == "finding"), f"Report: {path}", sep="\n")
        return path

    def fragment(self) -> str:
        """Return the findings, the start of the first table and the figures, as HTML for a notebook."""
        kinds: dict[str, list[dict[str, Any]]] = {"finding": [], "table": [], "figure": []}
        for block in self._blocks:
            kinds.get(block["kind"], []).append(block)
        table = next((block for block in kinds["table"] if block["rows"]), None)
        shown = {"findings": kinds["finding"], "table": table, "figures": kinds["figure"]}
        return _render("notebook.html", title=self._title, most=_BRIEF_ROWS, **shown)


class Origin(NamedTuple):
    """What made a result: the command that does the same, every setting that decides it, and its seed."""

    command: str
    settings: Mapping[str, object]
    seed: int | None


class Reported(ABC):
    """A result that writes its own tables, figures and page. A notebook shows its findings, a table and its figures."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The heading of the page."""

    @property
    @abstractmethod
    def origin(self) -> Origin:
        """What made this result, as `run.json` records it."""

    @abstractmethod
    def describe(self, report: Report) -> int:
        """Add the findings, tables and figures to `report`. Return 1 if a check failed, and otherwise 0."""

    def write(self, folder: RunFolder) -> int:
        """Write everything into an open run folder, and return the exit status that `describe` gave."""
        report = Report(folder, self.title)
        status = self.describe(report)
        report.write()
        return status

    def save(self, out: str | PathLike[str] | None = None) -> Path:
        """Write the tables, the figures and report.html, as the command does.

        Parameters
        ----------
        out
            A new or empty folder, or one that holds this same run. By default a new one under runs/.

        Returns
        -------
        pathlib.Path
            The folder.
        """
        with open_run(None if out is None else Path(out), *self.origin) as folder:
            self.write(folder)
        return folder.path

    def _repr_html_(self) -> str:
        command, settings, seed = self.origin
        with TemporaryDirectory() as scratch:
            report = Report(
                RunFolder(Path(scratch), "", command, seed or 0, dict(settings), {}), self.title, brief=True
            )
            self.describe(report)
        return report.fragment()
