"""Fit the shares of the short product formulas, and print the text of qcircuits/tuned.py.

    python -m benchmarks.tune_formulas

Each formula minimises the 8-norm of the Trotter error, as the tolerance counts it, over hopping walks at the default
time with weights log-uniform on [1, 100]. `python -m benchmarks gates` counts the gates on other problems.
"""

import numpy as np
from scipy.optimize import minimize

from amplearn.qcircuits import HoppingWalk
from amplearn.qcircuits.hopping.product import action_populations
from amplearn.qcircuits.problem import trotter_error
from amplearn.qcircuits.synthesis import Formula

SEED = 2002  # no test or benchmark draws problems from it
SIZES = [(1, 3), (2, 2), (4, 4), (8, 8), (16, 4)]
STARTS = 4
NORM = 8


def training_problems(size, rng):
    rows = min(1500, 16_000 // np.prod(size))
    return HoppingWalk(100 ** rng.random((rows, *size)), rng.integers(size[0], size=rows))


def fit(problem, formula, starts):
    """The best shares that a descent from any of `starts` finds. `formula` makes a Formula of them."""
    exact = problem.outcomes()

    def loss(shares):
        errors = trotter_error(action_populations(formula(shares), problem), exact)
        return np.log(np.mean(errors**NORM)) / NORM

    runs = [
        minimize(loss, start, method="SLSQP", bounds=[(0, 1)] * len(start), options={"maxiter": 60, "ftol": 1e-3})
        for start in starts
    ]
    return min(runs, key=lambda run: run.fun).x.round(4)


def starts(layers, groups, rng):
    """Even shares, and some scattered about them."""
    scatter = rng.normal(0, 0.25, (STARTS, groups * layers))
    scatter[0] = 0
    return (1 + scatter) / layers


def pruned(problem, layers, rng):
    """The shares of the shown percept's edges and of the others'. In the first layer the others' change nothing."""

    def formula(shares):
        shown = tuple(shares[:layers].tolist())
        others = (shown[0], *shares[layers + 1 :].tolist()) if problem.weights.shape[1] > 1 else shown
        return Formula(2, shown, 1, others)

    best = formula(fit(problem, formula, starts(layers, 2, rng)))
    return best.shares, best.others


def main():
    rng = np.random.default_rng(SEED)
    print('"""The shares of the time in the short product formulas. `benchmarks/tune_formulas.py` writes this file."""')
    print("\n_Shares = tuple[float, ...]\n\n# For any walk, tuned on 3 x 3 hopping walks.\nUNEVEN: list[_Shares] = [")
    problem = training_problems((3, 3), rng)
    for layers in range(3, 7):
        shares = fit(problem, lambda shares: Formula(2, tuple(shares)), starts(layers, 1, rng))
        print(f"    {tuple(shares.tolist())},")
    print("]\n\n# By (percepts, actions): the shares of the shown percept's edges, and those of the other percepts'.")
    print("PRUNED: dict[tuple[int, int], list[tuple[_Shares, _Shares]]] = {")
    for size in SIZES:
        problem = training_problems(size, rng)
        print(f"    {size}: [")
        for layers in range(1, 7):
            print(f"        {pruned(problem, layers, rng)},", flush=True)
        print("    ],")
    print("}")


if __name__ == "__main__":
    main()
