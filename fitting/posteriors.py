"""`posterior`: each person's parameters with their uncertainty, alone and partially pooled."""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from amplearn.agents.choice import Model, get_model
from amplearn.core.checks import Floats, count
from amplearn.core.errors import AmplearnError, InputError
from amplearn.core.parallel import Failure, Scheduler
from amplearn.fitting.inference.hierarchy import Hierarchy, pooled_parameters, sample_hierarchy
from amplearn.fitting.inference.pairs import Resources, settled_seed
from amplearn.fitting.inference.summary import gather, summarise_people
from amplearn.fitting.reading import read_trials
from amplearn.fitting.reading.sessions import EVERYONE
from amplearn.fitting.reading.trials import Source, people_of
from amplearn.fitting.sampling import sample_posteriors

if TYPE_CHECKING:
    from arviz import InferenceData

MIN_DRAWS = 200
MAX_TOTAL_DRAWS = 10_000_000


@dataclass(frozen=True)
class Posteriors:
    """`people` summarises each person's own posterior, whose draws (n, k) `samples` holds in canonical form.

    `hierarchy` is None when nothing was pooled. `failures` says who has no estimate, or no pooled one, and why.
    """

    model: Model
    people: pd.DataFrame
    samples: dict[str, Floats]
    hierarchy: Hierarchy | None
    failures: pd.DataFrame
    seed: int

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each subject and draw, with the parameters by name."""
        stacked = np.stack(list(self.samples.values()))
        index = pd.MultiIndex.from_product([list(self.samples), range(stacked.shape[1])], names=["subject", "draw"])
        return pd.DataFrame(np.concatenate(stacked), index, list(self.model.names)).reset_index()

    def to_arviz(self, *, groups: bool = False) -> "InferenceData":
        """Each person's own draws as one chain, or with `groups` the populations' chains."""
        arviz = import_arviz()
        if not groups:
            stacked = np.stack([gather(self.model, draws) for draws in self.samples.values()], axis=1)
            free = np.flatnonzero(self.model.free)
            variables = {self.model.names[column]: stacked[None, ..., column] for column in free}
            coordinates = {"subject": list(self.samples)}
        elif self.hierarchy is None:
            raise InputError("Nothing was pooled, so there are no groups to export. That needs two or more people.")
        else:
            variables = {
                f"{name}_{moment}": np.moveaxis(draws[..., column], 0, -1)
                for moment, draws in (("mean", self.hierarchy.mean), ("sd", self.hierarchy.sd))
                for column, name in enumerate(self.hierarchy.parameters)
            }
            coordinates = {"group": self.hierarchy.names}
        data: InferenceData = arviz.from_dict(
            posterior=variables, coords=coordinates, dims={name: list(coordinates) for name in variables}
        )
        return data


def import_arviz() -> ModuleType:
    """ArviZ, or the way to get it."""
    try:
        return importlib.import_module("arviz")
    except ImportError:
        raise AmplearnError("Export needs ArviZ. Install amplearn with its `arviz` extra.") from None


def _poolable(trials: pd.DataFrame) -> dict[str, pd.DataFrame]:
    groups = trials.groupby("group", sort=False) if "group" in trials else [(EVERYONE, trials)]
    return {str(name): rows for name, rows in groups if rows["subject"].nunique() > 1}


def posterior(
    trials: Source,
    model: str | Model,
    *,
    seed: int | None = None,
    draws: int = 1000,
    pool: bool = True,
    effort: float = 1.0,
    workers: int | None = None,
    scheduler: Scheduler = None,
    journal: str | Path | None = None,
    gpu: bool = False,
) -> Posteriors:
    """`draws` from each person's posterior under the model's prior and, with `pool`, a hierarchical model.

    The hierarchy gives each value of the `group` column a population of its own. Without that column all people are
    one group. The other options are those of `compare`.
    """
    trials, model, seed = read_trials(trials), get_model(model), settled_seed(seed)
    people = people_of(trials)
    count("draws", draws, minimum=MIN_DRAWS)
    count("people times draws", len(people) * draws, maximum=MAX_TOTAL_DRAWS)
    if not model.free.any():
        raise InputError(f"Every parameter of {model.name} is fixed, so there is nothing to estimate.")
    resources = Resources(effort=effort, workers=workers, scheduler=scheduler, journal=journal, gpu=gpu)
    alone, failures = {}, {}
    for (subject, _), result in sample_posteriors(trials, [model], seed=seed, draws=draws, **resources).items():
        if isinstance(result, Failure):
            failures[subject] = result.message
        else:
            alone[subject] = result.draws
    if not alone:
        raise AmplearnError(f"Nobody's posterior could be sampled. The first error: {next(iter(failures.values()))}")
    hierarchy = None
    if pool and pooled_parameters(model).any() and (groups := _poolable(trials[trials["subject"].isin(alone)])):
        hierarchy = sample_hierarchy(model, groups, alone, seed, resources)
        hierarchy = replace(hierarchy, people=people.merge(hierarchy.people))
        lonely = sorted(set(alone) - set(hierarchy.people["subject"]))
        failures |= dict.fromkeys(lonely, "not pooled: the only person of this group")
    return Posteriors(
        model,
        people.merge(summarise_people(model, alone)),
        {subject: model.canonical(own) for subject, own in alone.items()},
        hierarchy,
        pd.DataFrame(failures.items(), columns=["subject", "error"]),
        seed,
    )
