"""The hierarchical sampler: simulation-based calibration, coverage, and values and speed against Stan.

`python -m benchmarks.calibration --help` lists the checks.
"""

import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
from scipy import special, stats

from amplearn.agents.choice import get_model
from amplearn.core.parallel import run_tasks
from amplearn.fitting import Likelihood, posterior
from amplearn.fitting.inference.population import Scale, get_hyperpriors
from amplearn.fitting.inference.summary import diagnose
from amplearn.fitting.validation.sessions import play
from benchmarks.evidence import sessions

# The model, the people, each one's sessions, their trials, and the studies as a share of those asked for.
DESIGNS = {
    "classical": ("pvl-delta-tic", 6, 1, 50, 1.0),
    "paired": ("evl-decay-tic", 6, 2, 50, 0.5),
    "quantum": ("qsl", 4, 1, 12, 0.25),
}
GRID = special.ndtri(np.arange(0.5, 2000) / 2000)[:, None, None]


def ranks(design: str, seed: int) -> list[list]:
    """Simulate a study from the hyperprior. Return the share of the posterior that lies below each true value."""
    name, people, occasions, length, _ = DESIGNS[design]
    model, rng = get_model(name).narrow(), np.random.default_rng(seed)
    pooled = ~np.isin(model.names, list(model.periods))

    def theta(z):
        return model.lower + (model.upper - model.lower) * special.ndtr(z)

    mean, spread = rng.normal(size=(2, occasions, len(pooled)))
    mean, spread = mean * pooled, np.where(pooled, np.abs(spread), 1)
    between = np.abs(rng.normal(size=len(pooled))) * (occasions > 1)
    z = rng.normal(mean[:, None], spread[:, None], (occasions, people, len(pooled)))
    parameters = np.concatenate(theta(z + between * rng.normal(size=(people, len(pooled)))))
    trials = play(model, parameters, trials=length, seed=rng)
    occasion, person = np.divmod(trials["subject"].astype(int) - 1, people)
    trials = trials.assign(group=occasion.astype(str), split_from=person.astype(str))
    found = posterior(trials, model, seed=seed, effort=0.25, draws=200, workers=1).hierarchy

    population = theta(mean + np.hypot(spread, between) * GRID)[..., pooled]
    true_mean, true_sd = population.mean(axis=0), population.std(axis=0)
    # A sampler that ignored the choices would pass on parameters alone, but not on their likelihood.
    score = Likelihood(model, trials)
    below = {
        "mean": found.mean[0] < true_mean[0],
        "sd": found.sd[0] < true_sd[0],
        "log-likelihood": score(np.stack(list(found.samples.values()))).sum(axis=0) < score(parameters[:, None]).sum(),
    }
    below["log-likelihood"] = below["log-likelihood"][None, :, None]
    if occasions > 1:
        below["difference"] = found.mean[0] - found.mean[1] < true_mean[0] - true_mean[1]
    converged = bool(found.populations["converged"].all())
    return [[design, of, rank, converged] for of, flags in below.items() for rank in flags.mean(axis=(0, 1))]


def sbc(studies: int = 100, workers: int | None = None) -> pd.DataFrame:
    """Simulation-based calibration: true values must rank uniformly in their posteriors. Unconverged studies count."""
    tasks = {
        (name, seed): (name, seed) for name, (*_, share) in DESIGNS.items() for seed in range(int(share * studies))
    }
    rows = [row for study in run_tasks(ranks, tasks, workers=workers).values() for row in study]
    groups = pd.DataFrame(rows, columns=["design", "of", "rank", "converged"]).groupby(["design", "of"], sort=False)
    table = groups["rank"].agg(
        ranks="size",
        mean_rank="mean",
        central_50=lambda rank: rank.between(0.25, 0.75).mean(),
        central_95=lambda rank: rank.between(0.025, 0.975).mean(),
        uniform_p=lambda rank: stats.kstest(rank, "uniform").pvalue,
    )
    return table.join(groups["converged"].mean()).reset_index()


def two_group_study(name: str, seed: int, people: int = 20) -> dict[str, list]:
    """Simulate two groups from populations that are not drawn from the hyperprior, and estimate them again."""
    model, rng = get_model(name).narrow(), np.random.default_rng(seed)
    k, width = len(model.names), model.upper - model.lower
    centre, scale = rng.uniform(-1, 1, (2, 1, k)), rng.uniform(0.2, 0.8, (2, 1, k))
    parameters = model.lower + width * special.ndtr(rng.normal(centre, scale, (2, people, k)))
    truth = pd.DataFrame(model.lower + width * special.ndtr(centre / np.hypot(1, scale))[:, 0], ["a", "b"], model.names)
    trials = play(model, np.concatenate(parameters), trials=100, seed=rng)
    trials["group"] = np.where(trials["subject"].astype(int) <= people, "a", "b")
    hierarchy = posterior(trials, model, seed=seed, workers=1).hierarchy
    means, differences = hierarchy.groups.assign(of="mean"), hierarchy.differences.assign(of="difference")
    means["true"] = [truth.loc[pair] for pair in zip(means["group"], means["parameter"], strict=True)]
    differences["true"] = differences["parameter"].map(truth.loc["a"] - truth.loc["b"])
    table = pd.concat([means, differences]).assign(model=name)
    table["width"] = table["parameter"].map(dict(zip(model.names, width, strict=True)))
    return table[["model", "of", "true", "mean", "lower", "upper", "converged", "width"]].to_dict("list")


def coverage(studies: int = 20, workers: int | None = None) -> pd.DataFrame:
    """How often 95% intervals hold the true group mean and difference. Errors are shares of the parameter's range."""
    counts = {"orl": studies // 2, "pvl-delta-tic": studies}
    tasks = {(name, seed): (name, seed) for name, count in counts.items() for seed in range(count)}
    table = pd.concat(map(pd.DataFrame, run_tasks(two_group_study, tasks, seconds=10, workers=workers).values()))
    table["covered"] = table["true"].between(table["lower"], table["upper"])
    table["error"] = (table["mean"] - table["true"]).abs() / table["width"]
    columns = {"intervals": ("covered", "size"), "coverage": ("covered", "mean"), "error": ("error", "mean")}
    return table.groupby(["model", "of"], sort=False).agg(**columns, converged=("converged", "mean")).reset_index()


def _stan(program: Path, scale: Scale, trials: pd.DataFrame, hbayesdm: bool, draws: int) -> tuple[pd.DataFrame, float]:
    """One chain's draws after 300 of warm-up, and its CPU seconds."""
    model, people = scale.model, trials["subject"].nunique()
    data = {
        "people": people,
        "trials": len(trials) // people,
        "k": len(model.names),
        "decays": int("decay" in model.name),
        "approximate": int(hbayesdm),  # hBayesDM takes Stan's Phi_approx for the normal distribution function
        "deck": trials["deck"].to_numpy().reshape(people, -1).tolist(),
        "net": ((trials["gain"] - trials["loss"]) / 100).to_numpy().reshape(people, -1).tolist(),
        "low": model.lower.tolist(),
        "high": model.upper.tolist(),
        "spread_scale": scale.spread_scale.ravel().tolist(),
        "bounded": (1 - scale.cauchy.ravel()).tolist(),
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data.json").write_text(json.dumps(data))
        options = f"sample num_warmup=300 num_samples={draws} data file=data.json random seed=1 init=0.5"
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([program.resolve(), *options.split()], cwd=folder, check=True, capture_output=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        return pd.read_csv(Path(folder, "output.csv"), comment="#"), seconds


def stan(
    program: Path,
    models: tuple[str, ...] = ("pvl-delta-tic", "pvl-decay-tic", "vpp-delta-tic", "orl"),
    hyperpriors: str = "hbayesdm",
    people: int = 5,
    draws: int = 1000,
) -> pd.DataFrame:
    """Values and speed against Stan's NUTS, for the groups' means, medians and deviations.

    A gap is in posterior SDs, and a z in Monte Carlo errors of the two. A rate is the least effective sample size for
    a CPU second. amplearn's time includes its unpooled step, and neither side's includes compiling.

    Parameters
    ----------
    program
        benchmarks/baselines/hierarchy.stan, compiled by CmdStan with STANCFLAGS=--O1 STAN_NO_RANGE_CHECKS=true.
    """
    trials, rows = sessions(people), []
    for model in map(get_model, models):
        posterior(trials.head(10), model, seed=0, effort=0.1, workers=1)
        began = time.process_time()
        found = posterior(trials, model, seed=0, hyperpriors=hyperpriors, workers=1).hierarchy
        seconds, scale = time.process_time() - began, Scale(model, get_hyperpriors(model, hyperpriors))
        chain, stan_seconds = _stan(program, scale, trials, hyperpriors == "hbayesdm", draws)
        centre, spread = (chain.filter(like=name).to_numpy().T for name in ("centre", "spread"))
        theirs = np.stack([scale.statistics(j, centre[j], spread[j]) for j in scale.pooled], axis=1)[:, :, None]
        ours = np.moveaxis(np.concatenate([found.mean, found.median, found.sd]), -1, 1)
        own, peer = diagnose(ours), diagnose(theirs)
        gaps = np.abs(ours.mean(axis=(2, 3)) - theirs.mean(axis=(2, 3)))
        rate, stan_rate = own["ess_bulk"].min() / seconds, peer["ess_bulk"].min() / stan_seconds
        rows.append(
            {
                "model": model.name,
                "mean_gap": (gaps / ours.std(axis=(2, 3))).mean(),
                "largest_gap": (gaps / ours.std(axis=(2, 3))).max(),
                "largest_z": (gaps / np.hypot(own["mcse"], peer["mcse"])).max(),
                "seconds": seconds,
                "stan_seconds": stan_seconds,
                "divergences": chain["divergent__"].sum(),
                "rate": rate,
                "stan_rate": stan_rate,
                "ratio": rate / stan_rate,
            }
        )
    return pd.DataFrame(rows)


def run() -> pd.DataFrame:
    """Simulation-based calibration."""
    return sbc()


if __name__ == "__main__":
    app = cyclopts.App(result_action=lambda table: table is None or print(table.round(3).to_string(index=False)))
    for check in sbc, coverage, stan:
        app.command(check)
    app()
