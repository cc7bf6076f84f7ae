"""`amplearn check` and `amplearn replay`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from amplearn.experiments.checking import DEFAULT_PROBLEMS, check
from amplearn.experiments.cli.data import DataOptions
from amplearn.experiments.cli.options import AerByDefault
from amplearn.experiments.replaying import chosen_sessions, replay, replay_settings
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
    with running.open(out, "check", {"problems": problems}, seed) as (folder, run):
        return check(run, problems=problems, shots=running.shots, seed=folder.seed).write(folder)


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
    trials, fits = chosen_sessions(reading.read(data), subject, people), read_fits(params)
    with running.open(out, "replay", replay_settings(trials, fits, model), seed) as (folder, run):
        shared: dict[str, Any] = {"backend": run, "shots": running.shots, "seed": folder.seed}
        return replay(trials, fits, model, other_trials=other_trials, **shared).write(folder)
