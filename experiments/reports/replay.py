"""The report of a replay."""

import pandas as pd
from matplotlib.figure import Figure

from amplearn.backends import Backend
from amplearn.core.figures import COLOURS, literal, panels
from amplearn.core.report import Report
from amplearn.experiments.replaying import Replay
from amplearn.experiments.reports.circuits import report_check, report_circuit


def replay_figure(trials: pd.DataFrame, subjects: pd.DataFrame) -> Figure:
    """The first person's predictions trial by trial, and everybody's log-likelihood against the exact one."""
    figure, (session, scores) = panels(1, 2, width_ratios=[2, 1], size=(4.8, 3.3))
    first = trials[trials["subject"] == trials["subject"].iloc[0]]
    session.plot(first["trial"], first["p_exact"], color="0.45", linewidth=1, label="exact")
    if "p_uncorrected" in first and not first["p_uncorrected"].equals(first["p_chosen"]):
        session.plot(first["trial"], first["p_uncorrected"], "x", color=COLOURS[1], markersize=3, label="raw")
    reach = 1.96 * first["p_chosen_error"] if "p_chosen_error" in first else None
    session.errorbar(first["trial"], first["p_chosen"], reach, fmt="o", markersize=3, linewidth=0.8, label="backend")
    session.set(xlabel="Trial", ylabel="Predicted chance of the chosen deck", ylim=(-0.02, 1.02))
    session.set_title(f"Subject {literal(first['subject'].iloc[0])}", loc="left")
    session.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 0.98))
    exact = subjects["exact_log_likelihood"]
    scores.axline((exact.mean(), exact.mean()), slope=1, color="0.45", linewidth=1)
    scores.plot(exact, subjects["log_likelihood"], "o", markersize=3)
    scores.set(xlabel="Exact log-likelihood", ylabel="Log-likelihood from the backend")
    return figure


def report_replay(report: Report, replay: Replay, backend: Backend) -> int:
    """Add the findings, tables, figure, cross-check and circuit, and return the exit status."""
    trials, subjects = replay.trials, replay.subjects
    gap = (subjects["log_likelihood"] - subjects["exact_log_likelihood"]).abs().max()
    report.finding(
        f"Replayed {len(trials):,} trials of {len(subjects):,} {'person' if len(subjects) == 1 else 'people'} on "
        f"{backend.name}. The mean log-likelihood is {subjects['log_likelihood'].mean():.4f}, against an exact "
        f"{subjects['exact_log_likelihood'].mean():.4f}; the largest gap is {gap:.2g}."
    )
    if replay.left_out:
        shown = ", ".join(replay.left_out[:5]) + ", ..." * (len(replay.left_out) > 5)
        report.finding(f"Left out for want of parameters ({len(replay.left_out):,}): {shown}.", "bad")
    report.section("Predictions")
    caption = (
        "Each prediction is made before the choice, by one circuit that updates the exact state of the last trial."
    )
    if "p_chosen_error" in trials:
        caption += " Shots are scored as (count + 1/2) / (shots + 2), and bars are 95% intervals."
    report.figure("replay", replay_figure(trials, subjects), caption)
    report.table("subjects", subjects, "Each person. Li et al. scored all trials but the last.", rows=10)
    report.table("trials", trials, "Each trial.", rows=5)
    report.section("Circuits")
    status = report_check(report, replay.check)
    report_circuit(report, replay.problem.take(min(1, len(trials) - 1)), backend)
    return status
