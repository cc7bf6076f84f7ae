"""`amplearn posterior`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from amplearn.core.folder import fingerprint, open_run
from amplearn.core.report import Report
from amplearn.experiments.cli.data import DataOptions
from amplearn.experiments.cli.fitting import FittingOptions, ModelOptions, only_model
from amplearn.fitting import regressors
from amplearn.fitting.parameters import read_parameters
from amplearn.fitting.posteriors import import_arviz, posterior
from amplearn.fitting.reports.posteriors import report_posteriors, report_regressors


def posterior_command(
    data: list[Path],
    /,
    *,
    models: ModelOptions = ModelOptions(),
    draws: int = 1000,
    pool: bool = True,
    arviz: bool = False,
    options: FittingOptions = FittingOptions(),
    reading: DataOptions = DataOptions(),
) -> int:
    """Estimate one model's parameters with intervals: for each person, for each group, and between groups.

    Parameters
    ----------
    data
        Files or folders of trials. Each value of a group column gets a population of its own.
    draws
        Posterior draws for each person.
    pool
        Also fit the hierarchical model.
    arviz
        Also write people.nc and groups.nc for ArviZ. It needs the arviz extra.
    """
    model, trials = only_model(models), reading.read(data)
    if arviz:
        import_arviz()
    settings = {"data": fingerprint(trials), "draws": draws, "pool": pool}
    with options.open("posterior", [model], models.gpu, **settings) as (run, resources):
        posteriors = posterior(trials, model, seed=run.seed, draws=draws, pool=pool, **resources)
        report = Report(run, f"The parameters of {model.name}")
        status = report_posteriors(report, posteriors)
        if arviz:
            posteriors.to_arviz().to_netcdf(str(run.path / "people.nc"))
            if posteriors.hierarchy:
                posteriors.to_arviz(groups=True).to_netcdf(str(run.path / "groups.nc"))
        report.write()
    return status


def regressors_command(
    data: list[Path],
    /,
    *,
    params: Path,
    model: list[str] | None = None,
    other_trials: Annotated[bool, Parameter(negative=())] = False,
    reading: DataOptions = DataOptions(),
    out: Path | None = None,
) -> None:
    """Export what fitted models compute on each trial: probabilities, entropy, utility, prediction errors, angles.

    Parameters
    ----------
    data
        Files or folders of trials.
    params
        The folder of `amplearn fit`, `compare` or `posterior`, or a fits.csv.
    model
        A model to export, or FILE.py:VARIABLE for your own. Repeat it for several. By default, all in the fits.
    other_trials
        Apply the fits to trials that they were not fitted to, such as a second session.
    out
        The folder for regressors.csv and report.html. By default a new one under runs/.
    """
    trials, fits = reading.read(data), read_parameters(params)
    chosen = ModelOptions(model=model).build(fits["model"].unique())
    values = regressors(trials, fits, chosen, other_trials=other_trials)
    settings = {"data": fingerprint(trials), "fits": fingerprint(fits), "models": values["model"].unique().tolist()}
    with open_run(out, "regressors", settings, seed=0) as run:
        report = Report(run, "Trial-wise values of fitted models")
        report_regressors(report, values, trials["subject"])
        report.write()
