"""How often a band of efficiency holds the true mean, beside the mean ± 1.96 standard errors.

The truth is the mean of 10,000 learners. On each of 60 trials, 2,000 ensembles are drawn from them.
"""

import numpy as np
import pandas as pd

from amplearn.agents import Plan, train_all
from amplearn.core.figures import interval

POPULATION, TRIALS, ENSEMBLES = 10_000, 60, 2000
CASES = [
    ("hopping", "invasion", {}),
    ("hopping", "invasion", {"damping": 0.1}),
    ("hopping", "invasion", {"damping": 0.1, "shots": 1}),
    ("hopping", "invasion", {"pay_right": 0.8, "pay_wrong": 0.4}),
    ("controlled", "invasion", {"damping": 0.5}),
    ("classical", "invasion", {"damping": 0.1}),
    ("classical", "invasion", {"power": 2}),
    ("grover", "iowa", {}),
    ("delta", "iowa", {}),
    ("grover", "bandit", {}),
]


def coverage(scores, agents, rng):
    """For each trial, the share of ensembles whose interval holds the truth, by method. And the ratio of widths."""
    drawn = scores[:, rng.integers(POPULATION, size=(ENSEMBLES, agents))]
    mean, error = drawn.mean(axis=-1), drawn.std(axis=-1, ddof=1) / np.sqrt(agents)
    truth = scores.mean(axis=1, keepdims=True)
    ends = {"band": interval(mean, error, agents), "normal": interval(mean, 1.96 * error)}
    held = {name: ((low - 1e-9 <= truth) & (truth <= high + 1e-9)).mean(axis=1) for name, (low, high) in ends.items()}
    return held, np.diff(ends["band"], axis=0).mean() / np.diff(ends["normal"], axis=0).mean()


def run():
    rng, rows = np.random.default_rng(), []
    for agent, task, options in CASES:
        plan = Plan.of(agent, task, agents=POPULATION, trials=TRIALS, **options)
        (training,) = train_all([Plan(**vars(plan) | {"keep": ("efficiency",)})])
        for agents in 5, 20, 100:
            held, wider = coverage(training.history["efficiency"], agents, rng)
            shares = {f"{name} {what}": of(values) for name, values in held.items() for what, of in _SUMMARIES.items()}
            rows.append({"case": f"{agent}, {task} {options or ''}", "learners": agents} | shares | {"wider": wider})
    return pd.DataFrame(rows)


_SUMMARIES = {"mean": np.mean, "worst trial": np.min}
