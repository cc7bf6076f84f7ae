"""The model comparison of Li et al. (2020): by their method, by evidence, and through circuits."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
from scipy import special

from amplearn.agents.choice import get_model, get_models
from amplearn.backends import Backend, get_backend
from amplearn.core.checks import count
from amplearn.core.errors import InputError
from amplearn.experiments.replaying import Replay, replay
from amplearn.fitting.comparison.groups import rank_models
from amplearn.fitting.comparison.scores import Comparison, compare
from amplearn.fitting.inference.pairs import Models, Resources, settled_seed
from amplearn.fitting.reading import read_fits, read_trials
from amplearn.fitting.reading.published import MODELS as PAPERS_MODELS
from amplearn.fitting.reading.sessions import EVERYONE
from amplearn.fitting.reading.trials import people_of
from amplearn.fitting.search import fit, information_criteria

GROUPS = "controls", "smokers", "pool"
QUANTUM = "qspp", "qsl"


@dataclass(frozen=True)
class Li2020:
    """The `published` fits and amplearn's own `fits`, both scored as the paper does, then what goes beyond it.

    Each subject's id starts with its group.
    """

    published: pd.DataFrame
    fits: pd.DataFrame
    comparison: Comparison
    replay: Replay

    @cached_property
    def papers_method(self) -> pd.DataFrame:
        """The paper's models ranked by AICc and BIC in each group, from the published `fits` and from new ones."""
        own = self.fits[self.fits["model"].isin([*PAPERS_MODELS, "baseline"])]
        sources = {"published": self.published, "amplearn": own}
        rankings = {
            name: pd.concat(rank_models(rows).assign(group=group) for group, rows in fits.groupby("group", sort=False))
            for name, fits in sources.items()
            if not fits.empty
        }
        return pd.concat(rankings, names=["fits"]).reset_index("fits").reset_index(drop=True)

    @property
    def headline(self) -> pd.DataFrame:
        """In each group and by each score, the gap between the best quantum model and the best of the others."""
        gaps = self.comparison.gaps
        # Gaps are listed from the leader down, so the first between the two families is between their best.
        across = gaps[gaps["model"].isin(QUANTUM) != gaps["against"].isin(QUANTUM)]
        return across[across["group"] != EVERYONE].drop_duplicates(["group", "score"]).reset_index(drop=True)


def _labelled(table: pd.DataFrame, group: str) -> pd.DataFrame:
    return table.assign(subject=f"{group} " + table["subject"], group=group)


def read_study(data: str | Path, people: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """All groups' trials and published fits. `people` takes so many of each group, evenly spaced."""
    folder = Path(data, "li2020") if Path(data, "li2020").is_dir() else Path(data)
    files = [folder / f"{group}.csv" for group in GROUPS]
    fits = {group: folder / f"{group}_published_fits.csv" for group in ("controls", "pool")}
    if missing := [path for path in [*files, *fits.values()] if not path.is_file()]:
        raise InputError(f"There is no {missing[0]}. Run `amplearn data fetch li2020`, or name its folder with --data.")
    trials = pd.concat(map(_labelled, map(read_trials, files), GROUPS), ignore_index=True)
    if people is not None:
        trials = _some(trials, count("people", people, minimum=2))
    published = pd.concat(_labelled(read_fits(path), group) for group, path in fits.items())
    return trials, published[published["subject"].isin(trials["subject"].unique())]


def _some(trials: pd.DataFrame, people: int) -> pd.DataFrame:
    groups = trials.groupby("group")["subject"].unique()
    chosen = [subjects[np.linspace(0, len(subjects) - 1, people).astype(int)] for subjects in groups]
    return trials[trials["subject"].isin(np.concatenate(chosen))].reset_index(drop=True)


def score_as_published(fits: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Add the paper's baseline, which alone scores the last trial, and AICc and BIC with n = all trials."""
    counts = pd.crosstab(trials["subject"], trials["deck"])
    lengths = counts.sum(axis=1)
    baseline = people_of(fits).assign(model="baseline")
    best = pd.Series(special.xlogy(counts, counts.div(lengths, axis=0)).sum(axis=1), counts.index)
    table = pd.concat([fits, baseline.assign(log_likelihood=baseline["subject"].map(best))], ignore_index=True)
    table["trials"] = table["subject"].map(lengths)
    table["free_parameters"] = table["model"].map(lambda name: len(get_model(name).parameters))
    table["aicc"], table["bic"] = information_criteria(
        table["log_likelihood"], table["free_parameters"], table["trials"]
    )
    return table


def replay_fits(
    trials: pd.DataFrame, fits: pd.DataFrame, people: int, backend: Backend, shots: int | None, seed: int
) -> Replay:
    """Run `people` of each group through the circuits of the first quantum model that was fitted."""
    model = next(name for name in QUANTUM if (fits["model"] == name).any())
    return replay(_some(trials, people), fits, model, backend=backend, shots=shots, seed=seed)


def reproduce_li2020(
    data: str | Path = "data",
    models: Models | None = None,
    *,
    people: int | None = None,
    replayed: int = 10,
    backend: str | Backend = "aer",
    shots: int | None = None,
    seed: int | None = None,
    **resources: Unpack[Resources],
) -> Li2020:
    """Compare `models`, by default all, on the controls, the smokers and the pool that `amplearn data fetch` gets.

    `people` limits each group, and `replayed` of each are run through circuits on `backend`. `resources` is the effort
    and workers, as `compare` takes them.
    """
    chosen, device, seed = get_models(models), get_backend(backend), settled_seed(seed)
    names = {model.name for model in chosen}
    if not names & set(QUANTUM) or not names - {*QUANTUM, "baseline"}:
        raise InputError("The study needs qspp or qsl, and a classical learning model to set against it.")
    count("replayed", replayed)
    trials, published = read_study(data, people)
    without_last = trials[trials["subject"].duplicated(keep="last")]
    fits = fit(without_last, [model for model in chosen if model.name != "baseline"], seed=seed, **resources)
    circuits = replay_fits(trials, fits, replayed, device, shots, seed)
    return Li2020(
        score_as_published(published[published["model"].isin(names)], trials),
        score_as_published(fits, trials),
        compare(trials, chosen, seed=seed, criteria=False, **resources),
        circuits,
    )
