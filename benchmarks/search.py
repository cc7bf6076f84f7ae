"""The default search against the published fits of Li et al. (2020), scored as they did. Needs AMPLEARN_DATA.

The search was tuned on the pool's subjects 1, 5, 9, ..., which are left out here.
"""

import os
import time
from pathlib import Path

import cyclopts
import pandas as pd

from amplearn.fitting import fit, read_fits, read_trials


def run(people: int = 6, *, sample: str = "pool", effort: float = 1.0, gpu: bool = False) -> pd.DataFrame:
    """A row for each published model: the mean gain in nats, and the share of people within 0.01 nats or better."""
    folder = Path(os.environ["AMPLEARN_DATA"], "li2020")
    trials, published = read_trials(folder / f"{sample}.csv"), read_fits(folder / f"{sample}_published_fits.csv")
    subjects = [subject for subject in trials["subject"].unique() if sample != "pool" or int(subject) % 4 != 1]
    subjects = subjects[:: max(1, len(subjects) // people)][:people]
    trials = trials[trials["subject"].isin(subjects) & (trials["trial"] < trials["trial"].max())]
    rows = []
    for name, theirs in published.groupby("model", sort=False):
        fit(trials.head(10), name, seed=0, effort=0.01, gpu=gpu)
        began = time.process_time()
        ours = fit(trials, name, seed=0, effort=effort, workers=1, gpu=gpu).set_index("subject")
        seconds = time.process_time() - began
        gain = ours["log_likelihood"] - theirs.set_index("subject")["log_likelihood"][ours.index]
        row = {"model": name, "people": len(ours), "evaluations": round(ours["evaluations"].mean())}
        row |= {"gain": gain.mean(), "gain_error": gain.sem(), "as_good": (gain > -0.01).mean(), "worst": gain.min()}
        row |= {"zero_exponent": ours["zero_exponent"].mean(), "sensitivity": ours["sensitivity"].max()}
        rows.append(row if gpu else row | {"cpu_seconds": seconds / len(ours)})
    return pd.DataFrame(rows)


def main(people: int = 6, *, sample: str = "pool", effort: float = 1.0, gpu: bool = False):
    """Print the table for so many people of the `sample`, pool or controls."""
    print(run(people, sample=sample, effort=effort, gpu=gpu).to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    cyclopts.run(main)
