"""Learning runs over a grid of settings and seeds, gathered in one table."""

import itertools
import math
import secrets
import sys
from collections.abc import Iterable, Mapping, Sized
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from amplearn.agents.registry import name_of, options_of
from amplearn.agents.runner import Runner
from amplearn.agents.tasks.base import EpisodicTask
from amplearn.backends import Backend, get_backend
from amplearn.core.checks import count, generator
from amplearn.core.errors import InputError, look_up
from amplearn.core.parallel import Failure, Scheduler, run_tasks
from amplearn.core.progress import track
from amplearn.experiments.learning import Plan, learn

MAX_RUNS = 100_000
MAX_ROWS = 20_000_000  # of the stacked table, about 2 GB
TABLES = "summary", "curve", "episodes", "learners"
_STEPS = 50  # of an episode, as a guess at a run's size
_RUN_SETTINGS = "agent", "task", "agents", "trials", "episodes", "shots"


def _grid_values(name: str, values: Iterable[Any]) -> list[Any]:
    if name in ("seed", "backend"):
        way_out = "Give a number of seeds instead." if name == "seed" else "Run one sweep on each."
        raise InputError(f"The {name} cannot be varied. {way_out}")
    if isinstance(values, str | Mapping) or not isinstance(values, Sized) or not len(values):
        raise InputError(f"The grid needs a list of one value or more for {name}, but has {values!r}.")
    return [value.tolist() if isinstance(value, np.generic | np.ndarray) else value for value in values]


def _label(value: Any) -> Any:
    """A setting as one cell of the table. It tells settings apart, so no array in it is cut short."""
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return value if isinstance(value, str | int | float | None) else repr(value)


def _points(grid: Mapping[str, Iterable[Any]], fixed: dict[str, Any], seeds: int) -> dict[str, dict[str, Any]]:
    """The settings of each distinct point. An option is left out where neither the agent nor the task has it."""
    values = {name: _grid_values(name, given) for name, given in grid.items()}
    count("The number of runs", math.prod(map(len, values.values())) * seeds, maximum=MAX_RUNS)
    if both := sorted(values.keys() & fixed.keys()):
        raise InputError(f"{both[0]} is both varied and fixed. Give it once.")
    if missing := sorted({"agent", "task"} - values.keys() - fixed.keys()):
        raise InputError(f"Name the {missing[0]}, either in the grid or as a fixed setting.")
    points, known = {}, dict.fromkeys(_RUN_SETTINGS)
    for combination in itertools.product(*values.values()):
        settings = fixed | dict(zip(values, combination, strict=True))
        names = [*_RUN_SETTINGS, *options_of(settings["agent"], settings["task"])]
        known |= dict.fromkeys(names)
        kept = {name: value for name, value in settings.items() if name in names}
        points[repr([_label(kept.get(name)) for name in values])] = kept
    for name in [*values, *fixed]:
        look_up("option of these agents and tasks:", name, known)
    return points


def _check(settings: dict[str, Any], table: str) -> Plan:
    """Refuse what would fail, without running a trial."""
    plan = Plan.of(**{name: value for name, value in settings.items() if name != "shots"})
    plan.agent.reset(plan.task.spaces, plan.agents, Runner(shots=settings.get("shots")))
    if table == "episodes" and not isinstance(plan.task, EpisodicTask):
        raise InputError(f"The {name_of(plan.task)} task has no episodes. Choose the curve table instead.")
    return plan


def _run(settings: dict[str, Any], seed: int, backend: Backend, table: str) -> dict[str, Any]:
    learning = learn(**settings, backend=backend, seed=generator(seed))
    rows: pd.DataFrame = getattr(learning, table)
    if (check := learning.check) is not None:
        rows = rows.assign(policy_error=check.policy_error, check_p_value=check.p_value if check.ideal else np.nan)
    return {str(name): column.to_numpy() for name, column in rows.items()}


def _trials(plan: Plan) -> int:
    return plan.trials if plan.episodes is None else _STEPS * plan.episodes


def _rows(plan: Plan, table: str) -> int:
    episodes = plan.episodes or plan.trials // _STEPS
    return {"summary": 1, "curve": _trials(plan), "episodes": episodes, "learners": plan.agents}[table]


def _seconds(plan: Plan, backend: Backend) -> float:
    return _trials(plan) * (2e-4 + plan.agents * (2e-6 if backend.name == "reference" else 2e-4))


def sweep(
    grid: Mapping[str, Iterable[Any]],
    /,
    *,
    seeds: int = 1,
    seed: int | None = None,
    table: str = "summary",
    backend: str | Backend = "reference",
    workers: int | None = None,
    scheduler: Scheduler = None,
    journal: str | Path | None = None,
    **fixed: Any,
) -> pd.DataFrame:
    """Call `learn` for every combination of the grid's values and every seed, and stack the results.

    Parameters
    ----------
    grid
        Values to try, for any argument of `learn` but the backend and the seed. An option applies to the agents and
        tasks that have it, and its cell is empty for the others.
    seeds, seed
        Each setting runs with `seed`, `seed` + 1 and so on, `seeds` in all. A row is what `learn` gives for its seed.
    table
        Which of the tables of `learn` to stack: summary, curve, episodes or learners.
    backend
        A device is asked to approve the whole sweep first, and then runs it from this process.
    workers, scheduler, journal
        Local processes or a Dask cluster, and a file from which an interrupted sweep of built-in agents and tasks
        resumes.
    **fixed
        The arguments of `learn` that stay the same.

    Returns
    -------
    The varied settings, `seed`, the table's columns, and `error`, which says why a run failed and is otherwise empty.
    Where circuits ran, the cross-check adds their mean `policy_error` and, without noise, its `check_p_value`.

    Examples
    --------
    >>> table = sweep({"damping": [0.1, 0.5]}, agent="classical", task="invasion", seed=1)
    >>> table["efficiency"].round(1).tolist()
    [0.8, 0.6]
    """
    look_up("table", table, dict.fromkeys(TABLES))
    points = _points(grid, fixed, count("seeds", seeds))
    backend = get_backend(backend)
    seconds, described, rows = [], [], 0
    for settings in points.values():
        plan = _check(settings, table)
        if not all(type(part).__module__.startswith("amplearn.") for part in (plan.agent, plan.task)):
            journal = None  # a user's code may have changed since its results were stored
        rows += seeds * _rows(plan, table)
        count(f"The number of rows in the {table} table", rows, maximum=MAX_ROWS)
        seconds.append(_seconds(plan, backend))
        described.append(_label((plan.settings(), settings.get("shots"))))
    stored = backend.seeded(None if seed is None else count("seed", seed, minimum=0))
    first = stored if isinstance(stored, int) else secrets.randbits(32)
    runs = {(point, seed): (points[point], seed) for point in points for seed in range(first, first + seeds)}
    results: Mapping[tuple[str, int], dict[str, Any] | Failure]
    # Only a simulator can be copied to a worker: a device's budget and ledger have to stay in one place.
    if backend.name.partition(":")[0] not in ("reference", "aer"):
        backend.rehearse(lambda stand_in: [_run(*run, stand_in, table) for run in runs.values()])
        results = {key: _run(*run, backend, table) for key, run in track(runs.items(), "Sweeping")}
    else:
        results = run_tasks(
            _run,
            {key: (*run, backend, table) for key, run in runs.items()},
            seconds=float(np.mean(seconds)),
            workers=workers,
            scheduler=scheduler,
            journal=journal,
            context=["sweep", described, table, joblib.hash(backend)],
            description="Sweeping",
        )
    return _stack(list(grid), runs, results)


def _stack(
    varied: list[str],
    runs: Mapping[tuple[str, int], tuple[dict[str, Any], int]],
    results: Mapping[tuple[str, int], dict[str, Any] | Failure],
) -> pd.DataFrame:
    scores = [pd.DataFrame(index=[0]) if isinstance(rows, Failure) else pd.DataFrame(rows) for rows in results.values()]
    settings = pd.DataFrame(
        [{name: _label(run.get(name)) for name in varied} | {"seed": seed} for run, seed in runs.values()]
    )
    errors = np.array([rows.message if isinstance(rows, Failure) else "" for rows in results.values()])
    run = np.repeat(np.arange(len(scores)), [len(rows) for rows in scores])
    stacked = pd.concat(scores, ignore_index=True).assign(error=errors[run])
    return settings.iloc[run].reset_index(drop=True).join(stacked)
