"""The figures of the Trotter study, from its table."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, NullLocator

from amplearn.core.figures import COLOURS, literal, panels
from amplearn.experiments.studies.report import Z95, Picture, lettered, shared_legend
from amplearn.experiments.studies.trotter.error import FORMULA, ROUNDING

_COLOURS: dict[Any, str] = dict(zip((1, 2, 4), COLOURS, strict=False))
_LABEL = "Policy error (total variation)"


def _points(panel: Axes, rows: pd.DataFrame, along: str, **style: Any) -> None:
    rows = rows[rows["variation"] > ROUNDING]
    panel.errorbar(rows[along].astype(float), rows["variation"], Z95 * rows["variation_error"], elinewidth=0.8, **style)


def error_figure(errors: pd.DataFrame) -> Figure:
    """The product formula against steps, and then each backend's circuits against their two-qubit gates."""
    formula, sources = errors[errors["source"] == FORMULA], errors["source"].unique()
    figure, axes = panels(1, len(sources), size=(3.8, 3.6))
    for order, own in formula.groupby("order"):
        _points(axes[0], own, "steps", fmt="o-", markersize=3, color=_COLOURS[order], label=f"order {order}")
    steps = formula["steps"].dropna().unique().tolist()
    axes[0].set(xscale="log", yscale="log", xlabel="Trotter steps", ylabel=_LABEL)
    axes[0].set_xticks(steps, map(str, steps))
    axes[0].xaxis.set_minor_locator(NullLocator())
    for panel, source in zip(axes[1:], sources[1:], strict=True):
        measured = errors[errors["source"] == source]
        for order, own in measured.groupby("order"):
            _points(panel, own, "gates", fmt="o-", markersize=4, color=_COLOURS[order])
            ideal = own[["order", "steps", "gates"]].merge(formula.drop(columns="gates"))
            panel.plot(ideal["gates"], ideal["variation"], ":", color=_COLOURS[order], linewidth=1)
        for circuit, marker, label in ("default", "*", "default steps"), ("compressed", "s", "compressed (classical)"):
            own = measured[measured["circuit"] == circuit]
            _points(
                panel,
                own,
                "gates",
                fmt=marker,
                color="black",
                markersize=9 if marker == "*" else 5,
                label=label,
                zorder=4,
            )
        panel.set(xscale="log", yscale="log", xlabel="Two-qubit gates (CZ)", ylabel=_LABEL)
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.set_ylim(bottom=measured.loc[measured["variation"] > ROUNDING, "variation"].min() / 3)
    lettered(axes, ["product formula", *(f"circuits on {literal(source)}" for source in sources[1:])])
    shared_legend(figure, 5 if len(sources) > 1 else 3)
    return figure


def pictures(tables: Mapping[str, pd.DataFrame]) -> Iterator[Picture]:
    """The figure of `trotter_error`."""
    caption = (
        "Mean error over the random walks, with 95% bars. Dotted lines repeat the product formula. The default takes "
        "its own steps for each walk, and is drawn at its largest circuit. Any shot noise is part of the error."
    )
    yield Picture("errors", error_figure(tables["errors"]), caption)
