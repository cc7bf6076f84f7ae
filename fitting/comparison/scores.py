"""`compare`: every person's evidence, held-out score, AICc and BIC under every model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from amplearn.agents.choice import Model, get_models
from amplearn.core.parallel import Failure, Scheduler
from amplearn.fitting.comparison.groups import paired_gaps, rank_models, with_verdicts
from amplearn.fitting.inference.pairs import Models, Resources, settled_seed
from amplearn.fitting.likelihood import program_of
from amplearn.fitting.reading import read_trials
from amplearn.fitting.reading.long import NET_ONLY
from amplearn.fitting.reading.trials import Source, people_of
from amplearn.fitting.sampling import REPLICATES, Posterior, sample_posteriors
from amplearn.fitting.search import fit

_SAMPLED = ["log_evidence", "standard_error", "held_out", "held_out_error", "bias"]
_NARROW = ["log_evidence", "held_out"]
_FITTED = ["log_likelihood", "aicc", "bic"]


@dataclass(frozen=True)
class Comparison:
    """`evidence` has a row for each person and model. The tables for groups are derived from it.

    `fits` holds the parameters behind AICc and BIC, as `fit` gives them, or None without the criteria.
    """

    evidence: pd.DataFrame
    models: Sequence[Model]
    seed: int
    fits: pd.DataFrame | None = None

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The models in order, for each group and score, and whether any is the best. See `with_verdicts`."""
        return with_verdicts(rank_models(self.evidence), self.gaps, self.evidence)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """Each pair's difference, and whether it is resolved. See `paired_gaps`."""
        return paired_gaps(self.evidence, REPLICATES)

    @property
    def failures(self) -> pd.DataFrame:
        """Whose estimate failed, under which model, and why."""
        return self.evidence.loc[self.evidence["error"] != "", ["subject", "model", "error"]].reset_index(drop=True)

    @property
    def priors(self) -> pd.DataFrame:
        """Each parameter's prior: a Beta distribution stretched over the bounds, flat when both shapes are 1."""
        rows = [
            (model.name, wide.name, wide.low, wide.high, narrow.low, narrow.high, *wide.shape)
            for model in self.models
            for wide, narrow in zip(model.parameters, model.narrow().parameters, strict=True)
        ]
        columns = ["model", "parameter", "low", "high", "narrow_low", "narrow_high", "shape_a", "shape_b"]
        return pd.DataFrame(rows, columns=columns)


def _scores(result: Posterior | Failure) -> tuple[float | str, ...]:
    if isinstance(result, Failure):
        return (np.nan,) * len(_SAMPLED) + (result.message,)
    # A log evidence is too low on average. The allowance for that is what pooling the replicates has just gained.
    bias = result.log_evidence - float(result.replicates.mean())
    return result.log_evidence, result.standard_error, result.held_out, result.held_out_error, bias, ""


def _sample(trials: pd.DataFrame, models: Sequence[Model], seed: int, resources: Resources) -> pd.DataFrame:
    results = sample_posteriors(trials, models, seed=seed, **resources)
    index = pd.MultiIndex.from_tuples(results, names=["subject", "model"])
    return pd.DataFrame(map(_scores, results.values()), index, [*_SAMPLED, "error"])


def _first_error(table: pd.DataFrame, stage: str, errors: "pd.Series[str]") -> "pd.Series[str]":
    new = errors.reindex(table.index, fill_value="")
    return table["error"].where((table["error"] != "") | (new == ""), f"{stage}: " + new)


def suitable_models(trials: pd.DataFrame) -> list[str]:
    """The names of all models, less those that need gains and losses where the trials hold only net outcomes."""
    return [
        model.name
        for model in get_models(None)
        if NET_ONLY not in trials or not program_of(model, net_only=False).needs_gain_and_loss
    ]


def compare(
    trials: Source,
    models: Models | None = None,
    *,
    seed: int | None = None,
    narrow: bool = True,
    criteria: bool = True,
    effort: float = 1.0,
    workers: int | None = None,
    scheduler: Scheduler = None,
    journal: str | Path | None = None,
    gpu: bool = False,
) -> Comparison:
    """Score each person under each of `models`, by default all that the trials suit.

        log_evidence = log Z = log of the likelihood's mean over the prior
        held_out     = log Z(all trials) - log Z(first half)

    Both are in nats, and more is better. `narrow` repeats them under each model's narrow prior, and `criteria` adds
    the maximum likelihood with AICc and BIC. `effort` multiplies the work for each person. Results are kept in the
    file `journal` as they arrive, so the same call resumes. A failed estimate is NaN, with its reason in `error`.
    """
    trials, seed = read_trials(trials), settled_seed(seed)
    chosen = get_models(suitable_models(trials) if models is None else models)
    resources = Resources(effort=effort, workers=workers, scheduler=scheduler, journal=journal, gpu=gpu)
    changed = [twin for model in chosen if narrow and (twin := model.narrow()) != model]
    table = _sample(trials, chosen, seed, resources)
    if narrow:
        narrowed = table[_NARROW].copy()
        if changed:
            again = _sample(trials, changed, seed, resources)
            narrowed.loc[again.index] = again[_NARROW]
            table["error"] = _first_error(table, "narrow prior", again["error"])
        table = table.join(narrowed.add_prefix("narrow_"))
    fits = fit(trials, chosen, seed=seed, **resources) if criteria else None
    if fits is not None:
        best = fits.set_index(["subject", "model"])
        table = table.join(best[_FITTED]).assign(error=_first_error(table, "fit", best["error"]))
    table = table.reset_index()
    table["trials"] = table["subject"].map(trials["subject"].value_counts())
    table["error"] = table.pop("error")
    return Comparison(people_of(trials).merge(table, on="subject"), chosen, seed, fits)
