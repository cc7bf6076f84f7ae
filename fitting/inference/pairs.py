"""One job for each pair of a subject and a model, on cores, a cluster or a GPU."""

import hashlib
import numbers
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from amplearn.agents.choice import Model
from amplearn.core.checks import count
from amplearn.core.errors import InputError
from amplearn.core.journal import encode
from amplearn.core.parallel import Failure, Scheduler, run_tasks, task_seed
from amplearn.fitting.compiler.cache import engine_digest
from amplearn.fitting.compiler.program import Program, Session
from amplearn.fitting.likelihood import program_of, sessions_of
from amplearn.fitting.reading.long import NET_ONLY

if TYPE_CHECKING:
    from functools import partial

MAX_EFFORT = 100
# Subjects that share each launch on a GPU at an effort of 1. They take about 4 GB there.
_GPU_SUBJECTS = 640

Models: TypeAlias = str | Model | Iterable[str | Model]
Keys: TypeAlias = NDArray[np.uint64]
# Takes the model, its program, sessions, their keys, the effort and `gpu`. Gives each session a dict, or why it failed.
Job: TypeAlias = "partial[list[dict[str, Any] | str]]"


def settled_seed(seed: int | None) -> int:
    """`seed`, or a new one."""
    return int(np.random.default_rng().integers(2**32)) if seed is None else count("seed", seed, minimum=0)


def _digest(*parts: object) -> str:
    return hashlib.sha256(encode(parts).encode()).hexdigest()[:24]


def _identity(model: Model, program: Program) -> str:
    return _digest(model.describe(), model.rugged, program.source, program.data_source)


def _check(effort: float, gpu: bool, workers: int | None, scheduler: Scheduler) -> None:
    if not isinstance(effort, numbers.Real) or not 0 < effort <= MAX_EFFORT:
        raise InputError(f"effort multiplies the usual work, and must be above 0 and at most {MAX_EFFORT}: {effort}.")
    if gpu and scheduler is None:
        from amplearn.fitting.compiler.gpu import array_library

        if workers not in (None, 1):
            raise InputError("One process drives the GPU. Give the GPU or a number of workers, not both.")
        array_library()


def run_pairs(
    job: Job,
    trials: pd.DataFrame,
    models: list[Model],
    *,
    seconds: Callable[[Model], float],
    description: str,
    seed: int,
    effort: float,
    workers: int | None,
    scheduler: Scheduler,
    journal: str | Path | None,
    gpu: bool,
) -> dict[tuple[str, str], dict[str, Any] | Failure]:
    """`job`'s result for each (subject, model name). `seconds` is its rough CPU time at 100 trials and an effort of 1.

    A result is stored under a hash of all that decides it, so a journal stays good when subjects or models are added.
    """
    _check(effort, gpu, workers, scheduler)
    programs = {model.name: program_of(model, net_only=NET_ONLY in trials) for model in models}
    sessions = sessions_of(trials)
    subjects = list(sessions)
    size = max(1, int(_GPU_SUBJECTS / max(effort, 1))) if gpu else 1
    batches = [subjects[start : start + size] for start in range(0, len(subjects), size)]
    contents = [_digest(batch, [np.stack(sessions[subject]) for subject in batch]) for batch in batches]

    tasks: dict[tuple[str, str], tuple[Model, Program, list[Session], Keys, float, bool]] = {}
    pairs = {}
    for model in sorted(models, key=seconds, reverse=True):  # so that no core is left alone with a long job
        program, priors = programs[model.name], _digest(model.describe())
        identity = _identity(model, program)
        for batch, content in zip(batches, contents, strict=True):
            keys = np.array([task_seed(seed, subject, priors) for subject in batch], dtype=np.uint64)
            tasks[identity, content] = model, program, [sessions[subject] for subject in batch], keys, effort, gpu
            pairs[identity, content] = [(subject, model.name) for subject in batch]

    work = sum(map(seconds, models)) * effort * len(trials) / 100
    finished = run_tasks(
        job,
        tasks,
        seconds=max(work / len(tasks), 1e-3),
        workers=1 if gpu and scheduler is None else workers,
        scheduler=scheduler,
        journal=journal,
        context=[job.func.__name__, job.keywords, engine_digest(), seed, float(effort), gpu],
        description=description,
    )
    results: dict[tuple[str, str], dict[str, Any] | Failure] = {}
    for key, outcome in finished.items():
        for index, pair in enumerate(pairs[key]):
            result = outcome if isinstance(outcome, Failure) else outcome[index]
            results[pair] = Failure(result) if isinstance(result, str) else result
    return {(subject, model.name): results[subject, model.name] for subject in subjects for model in models}


class Resources(TypedDict, total=False):
    """How hard to search and sample, and where. See `fit`."""

    effort: float
    workers: int | None
    scheduler: Scheduler
    journal: str | Path | None
    gpu: bool
