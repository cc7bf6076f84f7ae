"""People's real sessions, run through Grover circuits."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike

import numpy as np
import pandas as pd

from amplearn.agents.choice.model import DECKS, FLOOR
from amplearn.agents.choice.parts import mix_persistence
from amplearn.backends import Backend, CrossCheck, Result, get_backend
from amplearn.core.checks import Floats, Seed
from amplearn.core.errors import InputError
from amplearn.fitting.reading import read_fits
from amplearn.fitting.reading.trials import Source, read_trials
from amplearn.fitting.trialwise import regressors
from amplearn.qcircuits import GroverUpdate

_MODELS = "qsl", "qspp"


@dataclass(frozen=True)
class Replay:
    """What `replay` returns.

    Attributes
    ----------
    trials
        A row for each trial. `p_chosen` and `p_1` to `p_4` are the backend's prediction before the choice, and
        `p_exact` is the model's own for the chosen deck. With shots there are also `p_chosen_error`, and
        `p_uncorrected` from before readout correction.
    subjects
        A row for each person: `log_likelihood` from `p_chosen`, `exact_log_likelihood` from `p_exact`, and
        `log_likelihood_without_last`, which leaves out the last trial as Li et al. did.
    left_out
        The people for whom there were no parameters.
    check
        The cross-check of all circuits, or None on the reference.
    problem
        The batch that ran, a row for each trial.
    """

    trials: pd.DataFrame
    subjects: pd.DataFrame
    left_out: list[str]
    check: CrossCheck | None
    problem: GroverUpdate


def _decks(values: pd.DataFrame, name: str) -> Floats:
    return values[[f"{name}_{deck + 1}" for deck in range(DECKS)]].to_numpy(dtype=np.float64)


def _updates(values: pd.DataFrame) -> GroverUpdate:
    """A trial's circuit updates the state of the trial before. A first trial's has both angles at zero."""
    later = values["subject"].duplicated().to_numpy()
    before = values.iloc[np.arange(len(values)) - later]
    psi1, psi2 = (before[name].to_numpy() * later for name in ("psi1", "psi2"))
    return GroverUpdate(np.sqrt(_decks(before, "grover")), before["deck"].to_numpy() - 1, psi1, psi2)


def _smoothed(probabilities: Floats, shots: int | None) -> Floats:
    """Half a shot goes to each deck, since one that no shot showed would cost 46 nats."""
    return probabilities if shots is None else (probabilities * shots + 0.5) / (shots + DECKS / 2)


def _predictions(values: pd.DataFrame, result: Result, weight: Floats | None) -> pd.DataFrame:
    def predicted(grover: Floats) -> Floats:
        grover = _smoothed(grover, result.shots)
        return grover if weight is None else np.asarray(mix_persistence(grover, _decks(values, "persistence"), weight))

    chosen = np.arange(len(values)), values["deck"].to_numpy() - 1
    policy = predicted(result.probabilities)
    columns = {"p_chosen": policy[chosen], "p_exact": values["p_chosen"].to_numpy()}
    if result.shots is not None:
        columns["p_chosen_error"] = (result.standard_error * (1 if weight is None else weight))[chosen]
        columns["p_uncorrected"] = predicted(result.uncorrected)[chosen]
    columns |= {f"p_{deck + 1}": policy[:, deck] for deck in range(DECKS)}
    table = values[["subject", "trial", "deck"]].assign(**columns)
    return table.join(values[["gain", "loss", "utility", "psi1", "psi2"]])


def _scores(trials: pd.DataFrame) -> pd.DataFrame:
    score = np.log(trials["p_chosen"] + FLOOR)
    terms = {
        "trials": 1,
        "log_likelihood": score,
        "exact_log_likelihood": np.log(trials["p_exact"] + FLOOR),
        "log_likelihood_without_last": score * trials["subject"].duplicated(keep="last"),
    }
    return pd.DataFrame(terms).groupby(trials["subject"], sort=False).sum().reset_index()


def replay(
    trials: Source,
    parameters: pd.DataFrame | str | PathLike[str] | Mapping[str, float],
    model: str = "qsl",
    *,
    backend: str | Backend = "aer",
    shots: int | None = None,
    seed: Seed = None,
    other_trials: bool = False,
) -> Replay:
    """Feed each person's choices and outcomes to the Grover learner: one circuit a trial, all in one batch.

    `parameters` is a table of fits (or its file), or one set by name for everybody. `model` is qsl or qspp.
    Each circuit starts from the exact state of the trial before, so that errors do not compound. Fits whose
    recorded log-likelihood shows that they belong to other sessions are refused, unless `other_trials` says so.
    """
    if model not in _MODELS:
        raise InputError(f'Only qsl and qspp have circuits, and "{model}" is neither. See `amplearn regressors`.')
    device, table = get_backend(backend), read_trials(trials)
    people = table["subject"].unique()
    if isinstance(parameters, Mapping | pd.Series):
        parameters = pd.DataFrame({**dict(parameters), "subject": people, "model": model})
    fits = read_fits(parameters)
    values = regressors(table, fits, [model], other_trials=other_trials)
    weight = None
    if model == "qspp":
        weights = fits[fits["model"] == model].dropna(subset="weight").groupby("subject")["weight"].first()
        weight = values["subject"].map(weights).to_numpy(dtype=np.float64)[:, None]
    problem = _updates(values)
    result = device.run(problem, shots, seed)
    predictions = _predictions(values, result, weight)
    left_out = pd.Index(people).difference(pd.Index(values["subject"].unique()), sort=False).tolist()
    return Replay(predictions, _scores(predictions), left_out, result.check, problem)
