"""The figures and the report of a learning run."""

from collections.abc import Mapping
from typing import TypeAlias

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from amplearn.agents.training import late_start
from amplearn.backends import Backend
from amplearn.core.figures import band, literal, panels
from amplearn.core.report import Report
from amplearn.experiments.learning import Learning
from amplearn.experiments.reports.circuits import report_check, report_circuit

Baseline: TypeAlias = "pd.Series[float] | None"

LABELS = {
    "efficiency": "Efficiency",
    "reward": "Reward per trial",
    "steps": "Steps per episode",
    "total_reward": "Reward per episode",
    "valid": "Chance of a valid outcome",
    "lost": "Share of turns lost",
    "cost": "Cost of deliberation",
}
_SHARES = "efficiency", "valid", "lost"
_MOST_POINTS = 2000  # more than a page can show, and enough to make a PDF slow


def label_scores(axes: Axes, column: str) -> None:
    """Name the vertical axis after a column of scores."""
    axes.set_ylabel(LABELS[column])
    if column in _SHARES:
        axes.set_ylim(-0.02, 1.02)


def draw_curves(axes: Axes, curves: Mapping[str, pd.DataFrame], column: str) -> None:
    """One column of several tables of trials or of episodes, each with its 95% band."""
    for label, curve in curves.items():
        along = "trial" if "trial" in curve else "episode"
        shown = curve.iloc[:: 1 + len(curve) // _MOST_POINTS]
        marker = "o" if len(shown) == 1 else None
        band(axes, shown[along], shown[column], shown[f"{column}_error"], label=literal(label), marker=marker)
        axes.set_xlabel(along.title())
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    label_scores(axes, column)
    if column == "steps" and axes.dataLim.y1 > 10 * min(curve[column].min() for curve in curves.values()):
        axes.set_yscale("log")
    if len(curves) > 1:
        axes.legend(frameon=False)


def curve_figure(curves: Mapping[str, pd.DataFrame], column: str = "efficiency") -> Figure:
    """Labelled learning curves in one panel."""
    figure, (axes,) = panels(size=(5.6, 3.6))
    draw_curves(axes, curves, column)
    return figure


def telling_scores(table: pd.DataFrame) -> list[str]:
    """The columns that say how well a table's learners did, the most telling first.

    In a maze every episode earns the same, so there the reward of an episode is left out.
    """
    names = [
        name for name in ("total_reward", "steps", "efficiency", "reward") if name in table.dropna(axis=1, how="all")
    ]
    if "total_reward" in names and table["total_reward"].nunique() == 1 and table["total_reward"].max() > 0:
        names.remove("total_reward")
    return names


def _main_table(learning: Learning) -> pd.DataFrame:
    return learning.curve if learning.episodes is None or learning.episodes.empty else learning.episodes


def _run_figure(learning: Learning, baseline: Baseline) -> Figure:
    curve, episodes = learning.curve, learning.episodes
    shown = [(_main_table(learning), name) for name in telling_scores(_main_table(learning))]
    main = shown[0][1]
    shown += [(curve, "valid")] * bool(curve["valid"].min() < 0.999)
    shown += [(curve, "lost")] * bool(curve["lost"].any())
    shown += [(curve, "cost")] * ("cost" in curve)
    columns = 2 if len(shown) == 3 else min(len(shown) + 1, 3)
    figure, axes = panels(-(-(len(shown) + 1) // columns), columns, size=(3.7, 2.9))
    for panel, (table, name) in zip(axes, shown, strict=False):
        draw_curves(panel, {"learners": table}, name)
        if baseline is not None and table is episodes:
            panel.axhline(baseline[name], color="0.4", linestyle="--", linewidth=1, label="random actions")
            panel.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1), borderpad=0, columnspacing=1)
    spread = axes[len(shown)]
    spread.hist(learning.learners[main].round(12), bins=25, range=(0, 1) if main in _SHARES else None)
    spread.locator_params(axis="x", nbins=5)
    spread.set(xlabel=f"{LABELS[main]}, last third", ylabel="Learners")
    for unused in axes[len(shown) + 1 :]:
        unused.remove()
    return figure


def _mean(row: "pd.Series[float]", name: str) -> str:
    error = row[f"{name}_error"]
    return f"{row[name]:.4g}" + ("" if pd.isna(error) else f" (standard error {error:.2g})")


def _findings(report: Report, learning: Learning, baseline: Baseline) -> None:
    curve, table, late = learning.curve, _main_table(learning), learning.summary.iloc[0]
    unit, first = table.columns[0], late_start(len(table)) + 1
    span = f"{unit} {first:,}" if first == len(table) else f"{unit}s {first:,} to {len(table):,}"
    for name in telling_scores(table):
        against = f"from {table[name].iloc[0]:.3g} in the first"
        if baseline is not None and name in baseline:
            against = f"against {_mean(baseline, name)} for random actions"
        report.finding(f"{LABELS[name]} over {span}: {_mean(late, name)}, {against}.")
    if learning.episodes is not None and learning.episodes.empty:
        report.finding("Not every learner completed an episode, so none are scored. Run more trials.")
    turns = len(learning.learners) * len(curve)
    if lost := round(curve["lost"].mean() * turns):
        report.finding(f"{lost:,} of {turns:,} turns were lost for want of a valid outcome.", "bad")


def report_learning(report: Report, learning: Learning, backend: Backend, baseline: Baseline = None) -> int:
    """Add a run's findings, curves, tables, circuit and cross-check, and return the exit status.

    `baseline` is the `random_baseline`: the scores of random actions on a task with episodes.
    """
    _findings(report, learning, baseline)
    report.section("Learning curves")
    caption = f"Means of {len(learning.learners):,} independent learners, with 95% bands, and how the learners differ."
    if "efficiency" in learning.curve:
        caption += (
            " Efficiency is the chance of a right action. With shots it is the share of the valid ones that were"
            " right, so on a device that takes one shot it is what the learners did."
        )
    report.figure("curve", _run_figure(learning, baseline), caption)
    report.table("summary", learning.summary, "Means over the last third of the run, with standard errors.")
    report.table("curve", learning.curve, "Each trial.", rows=5)
    if learning.episodes is not None:
        report.table("episodes", learning.episodes, "Each episode that all learners completed.", rows=5)
    report.table("learners", learning.learners, "Each learner over the last third of the run.", rows=5)
    if learning.problem is None:
        report.text("This agent is classical: it ran no circuit, whatever the backend.")
        return 0
    report.section("Circuits")
    status = report_check(report, learning.check)
    report_circuit(report, learning.problem, backend)
    return status
