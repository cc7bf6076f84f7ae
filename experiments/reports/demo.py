"""The report of the demo."""

from collections.abc import Mapping

import pandas as pd

from amplearn.backends import Backend, CrossCheck
from amplearn.core.figures import panels
from amplearn.core.report import Report
from amplearn.experiments.demonstration import TASKS
from amplearn.experiments.learning import Learning
from amplearn.experiments.reports.circuits import report_check, report_circuit
from amplearn.experiments.reports.learning import draw_curves

_TITLES = {"iowa": "Iowa Gambling Task", "invasion": "Invasion game"}


def report_demo(report: Report, runs: Mapping[str, Learning], backend: Backend) -> int:
    """Add the curves, the cross-check and the circuits, and return the exit status."""
    for agent, run in runs.items():
        late, where = run.summary.iloc[0], "no circuit" if run.problem is None else backend.name
        report.finding(
            f"{_TITLES[TASKS[agent]]}, {agent} ({where}): efficiency {run.curve['efficiency'].iloc[0]:.2f} at first, "
            f"{late['efficiency']:.3f} (standard error {late['efficiency_error']:.1g}) over the last third."
        )
    figure, axes = panels(1, 2, size=(4.6, 3.3))
    for panel, (task, title) in zip(axes, _TITLES.items(), strict=True):
        draw_curves(panel, {agent: run.curve for agent, run in runs.items() if TASKS[agent] == task}, "efficiency")
        panel.set_title(title)
    report.figure(
        "curves",
        figure,
        "Efficiency is the chance of a right action, with 95% bands. This is no contest: the Grover learner's "
        "parameters are tuned to this task, and a classical agent that squares its weights resists damping too.",
    )
    curves = pd.concat({agent: run.curve for agent, run in runs.items()}, names=["agent", None])
    report.table("curves", curves.reset_index("agent"), "Each agent and trial.", rows=5)
    report.section("Are the circuits right?")
    status = report_check(report, CrossCheck.merge(run.check for run in runs.values()))
    for agent, run in runs.items():
        if run.problem is not None:
            report_circuit(report, run.problem, backend, f"circuit-{agent}")
    return status
