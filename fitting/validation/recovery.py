"""Recovery: simulate people whose model and parameters are known, and see what the analysis gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from amplearn.agents.choice import Model, get_model, get_models
from amplearn.agents.choice.model import DECKS
from amplearn.core.checks import count
from amplearn.core.errors import InputError, look_up
from amplearn.core.parallel import task_seed
from amplearn.fitting.comparison.groups import UNRESOLVED, margin
from amplearn.fitting.comparison.scores import Comparison, compare, suitable_models
from amplearn.fitting.inference.pairs import Models, Resources, settled_seed
from amplearn.fitting.inference.summary import gather, nearest_equivalent
from amplearn.fitting.posteriors import posterior
from amplearn.fitting.reading import read_trials
from amplearn.fitting.reading.sessions import EVERYONE
from amplearn.fitting.reading.trials import Source
from amplearn.fitting.search import fit
from amplearn.fitting.validation.sessions import random_choices, shuffled_choices, simulate_people


@dataclass(frozen=True)
class ParameterRecovery:
    """`estimates` has a row for each person and free parameter: `true`, the best `fit` and the posterior's summary.

    Of a Grover learner's equivalent angles, `true` and `fit` are those nearest the posterior's centre.
    """

    model: Model
    estimates: pd.DataFrame
    failures: pd.DataFrame
    seed: int

    @property
    def summary(self) -> pd.DataFrame:
        """Correlation with the truth, bias and root-mean-square error of both estimates, and the 95% coverage."""
        rows = []
        for parameter, table in self.estimates.groupby("parameter", sort=False):
            true, row = table["true"], {"parameter": parameter}
            for estimator, estimate in (("fit", table["fit"]), ("posterior", table["mean"])):
                with np.errstate(invalid="ignore", divide="ignore"):  # a constant has no correlation
                    row[f"{estimator}_correlation"] = estimate.corr(true)
                row[f"{estimator}_bias"] = (estimate - true).mean()
                row[f"{estimator}_rmse"] = np.sqrt(((estimate - true) ** 2).mean())
            rows.append(row | {"coverage": true.between(table["lower"], table["upper"]).mean()})
        return pd.DataFrame(rows)


def recover_parameters(
    model: str | Model,
    *,
    people: int = 50,
    trials: int = 100,
    scheme: int = 1,
    fits: pd.DataFrame | str | Path | None = None,
    seed: int | None = None,
    **resources: Unpack[Resources],
) -> ParameterRecovery:
    """Fit and sample people made by `simulate_people`. `resources` are as `compare` takes them."""
    model, seed = get_model(model), settled_seed(seed)
    count("people", people, minimum=3)
    sessions, truth = simulate_people(model, people=people, trials=trials, scheme=scheme, fits=fits, seed=seed)
    sampled = posterior(sessions, model, seed=seed, pool=False, **resources)
    fitted = fit(sessions, [model], seed=seed, **resources)
    points = np.stack([table[list(model.names)].to_numpy() for table in (truth, fitted)], axis=1)
    aligned = [
        nearest_equivalent(model, pair, gather(model, sampled.samples[subject]).mean(axis=0))[:, model.free].T
        for subject, pair in zip(truth["subject"], points, strict=True)
        if subject in sampled.samples
    ]
    estimates = sampled.people.copy()
    estimates.insert(2, "true", np.concatenate(aligned)[:, 0])
    estimates.insert(3, "fit", np.concatenate(aligned)[:, 1])
    failures = pd.concat([sampled.failures, fitted.loc[fitted["error"] != "", ["subject", "error"]]], ignore_index=True)
    return ParameterRecovery(model, estimates, failures, seed)


@dataclass(frozen=True)
class ModelRecovery:
    """A comparison in which each `group` holds the people simulated from the model of that name."""

    comparison: Comparison

    def confusion(self, score: str = "log_evidence") -> pd.DataFrame:
        """The share of each simulated model's people (rows) that each model (columns) wins by `score`."""
        ranking = self.comparison.ranking
        rows = look_up("score", score, {str(name): rows for name, rows in ranking.groupby("score", sort=False)})
        shares = rows.assign(share=rows["wins"] / rows["people"]).pivot(index="group", columns="model", values="share")
        names = [model.name for model in self.comparison.models]
        return shares.reindex(index=names, columns=names).rename_axis(index="simulated")

    @property
    def winners(self) -> pd.DataFrame:
        """For each simulated model and score, the model that is `first` by the mean over its people, and the `winner`.

        There is no winner where the first place is unresolved. AICc and BIC know no such doubt.
        """
        ranking = self.comparison.ranking
        best = ranking[ranking["group"] != EVERYONE].drop_duplicates(["group", "score"], ignore_index=True)
        table = best[["group", "score", "model"]].rename(columns={"group": "simulated", "model": "first"})
        return table.assign(winner=table["first"].mask(best["verdict"] == UNRESOLVED))


def recover_models(
    models: Models,
    *,
    people: int = 50,
    trials: int = 100,
    scheme: int = 1,
    fits: pd.DataFrame | str | Path | None = None,
    seed: int | None = None,
    narrow: bool = True,
    criteria: bool = True,
    **resources: Unpack[Resources],
) -> ModelRecovery:
    """Make `people` from each model with `simulate_people`, and `compare` all the models on all of them."""
    chosen, seed = get_models(models), settled_seed(seed)
    if len(chosen) < 2:
        raise InputError("Model recovery needs two or more models.")
    groups = []
    for model in chosen:
        own_seed = task_seed(seed, model.name)
        sessions, _ = simulate_people(model, people=people, trials=trials, scheme=scheme, fits=fits, seed=own_seed)
        groups.append(sessions.assign(subject=f"{model.name} " + sessions["subject"], group=model.name))
    everyone = pd.concat(groups, ignore_index=True)
    return ModelRecovery(compare(everyone, chosen, seed=seed, narrow=narrow, criteria=criteria, **resources))


@dataclass(frozen=True)
class NoiseControl:
    """One comparison on uniformly `random` choices, and one on each person's own choices `shuffled`."""

    random: Comparison
    shuffled: Comparison

    @property
    def summary(self) -> pd.DataFrame:
        """Each score's mean `advantage` over the truth in nats a person, with its 95% interval.

        The truth is chance for random choices, and the baseline for shuffled ones, which keep deck preferences.
        """
        rows = []
        for noise, comparison in (("random", self.random), ("shuffled", self.shuffled)):
            table = comparison.evidence.set_index(["model", "subject"])
            nats = table.filter(["log_evidence", "held_out", "log_likelihood"]).join(table.filter(["aicc", "bic"]) / -2)
            if noise == "random":
                scored = pd.DataFrame(dict.fromkeys(nats, table["trials"]))
                scored["held_out"] -= table["trials"] // 2
                advantage = nats + scored * np.log(DECKS)
            else:
                advantage = nats.sub(nats.xs("baseline"), level="subject").drop("baseline", level="model")
            for model, scores in advantage.groupby("model", sort=False):
                for score, column in scores.items():
                    values = column[np.isfinite(column)]
                    mean, reach = values.mean(), margin(values.to_numpy())
                    rows.append((noise, model, score, len(values), mean, mean - reach, mean + reach))
        return pd.DataFrame(rows, columns=["noise", "model", "score", "people", "advantage", "lower", "upper"])


def noise_control(
    trials: Source,
    models: Models | None = None,
    *,
    scheme: int | None = None,
    seed: int | None = None,
    criteria: bool = True,
    **resources: Unpack[Resources],
) -> NoiseControl:
    """`compare` the models and the baseline on noise with the people, lengths and payoffs of `trials`.

    Random choices draw from an Iowa payoff `scheme`, or else from the cards that the people saw.
    """
    trials, seed = read_trials(trials), settled_seed(seed)
    chosen = get_models(suitable_models(trials) if models is None else models)
    if all(model.name != "baseline" for model in chosen):
        chosen = [*chosen, get_model("baseline")]
    rng = np.random.default_rng(seed)
    noises = random_choices(trials, scheme, rng), shuffled_choices(trials, rng)
    return NoiseControl(
        *(compare(noise, chosen, seed=seed, narrow=False, criteria=criteria, **resources) for noise in noises)
    )
