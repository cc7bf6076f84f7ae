"""Figures, tables and sentences for the checks of a comparison."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from amplearn.core.figures import literal, panels
from amplearn.core.report import Report
from amplearn.fitting.reading.notes import counted
from amplearn.fitting.reading.sessions import EVERYONE
from amplearn.fitting.reports.comparison import TITLES, report_tables
from amplearn.fitting.reports.people import MODELS_SHOWN, label_rows, nats_axis, parameter_panels, report_failures
from amplearn.fitting.validation.curves import MEASURES
from amplearn.fitting.validation.recovery import ModelRecovery, NoiseControl, ParameterRecovery

_GROUPS_SHOWN = 6
_POOR_RECOVERY = 0.5
_TRUTHS = {"random": "chance", "shuffled": "the baseline"}


def curves_figure(curves: pd.DataFrame, models: list[str]) -> Figure:
    """Observed and simulated shares by block, for one group."""
    figure, axes = parameter_panels(list(MEASURES), sharex=True)
    for panel, measure in zip(axes, MEASURES, strict=True):
        for model in models:
            rows = curves[(curves["measure"] == measure) & (curves["model"] == model)]
            (line,) = panel.plot(rows["trial"], rows["simulated"], ".-", label=literal(model))
            panel.fill_between(rows["trial"], rows["lower"], rows["upper"], color=line.get_color(), alpha=0.15, lw=0)
        panel.plot(rows["trial"], rows["observed"], "ko-", label="observed")
        panel.set(xlabel="last trial of the block", ylabel="share of trials")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _misfit(curves: pd.DataFrame) -> pd.DataFrame:
    """For each group and model, the root-mean-square error in deck shares and in switching, and the share inside."""
    squares, decks = (curves["simulated"] - curves["observed"]) ** 2, curves["measure"].isin(MEASURES[:4])
    points = curves.assign(
        rmse=squares[decks],
        switching_rmse=squares[curves["measure"] == "switches"],
        inside=curves["observed"].between(curves["lower"], curves["upper"])[decks].astype(float),
    )
    misfit = points.groupby(["group", "model"], sort=False)[["rmse", "switching_rmse", "inside"]].mean()
    misfit[["rmse", "switching_rmse"]] **= 0.5
    return misfit.reset_index().sort_values(["group", "rmse"])


def report_curves(report: Report, curves: pd.DataFrame, subjects: int) -> None:
    """The page of `amplearn validate simulate`, for data of so many `subjects`."""
    misfit, people = _misfit(curves), curves["people"].max()
    everyone = misfit[misfit["group"] == EVERYONE]
    for row in everyone.itertuples():
        report.finding(
            f"{row.model}, playing freely (n = {people}), misses the deck shares by {row.rmse:.3f} and switching by "
            f"{row.switching_rmse:.3f} (root mean square). {row.inside:.0%} of the shares lie in its 95% range."
        )
    if people < subjects:
        report.finding(f"Left out {counted(subjects - people, 'subject')} without a fit of every model.", "bad")
    report.table("misfit", misfit, "Distance from the observed curves.", rows=60)
    closest = everyone["model"].head(MODELS_SHOWN).tolist()
    for number, (group, rows) in enumerate(list(curves.groupby("group", sort=False))[:_GROUPS_SHOWN]):
        caption = f"Group {group}: the closest models, with the range of 95% of the simulated studies."
        report.figure(f"curves-{number}" if number else "curves", curves_figure(rows, closest), caption)
    report.table("curves", curves, "Every model's curves.", rows=0)


def recovery_figure(estimates: pd.DataFrame) -> Figure:
    """Estimated against true parameters."""
    figure, axes = parameter_panels(estimates["parameter"].unique().tolist(), 2.7)
    for panel, (_, rows) in zip(axes, estimates.groupby("parameter", sort=False), strict=True):
        panel.plot(rows["true"], rows["mean"], "o", markersize=3.5, label="posterior mean")
        panel.plot(rows["true"], rows["fit"], "x", markersize=3.5, label="best fit")
        panel.axline((rows["true"].mean(),) * 2, slope=1, color="0.6", linewidth=0.8)
        panel.set(xlabel="true", ylabel="estimated")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def report_parameter_recovery(report: Report, recovery: ParameterRecovery) -> int:
    """The page of `amplearn validate parameters`, and its exit status."""
    summary = recovery.summary
    correlation = summary["posterior_correlation"]
    report.finding(
        f"Posterior means of {recovery.model.name} correlate with the truth at {correlation.min():.2f} to "
        f"{correlation.max():.2f}. The 95% intervals hold it in {summary['coverage'].mean():.0%} of cases."
    )
    if poor := summary.loc[correlation < _POOR_RECOVERY, "parameter"].tolist():
        report.finding(f"Poorly recovered (correlation under {_POOR_RECOVERY}): {', '.join(poor)}.", "bad")
    report.figure("recovery", recovery_figure(recovery.estimates), "Each simulated person's estimates.")
    if recovery.model.periods:
        report.text(
            "An angle's true value and best fit are shown as their equivalents nearest the posterior mean. That "
            "inflates the correlation, so judge the angles by their error and coverage."
        )
    report.table("recovery", summary, "Recovery of each parameter.", rows=32)
    report.table("estimates", recovery.estimates, "True and estimated values.", rows=0)
    return report_failures(report, recovery.failures, "They are left out.")


def confusion_figure(matrices: dict[str, pd.DataFrame]) -> Figure:
    """A confusion matrix for each score."""
    names = [literal(name) for name in next(iter(matrices.values()))]
    side = 2.2 + 0.24 * len(names)
    figure, axes = panels(len(matrices) // 2, 2, size=(side, side), sharex=True, sharey=True)
    for panel, (score, matrix) in zip(axes, matrices.items(), strict=True):
        panel.imshow(matrix, cmap="Blues", vmin=0, vmax=1)
        for (row, column), share in np.ndenumerate(matrix.to_numpy()):
            if share >= 0.005:
                colour = "white" if share > 0.55 else "black"
                panel.text(column, row, f"{100 * share:.0f}", ha="center", va="center", color=colour, fontsize=8)
        panel.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        panel.set_yticks(range(len(names)), names)
        panel.set(title=fill(f"By {TITLES[score]}", 24), xlabel="winner", ylabel="simulated from")
        panel.label_outer()
    return figure


def report_model_recovery(report: Report, recovery: ModelRecovery) -> int:
    """The page of `amplearn validate models`, and its exit status."""
    winners, matrices = recovery.winners, {}
    for score, rows in winners.groupby("score", sort=False):
        matrices[str(score)] = matrix = recovery.confusion(str(score))
        won, undecided = (rows["winner"] == rows["simulated"]).sum(), rows["winner"].isna().sum()
        missed = rows[rows["winner"] != rows["simulated"]].groupby("winner")["simulated"]
        mistakes = "".join(f" {winner} wins the people of {', '.join(names)}." for winner, names in missed)
        report.finding(
            f"By {TITLES[str(score)]} the true model wins {np.nanmean(np.diag(matrix)):.0%} of the people, and "
            f"{won} of {len(rows)} groups{f', with {undecided} unresolved' if undecided else ''}.{mistakes}",
            "bad" if mistakes else "neutral" if undecided else "good",
        )
    report.figure("confusion", confusion_figure(matrices), "The percentage of each row's people that a model wins.")
    shares = pd.concat(matrices, names=["score"]).reset_index()
    report.table("confusion", shares, "The same matrices.", rows=0)
    report.table(
        "winners", winners, "The best mean in each simulated group. It wins only if its lead is resolved.", rows=120
    )
    report_tables(report, recovery.comparison)
    return report_failures(report, recovery.comparison.failures, "They are left out.")


def noise_figure(summary: pd.DataFrame) -> Figure:
    """Each model's advantage over the truth, which should not be positive."""
    order = summary["model"].unique().tolist()
    figure, axes = panels(1, 2, size=(4.6, 1.7 + 0.3 * len(order)), sharey=True)
    for panel, (noise, table) in zip(axes, summary.groupby("noise", sort=False), strict=True):
        for place, (score, rows) in enumerate(table.groupby("score", sort=False)):
            rows = rows.set_index("model").reindex(order)
            heights, reach = np.arange(len(order)) + 0.13 * (place - 2), (rows["upper"] - rows["advantage"]).fillna(0)
            panel.errorbar(rows["advantage"], heights, xerr=reach, fmt="oDxs^"[place], ms=4, label=TITLES[str(score)])
        label_rows(panel, order)
        nats_axis(panel, f"nats a person over {_TRUTHS[str(noise)]}")
        panel.set_title(f"{str(noise).capitalize()} choices")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def report_noise(report: Report, control: NoiseControl) -> int:
    """The page of `amplearn validate noise`, and its exit status."""
    summary = control.summary
    learners = summary[summary["model"] != "baseline"].dropna(subset="advantage")
    for (noise, score), rows in learners.groupby(["noise", "score"], sort=False):
        best = rows.sort_values("advantage").iloc[-1]
        report.finding(
            f"On {noise} choices, by {TITLES[str(score)]}, the best learning model is {best['model']}: "
            f"{best['advantage']:+.2f} nats a person against {_TRUTHS[str(noise)]}"
            + (f" (95% interval {best['lower']:+.2f} to {best['upper']:+.2f})." if best["people"] > 1 else "."),
            "bad" if best["lower"] > 0 else "neutral" if best["advantage"] > 0 else "good",
        )
    report.figure(
        "noise",
        noise_figure(summary),
        "Means and 95% intervals. There is nothing to learn, so a score to the right of zero has been fooled. "
        "AICc and BIC are divided by -2. The axis is logarithmic beyond 2 nats.",
    )
    report.table("noise", summary, "The same numbers.", rows=0)
    report_tables(report, control.random, "random_")
    report_tables(report, control.shuffled, "shuffled_")
    return report_failures(
        report, pd.concat([control.random.failures, control.shuffled.failures]), "They are left out."
    )
