"""One file's trials, as they stand before the questions that only the whole data set can settle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from amplearn.core.checks import Booleans, Floats, Integers
from amplearn.core.errors import InputError
from amplearn.fitting.reading.notes import Notes, Tally, quoted


@dataclass
class Part:
    """Arrays with an entry for each trial. Decks are as `as_deck` gives them, and losses keep their sign."""

    name: str
    row: Integers
    deck: Integers
    gain: Floats
    loss: Floats
    trial: Integers | None = None
    subject: NDArray[Any] | None = None
    group: NDArray[Any] | None = None
    session: NDArray[Any] | None = None
    # Where there are no trial numbers: a count that rises wherever another session may start.
    stretch: Integers | None = None
    net_only: bool = False
    sheet: str | None = None


MAX_SUBJECTS = 100_000
MAX_TRIALS = 10_000
_LONG_SESSION = 250
# The name under which results for all groups together stand.
EVERYONE = "(all)"
UNKNOWN_GROUP = "unknown"


def _labels(parts: Sequence[Part], field: str) -> tuple[Integers, NDArray[Any]]:
    """Each row's code, and the label that each code stands for."""
    arrays = [getattr(part, field) for part in parts]
    if all(array is None for array in arrays):
        return np.zeros(sum(len(part.row) for part in parts), np.int64), np.array([""], dtype=object)
    filled = [np.full(len(part.row), "", object) if a is None else a for part, a in zip(parts, arrays, strict=True)]
    cells = np.concatenate(filled)
    starts = _starts(cells)  # labels come in runs, and comparing is quicker than hashing
    codes, labels = pd.factorize(cells[starts])
    return codes.astype(np.int64)[np.cumsum(starts) - 1], labels


def _starts(*keys: NDArray[Any]) -> Booleans:
    """Marks each row at which one of `keys` changes, and the first."""
    return np.concatenate([[True], np.any([key[1:] != key[:-1] for key in keys], axis=0)])


def _combine(first: Integers, second: Integers) -> Integers:
    """Numbers the distinct pairs in order of appearance."""
    return pd.factorize(first * (second.max() + 1) + second)[0].astype(np.int64) if second.any() else first


@dataclass
class Rows:
    """All trials of all parts. `index` says where each row stood before sorting, and labels are held as codes."""

    parts: Sequence[Part]
    index: Integers
    part: Integers
    subject: Integers
    trial: Integers
    ids: NDArray[Any]

    @classmethod
    def of(cls, parts: Sequence[Part], notes: Notes) -> Self:
        """The rows in the order read, with trials counted from 1."""
        trials = []
        for part in parts:
            if part.trial is not None and part.trial.min() == 0:
                notes.describe("Trials were numbered from 0, and now count from 1.")
            trials.append(np.arange(len(part.row)) if part.trial is None else part.trial + (part.trial.min() == 0))
        owner = np.repeat(np.arange(len(parts)), [len(part.row) for part in parts])
        subject, ids = _labels(parts, "subject")
        return cls(parts, np.arange(len(owner)), owner, subject, np.concatenate(trials), ids)

    def reorder(self, order: Integers) -> None:
        """Put the rows in this order."""
        self.index, self.part = self.index[order], self.part[order]
        self.subject, self.trial = self.subject[order], self.trial[order]

    def field(self, name: str) -> NDArray[Any]:
        """A field of the parts, in the present order."""
        return np.concatenate([getattr(part, name) for part in self.parts])[self.index]

    def where(self, mask: Booleans) -> str:
        """The place of the first marked row."""
        first = mask.argmax()
        return f"{self.parts[self.part[first]].name}, row {self.field('row')[first]}"

    def who(self, mask: Booleans) -> str:
        """The subject of the first marked row."""
        return f"subject {quoted(self.ids[self.subject[mask.argmax()]])}"

    def note(self, what: str, mask: Booleans, tally: Tally) -> None:
        """Record what befell the subjects of the marked rows, if there are any."""
        if mask.any():
            tally.add(what, self.who(mask), len(np.unique(self.subject[mask])), "subject")


def _sort(rows: Rows, run: Integers, notes: Notes) -> Booleans:
    """Sort by subject, run and trial. Returns the rows at which a run starts, or its trial numbers start again."""
    order = np.lexsort((run, rows.subject))
    rows.reorder(order)
    starts = _starts(rows.subject, run[order])
    backwards = ~starts & (np.diff(rows.trial, prepend=0) <= 0)
    if not backwards.any():
        return starts
    run = np.cumsum(starts) - 1
    by_trial = np.lexsort((rows.trial, run))
    repeating = np.isin(run, run[~_starts(run, rows.trial[by_trial])])
    rows.note("Sorted rows by trial number", backwards & ~repeating, notes.changes)
    rows.reorder(np.where(repeating, np.arange(len(run)), by_trial))
    restarts = backwards & repeating
    # A new run goes back to the first trial and carries on from there. Anything else is a doubled or mistyped row.
    lone = np.append((starts | restarts)[1:], True) | np.roll(starts, 1)
    first = np.minimum.reduceat(rows.trial, np.flatnonzero(starts))[run]
    if (doubled := restarts & ((rows.trial > first) | lone)).any():
        raise InputError(
            f"{rows.where(doubled)}: the trial number of {rows.who(doubled)} repeats or goes back. Correct the row, "
            "name the ids with --subject-column, or give --trial-column NONE to take rows in order."
        )
    return starts | restarts


def _refuse_repeats(rows: Rows, later: Booleans, sessions: Integers) -> None:
    first = int(later.argmax())
    if rows.part[first] != rows.part[first - 1]:
        cause = f"is also in {rows.parts[rows.part[first - 1]].name}"
        other = "--subject-column FILE if these are different people"
    else:
        changed = sessions[first] != sessions[first - 1] or rows.parts[rows.part[first]].trial is None
        cause = (
            "starts another session" if changed else "has trial numbers that start again, so two sessions share an id"
        )
        other = "--subject-column if another column tells people apart"
    raise InputError(
        f"{rows.where(later)}: {rows.who(later)} {cause}. Give --repeats split to treat each session on its own, "
        f"--repeats join if learning carried on, or {other}."
    )


def _split(rows: Rows, starts: Booleans, labels: NDArray[Any]) -> None:
    """Give each run of a subject who has several the id subject/session, or subject/1, subject/2 and so on."""
    runs: dict[str, list[str]] = {}
    for subject, label in zip(rows.ids[rows.subject[starts]], labels[starts], strict=True):
        runs.setdefault(subject, []).append(label)
    ids = []
    for subject, names in runs.items():
        suffixes = names if len(set(names) - {""}) == len(names) else range(1, len(names) + 1)
        ids += [f"{subject}/{suffix}" for suffix in suffixes] if len(names) > 1 else [subject]
    if len(set(ids)) < len(ids):
        raise InputError("Split sessions are named id/1, id/2 and so on, and one such id is taken. Rename it.")
    rows.subject, rows.ids = np.cumsum(starts) - 1, np.array(ids, dtype=object)


def _spelling(label: str) -> str:
    return " ".join(label.casefold().split())


def _refuse_twins(rows: Rows, starts: Booleans, numbered: Booleans) -> None:
    """p01 and P01 are two people only if each has a session that starts at the same trial."""
    seen: dict[str, tuple[str, int]] = {}
    for subject, trial, sure in zip(rows.ids, rows.trial[starts], numbered[starts], strict=True):
        twin, start = seen.setdefault(_spelling(subject), (subject, trial))
        if twin != subject and not (sure and start == trial):
            raise InputError(f"The ids {quoted(twin)} and {quoted(subject)} look like one person. Spell them alike.")


def arrange(parts: Sequence[Part], repeats: str | None, notes: Notes) -> Rows:
    """The rows with each subject's together and in trial order."""
    rows = Rows.of(parts, notes)
    sessions, labels = _labels(parts, "session")
    stretches = [np.zeros_like(part.row) if part.stretch is None else part.stretch for part in parts]
    runs = _sort(rows, _combine(_combine(rows.part, np.concatenate(stretches)), sessions), notes)
    numbered = np.array([part.trial is not None for part in parts])[rows.part]
    later = runs & ~_starts(rows.subject)
    if later.any() and repeats is None:
        _refuse_repeats(rows, later, sessions[rows.index])
    rows.note(f"{'Split' if repeats == 'split' else 'Joined'} the sessions that shared an id", later, notes.changes)
    if repeats == "split":
        _split(rows, runs, labels[sessions[rows.index]])
    elif repeats == "join":
        numbered &= ~np.isin(rows.subject, rows.subject[later])
    starts = _starts(rows.subject)
    rows.trial = np.where(numbered, rows.trial, np.arange(len(starts)) - np.flatnonzero(starts)[rows.subject] + 1)
    _refuse_twins(rows, starts, numbered)
    gaps = np.where(starts, rows.trial, np.diff(rows.trial, prepend=0)) > 1
    rows.note("Some trial numbers are missing, and models will run straight across the gap", gaps, notes.oddities)
    lengths = np.bincount(rows.subject)
    rows.note("Far fewer trials than the others", (lengths < np.median(lengths) / 2)[rows.subject], notes.oddities)
    what = f"Over {_LONG_SESSION} trials under one id, which may be several people or sessions"
    rows.note(what, (lengths > _LONG_SESSION)[rows.subject], notes.oddities)
    if len(rows.ids) > MAX_SUBJECTS:
        raise InputError(f"There are {len(rows.ids):,} subjects, but the limit is {MAX_SUBJECTS:,}. Split the data.")
    if (long := lengths[rows.subject] > MAX_TRIALS).any():
        raise InputError(
            f"{rows.where(long)}: {rows.who(long)} has over {MAX_TRIALS:,} trials, which is the limit. "
            "If these are several people, name their ids with --subject-column."
        )
    return rows


def groups(rows: Rows, notes: Notes) -> NDArray[Any] | None:
    """Each subject's group, or None if nobody has one. It need stand on only one of a subject's rows."""
    codes, labels = _labels(rows.parts, "group")
    codes = codes[rows.index]
    given = (labels != "")[codes]
    if not given.any():
        return None
    if EVERYONE in labels:
        raise InputError(f"No group can be called {EVERYONE}, which stands for everyone in the results. Rename it.")
    seen: dict[str, str] = {}
    for label in labels:
        if (twin := seen.setdefault(_spelling(label), label)) != label:
            raise InputError(f"The groups {quoted(twin)} and {quoted(label)} look like one. Spell them alike.")
    own = np.full(len(rows.ids), len(labels))
    own[rows.subject[given][::-1]] = codes[given][::-1]
    if (other := given & (codes != own[rows.subject])).any():
        pair = f"{quoted(labels[own[rows.subject[other.argmax()]]])} and {quoted(labels[codes[other.argmax()]])}"
        raise InputError(
            f"{rows.where(other)}: {rows.who(other)} is in two groups, {pair}. Correct it, or give --group-column NONE."
        )
    rows.note(f"Put subjects with no group in {quoted(UNKNOWN_GROUP)}", own[rows.subject] == len(labels), notes.changes)
    return np.take(np.append(labels, UNKNOWN_GROUP), own)
