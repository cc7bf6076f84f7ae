"""Gains and losses, from whichever of the gain, loss and net columns a table has."""

from collections.abc import Mapping

import numpy as np

from amplearn.core.checks import Floats
from amplearn.core.errors import InputError
from amplearn.fitting.reading.cells import Column, Table, is_empty
from amplearn.fitting.reading.headers import OUTCOMES
from amplearn.fitting.reading.notes import Notes, quoted
from amplearn.fitting.reading.options import ReadOptions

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
