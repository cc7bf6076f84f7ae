"""`regressors`: what fitted models compute on each trial, as a table."""

import math
from os import PathLike

import numpy as np
import pandas as pd

from amplearn.agents.choice import FLOOR, Model, get_models, trial_values
from amplearn.agents.choice.model import DECKS
from amplearn.core.errors import InputError
from amplearn.fitting.inference.pairs import Models
from amplearn.fitting.likelihood import program_of, sessions_of
from amplearn.fitting.reading import read_fits
from amplearn.fitting.reading.long import NET_ONLY
from amplearn.fitting.reading.notes import quoted
from amplearn.fitting.reading.trials import Source, read_trials


def _one_model(model: Model, trials: pd.DataFrame, fits: pd.DataFrame) -> pd.DataFrame:
    program_of(model, net_only=NET_ONLY in trials)
    fits = fits[(fits["model"] == model.name) & fits["subject"].isin(trials["subject"].unique())]
    fits = fits.dropna(subset=[name for name in model.names if name in fits], how="all").set_index("subject")
    if fits.empty:
        raise InputError(f"The fits hold no {model.name} parameters for any of these subjects. Fit that model first.")
    if fits.index.has_duplicates:
        raise InputError(f"The fits hold two {model.name} rows for {fits.index[fits.index.duplicated()][0]}. Keep one.")
    trials = trials[trials["subject"].isin(fits.index)]
    tables = []
    for _, rows in trials.groupby(trials.groupby("subject")["trial"].transform("size")):
        sessions = sessions_of(rows)
        stacked = map(np.stack, zip(*sessions.values(), strict=True))
        columns = {}
        for name, values in trial_values(model, fits.loc[list(sessions)], *stacked).items():
            if values.ndim == 2:
                columns[name] = values.ravel()
            else:
                prefix = "p" if name == "probabilities" else name
                columns |= {f"{prefix}_{deck + 1}": values[..., deck].ravel() for deck in range(DECKS)}
        if taken := set(columns) & {"model", *rows.columns}:
            raise InputError(f'{model.name} reports "{taken.pop()}", which is a column of the trials. Rename it.')
        tables.append(rows.assign(**columns))
    table = pd.concat(tables).sort_index()
    table.insert(1, "model", model.name)
    return table


def regressors(trials: Source, fits: pd.DataFrame | str | PathLike[str], models: Models | None = None) -> pd.DataFrame:
    """Each trial beside what each fitted model made of it, for the subjects that have a fit.

    `p_chosen`, `entropy`, `p_1` to `p_4` and the model's state (`value_1`, ...) are from before the choice. `utility`,
    `prediction_error`, `psi1` and `psi2` are what the outcome then caused. `models` defaults to all in `fits`.
    """
    table, parameters = read_trials(trials), read_fits(fits)
    chosen = get_models(parameters["model"].unique() if models is None else models)
    return pd.concat([_one_model(model, table, parameters) for model in chosen], ignore_index=True)


_NATS = 0.1


def refuse_other_trials(values: pd.DataFrame, fits: pd.DataFrame) -> None:
    """Refuse fits whose recorded log-likelihood is not the one that `values` (subject, model, p_chosen) add up to.

    Ids such as 1, 2, 3 match across studies, so nothing else can tell. Li et al. left each last trial unscored.
    A session that was cut short scores higher than recorded, and passes.
    """
    if "log_likelihood" not in fits or not pd.api.types.is_numeric_dtype(fits["log_likelihood"]):
        return
    if "reproducible" in fits:
        fits = fits[fits["reproducible"].eq(True)]
    keys = ["subject", "model"]
    scores = values[keys].assign(score=np.log(values["p_chosen"] + FLOOR)).groupby(keys, sort=False)["score"]
    both = fits.reindex(columns=[*keys, "log_likelihood", "trials"]).merge(scores.agg(["sum", "last", "size"]), on=keys)
    gap = both["sum"] - both["log_likelihood"]
    cut_short = (gap > 0) & ~(both["size"] >= both["trials"])
    if len(other := both[(gap.abs() > _NATS) & ((gap - both["last"]).abs() > _NATS) & ~cut_short]):
        row = other.iloc[0]
        raise InputError(
            f"The {row['model']} fit of subject {quoted(row['subject'])} has log-likelihood {row['log_likelihood']:.2f}"
            f", but scores {row['sum']:.2f} on these trials. Give the data, reading options and unrounded fits.csv "
            "of the fit, or --other-trials if they are meant to differ."
        )


DECK_NAMES = "ABCD"
_MOST_BLOCKS = 25
# Trial-wise values are wide, so they are made for this many trials at a time.
_CHUNK_TRIALS = 50_000
_COLUMNS = ["model", "first_trial", "last_trial", "deck", "subjects", "observed", "standard_error", "predicted"]


def _shares(values: pd.DataFrame, size: int) -> pd.DataFrame:
    """Each subject's observed and predicted share of each deck in each block."""
    position = values.groupby("subject", sort=False).cumcount()
    shares = {f"observed_{deck}": values["deck"] == deck for deck in range(1, 5)}
    keys = [name for name in ("group", "model", "subject") if name in values]
    blocks = values.assign(first_trial=position // size * size + 1, last_trial=position + 1, **shares).groupby(
        [*keys, "first_trial"], sort=False
    )
    means = blocks[[*shares, "p_1", "p_2", "p_3", "p_4"]].mean()
    return means.assign(last_trial=blocks["last_trial"].max()).reset_index()


def _average(shares: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    blocks = shares.groupby([*keys, "first_trial"], sort=False)
    decks = [
        blocks.agg(
            last_trial=("last_trial", "max"),
            subjects=("subject", "size"),
            observed=(f"observed_{deck}", "mean"),
            standard_error=(f"observed_{deck}", "sem"),
            predicted=(f"p_{deck}", "mean"),
        ).assign(deck=name)
        for deck, name in enumerate(DECK_NAMES, 1)
    ]
    return pd.concat(decks).reset_index()


def choices_by_block(trials: Source, fits: pd.DataFrame | str | PathLike[str]) -> pd.DataFrame:
    """For each model, block and deck, the share of choices and the mean probability that the fits gave it.

    Each prediction knows the subject's earlier trials. Subjects count equally, and `standard_error` is that of
    `observed` between them. With groups, each has its own rows, and those with no `group` are for everyone.
    """
    table, parameters = read_trials(trials), read_fits(fits)
    parameters = parameters[parameters["log_likelihood"].notna()]
    longest = int(table["subject"].value_counts().max())
    size = 20 * math.ceil(longest / (20 * _MOST_BLOCKS)) if longest >= 80 else 10
    first_rows = np.flatnonzero(~table["subject"].duplicated())
    chunks = np.repeat(first_rows // _CHUNK_TRIALS, np.diff(first_rows, append=len(table)))
    shares = [
        _shares(regressors(rows, own), size)
        for _, rows in table.groupby(chunks)
        for _, own in parameters[parameters["subject"].isin(rows["subject"].unique())].groupby("model", sort=False)
    ]
    if not shares:
        return pd.DataFrame(columns=_COLUMNS)
    people = pd.concat(shares)
    everyone = _average(people, ["model"])[_COLUMNS]
    if "group" not in people:
        return everyone
    return pd.concat([everyone, _average(people, ["group", "model"])], ignore_index=True)[["group", *_COLUMNS]]
