"""Gains and losses, from whichever of the gain, loss and net columns a table has."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from amplearn.core.checks import Floats, Integers
from amplearn.core.errors import InputError
from amplearn.fitting.reading.cells import LETTER, Column, Table, is_empty
from amplearn.fitting.reading.notes import Notes, ReadOptions, quoted
from amplearn.fitting.reading.sessions import Rows

OUTCOMES = "gain", "loss", "net"
# Files round money to the cent.
_ROUNDING = 0.011


def _amounts(table: Table, column: Column, decimal: str, has_partner: bool, notes: Notes) -> Floats:
    values = table.numbers(column, decimal)
    missing = np.isnan(values)
    if not missing.any():
        return values
    # Someone who types a table may leave every zero out. A gap beside written zeros is a lost value.
    typed = column.map(lambda cell: isinstance(cell, str) and is_empty(cell), bool)
    if not has_partner or (values == 0).any() or (missing != typed).any() or not 1 < missing.sum() < len(values):
        table.refuse(missing, column, ", but a deck was chosen. Fill in the amount, or 0 if there was none.")
    what = f"Read the empty cells of {quoted(column.name)} as 0, since it has no 0 written"
    notes.changes.add(what, table.where(missing), int(missing.sum()), "row")
    return np.nan_to_num(values)


def _is_running_total(values: Floats) -> bool:
    """Outcomes take few values and their steps take more. A running total is the other way round."""
    return len(np.unique(values)) > max(7, 1.5 * len(np.unique(np.diff(values).round(6))))


def _check_net(table: Table, columns: Mapping[str, Column], net: Floats, expected: Floats) -> None:
    wrong = np.abs(net - expected) > _ROUNDING
    steps_agree = np.abs(np.diff(net) - expected[1:]) <= _ROUNDING
    if wrong.any() and not (wrong.mean() > 0.5 and steps_agree.mean() > 0.8):
        gain, loss = columns["gain"].name, columns["loss"].name
        advice = f", but {gain} minus {loss} is {expected[wrong.argmax()]:g}. Correct it, or give --net-column NONE."
        table.refuse(wrong, columns["net"], advice)


def _from_net(table: Table, columns: Mapping[str, Column], amounts: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    net = amounts["net"]
    gain = amounts["gain"] if "gain" in amounts else net + np.abs(amounts["loss"])
    if (wrong := (gain < -_ROUNDING) | (gain - net < -_ROUNDING)).any():
        advice = ", which its gain or loss cannot give. Name the columns with --gain-column and --loss-column."
        table.refuse(wrong, columns["net"], advice)
    return np.maximum(gain, 0), np.maximum(gain - net, 0)


def read_outcomes(
    table: Table, columns: Mapping[str, Column], options: ReadOptions, notes: Notes
) -> tuple[Floats, Floats, bool]:
    """Gains, losses with the file's sign, and whether the table has net outcomes only."""
    columns = {role: columns[role] for role in OUTCOMES if role in columns}
    decimal = options.decimal or table.decimal_mark(list(columns.values()))
    if decimal == "comma":
        notes.describe("Numbers have a decimal comma.")
    apart = "gain" in columns and "loss" in columns
    amounts = {role: _amounts(table, column, decimal, apart, notes) for role, column in columns.items()}
    if list(amounts) == ["gain"] and amounts["gain"].min() < 0:
        amounts, columns = {"net": amounts["gain"]}, {"net": columns["gain"]}
    if "gain" in amounts and (negative := amounts["gain"] < 0).any():
        table.refuse(negative, columns["gain"], ", but gains cannot be negative. If it is net, give --net-column.")
    if apart:
        gain, loss = amounts["gain"], amounts["loss"]
        if "net" in amounts:
            _check_net(table, columns, amounts["net"], gain - np.abs(loss))
        for role in sorted({"gain", "loss"} - set(options.columns())):
            if (np.diff(np.abs(amounts[role])) < 0).sum() < len(gain) / 20 and _is_running_total(amounts[role]):
                raise InputError(
                    f"{table.name}: {quoted(columns[role].name)} looks like a running total, not each trial's {role}. "
                    f"Name the column of amounts with --{role}-column."
                )
        for role, flags, other in ("loss", loss, gain), ("gain", gain, loss):
            if (
                role not in options.columns()
                and (flags.min(), flags.max()) == (0, 1)
                and not (flags % 1).any()
                and np.abs(other).max() >= 50
            ):
                raise InputError(
                    f"{table.name}: {quoted(columns[role].name)} holds only 0 and 1, like a flag. "
                    f"Name the column of amounts with --{role}-column."
                )
        return gain, loss, False
    if "net" not in amounts:
        (role,) = amounts
        lacking = "loss" if role == "gain" else "gain"
        raise InputError(
            f"{table.name} has {quoted(columns[role].name)} but no {lacking} column. Name one with --{lacking}-column, "
            "or give --net-column if that one holds the net outcome."
        )
    if options.net_column is None and _is_running_total(amounts["net"]):
        raise InputError(
            f"{table.name}: {quoted(columns['net'].name)} looks like a running total, not each trial's outcome. "
            "Name the outcomes with --gain-column and --loss-column, or --net-column."
        )
    if len(amounts) == 2:
        notes.changes.add(f"Worked out the {'loss' if 'gain' in amounts else 'gain'} from the net outcome", table.name)
        return *_from_net(table, columns, amounts), False
    notes.changes.add("Found net outcomes only, so models that weigh gains and losses apart cannot be used", table.name)
    return np.maximum(amounts["net"], 0), np.maximum(-amounts["net"], 0), True


# Decks A and B pay about 100 a card and decks C and D about 50, and the models' bounds assume as much.
USUAL_GAINS = 20.0, 400.0
_BETWEEN_DECKS = 75.0
_WIDEST_SPREAD = 30.0
_LARGEST_CARD = 5000.0
MAX_PAYOFF = 1e12


def positive_losses(rows: Rows, loss: Floats, notes: Notes) -> Floats:
    """The size of each loss. One person's must all have one sign, or the column is something else."""
    negative = loss < 0
    if negative.any():
        notes.describe("Losses were negative, and are now positive.")
        if (mixed := (loss > 0) & np.isin(rows.subject, rows.subject[negative])).any():
            raise InputError(
                f"{rows.where(mixed)}: this loss is positive, but others of {rows.who(mixed)} are negative. "
                "Give them one sign, or use --net-column if the column holds net outcomes."
            )
    return np.abs(loss)


def check_scale(rows: Rows, gain: Floats, scale: float | None) -> bool:
    """Refuse rescaled gains that are far from the usual. Returns whether they are so with the user's consent."""
    paid = gain > 0
    typical = pd.Series(gain[paid]).groupby(rows.subject[paid]).median()
    odd = typical[~typical.between(*USUAL_GAINS)]
    if odd.empty:
        return False
    if typical.max() > _WIDEST_SPREAD * typical.min() or (scale is None and len(odd) < len(typical) / 2):
        low, high = (rows.who(rows.subject == subject) for subject in (typical.idxmin(), typical.idxmax()))
        consent = "" if typical.max() > _WIDEST_SPREAD * typical.min() else ", or give --scale 100 if they are"
        raise InputError(
            f"Gains are typically {typical.min():g} for {low} but {typical.max():g} for {high}. "
            f"Bring them to the same units{consent}."
        )
    if scale is None:
        own = paid & (rows.subject == odd.index[0])
        raise InputError(
            f"{rows.where(own)}: gains run from {gain[own].min():g} to {gain[own].max():g}, but the models assume that "
            "deck A pays about 100. Give --scale with what deck A pays here, or --scale 100 to keep the numbers."
        )
    return True


def check_payoffs(rows: Rows, gain: Floats, loss: Floats, notes: Notes) -> None:
    """Point to cards that the task does not deal, such as a code for a missing value."""
    size = np.maximum(gain, loss)
    if (huge := size > MAX_PAYOFF).any():
        raise InputError(f"{rows.where(huge)}: a payoff is {size[huge][0]:g}, but the limit is {MAX_PAYOFF:g}.")
    unpaid = (size == 0) & ~np.array([part.net_only for part in rows.parts])[rows.part]
    for what, mask in ("neither gain nor loss", unpaid), (f"a payoff above {_LARGEST_CARD:,g}", size > _LARGEST_CARD):
        if mask.any():
            notes.oddities.add(f"Trials with {what}", rows.where(mask), int(mask.sum()), "row")


def check_decks(rows: Rows, deck: Integers, gain: Floats, scale: float | None, notes: Notes) -> None:
    """Point to gains that are not those of the decks: A and B pay about 100 a card, and C and D less."""
    paid = (gain > 0) & ~np.array([part.net_only for part in rows.parts])[rows.part]
    cells, size = (4 * rows.subject + deck - 1)[paid], 4 * len(rows.ids)
    with np.errstate(invalid="ignore"):  # a deck that somebody never chose
        a, b, c, d = (np.bincount(cells, gain[paid], size) / np.bincount(cells, minlength=size)).reshape(-1, 4).T
    swapped = np.fmax(c, d) > np.fmin(a, b)
    what = "Deck C or D pays more a card than A or B, as when decks are places on a screen or outcomes are a row out"
    rows.note(what, swapped[rows.subject], notes.oddities)
    if (
        scale is None
        and (large := paid & (deck <= 2)).any()
        and not 2 / 3 < (usual := gain[large].mean()) / 100 < 3 / 2
    ):
        notes.oddities.add(
            f"Decks A and B pay about {usual:.0f} a card, and the models' bounds assume 100: see --scale"
        )


def _first_deck(rows: Rows, deck: Integers, gain: Floats, loss: Floats, notes: Notes) -> int:
    zero = deck == 0
    if zero.any():
        # Some programs write 0 for a missed response, but then the card pays nothing.
        unpaid = zero & (gain == 0) & (loss == 0)
        if (deck == 4).any() or unpaid.sum() > zero.sum() / 2:
            raise InputError(
                f"{rows.where(zero)}: deck is 0, which may be deck A or a missed response. Give --first-deck 0 if all "
                "decks are numbered 0-3, or --first-deck 1 to leave out such rows where they pay nothing."
            )
        notes.changes.add("Decks were numbered 0-3, and are now 1-4")
        return 0
    if (deck < LETTER).any() and not (deck == 4).any():
        second = (deck == 2) & (gain > 0)
        if second.any() and np.median(gain[second]) < _BETWEEN_DECKS:
            raise InputError(
                f"{rows.where(second)}: no deck is 0 or 4, and deck 2 pays like deck C, so decks may be numbered "
                "from 0. Give --first-deck 0 or --first-deck 1."
            )
        notes.changes.add("No deck is 0 or 4, so deck 1 is taken to be A (--first-deck 0 would make it B)")
    return 1


def numbered_decks(rows: Rows, gain: Floats, loss: Floats, first_deck: int | None, notes: Notes) -> Integers:
    """Decks as 1-4."""
    deck: Integers = rows.field("deck")
    first = _first_deck(rows, deck, gain, loss, notes) if first_deck is None else first_deck
    if (outside := deck == (0 if first else 4)).any():
        raise InputError(
            f"{rows.where(outside)}: deck is {0 if first else 4}, but decks are numbered {first}-{first + 3}. "
            "Correct the row, or see --first-deck."
        )
    if (deck > LETTER).any():
        notes.describe("Decks A-D are now 1-4.")
    return np.where(deck > LETTER, deck - LETTER, deck + 1 - first)
