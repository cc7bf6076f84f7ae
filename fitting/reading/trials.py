"""`read_trials`: any supported source as one long table."""

import dataclasses
import logging
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from amplearn.core.errors import InputError, look_up
from amplearn.core.spreadsheet import restore_text
from amplearn.fitting.reading import conventions, sessions
from amplearn.fitting.reading.long import NET_ONLY, read_frame
from amplearn.fitting.reading.notes import Notes
from amplearn.fitting.reading.options import ReadOptions
from amplearn.fitting.reading.part import Part
from amplearn.fitting.reading.sources import read_files

Source: TypeAlias = pd.DataFrame | str | PathLike[str] | Iterable[str | PathLike[str]]

# Travels with a table whose unusual payoffs the user has vouched for, so that it can be read again.
_SCALE_GIVEN = "amplearn_scale_given"
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Reading:
    """Trials, and sentences on their `layout`, the `changes` made to them and the `oddities` left as they were."""

    trials: pd.DataFrame
    layout: list[str]
    changes: list[str]
    oddities: list[str]

    @property
    def subjects(self) -> pd.DataFrame:
        """A row for each subject: trials, the share of choices from each deck, and the mean gain and loss."""
        trials = self.trials
        shares = {letter: trials["deck"] == number for number, letter in enumerate("ABCD", 1)}
        table = trials.assign(**shares).groupby([name for name in ("subject", "group") if name in trials], sort=False)
        means = table[[*shares, "gain", "loss"]].mean().rename(columns={"gain": "mean_gain", "loss": "mean_loss"})
        return pd.concat([table.size().rename("trials"), means], axis=1).reset_index()


def _parts(source: Source, options: ReadOptions, notes: Notes) -> list[Part]:
    if isinstance(source, pd.DataFrame):
        part = read_frame(source, options, notes)
        if part.subject is None:
            part.subject = np.full(len(part.row), "1", dtype=object)
        return [part]
    paths = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    if isinstance(source, dict) or not paths or not all(isinstance(path, str | PathLike) and path for path in paths):
        raise InputError("Trials come from a DataFrame, a file, a folder, or a list of files and folders.")
    return read_files([Path(path) for path in paths], options, notes)


def _own_conventions(source: pd.DataFrame, options: ReadOptions) -> ReadOptions:
    """What goes without saying for a table in amplearn's own form, such as a few rows of an earlier result."""
    known: dict[str, Any] = {}
    decks = source.get("deck")
    if options.first_deck is None and isinstance(decks, pd.Series) and decks.isin([1, 2, 3, 4]).all():
        known["first_deck"] = 1
    if options.scale is None and source.attrs.get(_SCALE_GIVEN):
        known["scale"] = 100.0
    return dataclasses.replace(options, **known)


def inspect_trials(source: Source, **options: Any) -> Reading:
    """Read as `read_trials` does, and keep the account of how."""
    for name in options:
        look_up("option", name, {field.name: field for field in dataclasses.fields(ReadOptions)})
    settings, notes = ReadOptions(**options), Notes()
    if isinstance(source, pd.DataFrame):
        settings = _own_conventions(source, settings)
    parts = _parts(source, settings, notes)
    rows = sessions.arrange(parts, settings.repeats, notes)
    gain, loss = rows.field("gain") + 0.0, conventions.positive_losses(rows, rows.field("loss"), notes)
    if settings.scale not in (None, 100):
        # Rounded, so that 0.55 at a scale of 1 is 55 and a gain still cancels an equal loss.
        gain, loss = ((amount * (100 / settings.scale)).round(9) for amount in (gain, loss))
        notes.describe(f"Payoffs were multiplied by {100 / settings.scale:g}.")
    unusual = conventions.check_scale(rows, gain, settings.scale)
    conventions.check_payoffs(rows, gain, loss, notes)
    deck = conventions.numbered_decks(rows, gain, loss, settings.first_deck, notes)
    conventions.check_decks(rows, deck, gain, settings.scale, notes)

    def labels(values: Any) -> "pd.Series[str]":
        text = pd.Series(values, dtype=str)
        # Apostrophes that amplearn wrote come off without making two labels one.
        if not isinstance(source, pd.DataFrame) and (restored := restore_text(text)).nunique() == text.nunique():
            text = restored
        return text.take(rows.subject).reset_index(drop=True)

    trials = pd.DataFrame({"subject": labels(rows.ids), "trial": rows.trial, "deck": deck, "gain": gain, "loss": loss})
    if (groups := sessions.groups(rows, notes)) is not None:
        trials["group"] = labels(groups)
    if any(part.net_only for part in parts):
        trials[NET_ONLY] = True
    if unusual:
        trials.attrs[_SCALE_GIVEN] = True
    return Reading(trials, list(notes.layout), notes.changes.sentences(), notes.oddities.sentences())


def read_trials(source: Source, **options: Any) -> pd.DataFrame:
    """Iowa Gambling Task sessions as a table of subject (text), trial, deck (1-4), gain and loss (both >= 0).

    `source` is a DataFrame, a file, a folder, a pattern or a list of paths, and `options` are those of `ReadOptions`.
    Each subject's rows are together and in trial order. A `group` column is kept, and a `net_only` column marks
    gains and losses that were split from net outcomes. What was left out or reinterpreted is logged as a warning,
    and what could be read in two ways is refused.

    >>> read_trials(pd.DataFrame({"subjID": "007", "choice": ["B", "D"], "win": [100, 50], "lose": [-1250, 0]}))
      subject  trial  deck   gain    loss
    0     007      1     2  100.0  1250.0
    1     007      2     4   50.0     0.0
    """
    reading = inspect_trials(source, **options)
    # Fitting functions read their table again, and must not repeat what the first reading found odd.
    for sentence in reading.changes + ([] if isinstance(source, pd.DataFrame) else reading.oddities):
        _log.warning("%s", sentence)
    return reading.trials


def people_of(trials: pd.DataFrame) -> pd.DataFrame:
    """A row a person: `subject`, and `group` if the trials have one."""
    return trials.filter(["subject", "group"]).drop_duplicates("subject").reset_index(drop=True)
