"""`amplearn check`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from amplearn.core.checks import count
from amplearn.core.errors import InputError
from amplearn.core.folder import fingerprint
from amplearn.core.report import Report
from amplearn.experiments.checking import DEFAULT_PROBLEMS, check
from amplearn.experiments.cli.data import DataOptions
from amplearn.experiments.cli.options import AerByDefault
from amplearn.experiments.replaying import replay
from amplearn.experiments.reports.circuits import report_check
from amplearn.experiments.reports.replay import report_replay
from amplearn.fitting.reading import read_fits


def check_command(
    *,
    problems: int = DEFAULT_PROBLEMS,
    running: AerByDefault = AerByDefault(),
    seed: int | None = None,
    out: Path | None = None,
) -> int:
    """Run random problems of every kind against the exact reference. The exit status is 1 on a mismatch.

    Parameters
    ----------
    problems
        Problems of each kind.
    seed
        Seed of the problems and the shots. By default one is drawn and stored.
    out
        The run's folder. By default a new one under runs/.
    """
    with running.open(out, "check", {"problems": problems}, seed) as (run, backend):
        result = check(backend, problems=problems, shots=running.shots, seed=run.seed)
        report = Report(run, f"Cross-check of {backend.name}")
        status = report_check(report, result.check)
        for case in result.cases.to_dict("records"):
            if case["verdict"] == "skipped":
                report.finding(f"Skipped the {case['case']}. {case['reason']}")
            elif case["verdict"] == "failed":
                report.finding(f"FAILED: {case['case']}, off by {case['other_error']:.2%}.", "bad")
        if backend.exact:
            report.finding("The reference is what the others are checked against, so only its shots were tested.")
        report.table("cases", result.cases, "Each kind of problem.")
        report.write()
    return status


def replay_command(
    data: list[Path],
    /,
    *,
    params: Path,
    model: str = "qsl",
    subject: list[str] | None = None,
    people: int | None = None,
    other_trials: Annotated[bool, Parameter(negative=())] = False,
    reading: DataOptions = DataOptions(),
    running: AerByDefault = AerByDefault(),
    seed: int | None = None,
    out: Path | None = None,
) -> int:
    """Run people's real choices and outcomes through the Grover learner, one circuit a trial.

    Parameters
    ----------
    data
        Files or folders of trials.
    params
        Each person's parameters: a fits.csv, or the run folder that holds it.
    model
        qsl or qspp.
    subject
        Replay only this person. Repeat it for several.
    people
        Replay only the first so many people.
    other_trials
        Apply the fits to trials that they were not fitted to, such as a second session.
    seed
        Seed of the shots. By default one is drawn and stored.
    out
        The run's folder. By default a new one under runs/.
    """
    trials, fits = reading.read(data), read_fits(params)
    everybody = trials["subject"].unique().tolist()
    if unknown := set(subject or ()) - set(everybody):
        raise InputError(f'The data have no subject "{min(unknown)}". `amplearn data check` lists them.')
    wanted = (subject or everybody)[: None if people is None else count("--people", people)]
    trials = trials[trials["subject"].isin(wanted)]
    settings = {"data": fingerprint(trials), "params": fingerprint(fits), "model": model}
    with running.open(out, "replay", settings, seed) as (run, backend):
        result = replay(
            trials, fits, model, backend=backend, shots=running.shots, seed=run.seed, other_trials=other_trials
        )
        report = Report(run, f"Replay of real sessions through {model} circuits")
        status = report_replay(report, result, backend)
        report.write()
    return status
