"""Which row is the header, and which column plays which role."""

import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from amplearn.core.checks import Booleans, Integers
from amplearn.core.errors import InputError, look_up
from amplearn.fitting.reading.amounts import OUTCOMES, read_outcomes
from amplearn.fitting.reading.cells import (
    Column,
    Grid,
    Row,
    Table,
    as_deck,
    as_number,
    as_text,
    is_empty,
    open_grids,
    read_table,
)
from amplearn.fitting.reading.notes import FILE, FOLDER, NONE, Notes, ReadOptions, quoted
from amplearn.fitting.reading.sessions import Part

# For each role, the names that mean it, then those that mean it only in the absence of the former.
_NAMES = {
    "subject": (
        "subject subj sub subjectid subjid subid subjectnr subjectno subjectnum subjectnumber subnum subjnum subno "
        "subjno subjectcode participant participantid participantnr participantno participantnum participantnumber "
        "participantcode participantprivateid",
        "id pid ppt pp ppid sid person personid userid workerid prolificpid prolificid recordid",
    ),
    "trial": (
        "trial trialnum trialnumber trialno trialnr trialn trialid trialcount trialsthisn",
        "trialindex trialidx trials thisn round",
    ),
    "deck": (
        "deck choice deckchoice chosendeck deckchosen selecteddeck deckselected deckselection deckpicked decknumber "
        "decknum deckid cardchoice",
        "response resp selection selected chosen card pick action mouseclickedname clickedname",
    ),
    "gain": (
        "gain gains win wins won reward rewards prize gainamount winamount rewardamount amountwon amountgained "
        "moneywon",
        "winnings gained",
    ),
    "loss": (
        "loss losses lose lost penalty penalties punishment feeamnt feeamount lossamount loseamount penaltyamount "
        "amountlost moneylost",
        "fee fine cost",
    ),
    "net": ("net netgain netoutcome netreward netpayoff netwin netamount", "outcome payoff payout"),
    "group": ("group grp subjectgroup participantgroup", "diagnosis cohort study condition"),
    "session": ("session sessionid sessionnum sessionnumber sessionnr visit wave timepoint", ""),
    "phase": ("phase block blockname blockcode blocktype trialtype trialcode", ""),
}
_ROLES = {
    name: (role, rank) for role, ranks in _NAMES.items() for rank, names in enumerate(ranks) for name in names.split()
}


class UnrecognisedError(InputError):
    """A table that may not be one of trials at all."""


@lru_cache(4096)
def plain(name: object) -> str:
    """A column's name without case, punctuation or a unit in brackets.

    >>> plain(" Net_Gain ($)")
    'netgain'
    """
    text = re.sub(r"\s*[(\[][^)\]]*[)\]]\s*$", "", unicodedata.normalize("NFKC", as_text(name)))
    return re.sub(r"[\W_]", "", text).casefold()


def is_sure(name: str) -> bool:
    """Whether a name can mean nothing but its role."""
    return _ROLES[plain(name)][1] == 0


def _named(names: Sequence[str], wanted: str) -> list[int]:
    """The columns that an option means: by exact name, by plain name, or by number."""
    for same in str, plain:
        if found := [position for position, name in enumerate(names) if same(name) == same(wanted) != ""]:
            return found
    return [int(wanted) - 1] if wanted.isdecimal() and 0 < int(wanted) <= len(names) else []


def candidates(names: Sequence[str], named: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role that some column may play, the positions of the likeliest."""
    found = {role: _named(names, wanted) for role, wanted in named.items() if wanted not in (FILE, FOLDER, NONE)}
    taken = {position for positions in found.values() for position in positions}
    guesses: dict[str, dict[int, list[int]]] = {}
    for position, name in enumerate(names):
        role, rank = _ROLES.get(plain(name), ("", 0))
        # A file's own ids are looked for under FILE too, since it may hold several people.
        free = role not in named or (role == "subject" and named[role] in (FILE, FOLDER))
        if role and free and position not in taken:
            guesses.setdefault(role, {}).setdefault(rank, []).append(position)
    if {"gain", "loss"} <= {*found, *guesses} and 0 not in guesses.get("net", {}):
        guesses.pop("net", None)  # beside both amounts, an "outcome" is as often a label
    return found | {role: ranks[min(ranks)] for role, ranks in guesses.items()}


def listing(names: Sequence[str]) -> str:
    """Column names for a message."""
    shown = [quoted(name) for name in names if name]
    return ", ".join(shown[:15]) + (", ..." if len(shown) > 15 else "")


def header_score(row: Row, named: Mapping[str, str]) -> int:
    """3 for a row that names a deck and an outcome, 2 if it names two other roles, and less for other rows."""
    found = candidates([as_text(cell) for cell in row], {r: name for r, name in named.items() if not name.isdecimal()})
    roles = {role for role, positions in found.items() if positions}
    return 3 if "deck" in roles and roles.intersection(OUTCOMES) else min(2, len(roles))


def find_header(grid: Grid, named: Mapping[str, str]) -> tuple[int, int]:
    """The score of the row that looks most like a header, and its index."""
    best = 0, 0
    for index, row in enumerate(grid.head):
        score = header_score(row, named)
        if score == 3:
            return score, index
        if score > best[0]:
            best = score, index
    return best


def _has_row_names(names: list[str], rows: list[Row], named: Mapping[str, str]) -> bool:
    """R writes no name above its row names. Only the decks can tell that from an unnamed last column."""
    decks = candidates(names, named).get("deck")
    if not decks or not rows or any(len(row) != len(names) + 1 for row in rows):
        return False
    as_written, shifted = (all(as_deck(row[decks[0] + shift]) >= 0 for row in rows) for shift in (0, 1))
    return shifted and not as_written


def column_names(grid: Grid, score: int, index: int, named: Mapping[str, str]) -> tuple[list[str], int]:
    """The names of a grid's columns, and the index of the first row below the header."""
    deck = named.get("deck", "")
    if score < 2 and deck.isdecimal():
        position = int(deck) - 1
        for start, row in enumerate(grid.head):
            if 0 <= position < len(row) and as_deck(row[position]) >= 0:
                return [f"column {number + 1}" for number in range(max(map(len, grid.head[start:])))], start
        raise InputError(f"{grid.name}: column {deck} holds no decks (A-D or 1-4). Columns count from 1.")
    if not score:
        first = next((row for row in grid.head if not all(map(is_empty, row))), None)
        if first is None:
            raise InputError(f"{grid.name} is empty. Export it again, or leave it out.")
        raise UnrecognisedError(
            f"{grid.name} has no header with column names that amplearn knows; it starts "
            f"{listing([as_text(cell) for cell in first])}. Name the columns, by name or by number from 1: "
            "--deck-column, --gain-column, --loss-column and, if it has them, --subject-column and --trial-column."
        )
    names = [as_text(cell) for cell in grid.head[index]]
    rows = [row for row in grid.head[index + 1 :] if any(row)]
    return ["", *names] if _has_row_names(names, rows, named) else names, index + 1


def check_roles(source: str, names: Sequence[str], found: Mapping[str, list[int]], named: Mapping[str, str]) -> None:
    """Refuse a table that lacks a named column, the decks or the outcomes."""
    have = f"Its columns are {listing(names)}."
    for role, wanted in named.items():
        if wanted in (FILE, FOLDER) and role not in ("subject", "group"):
            raise InputError(f"{wanted} can name subjects and groups only, not the {role} column.")
        if role in found and not found[role]:
            raise InputError(f"{source} has no column {quoted(wanted)}, which --{role}-column names. {have}")
    taken = [position for role in named for position in found.get(role, []) if role != "group"]
    if len(set(taken)) < len(taken):
        raise InputError(f"Two options name one column of {source}. Give each its own, or --net-column alone.")
    if "deck" not in found:
        raise UnrecognisedError(f"{source} has no column of chosen decks. {have} Name one with --deck-column.")
    if not any(role in found for role in OUTCOMES):
        raise InputError(
            f"{source} has no outcomes, and the models learn from each trial's gain and loss. {have} "
            "Name them with --gain-column and --loss-column, or --net-column, or export them from the task."
        )


# Marks a table of amplearn's own whose gains and losses were split from net outcomes.
NET_ONLY = "net_only"
_SHORTEST_SESSION = 10
_PRACTICE = re.compile(r"practi[cs]e|training", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def _positions(names: Sequence[str], found: Mapping[str, list[int]]) -> list[int]:
    """The columns to read. With neither ids nor trial numbers, any other might tell people apart."""
    if "subject" not in found and "trial" not in found:
        return list(range(len(names)))
    marker = [position for position, name in enumerate(names) if name == NET_ONLY]
    return sorted({0, *marker, *itertools.chain(*found.values())})


def _choose(table: Table, role: str, positions: list[int]) -> int:
    """The one column for a role. Several will do if they agree."""
    first, *others = (table.columns[position] for position in positions)
    for other in others:
        if role == "deck":
            ours, theirs = first.map(as_deck, int) % 10, other.map(as_deck, int) % 10
        else:
            ours, theirs = first.map(as_text, object), other.map(as_text, object)
        if (ours != theirs).any() and role not in ("phase", "session"):
            raise InputError(
                f"{table.name}: both {quoted(first.name)} (column {positions[0] + 1}) and {quoted(other.name)} "
                f"could be the {role}, and they differ. Choose with --{role}-column."
            )
    return positions[0]


def _trial_rows(
    table: Table, found: Mapping[str, list[int]], first_deck: int, notes: Notes
) -> tuple[Booleans, Integers]:
    """Which rows are trials, and how many repeats of the header stand above each."""
    keep = np.ones(len(table.rows), bool)

    def skip(mask: Booleans, what: str) -> None:
        if (mask := mask & keep).any():
            notes.changes.add(f"Left out {what}", table.where(mask), int(mask.sum()), "row")
            keep[mask] = False

    deck = table.columns[found["deck"][0]]
    for position in found.get("phase", []):
        skip(table.columns[position].map(lambda cell: bool(_PRACTICE.match(as_text(cell))), bool), "practice trials")
    no_deck = deck.map(as_deck, int) < first_deck
    if not no_deck.any():
        return keep, np.zeros(len(keep), np.int64)
    header = deck.map(lambda cell: as_text(cell) == deck.name, bool)
    skip(header, "repeats of the header")
    idle = no_deck.copy()
    for position in itertools.chain(*(found.get(role, []) for role in OUTCOMES)):
        idle &= table.columns[position].map(lambda cell: not re.search("[1-9]", as_text(cell)), bool)
    skip(idle, "rows with no choice and no outcome")
    labels = [c.map(lambda cell: bool(_SUMMARY.fullmatch(as_text(cell))), bool) for c in table.columns.values()]
    skip(np.any(labels, axis=0) & no_deck, "rows of totals")
    return keep, np.cumsum(header)


@lru_cache(4096)
def _whole(cell: object) -> float:
    return min((value for mark in ("point", "comma") if (value := as_number(cell, mark)) % 1 == 0), default=-1)


def _trial_numbers(table: Table, column: Column) -> Integers:
    values = column.map(_whole, float)
    if (wrong := (values < 0) | (values > 2**53)).any():
        table.refuse(wrong, column, ", which is no trial number. Correct it, or give --trial-column NONE.")
    return values.astype(np.int64)


def _refuse_hidden_ids(table: Table, used: set[int]) -> None:
    """Refuse to read as one person a table in which some other column holds still for whole sessions."""
    for position, column in table.columns.items():
        if position not in used and 1 < len(column.distinct) <= len(table.rows) // _SHORTEST_SESSION:
            runs = 1 + np.count_nonzero(np.diff(column.codes))
            if runs == len(column.distinct) and np.bincount(column.codes).min() >= _SHORTEST_SESSION:
                raise InputError(
                    f"{table.name} has no column of ids that amplearn knows, but {quoted(column.name)} may be one. "
                    "Name it with --subject-column, or give --subject-column NONE if this is one person."
                )


def _visits(ids: Column) -> Integers:
    """Counts the changes of id, unless people's rows are interleaved. An id that returns starts another session."""
    changes = np.cumsum(np.diff(ids.codes, prepend=ids.codes[0]) != 0)
    return changes if (changes[-1] + 1) * _SHORTEST_SESSION <= len(changes) else np.zeros_like(changes)


def _drop_false_guesses(table: Table, found: dict[str, list[int]], named: Mapping[str, str]) -> None:
    """An "id" may number the rows, and a "condition" may change from trial to trial or from session to session."""

    def doubtful(role: str) -> Column | None:
        column = table.columns[found[role][0]] if role in found and role not in named else None
        return column if column and not is_sure(column.name) else None

    if (ids := doubtful("subject")) and len(ids.distinct) == len(table.rows) > 1:
        del found["subject"]
    if groups := doubtful("group"):
        subjects = table.columns[found["subject"][0]].codes if "subject" in found else np.zeros_like(table.rows)
        found["group"] = found["group"][:1]
        if len(np.unique(subjects * len(groups.distinct) + groups.codes)) > len(np.unique(subjects)):
            positions = found.pop("group")
            if "trial" not in found and _visits(groups).any():
                found.setdefault("session", positions)


def _read_part(table: Table, found: dict[str, list[int]], options: ReadOptions, notes: Notes) -> Part:
    keep, headers_above = _trial_rows(table, found, options.first_deck or 0, notes)
    table = table.keep(keep)
    if not len(table.rows):
        raise InputError(f"{table.name} has a header but no trials. Export it again, or leave it out.")
    named = options.columns()
    _drop_false_guesses(table, found, named)
    columns = {role: table.columns[_choose(table, role, positions)] for role, positions in found.items()}
    notes.describe("Columns: " + ", ".join(f"{role} = {quoted(each.name)}" for role, each in columns.items()) + ".")
    if not ({"subject", "trial"} & set(found) or "subject" in named):
        _refuse_hidden_ids(table, set(itertools.chain(*found.values())))
    deck = columns["deck"].map(as_deck, np.int64)
    if (deck < 0).any():
        table.refuse(deck < 0, columns["deck"], ", but decks are A-D or 1-4. Correct the row or give --deck-column.")
    gain, loss, net_only = read_outcomes(table, columns, options, notes)
    part = Part(table.name, table.rows, deck, gain, loss, net_only=net_only)
    for marker in (column for column in table.columns.values() if column.name == NET_ONLY):
        part.net_only |= any(as_text(cell).lower() in ("true", "1") for cell in marker.distinct)
    if "trial" in columns:
        part.trial = _trial_numbers(table, columns["trial"])
    else:
        notes.describe("There are no trial numbers, so rows count in order.")
        part.stretch = headers_above[keep] + (_visits(columns["subject"]) if "subject" in columns else 0)
    if "subject" in columns and (columns["subject"].map(as_text, object) == "").all() and "subject" not in named:
        del columns["subject"]
    for role in "subject", "group", "session":
        if role in columns:
            setattr(part, role, columns[role].map(as_text, object))
    if part.subject is not None and (unnamed := part.subject == "").any():
        table.refuse(unnamed, columns["subject"], ", but every trial needs an id. Fill it in.")
    return part


def read_frame(frame: pd.DataFrame, options: ReadOptions, notes: Notes) -> Part:
    """The trials of a DataFrame. Named levels of its index count as columns, and rows count from 1."""
    named = options.columns()
    if {FILE, FOLDER} & set(named.values()):
        raise InputError(f"A DataFrame has no {FILE} or {FOLDER} to take names from. Name one of its columns.")
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [as_text(name) for name in frame.columns]
    found = candidates(names, named)
    check_roles("The table", names, found, named)
    columns = {each: Column.of(names[each], frame.iloc[:, each]) for each in _positions(names, found)}
    return _read_part(Table("The table", np.arange(1, len(frame) + 1), columns), found, options, notes)


def _read_grid(grid: Grid, score: int, index: int, options: ReadOptions, notes: Notes) -> Part:
    named = options.columns()
    names, start = column_names(grid, score, index, named)
    found = candidates(names, named)
    check_roles(grid.name, names, found, named)
    notes.describe(f"Format: {grid.format}.")
    if grid.format.startswith("cp1252") and options.encoding is None:
        notes.oddities.add("Read as Western European text; give --encoding if names look wrong", grid.name)
    if above := sum(any(row) for row in grid.head[: index if score > 1 else start]):
        notes.changes.add("Left out rows above the table", f"the top of {grid.name}", above, "row")
    part = _read_part(read_table(grid, start, names, _positions(names, found)), found, options, notes)
    part.sheet = grid.sheet if options.sheet == "ALL" else None
    return part


def read_long(path: Path, options: ReadOptions, notes: Notes) -> list[Part]:
    """The trials of a text file, or of the chosen sheets of a workbook."""
    grids = open_grids(path, options.encoding)
    is_workbook = grids[0].sheet is not None
    if is_workbook and options.sheet not in (None, "ALL"):
        grids = [look_up("sheet", str(options.sheet), {str(grid.sheet): grid for grid in grids})]
    scored = []
    for grid in grids:
        scored.append((grid, *find_header(grid, options.columns())))
        if scored[-1][1] == 3 and not is_workbook:
            break
    best = max(score for _, score, _ in scored)
    chosen = [each for each in scored if each[1] == best]
    if not is_workbook or (best < 3 and options.sheet != "ALL"):
        chosen = chosen[:1]
    elif len(chosen) > 1 and options.sheet is None:
        sheets = listing([str(grid.sheet) for grid, _, _ in chosen])
        raise InputError(f"{path} has trials on several sheets: {sheets}. Choose with --sheet, or give --sheet ALL.")
    for grid in grids if is_workbook else []:
        if all(grid is not each[0] for each in chosen) and grid.head:
            notes.changes.add("Left out sheets with no header of trials", grid.name, noun="sheet")
    return [_read_grid(*each, options, notes) for each in chosen]
