"""The fits that Li et al. published, from their MATLAB files to a table like `fits.csv`."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from amplearn.agents.choice import FLOOR, get_model, trial_values
from amplearn.core.checks import Booleans, Floats
from amplearn.core.errors import InputError
from amplearn.fitting.reading.wide import load_matlab

# amplearn's name for each model, and the authors'. Both list the parameters in the same order.
MODELS = {"qsl": "QSL", "qspp": "QSPP"} | {
    f"{utility}-{rule}-{choice}": f"{utility.upper()}{rule.title()}{choice.upper()}"
    for utility in ("evl", "pvl", "vpp")
    for rule in ("delta", "decay")
    for choice in ("tic", "tdc")
}
_NUDGE, _STABLE = 1e-12, 1e-5


def _is_stable(model: str, parameters: Floats, trials: pd.DataFrame) -> Booleans:
    """Whether each person's log-likelihood is decided by the parameters, and not by rounding."""
    deck, gain, loss = (trials[name].to_numpy().reshape(len(parameters), -1) for name in ("deck", "gain", "loss"))
    nudged = parameters * np.array([1, 1 + _NUDGE, 1 - _NUDGE])[:, None, None]
    scores = np.log(trial_values(model, nudged, deck - 1, gain, loss)["p_chosen"] + FLOOR).sum(axis=-1)
    return np.asarray(np.abs(scores - scores[0]).max(axis=0) < _STABLE)


def published_fits(file_of: Callable[[str], Path], trials: pd.DataFrame) -> pd.DataFrame:
    """One group's fits. `file_of` gives the MATLAB file for the authors' name of a model."""
    subjects, tables = trials["subject"].unique(), []
    for model, theirs in MODELS.items():
        names = get_model(model).names
        parameters, best = load_matlab(file_of(theirs), ["finalpar", "finalmle"], "It is not the published file.")
        if parameters.shape != (len(subjects), len(names)) or best.size != len(subjects):
            raise InputError(f"The published file for {theirs} lacks the fits of these {len(subjects)} people.")
        parameters = parameters.astype(np.float64)
        table = {"subject": subjects, "model": model, "log_likelihood": best.ravel().astype(np.float64)}
        table["reproducible"] = _is_stable(model, parameters, trials)
        tables.append(pd.DataFrame(table | dict(zip(names, parameters.T, strict=True))))
    return pd.concat(tables, ignore_index=True)


def digest(fits: pd.DataFrame) -> str:
    """The SHA-256 of every log-likelihood and parameter, in single precision so that a CSV copy has the same."""
    blocks = (fits.loc[fits["model"] == model, ["log_likelihood", *get_model(model).names]] for model in MODELS)
    return hashlib.sha256(b"".join((block.to_numpy() + 0.0).astype("<f4").tobytes() for block in blocks)).hexdigest()
