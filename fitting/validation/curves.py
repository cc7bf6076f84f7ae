"""Free-running simulation: do the fitted models, left to choose for themselves, behave as the people did?

A likelihood predicts each choice from the real ones before it, so a model can score well just by repeating them.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from amplearn.agents.choice import Model, get_models, simulate
from amplearn.agents.choice.model import DECKS
from amplearn.core.checks import Booleans, Floats, Integers, count
from amplearn.core.errors import AmplearnError, InputError
from amplearn.core.parallel import Failure, Scheduler, run_tasks, task_seed
from amplearn.fitting.comparison.groups import by_group
from amplearn.fitting.inference.pairs import Models, settled_seed
from amplearn.fitting.reading import read_fits, read_trials
from amplearn.fitting.reading.trials import Source, people_of
from amplearn.fitting.validation.sessions import dealer, fitted_parameters

MEASURES = "deck A", "deck B", "deck C", "deck D", "good decks", "switches"
MAX_RUNS = 10_000
_SESSIONS_AT_ONCE = 2_000
_KEYS = "model", "group", "trial", "measure"


def _shares(decks: Integers, members: Booleans, block: int) -> Floats:
    """Decks (..., people, T), -1 past a session's end, to each group's shares (..., groups, blocks, measures)."""
    made = decks >= 0
    can_switch = made & (np.arange(decks.shape[-1]) > 0)
    events = [decks == deck for deck in range(DECKS)] + [decks >= 2, can_switch & (decks != np.roll(decks, 1, axis=-1))]
    starts = np.arange(0, decks.shape[-1], block)

    def tally(event: Booleans) -> Floats:
        return np.asarray(members @ np.add.reduceat(event, starts, axis=-1, dtype=np.float64))

    chances = [tally(made)] * (len(events) - 1) + [tally(can_switch)]
    with np.errstate(invalid="ignore"):  # a group whose sessions have all ended
        return np.stack([tally(event) / chance for event, chance in zip(events, chances, strict=True)], axis=-1)


def _run(
    model: Model,
    parameters: Floats,
    deal: Callable[[np.random.Generator], tuple[Floats, Floats]],
    made: Booleans,
    measure: Callable[[Integers], Floats],
    runs: int,
    seed: int,
) -> Floats:
    rng = np.random.default_rng(seed)
    gains, losses = map(np.concatenate, zip(*(deal(rng) for _ in range(runs)), strict=True))
    decks, _, _ = simulate(model, np.tile(parameters, (runs, 1)), gains, losses, trials=made.shape[1], seed=rng)
    return measure(np.where(made, decks.reshape(runs, *made.shape), -1))


def simulate_fits(
    trials: Source,
    fits: pd.DataFrame | str | Path,
    models: Models | None = None,
    *,
    runs: int = 200,
    block: int = 20,
    scheme: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    scheduler: Scheduler = None,
) -> pd.DataFrame:
    """Repeat the whole study `runs` times with each person's fit in their place, for `models` or all in `fits`.

    The result has a row for each model, group, block of trials (named by its last) and measure: the `observed` share,
    the `simulated` mean, and the range `lower` to `upper` that holds 95% of the repeats. Payoffs are those of an Iowa
    `scheme`, or else the cards that the people saw. Only people who have a fit of every model take part.
    """
    trials, fits, seed = read_trials(trials), read_fits(fits), settled_seed(seed)
    count("runs", runs, minimum=2, maximum=MAX_RUNS)
    count("block", block, minimum=2)
    fitted = {model: fitted_parameters(fits, model) for model in get_models(models or list(fits["model"].unique()))}
    for parameters in fitted.values():
        trials = trials[trials["subject"].isin(parameters.index)]
    if trials.empty:
        raise InputError("No subject of the trials has a fit of every model. Give the data that were fitted.")
    people, deal = people_of(trials), dealer(trials, scheme)
    lengths = trials.groupby("subject", sort=False).size().to_numpy()
    made = np.arange(lengths.max()) < lengths[:, None]
    observed = np.full(made.shape, -1)
    observed[made] = trials["deck"] - 1
    groups = {name: people.index.isin(rows.index) for name, rows in by_group(people)}
    measure = partial(_shares, members=np.array(list(groups.values())), block=block)
    step = max(1, _SESSIONS_AT_ONCE // len(people))
    arrays = {model: model.array(parameters.loc[people["subject"]]) for model, parameters in fitted.items()}
    tasks = {
        (model.name, first): (model, array, deal, made, measure, min(step, runs - first), task_seed(seed, first))
        for model, array in arrays.items()
        for first in range(0, runs, step)
    }
    seconds = 1e-6 * made.size * min(step, runs)
    results = run_tasks(_run, tasks, seconds=seconds, workers=workers, scheduler=scheduler, description="Simulating")
    repeats: dict[str, list[Floats]] = {model.name: [] for model in fitted}
    for (name, _), result in results.items():
        if isinstance(result, Failure):
            raise AmplearnError(f"Simulating {name} failed: {result.message}")
        repeats[name].append(result)
    shares = np.stack([np.concatenate(parts) for parts in repeats.values()], axis=1)
    ends = np.minimum(np.arange(0, lengths.max(), block) + block, lengths.max())
    index = pd.MultiIndex.from_product([list(repeats), list(groups), ends, MEASURES], names=_KEYS)
    columns = np.broadcast_arrays(measure(observed), shares.mean(axis=0), *np.quantile(shares, [0.025, 0.975], axis=0))
    table = pd.DataFrame(np.reshape(columns, (4, -1)).T, index, ["observed", "simulated", "lower", "upper"])
    table = table.dropna().reset_index()
    return table.assign(people=table["group"].map({name: members.sum() for name, members in groups.items()}))
