"""Likelihoods a CPU second through `log_likelihood`, beside JAX, on sessions of 100 trials."""

from functools import partial

import numpy as np
import pandas as pd

from amplearn.agents.choice import get_model, model_names
from amplearn.fitting import log_likelihood
from benchmarks.baselines import jax_likelihood
from benchmarks.evidence import sessions
from benchmarks.timing import cpu_seconds

PEOPLE, DRAWS = 20, 2048


def _amplearn(name, people, draws):
    return [log_likelihood(name, rows, draws) for rows in people]


def _jax(people, draws):
    return [jax_likelihood.log_likelihood(draws, decks, net) for decks, net in people]


def run() -> pd.DataFrame:
    """A row for each model. The median difference from JAX, in nats, shows that both sides did the same work."""
    people = [rows for _, rows in sessions(PEOPLE).groupby("subject")]
    arrays = [(rows["deck"].to_numpy() - 1, (rows["gain"] - rows["loss"]).to_numpy() / 100) for rows in people]
    rows = []
    for name in model_names():
        draws = get_model(name).draw(DRAWS, seed=0)
        ours, theirs = partial(_amplearn, name, people, draws), partial(_jax, arrays, draws)
        row = {"model": name, "likelihoods_per_second": PEOPLE * DRAWS / cpu_seconds(ours, repeats=7)}
        if name in ("qsl", "qspp"):
            row["jax_per_second"] = PEOPLE * DRAWS / cpu_seconds(theirs, repeats=7)
            row["difference"] = np.median(np.abs(np.subtract(ours(), theirs())))
        rows.append(row)
    table = pd.DataFrame(rows).set_index("model")
    table["ratio"] = table["likelihoods_per_second"] / table["jax_per_second"]
    table["time_against_qspp"] = table.loc["qspp", "likelihoods_per_second"] / table["likelihoods_per_second"]
    return table.reset_index()


if __name__ == "__main__":
    print(run().to_string(index=False, float_format="{:.3g}".format, na_rep=""))
