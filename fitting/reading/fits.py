"""`read_fits`: a row of parameters for each subject and model."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from amplearn.core.errors import InputError
from amplearn.core.spreadsheet import restore_text
from amplearn.fitting.reading.cells import Column, Table, as_number, as_text, is_missing, open_grids, plain, read_table
from amplearn.fitting.reading.header import candidates
from amplearn.fitting.reading.notes import quoted

_LABELS = "subject", "model", "group", "on_bound", "error"
_WORDS = {"inf": np.inf, "-inf": -np.inf}


def _standard_names(cells: list[Any]) -> list[str] | None:
    """The names of a header of fits, or None for any other row."""
    names = ["model" if plain(cell) == "model" else as_text(cell) for cell in cells]
    subjects = candidates(names, {}).get("subject")
    if not subjects or "model" not in names:
        return None
    names[names.index("subject") if "subject" in names else subjects[0]] = "subject"
    return names


def _values(column: Column, decimal: str) -> Any:
    """Numbers or booleans if every cell is one, and otherwise text."""
    words = {as_text(cell).lower() for cell in column.distinct if not is_missing(cell)}
    if column.name not in _LABELS:
        missing = column.map(is_missing, bool)
        if words and words <= {"true", "false"}:
            truth = column.map(lambda cell: as_text(cell).lower() == "true", bool)
            return pd.arrays.BooleanArray(truth, missing) if missing.any() else truth
        numbers = column.map(lambda cell: _WORDS.get(cell) or as_number(cell, decimal), float)
        if (np.isnan(numbers) == missing).all():
            return numbers.astype(np.int64) if all(map(str.isdecimal, words)) and not missing.any() else numbers
    return restore_text(pd.Series(column.map(as_text, object), dtype=str))


def _find_table(path: Path) -> Table | None:
    for grid in open_grids(path):
        for index, row in enumerate(grid.head):
            if names := _standard_names(row):
                return read_table(grid, index + 1, names, (place for place, name in enumerate(names) if name))
    return None


def read_fits(source: pd.DataFrame | str | PathLike[str]) -> pd.DataFrame:
    """Read a table of fitted parameters.

    Parameters
    ----------
    source
        A DataFrame, a file like `fits.csv`, or the run folder that holds one.

    Returns
    -------
    pandas.DataFrame
        A row for each subject and model. `subject` and `model` are text, and numbers keep every digit.
    """
    fits = None
    if isinstance(source, pd.DataFrame):
        name = "The table of fits"
        if names := _standard_names(list(source.columns)):
            fits = source.set_axis(names, axis=1).reset_index(drop=True)
            for label in "subject", "model":
                fits[label] = pd.Series(Column.of(label, fits[label]).map(as_text, object), dtype=str)
    else:
        path = Path(source).expanduser()
        if (path / "run.json").exists() and not (path / "fits.csv").exists():
            raise InputError(
                f"The run in {path} holds no fits. If it was cut off, repeat its command. A comparison with "
                "--no-criteria makes none, so run `amplearn fit`."
            )
        path = path / "fits.csv" if path.is_dir() else path
        name = str(path)
        if table := _find_table(path):
            numeric = [column for column in table.columns.values() if column.name not in _LABELS]
            # Parameters lie far below 1,000, so a mark in one is a decimal mark.
            commas = any(
                isinstance(c, str) and "," in c and as_number(c, "comma") % 1 > 0 for n in numeric for c in n.distinct
            )
            decimal = "comma" if commas else "point"
            fits = pd.DataFrame({column.name: _values(column, decimal) for column in table.columns.values()})
    if fits is None:
        raise InputError(f"{name} has no subject and model columns. Give the fits.csv that `amplearn fit` writes.")
    if fits.empty:
        raise InputError(f"{name} has a header but no fits.")
    if (twice := fits.duplicated(["subject", "model"])).any():
        subject, model = fits.loc[twice, ["subject", "model"]].iloc[0]
        raise InputError(f"{name} has two fits of {quoted(model)} for subject {quoted(subject)}. Keep one.")
    return fits
