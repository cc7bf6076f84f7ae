"""The parts of a report that say how far to trust a run: its cross-check and its circuit."""

import pandas as pd
from matplotlib.figure import Figure

from amplearn.backends import Backend, CrossCheck
from amplearn.backends.record import SAMPLE_COLUMNS, DeviceRecord
from amplearn.core.errors import InputError
from amplearn.core.figures import COLOURS, panels
from amplearn.core.report import Report
from amplearn.qcircuits.problem import Problem


def check_row(check: CrossCheck) -> dict[str, object]:
    """A cross-check as a row of a table."""
    verdict = ("passed" if check.passed else "failed") if check.ideal else "measured"
    columns = "problems deviation p_value policy_error total_error trotter_error shot_noise other_error"
    return {"verdict": verdict} | {name: getattr(check, name) for name in columns.split()}


def report_check(report: Report, check: CrossCheck | None, name: str = "crosscheck") -> int:
    """Add the verdict and its table, and return the command's exit status."""
    if check is None:
        report.text("This ran on the exact reference, so there were no circuits to cross-check.")
        return 0
    report.finding(check.summary(), "bad" if check.failed else "good" if check.ideal else "neutral")
    report.table(
        name,
        pd.DataFrame([check_row(check)]),
        "Every circuit against the exact reference, from the same input. Errors are mean total variations.",
    )
    if check.device is not None:
        report_device(report, check.device, check.policy_error, f"{name}_device")
    return int(check.failed)


def report_circuit(report: Report, problem: Problem, backend: Backend, name: str = "circuit") -> None:
    """Draw the circuit of the batch's first problem, and write it as OpenQASM 3 and QPY."""
    from amplearn.qcircuits.files import draw, export

    try:
        circuit = backend.circuit(problem.rows().take(0))
    except InputError as refusal:  # the reference solves problems that no circuit holds
        report.text(f"There is no circuit to show for this run. {refusal}")
        return
    for ending in "qasm", "qpy":
        export(circuit, report.run.path / f"{name}.{ending}")
    caption = f"One circuit of the run ({circuit.metadata['label']}), also in {name}.qasm and {name}.qpy."
    report.figure(name, draw(circuit), caption)


def readout_figure(samples: pd.DataFrame, kinds: list[str]) -> Figure:
    """Each measured chance's gap from the exact one, with its 95% interval, a panel for each of `kinds`."""
    figure, axes = panels(1, len(kinds), sharey=True)
    for panel, kind, colour in zip(axes, kinds, COLOURS[1::-1], strict=False):
        gaps, reach = samples[kind] - samples["exact"], 1.96 * samples[f"{kind}_error"]
        panel.axhline(0, color="0.45", linewidth=1)
        panel.errorbar(samples["exact"], gaps, reach, fmt="o", color=colour, markersize=2.5, linewidth=0.5, alpha=0.7)
        panel.set(xlabel="Exact chance of an action", xlim=(-0.02, 1.02))
        panel.set_title(kind.title(), loc="left")
    axes[0].set_ylabel("Measured minus exact")
    return figure


def report_device(report: Report, device: DeviceRecord, error: float, name: str) -> None:
    """Add the device's cost and errors. `error` is the policy's, as it was reported."""
    work = f"{device.jobs:,} job{'s' * (device.jobs != 1)} and {device.executions:,} executions"
    seconds = f"{device.qpu_seconds:,.1f} QPU seconds"
    if device.billed:
        cost = f"{device.name} ran {work}, for {seconds}."
    else:
        cost = f"On IBM's hardware, this run on {device.name} would take {work}, about {seconds}."
    change = f" Readout correction took the policy's error from {device.raw_error:.2%} to {error:.2%}."
    report.finding(cost + change * device.corrected)
    for label, problems in device.circuits.items():
        if label.startswith("compressed"):
            report.finding(
                f"{problems:,} of {device.circuits.total():,} circuits had the {label}, not the walk itself."
            )
    row = {
        "device": device.name,
        "shots": device.shots or None,
        "jobs": device.jobs,
        "executions": device.executions,
        "qpu_seconds": device.qpu_seconds,
        "tiles": device.tiles,
        "two_qubit_gates": device.gates,
        "expected_error": device.expected_error,
        "raw_error": device.raw_error,
        "corrected_error": error if device.corrected else None,
    }
    caption = "Shots, tiles and gates are the largest of any circuit. The expected error leaves out readout and shots."
    report.table(name, pd.DataFrame([row]), caption)
    kinds = (f"{label} ({problems:,})" for label, problems in device.circuits.most_common())
    report.text(f"Circuits: {'; '.join(kinds)}.")
    if device.few_shots:
        report.text("With so few shots, the errors above are almost all shot noise.")
    elif len(device.samples):
        shown = ["raw", "corrected"] if device.corrected else ["raw"]
        samples = pd.DataFrame(device.samples, columns=list(SAMPLE_COLUMNS)).iloc[:, : 1 + 2 * len(shown)]
        bars = ", with 95% intervals" if device.shots else ", without shot noise"
        caption = f"{len(samples)} post-selected chances from across the run{bars}."
        report.figure(f"{name}_readout", readout_figure(samples, shown), caption)
        report.table(f"{name}_readout", samples, "The figure's values, with standard errors.", rows=5)
