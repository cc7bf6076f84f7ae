"""A whole `fit` and a whole `compare` of all 17 models: seconds on a GPU beside CPU seconds on one core."""

import time
from functools import partial

import numpy as np
import pandas as pd

from amplearn.agents.choice import model_names
from amplearn.core.parallel import run_tasks
from amplearn.fitting import compare, fit
from benchmarks.evidence import sessions

PEOPLE, ON_CORES = 480, 14


def _fit(trials, **options):
    return fit(trials, model_names(), **options).rename(columns={"log_likelihood": "score"}).assign(standard_error=0)


def _compare(trials, **options):
    return compare(trials, model_names(), **options).evidence.rename(columns={"log_evidence": "score"})


def _timed(job, trials, clock, **options):
    job(trials.head(10), seed=0, effort=0.01, workers=1, **options)
    began = clock()
    table = job(trials, workers=1, **options | {"seed": 1})[["subject", "model", "score", "standard_error"]]
    return {"seconds": clock() - began, "table": table.to_dict("list")}


def run() -> pd.DataFrame:
    """Both sides have compiled already. The cores take a few of the GPU's people, one each, with the same seed.

    `same` is the share of results within 0.01 nats. The others have parted ways through rounding, as two seeds would.
    """
    trials, rows = sessions(PEOPLE), []
    few = {subject: (rows,) for subject, rows in list(trials.groupby("subject"))[:: PEOPLE // ON_CORES][:ON_CORES]}
    for job in _fit, _compare:
        gpu = _timed(job, trials, time.perf_counter, gpu=True)
        cores = run_tasks(partial(_timed, job, clock=time.process_time), few, seconds=10).values()
        both = pd.concat(pd.DataFrame(core["table"]) for core in cores)
        both = both.merge(pd.DataFrame(gpu["table"]), on=["subject", "model"])
        gap, error = both["score_y"] - both["score_x"], np.hypot(both["standard_error_x"], both["standard_error_y"])
        row = {"job": job.__name__[1:], "gpu_seconds": gpu["seconds"] / PEOPLE}
        row |= {"core_seconds": np.mean([core["seconds"] for core in cores]), "same": (gap.abs() < 0.01).mean()}
        row |= {"mean_gap": gap.mean(), "within_3_errors": (gap.abs() < 3 * error).mean() if error.any() else np.nan}
        rows.append(row | {"ratio": row["core_seconds"] / row["gpu_seconds"]})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(run().to_string(index=False, float_format="{:.3g}".format, na_rep=""))
