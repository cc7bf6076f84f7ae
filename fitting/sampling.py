"""Each person's evidence and posterior under each model, by tempered sequential Monte Carlo."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from amplearn.agents.choice import Model, get_models
from amplearn.core.checks import Floats, count
from amplearn.core.parallel import Failure, Scheduler
from amplearn.fitting.compiler.program import Program, Session
from amplearn.fitting.inference.pairs import Keys, Models, run_pairs, settled_seed
from amplearn.fitting.inference.sizes import REPLICATES, pooled, pooled_error, sampler_size, seconds
from amplearn.fitting.reading.trials import Source, read_trials

__all__ = ["REPLICATES", "Posterior", "sample_posteriors"]

MAX_DRAWS = 100_000
_USUAL_TEMPERATURES = 14
_FIRST_HALF_EFFORT = 0.35  # half the trials make a far smoother likelihood


@dataclass(frozen=True)
class Posterior:
    """One subject under one model. Z is the likelihood averaged over the prior, and all scores are in nats."""

    replicates: Floats  # log Z from each independent run
    first_half_replicates: Floats  # the same for the first trials // 2 trials, from runs of their own
    draws: Floats  # (draws, k) from the posterior, equally weighted, not in canonical form
    evaluations: int

    @property
    def log_evidence(self) -> float:
        """log Z."""
        return float(pooled(self.replicates))

    @property
    def standard_error(self) -> float:
        """The sampling error of `log_evidence`."""
        return float(pooled_error(self.replicates))

    @property
    def first_half_log_evidence(self) -> float:
        """log Z of the first half of the trials."""
        return float(pooled(self.first_half_replicates))

    @property
    def first_half_standard_error(self) -> float:
        """The sampling error of `first_half_log_evidence`."""
        return float(pooled_error(self.first_half_replicates))

    @property
    def held_out(self) -> float:
        """The log probability of the second half of the choices, given the first."""
        return self.log_evidence - self.first_half_log_evidence

    @property
    def held_out_error(self) -> float:
        """The sampling error of `held_out`."""
        return math.hypot(self.standard_error, self.first_half_standard_error)


def _sample(
    model: Model, program: Program, sessions: list[Session], keys: Keys, effort: float, gpu: bool, *, draws: int
) -> list[dict[str, Any] | str]:
    from amplearn.fitting.compiler.engine import Engine
    from amplearn.fitting.inference.smc import sample

    n = len(sessions)
    engine = Engine(model, program, [*sessions, *(session.first_half() for session in sessions)], gpu=gpu)
    whole = sample(engine, np.arange(n), keys, effort, draws)
    half = sample(engine, np.arange(n, 2 * n), ~keys, effort * _FIRST_HALF_EFFORT, 0)
    return [
        {
            "replicates": whole.log_evidence[i],
            "first_half_replicates": half.log_evidence[i],
            "draws": whole.draws[i],
            "evaluations": engine.evaluations[i] + engine.evaluations[n + i],
        }
        if np.isfinite(whole.log_evidence[i]).all() and np.isfinite(half.log_evidence[i]).all()
        else "The likelihood is no number over almost all of the prior. Change the bounds."
        for i in range(n)
    ]


def _seconds(model: Model) -> float:
    size = sampler_size(model)
    return seconds(REPLICATES * size.particles * size.moves * _USUAL_TEMPERATURES)


def sample_posteriors(
    trials: Source,
    models: Models,
    *,
    seed: int | None = None,
    effort: float = 1.0,
    draws: int = 0,
    workers: int | None = None,
    scheduler: Scheduler = None,
    journal: str | Path | None = None,
    gpu: bool = False,
) -> dict[tuple[str, str], Posterior | Failure]:
    """The `Posterior`, or the `Failure`, of each (subject, model name). The options are those of `fit`.

    `effort` multiplies the number of particles, and `draws` is how many posterior draws to keep.
    """
    results = run_pairs(
        partial(_sample, draws=count("draws", draws, minimum=0, maximum=MAX_DRAWS)),
        read_trials(trials),
        get_models(models),
        seconds=_seconds,
        description="Sampling",
        seed=settled_seed(seed),
        effort=effort,
        workers=workers,
        scheduler=scheduler,
        journal=journal,
        gpu=gpu,
    )
    return {pair: result if isinstance(result, Failure) else Posterior(**result) for pair, result in results.items()}
