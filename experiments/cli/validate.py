"""`amplearn validate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from amplearn.core.folder import fingerprint, open_run
from amplearn.core.report import Report
from amplearn.experiments.cli.data import DataOptions
from amplearn.experiments.cli.fitting import FittingOptions, ModelOptions, only_model
from amplearn.experiments.cli.options import WorkerOptions
from amplearn.fitting import noise_control, recover_models, recover_parameters, simulate_fits
from amplearn.fitting.comparison.scores import suitable_models
from amplearn.fitting.parameters import read_parameters
from amplearn.fitting.reports.validation import report_curves
from amplearn.fitting.validation.recovery import study_settings

validate_command = App(help="Check a comparison on made-up data, where the right answer is known.")


@Parameter(name="*", group="Simulated people")
@dataclass(frozen=True, kw_only=True)
class PeopleOptions:
    """Match them to the study that is being checked.

    Parameters
    ----------
    people
        How many to simulate from each model.
    trials
        The length of each session.
    scheme
        The Iowa payoff scheme: 1, 2 or 3.
    fits
        A fits.csv, or the folder of a fit or a posterior, to take their parameters from.
        By default they come from the prior.
    """

    people: int = 50
    trials: int = 100
    scheme: int = 1
    fits: Annotated[Path | None, Parameter(name="--params")] = None

    def settings(self) -> dict[str, Any]:
        """The options as a run records them."""
        return study_settings(**vars(self))


@validate_command.command(sort_key=0)
def simulate(
    data: list[Path],
    /,
    *,
    params: Path,
    model: list[str] | None = None,
    runs: int = 200,
    block: int = 20,
    scheme: int | None = None,
    other_trials: Annotated[bool, Parameter(negative=())] = False,
    seed: int | None = None,
    out: Path | None = None,
    reading: DataOptions = DataOptions(),
    workers: WorkerOptions = WorkerOptions(),
) -> None:
    """Let the fitted models play freely, and set their learning curves against the people's.

    Parameters
    ----------
    data
        The trials that were fitted.
    params
        The folder of `amplearn fit`, `compare` or `posterior`, or a fits.csv.
    model
        A model to simulate. Repeat it for several. By default, all that were fitted.
    runs
        How often to repeat the whole study.
    block
        Trials to a point of a curve.
    scheme
        The Iowa payoff scheme: 1, 2 or 3. By default, the cards that the people saw.
    other_trials
        Set the fits against trials that they were not fitted to.
    seed
        By default one is drawn and stored.
    out
        The folder for curves.csv and report.html. By default a new one under runs/.
    """
    trials, fitted = reading.read(data), read_parameters(params)
    chosen = ModelOptions(model=model).build(fitted["model"].unique())
    inputs = {"data": fingerprint(trials), "fits": fingerprint(fitted), "models": [each.name for each in chosen]}
    with open_run(out, "validate simulate", inputs | {"runs": runs, "block": block, "scheme": scheme}, seed) as run:
        curves = simulate_fits(
            trials,
            fitted,
            chosen,
            runs=runs,
            block=block,
            scheme=scheme,
            other_trials=other_trials,
            seed=run.seed,
            journal=run.journal,
            **workers.keywords(),
        )
        report = Report(run, "The fitted models, playing freely")
        report_curves(report, curves, trials["subject"].nunique())
        report.write()


@validate_command.command(sort_key=1)
def parameters(
    *,
    models: ModelOptions = ModelOptions(),
    simulated: PeopleOptions = PeopleOptions(),
    options: FittingOptions = FittingOptions(),
) -> int:
    """Parameter recovery: simulate people from one model, and estimate their parameters again."""
    model = only_model(models)
    with options.open("validate parameters", [model], models.gpu, **simulated.settings()) as (run, resources):
        return recover_parameters(model, seed=run.seed, **vars(simulated), **resources).write(run)


@validate_command.command(name="models", sort_key=2)
def confusion(
    *,
    models: ModelOptions = ModelOptions(),
    narrow: bool = True,
    criteria: bool = True,
    simulated: PeopleOptions = PeopleOptions(),
    options: FittingOptions = FittingOptions(),
) -> int:
    """Model recovery: simulate people from each model, and see which model wins them.

    Parameters
    ----------
    narrow
        Repeat the comparison under the narrow priors.
    criteria
        Also fit by maximum likelihood, for AICc and BIC.
    """
    chosen, settings = models.build(), simulated.settings() | {"narrow": narrow, "criteria": criteria}
    with options.open("validate models", chosen, models.gpu, **settings) as (run, resources):
        recovery = recover_models(
            chosen, seed=run.seed, narrow=narrow, criteria=criteria, **vars(simulated), **resources
        )
        return recovery.write(run)


@validate_command.command(sort_key=3)
def noise(
    data: list[Path],
    /,
    *,
    models: ModelOptions = ModelOptions(),
    scheme: int | None = None,
    criteria: bool = True,
    options: FittingOptions = FittingOptions(),
    reading: DataOptions = DataOptions(),
) -> int:
    """The noise control: compare the models, by default all of them, on random and on shuffled choices.

    Parameters
    ----------
    data
        The real trials, whose people, lengths and payoffs the noise keeps.
    scheme
        The Iowa payoff scheme for random choices: 1, 2 or 3. By default, the cards that the people saw.
    criteria
        Also fit by maximum likelihood, for AICc and BIC.
    """
    trials = reading.read(data)
    chosen = models.build(suitable_models(trials))
    settings = {"data": fingerprint(trials), "scheme": scheme, "criteria": criteria}
    with options.open("validate noise", chosen, models.gpu, **settings) as (run, resources):
        return noise_control(trials, chosen, scheme=scheme, seed=run.seed, criteria=criteria, **resources).write(run)
