"""CZ gates of the default hopping circuits at 1% Trotter error, over 200 problems that took no part in tuning."""

import numpy as np
import pandas as pd

from amplearn.qcircuits import HoppingWalk

PROBLEMS = 200
OPEN = {"decay": 0.2, "forward": 0.4, "backward": 0.1}


def run():
    rng, table = np.random.default_rng(1), []
    for size, terms in [(2, {}), (3, {}), (4, {}), (8, {}), (2, OPEN), (4, OPEN)]:
        shares = rng.random((PROBLEMS, size, size))
        walks = HoppingWalk(1 + 9 * shares if terms else 100**shares, rng.integers(size, size=PROBLEMS), **terms)
        gates = np.concatenate([np.full(len(part.rows), part.template.cz_count) for part in walks.plan()])
        table.append({"walk": f"{size}x{size}{' open' if terms else ''}", "worst": gates.max(), "mean": gates.mean()})
    return pd.DataFrame(table)
