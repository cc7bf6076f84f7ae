"""Fit the cost of a job to charges that IBM has made, and set amplearn's estimate against each.

The charges are `ibm/charges.csv` in the folder that AMPLEARN_DATA names.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linprog

from amplearn.backends.device import jobs
from amplearn.backends.device.calibration import REST_SECONDS


def main():
    charges = pd.read_csv(Path(os.environ["AMPLEARN_DATA"], "ibm", "charges.csv")).drop(columns="source")
    sets, charged = charges["parameter_sets"], charges["charged_seconds"].to_numpy()
    terms = np.stack([charges["jobs"], sets, sets * charges["shots"]], axis=1)
    margin = np.maximum(0.15 * charged, 1)

    # Least absolute errors, each in units of its margin, with none outside it.
    scaled, slack = terms / margin[:, None], -np.eye(len(charged))
    fit = linprog(
        [0, 0, 0, *np.ones(len(charged))],
        np.block([[scaled, slack], [-scaled, slack]]),
        np.concatenate([charged / margin, -charged / margin]),
        bounds=[(0, None)] * 3 + [(0, 0.98)] * len(charged),
    )
    print("Fitted: {:.2f} s a job, {:.2g} s a parameter set, {:.3g} s an execution".format(*fit.x[:3]))
    rest = terms[:, 1:] @ [jobs.SET_SECONDS, REST_SECONDS + jobs.EXECUTION_SECONDS]
    least = ((charged - margin - rest) / terms[:, 0]).max()
    print(f"With amplearn's other two terms, no charge is underestimated from {least:.2f} s a job")
    estimate = terms @ [jobs.JOB_SECONDS, jobs.SET_SECONDS, REST_SECONDS + jobs.EXECUTION_SECONDS]
    print(charges.assign(estimate=estimate.round(1), within=abs(estimate - charged) <= margin).to_string(index=False))


if __name__ == "__main__":
    main()
