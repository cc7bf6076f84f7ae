"""What the pages about people's fits, comparisons and posteriors share."""

import math
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from amplearn.core.figures import COLOURS, literal, panels
from amplearn.core.report import Report
from amplearn.fitting.reading.notes import quoted

MODELS_SHOWN = len(COLOURS) - 2  # black is for the people


def parameter_panels(names: list[str], height: float = 2.4, **shared: Any) -> tuple[Figure, NDArray[Any]]:
    """A titled panel for each parameter, in rows of up to four."""
    rows = math.ceil(len(names) / 4)
    figure, axes = panels(rows, math.ceil(len(names) / rows), size=(2.7, height), **shared)
    for panel, name in zip(axes, names, strict=False):
        panel.set_title(name)
    for unused in axes[len(names) :]:
        unused.remove()
    return figure, axes[: len(names)]


def label_rows(axes: Axes, names: list[str]) -> None:
    """Name the rows 0, 1, ... of a chart from the top down."""
    axes.set_yticks(range(len(names)), [literal(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="y", color="0.93")
    axes.set_axisbelow(True)


def nats_axis(axes: Axes, label: str) -> None:
    """An axis that is linear within 2 nats of zero, where the contest is, and logarithmic beyond."""
    axes.axvline(0, color="0.6", linewidth=0.8, zorder=1)
    axes.set_xscale("symlog", linthresh=2, linscale=0.7)
    axes.autoscale_view()
    low, high = axes.get_xlim()
    sizes = (1, 3, 10, 30) if high - low < 70 else (2, 10, 100, 1000)
    ticks = [0] + [sign * size for sign in (-1, 1) for size in sizes]
    axes.set_xticks(ticks, [f"{tick}".replace("-", "\N{MINUS SIGN}") for tick in ticks], fontsize=9)
    axes.set(xlim=(min(low, -1.2), max(high, 0.3)), xlabel=label)
    axes.minorticks_off()


def report_failures(report: Report, failures: pd.DataFrame, consequence: str) -> int:
    """Say who failed, and return the exit status. An empty table is written too, in place of an earlier attempt's."""
    if not failures.empty:
        first = failures.iloc[0]
        report.finding(
            f"Estimates are missing for {failures['subject'].nunique()} of the people. {consequence} "
            f"The first is {quoted(first['subject'])}: {first['error']}",
            "bad",
        )
    report.table("failures", failures, f"Failed estimates: {len(failures)}.")
    return int(not failures.empty)
