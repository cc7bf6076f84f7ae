"""The figure and the report of a sweep."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from amplearn.backends.crosscheck import FALSE_ALARM_RATE
from amplearn.core.figures import COLOURS, literal, panels
from amplearn.core.report import Report
from amplearn.experiments.reports.learning import LABELS, draw_curves, label_scores, telling_scores

_LINES_A_PANEL = len(COLOURS)
_MOST_PANELS = 6


def pool(table: pd.DataFrame, by: list[str], score: str) -> pd.DataFrame:
    """The mean of `score` over seeds (and learners) for each value of `by`, with its standard error."""
    errors = table.get(f"{score}_error")
    groups = table.assign(variance=np.nan if errors is None else errors**2).groupby(by, dropna=False, sort=False)
    within = np.sqrt(groups["variance"].mean() / groups.size())
    pooled = {score: groups[score].mean(), f"{score}_error": within.fillna(groups[score].sem())}
    return pd.DataFrame(pooled).reset_index()


def _lines(table: pd.DataFrame, by: list[str]) -> dict[str, pd.DataFrame]:
    """The rows of each combination of the settings `by`, under its label."""
    if not by:
        return {"": table}

    def label(values: tuple[Any, ...]) -> str:
        known = [(name, value) for name, value in zip(by, values, strict=True) if not pd.isna(value)]
        return ", ".join(str(value) if name in ("agent", "task") else f"{name} {value}" for name, value in known)

    return {label(values): rows for values, rows in table.groupby(by, dropna=False, sort=False)}


def _draw_points(axes: Axes, lines: dict[str, pd.DataFrame], along: str, score: str) -> None:
    values = pd.concat([rows[along] for rows in lines.values()])
    numeric = pd.api.types.is_numeric_dtype(values) and along != "seed"
    names = pd.Index(values.map(literal).unique())
    for number, (label, rows) in enumerate(lines.items()):
        style: dict[str, Any] = {"label": literal(label), "color": COLOURS[number]}
        if rows[along].isna().all():  # this agent or task has no such option
            axes.axhline(rows[score].iloc[0], linestyle="--", **style)
            continue
        rows = rows.sort_values(along) if numeric else rows
        dodge = 0.06 * (number - (len(lines) - 1) / 2)
        x = rows[along] if numeric else names.get_indexer(pd.Index(rows[along].map(literal))) + dodge
        reach = 1.96 * rows[f"{score}_error"]
        axes.errorbar(x, rows[score], reach, fmt="o-" if numeric else "o", markersize=4, capsize=2, **style)
    if not numeric:
        axes.set(xticks=range(len(names)), xticklabels=names, xlim=(-0.5, len(names) - 0.5))
    elif 0 < 100 * values.min() <= values.max():
        axes.set_xscale("log")
    axes.set_xlabel(literal(along))
    label_scores(axes, score)
    if len(lines) > 1:
        axes.legend(frameon=False)


def sweep_figure(table: pd.DataFrame, varied: list[str], score: str) -> Figure:
    """`score` against trials or episodes if the table has those, else against the last numeric setting."""
    time = [name for name in ("trial", "episode") if name in table]
    numeric = [name for name in varied if pd.api.types.is_numeric_dtype(table[name])]
    along = (time or numeric or varied or ["seed"])[-1]
    others = [name for name in varied if name != along]
    lines = list(_lines(pool(table, [*others, along], score), others).items())
    parts = [dict(lines[start : start + _LINES_A_PANEL]) for start in range(0, len(lines), _LINES_A_PANEL)]
    figure, axes = panels(min(len(parts), _MOST_PANELS), size=(6.4, 3.8))
    for panel, part in zip(axes, parts, strict=False):
        if time:
            draw_curves(panel, part, score)
        else:
            _draw_points(panel, part, along, score)
    return figure


def _report_checks(report: Report, runs: pd.DataFrame) -> bool:
    """Add one verdict for all runs with circuits, at the false-alarm rate of a single run. True for a mismatch."""
    error = f"the policy is off by {runs['policy_error'].mean():.2%} on average"
    counted = f"{len(runs):,} run{'s' * (len(runs) != 1)}"
    if runs["check_p_value"].isna().all():
        report.finding(f"Cross-check of {counted} under noise: {error}.")
        return False
    mismatch = bool(runs["check_p_value"].min() * len(runs) < FALSE_ALARM_RATE)
    verdict = "FAILED" if mismatch else "passed"
    report.finding(f"Cross-check {verdict} on {counted}: {error}.", "bad" if mismatch else "good")
    return mismatch


def report_sweep(report: Report, table: pd.DataFrame, varied: list[str]) -> int:
    """Add a sweep's figure and table, and return the exit status."""
    runs = table.drop_duplicates([*varied, "seed"])
    failed = runs[runs["error"] != ""]
    report.finding(f"{len(runs) - len(failed):,} of {len(runs):,} runs finished.", "bad" if len(failed) else "neutral")
    if len(failed):
        report.finding(f"The first that failed: {failed['error'].iloc[0]}", "bad")
    mismatch = "policy_error" in runs and _report_checks(report, runs.dropna(subset="policy_error"))
    scored = table[table["error"] == ""]
    if scores := telling_scores(scored):
        most = _LINES_A_PANEL * _MOST_PANELS
        when = "" if {"trial", "episode"} & set(table) else " over the last third of a run"
        caption = f"{LABELS[scores[0]]}{when}, pooled over seeds, with 95% intervals. At most {most} lines are drawn."
        report.figure("sweep", sweep_figure(scored, varied, scores[0]), caption)
    report.table("sweep", table, "Every run.", rows=40)
    return int(bool(len(failed)) or mismatch)
