"""From each person's scores to results for everyone and for each group: ranks, frequencies and paired gaps.

The functions take a table like `evidence.csv`, and use whichever scores it holds.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import integrate, special

from amplearn.core.checks import Floats, reals
from amplearn.core.errors import InputError
from amplearn.fitting.reading.sessions import EVERYONE

# Each score, and the factor that turns it into nats where more is better.
SCORES = {"log_evidence": 1, "held_out": 1, "narrow_log_evidence": 1, "narrow_held_out": 1, "aicc": -0.5, "bic": -0.5}
SAMPLING_ERRORS = {"log_evidence": "standard_error", "held_out": "held_out_error"}
_RANKING = "group score rank model people mean behind wins frequency exceedance protected_exceedance".split()  # noqa: SIM905
_GAPS = "group score model against people gap lower upper bias sway verdict".split()  # noqa: SIM905


def by_group(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Everyone, then each group if there are several."""
    yield EVERYONE, table
    if "group" in table and table["group"].nunique() > 1:
        yield from ((str(name), rows) for name, rows in table.groupby("group", sort=False))


def paired_scores(evidence: pd.DataFrame, score: str) -> pd.DataFrame:
    """People by models. Means must be over the same people, so whoever lacks a model's score is left out."""
    scores = evidence.pivot(index="subject", columns="model", values=score).reindex(columns=evidence["model"].unique())
    return scores.replace([np.inf, -np.inf], np.nan).dropna(axis=1, how="all").dropna()


def _rank(scores: pd.DataFrame, factor: float) -> pd.DataFrame:
    nats = scores * factor
    table = select_models(nats).assign(
        rank=nats.mean().rank(ascending=False, method="min").astype(int),
        people=len(scores),
        mean=scores.mean(),
        behind=nats.mean().max() - nats.mean(),
        wins=nats.idxmax(axis=1).value_counts().reindex(scores.columns, fill_value=0),
    )
    return table.sort_values("behind").reset_index()


def rank_models(evidence: pd.DataFrame) -> pd.DataFrame:
    """A row for each group, score and model, best first.

    `mean` is the score a person, `behind` the distance to the best mean in nats, and `wins` the number of people
    whom the model suits best. The last three columns are those of `select_models`.
    """
    tables = [
        _rank(scores, factor).assign(group=group, score=score)
        for group, rows in by_group(evidence)
        for score, factor in SCORES.items()
        if score in rows and not (scores := paired_scores(rows, score)).empty
    ]
    return pd.concat(tables, ignore_index=True)[_RANKING] if tables else pd.DataFrame(columns=_RANKING)


def margin(values: Floats) -> float:
    """Half the width of the 95% t interval for the mean of independent values. NaN for fewer than two."""
    if len(values) < 2:
        return np.nan
    return float(special.stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values)))


def _verdict(gap: float, error: float, bias: float, sway: float) -> str:
    doubts = {"sampling error": error, "estimator's bias": bias, "prior's sway": sway}
    for name, allowance in zip(doubts, np.nancumsum(list(doubts.values())), strict=True):
        if gap <= allowance:
            return f"unresolved: {name}"
    return "resolved under these priors" if np.isnan(sway) else "resolved"


def _gaps(evidence: pd.DataFrame, score: str, replicates: int) -> Iterator[tuple[object, ...]]:
    scores = paired_scores(evidence, score)
    people = len(scores)
    if not people:
        return
    rows = evidence[evidence["subject"].isin(scores.index)]
    means = rows.select_dtypes("number").groupby(rows["model"]).mean().to_dict("index")
    variance = (rows[SAMPLING_ERRORS[score]] ** 2).groupby(rows["model"]).mean().to_dict()
    values = {model: scores[model].to_numpy() for model in scores.mean().sort_values(ascending=False).index}
    reach = special.stdtrit(people * (replicates - 1), 0.975)
    for ahead, behind in itertools.combinations(values, 2):
        paired = values[ahead] - values[behind]
        gap = paired.mean()
        # The scatter between people includes the sampler's, but few people can understate it and one has none.
        error = np.fmax(margin(paired), reach * np.sqrt((variance[ahead] + variance[behind]) / people))
        bias = max(means[ahead]["bias"], means[behind]["bias"])
        gained = [means[model].get(f"narrow_{score}", np.nan) - means[model][score] for model in (ahead, behind)]
        sway = np.maximum(-gained[0], 0) + np.maximum(gained[1], 0)
        yield ahead, behind, people, gap, gap - error, gap + error, bias, sway, _verdict(gap, error, bias, sway)


def paired_gaps(evidence: pd.DataFrame, replicates: int) -> pd.DataFrame:
    """A row for each group, score and pair of models: by how many nats a person `model` is ahead of `against`.

    `lower` and `upper` bound the 95% interval. `bias` is the larger of the two models' allowances for the estimator.
    `sway` is the most that the gap loses when either model or both take the narrow prior. A gap is resolved when it
    exceeds the three together; otherwise the `verdict` names the one that, added in this order, used it up.
    """
    rows = [
        (group, score, *gap)
        for group, members in by_group(evidence)
        for score in SAMPLING_ERRORS
        for gap in _gaps(members, score, replicates)
    ]
    return pd.DataFrame(rows, columns=_GAPS)


UNRESOLVED = "unresolved"
# The protected exceedance at which a model is called the most frequent.
CERTAIN = 0.95


def _mean_verdicts(models: "pd.Series[str]", gaps: pd.DataFrame, best: str) -> NDArray[np.str_]:
    from_first = gaps[gaps["model"] == gaps["model"].iloc[0]]
    beaten = models.isin(from_first.loc[~from_first["verdict"].str.startswith(UNRESOLVED), "against"])
    return np.where(beaten, "beaten", best if (~beaten).sum() == 1 else UNRESOLVED)


def _worst_exceedance(evidence: pd.DataFrame, score: str, model: str) -> float:
    stated = paired_scores(evidence, score)
    narrow, bias = (
        paired_scores(evidence, name).reindex_like(stated) if name in evidence else stated * np.nan
        for name in (f"narrow_{score}", "bias")
    )
    priors = stated, narrow.fillna(stated)
    tables = ((rivals + bias).assign(**{model: own[model]}) for own, rivals in itertools.product(priors, repeat=2))
    return min(float(select_models(table)["protected_exceedance"][model]) for table in tables)


def with_verdicts(ranking: pd.DataFrame, gaps: pd.DataFrame, evidence: pd.DataFrame) -> pd.DataFrame:
    """Add to `rank_models`' table what its order and its frequencies allow one to say. AICc and BIC get nothing.

    A model's `verdict` is "beaten" if the first leads it by a resolved gap. The first is "best" if all others are
    beaten, and otherwise it and those are "unresolved". That spans both sets of priors, so narrow rows repeat it.

    The model with the highest frequency gets its `worst_exceedance`: the least protected exceedance when it, its
    rivals or all take the narrow prior, and the rivals get their bias back. From 0.95 its `frequency_verdict` is
    "most frequent".
    """
    table = ranking.assign(verdict="", worst_exceedance=np.nan, frequency_verdict="")
    proviso = "" if "narrow_log_evidence" in evidence else " under these priors"
    people, pairs = dict(by_group(evidence)), dict(iter(gaps.groupby(["group", "score"])))
    for (group, score), rows in ranking.groupby(["group", "score"]):
        if (own := pairs.get((group, str(score).removeprefix("narrow_")))) is None:
            continue
        table.loc[rows.index, "verdict"] = _mean_verdicts(rows["model"], own, f"best{proviso}")
        if score in SAMPLING_ERRORS:
            first = rows.index[int(rows["frequency"].argmax())]
            worst = _worst_exceedance(people[str(group)], str(score), rows["model"][first])
            table.loc[first, "worst_exceedance"] = worst
            table.loc[first, "frequency_verdict"] = f"most frequent{proviso}" if worst >= CERTAIN else UNRESOLVED
    return table


# Random-effects model selection (Stephan et al. 2009), with protected exceedance (Rigoux et al. 2014).
#
# Each person follows one model, drawn with the population's frequencies r ~ Dirichlet(1, ..., 1).


_TOLERANCE, _MAX_ITERATIONS = 1e-8, 10_000


def _posterior_counts(log_evidence: Floats) -> Floats:
    """The variational posterior of r is Dirichlet(counts)."""
    evidence = special.softmax(log_evidence, axis=1)
    counts = np.ones(evidence.shape[1])
    for _ in range(_MAX_ITERATIONS):
        weights = np.exp(special.digamma(counts))
        previous, counts = counts, 1 + weights * ((1 / (evidence @ weights)) @ evidence)
        if np.abs(counts - previous).max() < _TOLERANCE * len(evidence):
            break
    return counts


def exceedance(counts: Floats) -> Floats:
    """The chance that each entry of a Dirichlet(counts) vector is the largest.

    The entries are independent Gamma(counts) variables up to a common factor, which leaves one integral.
    """
    tail = 1e-12
    # In sqrt(x) all the gamma densities have the same width, so one grid resolves them.
    ends = np.sqrt([special.gammaincinv(counts.max(), tail), special.gammainccinv(counts.max(), tail)])
    x = np.linspace(ends[0], ends[1], 1025)[:, None] ** 2
    below = special.gammainc(counts, x)
    density = np.exp((counts - 1) * np.log(x) - x - special.gammaln(counts))
    others_below = below.prod(axis=1, keepdims=True) / below
    chance: Floats = integrate.simpson(density * others_below, x=x[:, 0], axis=0)
    return chance / float(chance.sum())


def _omnibus_risk(log_evidence: Floats, counts: Floats) -> float:
    """The posterior chance that all models are equally frequent, from the two hypotheses' free energies."""
    models = len(counts)
    log_frequency = special.digamma(counts) - special.digamma(counts.sum())
    divergence = (
        special.gammaln(counts.sum())
        - special.gammaln(counts).sum()
        - special.gammaln(models)
        + (counts - 1) @ log_frequency
    )
    unequal = special.logsumexp(log_evidence + log_frequency, axis=1).sum() - divergence
    equal = special.logsumexp(log_evidence - np.log(models), axis=1).sum()
    return float(special.expit(equal - unequal))


def select_models(log_evidence: pd.DataFrame) -> pd.DataFrame:
    """How common each model is among the people, from a table of log evidence with a row a person, a column a model.

    The result has a row a model: its expected `frequency`, the chance `exceedance` that it is the most frequent, and
    `protected_exceedance`, which allows for all models being equally frequent. For a criterion, pass -BIC / 2.

    >>> select_models(pd.DataFrame({"a": [-10, -10, -10], "b": [-90, -90, -90]})).round(2).reset_index()
      model  frequency  exceedance  protected_exceedance
    0     a        0.8        0.94                  0.79
    1     b        0.2        0.06                  0.21
    """
    log_evidence = pd.DataFrame(log_evidence)
    if log_evidence.empty:
        raise InputError("log_evidence is empty. Give a row for each person and a column for each model.")
    values = reals("log_evidence", log_evidence)
    counts = _posterior_counts(values)
    largest, risk = exceedance(counts), _omnibus_risk(values, counts)
    return pd.DataFrame(
        {
            "frequency": counts / counts.sum(),
            "exceedance": largest,
            "protected_exceedance": (1 - risk) * largest + risk / len(counts),
        },
        index=log_evidence.columns.rename("model"),
    )
