"""Figures and tables of parameter estimates."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from amplearn.core.figures import literal, panels
from amplearn.core.report import Report
from amplearn.fitting.inference.hierarchy import Hierarchy
from amplearn.fitting.posteriors import Posteriors
from amplearn.fitting.reading.notes import counted, quoted
from amplearn.fitting.reports.people import label_rows, parameter_panels, report_failures


def people_figure(alone: pd.DataFrame, pooled: pd.DataFrame | None) -> Figure:
    """Each person's posterior mean and 95% interval, in order of the unpooled means."""
    names = alone["parameter"].unique().tolist()
    figure, axes = parameter_panels(names)
    tables = {"alone": alone} | ({} if pooled is None else {"partially pooled": pooled})
    for panel, name in zip(axes, names, strict=True):
        order = alone[alone["parameter"] == name].sort_values("mean")["subject"]
        for shift, (label, table) in enumerate(tables.items()):
            rows = table[table["parameter"] == name].set_index("subject").reindex(order)
            places = np.arange(len(order)) + 0.3 * shift
            (dots,) = panel.plot(places, rows["mean"], ".", markersize=min(7, 2 + 60 / len(order)), label=label)
            width = min(1.5, 60 / len(order))
            panel.vlines(places, rows["lower"], rows["upper"], dots.get_color(), linewidth=width, alpha=0.4)
        panel.set(xticks=[], xlabel="people")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def groups_figure(groups: pd.DataFrame) -> Figure:
    """Each group's population mean with its 95% interval."""
    names = groups["parameter"].unique().tolist()
    figure, axes = parameter_panels(names, 0.9 + 0.3 * groups["group"].nunique(), sharey=True)
    for panel, name in zip(axes, names, strict=True):
        rows = groups[groups["parameter"] == name]
        (dots,) = panel.plot(rows["mean"], range(len(rows)), "o")
        styles = ["solid" if converged else "dotted" for converged in rows["converged"]]
        panel.hlines(range(len(rows)), rows["lower"], rows["upper"], dots.get_color(), styles)
        label_rows(panel, rows["group"].tolist())
    return figure


def _report_hierarchy(report: Report, hierarchy: Hierarchy) -> None:
    groups, differences = hierarchy.groups, hierarchy.differences
    report.section("Groups")
    unsettled = groups[~groups["converged"]]
    if unsettled.empty:
        report.finding(f"The hierarchical chains agree: R-hat is at most {groups['r_hat'].max():.3f}.", "good")
    else:
        report.finding(
            f"The chains have not converged for {', '.join(unsettled['parameter'].unique())} (R-hat up to "
            f"{unsettled['r_hat'].max():.2f}). Raise --effort before you report those group means.",
            "bad",
        )
    report.figure("groups", groups_figure(groups), "Each population's mean and 95% interval, dotted if not converged.")
    report.table("groups", groups, "The population means, and the standard deviation between people.", rows=60)
    if differences.empty:
        return
    settled = differences[differences["converged"]]
    clear = settled[(settled["lower"] > 0) | (settled["upper"] < 0)]
    report.finding(
        f"{len(clear)} of {len(settled)} converged differences between groups have a 95% interval without zero. "
        "The intervals are not corrected for their number."
    )
    for row in clear.head(10).itertuples():
        report.finding(
            f"{row.parameter}: {row.group} minus {row.against} is {row.mean:.3g} ({row.lower:.3g} to {row.upper:.3g})."
        )
    report.table("differences", differences, "Differences between population means.", rows=60)


def report_posteriors(report: Report, posteriors: Posteriors) -> int:
    """The whole page of `amplearn posterior`. The status is 1 if an estimate is missing or has not converged."""
    hierarchy = posteriors.hierarchy
    report.finding(f"Sampled the posterior of {posteriors.model.name} for each person (n = {len(posteriors.samples)}).")
    if posteriors.model.periods:
        report.text(
            f"{', '.join(posteriors.model.periods)} are angles, known only up to the model's symmetries. They are not "
            "pooled. Their intervals are taken around the circle, so they can pass the bounds."
        )
    if hierarchy:
        _report_hierarchy(report, hierarchy)
    report.section("People")
    figure = people_figure(posteriors.people, hierarchy.people if hierarchy else None)
    report.figure("people", figure, "Posterior means and 95% intervals, in the order of the unpooled means.")
    report.table("people", posteriors.people, "Each person alone, under the model's prior.")
    if hierarchy:
        report.table("pooled_people", hierarchy.people, "Each person, informed by the others of the group.", rows=0)
    report.table("draws", posteriors.draws, "Each person's unpooled draws, in canonical form.", rows=0)
    status = report_failures(report, posteriors.failures, "The others are not affected.")
    return max(status, int(hierarchy is not None and not hierarchy.groups["converged"].all()))


_CURVES = "p_chosen", "entropy", "utility", "prediction_error"
_MODELS_SHOWN = 4


def values_figure(values: pd.DataFrame) -> Figure:
    """One subject's main regressors over the trials, with a line for each model."""
    names = [name for name in _CURVES if name in values and values[name].notna().any()]
    figure, axes = panels(len(names), size=(8.5, 1.5), sharex=True)
    for panel, name in zip(axes, names, strict=True):
        for model, rows in values.groupby("model", sort=False):
            panel.plot(rows["trial"], rows[name], linewidth=1.2, label=literal(model))
        panel.set_ylabel(name)
    axes[-1].set_xlabel("trial")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def report_regressors(report: Report, values: pd.DataFrame, subjects: "pd.Series[str]") -> None:
    """The page of `amplearn regressors`. `subjects` are all those in the data."""
    everyone = subjects.drop_duplicates()
    for model, rows in values.groupby("model", sort=False)["subject"]:
        report.finding(f"{model}: values for {counted(len(rows), 'trial')} of {counted(rows.nunique(), 'subject')}.")
        if len(absent := everyone[~everyone.isin(rows.unique())]):
            left_out = f"{counted(len(absent), 'subject')} with no {model} fit"
            report.finding(f"Left out {left_out}, first {quoted(absent.iloc[0])}.", "bad")
    report.text(
        "p_chosen, entropy, p_1 to p_4 and the states of the four decks are from before the choice. utility, "
        "prediction_error, psi1 and psi2 are what that trial's outcome then caused. Join on subject and trial."
    )
    subject = values["subject"].iloc[0]
    own = values[values["subject"] == subject]
    figure = values_figure(own[own["model"].isin(own["model"].unique()[:_MODELS_SHOWN])])
    report.figure("regressors", figure, f"Subject {quoted(subject)}.")
    report.table("regressors", values, "A cell is empty where a model has no such value.", rows=10)
