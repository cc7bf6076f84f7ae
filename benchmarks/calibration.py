"""How far the comparison's numbers can be trusted: the statistical checks that are too slow for the tests.

`python -m benchmarks.calibration` runs them all at a small size, in about a quarter of a CPU hour.
`--help` says how to choose one and enlarge it.
"""

import os
import time
from functools import partial
from pathlib import Path
from typing import Literal

import cyclopts
import numpy as np
import pandas as pd
from scipy import special

from amplearn.agents.choice import get_model, model_names
from amplearn.core.parallel import run_tasks
from amplearn.fitting import compare, log_likelihood, posterior, read_trials, simulate_people
from amplearn.fitting.validation.sessions import play

SEEDS = 8


def sessions(people: int) -> pd.DataFrame:
    """Sessions of 100 trials: real people spread over the pool, or simulated ones without the public data."""
    if "AMPLEARN_DATA" not in os.environ:
        return simulate_people(get_model("vpp-decay-tic").narrow(), people=people, seed=0)[0]
    pool = read_trials(Path(os.environ["AMPLEARN_DATA"], "li2020", "pool.csv"))
    subjects = pool["subject"].unique()
    return pool[pool["subject"].isin(subjects[5 :: len(subjects) // people][:people])]


def _evidence(trials: pd.DataFrame, models: list[str], **options: object) -> pd.DataFrame:
    return compare(trials, models, narrow=False, criteria=False, **options).evidence.set_index(["model", "subject"])


def dirichlet_evidence(session: pd.DataFrame) -> float:
    """The baseline's log evidence, 3! n_1! ... n_4! / (T + 3)!."""
    counts = np.bincount(session["deck"], minlength=5)[1:]
    return special.gammaln(4) + special.gammaln(counts + 1).sum() - special.gammaln(len(session) + 4)


def quadrature_evidence(name: str, session: pd.DataFrame, nodes: int = 96) -> float:
    """A three-parameter model's log evidence by Gauss-Legendre quadrature, whose nodes crowd at the bounds."""
    model, (points, weights) = get_model(name), special.roots_legendre(nodes)
    grid = np.stack(np.meshgrid(*[(points + 1) / 2] * 3, indexing="ij"), axis=-1)
    scores = log_likelihood(model, session, model.lower + (model.upper - model.lower) * grid)
    return special.logsumexp(scores, b=np.einsum("i,j,k", *[weights / 2] * 3))


def exact(people: int) -> pd.DataFrame:
    """The sampler's error in nats against a closed form and against quadrature."""
    trials = sessions(people)
    truths = {"baseline": dirichlet_evidence, "evl-decay-tic": lambda rows: quadrature_evidence("evl-decay-tic", rows)}
    found = _evidence(trials, list(truths), seed=0)["log_evidence"]
    errors = pd.DataFrame({name: found[name] - trials.groupby("subject").apply(truths[name]) for name in truths})
    return pd.DataFrame({"mean_error": errors.mean(), "largest_error": errors.abs().max()}).reset_index(names="model")


def spread(people: int, gpu: bool = False) -> pd.DataFrame:
    """The spread between seeds and the drift at eight times the effort, beside what `compare` reports of both."""
    trials = sessions(people)
    runs = pd.concat(_evidence(trials, model_names(), seed=seed, gpu=gpu) for seed in range(SEEDS)).select_dtypes(
        "number"
    )
    pairs = runs.groupby(["model", "subject"], sort=False)
    drift = (
        _evidence(trials, model_names(), seed=SEEDS, effort=8, gpu=gpu)["log_evidence"] - pairs["log_evidence"].mean()
    )

    def mean(values: pd.Series) -> pd.Series:
        return values.groupby("model", sort=False).mean()

    columns = {
        "mean_spread": mean(pairs["log_evidence"].std()),
        "rms_spread": mean(pairs["log_evidence"].var()) ** 0.5,
        "over_0.4": mean(pairs["log_evidence"].std() > 0.4),
        "standard_error": mean(runs["standard_error"] ** 2) ** 0.5,
        "held_out_spread": mean(pairs["held_out"].var()) ** 0.5,
        "drift": mean(drift),
        "drift_error": drift.groupby("model", sort=False).sem(),
        "bias": mean(runs["bias"]),
    }
    return pd.DataFrame(columns).reset_index()


def seconds(people: int) -> pd.DataFrame:
    """CPU seconds of one core for one person's evidence and held-out score."""
    trials, rows = sessions(people), []
    for name in model_names():
        _evidence(trials.head(10), [name], seed=0, effort=0.1, workers=1)
        began = time.process_time()
        _evidence(trials, [name], seed=0, workers=1)
        rows.append((name, (time.process_time() - began) / people))
    return pd.DataFrame(rows, columns=["model", "seconds"])


def two_group_study(name: str, seed: int, people: int = 20, effort: float = 1.0) -> dict[str, list]:
    """Simulate two groups from populations that are not drawn from the hyperprior, and estimate them again."""
    model, rng = get_model(name).narrow(), np.random.default_rng(seed)
    k, width = len(model.names), model.upper - model.lower
    centre, scale = rng.uniform(-1, 1, (2, 1, k)), rng.uniform(0.2, 0.8, (2, 1, k))
    parameters = model.lower + width * special.ndtr(rng.normal(centre, scale, (2, people, k)))
    truth = pd.DataFrame(model.lower + width * special.ndtr(centre / np.hypot(1, scale))[:, 0], ["a", "b"], model.names)
    trials = play(model, np.concatenate(parameters), trials=100, seed=rng)
    trials["group"] = np.where(trials["subject"].astype(int) <= people, "a", "b")
    hierarchy = posterior(trials, model, seed=seed, effort=effort, workers=1).hierarchy
    means, differences = hierarchy.groups.assign(of="mean"), hierarchy.differences.assign(of="difference")
    means["true"] = [truth.loc[pair] for pair in zip(means["group"], means["parameter"], strict=True)]
    differences["true"] = differences["parameter"].map(truth.loc["a"] - truth.loc["b"])
    table = pd.concat([means, differences]).assign(model=name)
    table["width"] = table["parameter"].map(dict(zip(model.names, width, strict=True)))
    return table[["model", "of", "true", "mean", "lower", "upper", "r_hat", "width"]].to_dict("list")


def coverage(studies: int) -> pd.DataFrame:
    """How often 95% intervals hold the true group mean and difference. Errors are shares of the parameter's range."""
    counts = {"qspp": studies // 4, "orl": studies // 2, "pvl-delta-tic": studies}
    tasks = {(name, seed): (name, seed) for name, count in counts.items() for seed in range(count)}
    table = pd.concat(map(pd.DataFrame, run_tasks(two_group_study, tasks, seconds=20).values()))
    table["covered"] = table["true"].between(table["lower"], table["upper"])
    table["error"] = (table["mean"] - table["true"]).abs() / table["width"]
    columns = {"intervals": ("covered", "size"), "coverage": ("covered", "mean"), "error": ("error", "mean")}
    return table.groupby(["model", "of"], sort=False).agg(**columns, r_hat=("r_hat", "max")).reset_index()


CHECKS = {check.__name__: check for check in (exact, spread, seconds, coverage)}


def run() -> pd.DataFrame:
    """Every check at a small size, a row for each number."""
    tables = {name: check(4) for name, check in CHECKS.items()}
    long = {name: table.melt(table.columns.intersection(["model", "of"])) for name, table in tables.items()}
    return pd.concat(long, names=["check"]).reset_index("check").reset_index(drop=True)


def main(check: Literal["exact", "spread", "seconds", "coverage"] | None = None, size: int = 4, gpu: bool = False):
    """Print one check for `size` people or studies, or all of them. `gpu` serves spread alone."""
    checks = CHECKS | {"spread": partial(spread, gpu=gpu)}
    print((checks[check](size) if check else run()).round(3).to_string(index=False))


if __name__ == "__main__":
    cyclopts.run(main)
