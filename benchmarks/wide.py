"""CPU milliseconds of one wide or long problem on Aer, by method, and of the first call, which builds its circuit.

The sizes at which `aer` changes to a matrix product state, in backends/aer/backend.py, come from the first rows.
"""

import time

import numpy as np
import pandas as pd

from amplearn.backends import get_backend
from amplearn.qcircuits import Amplification, ControlledWalk, HoppingWalk
from benchmarks.steps import OPEN
from benchmarks.timing import cpu_seconds

PROBLEMS = 4  # of each case, since the number of Trotter steps varies


def _cases(rng):
    """Each case's name, the methods besides `aer`, a kind of problem, its arguments and its options."""

    def weights(*shape):
        return 100 ** rng.random((PROBLEMS, *shape))

    for shape in (4, 4), (5, 5), (5, 6), (6, 6), (8, 8), (12, 12), (20, 20), (50, 50), (16, 4), (54, 4):
        others = ["aer:statevector", "aer:mps"] if sum(shape) <= 16 else []
        yield "{}x{}".format(*shape), others, HoppingWalk, [(w, 0) for w in weights(*shape)], {}
    for shape in (3, 3), (3, 4), (4, 4), (8, 8):
        others = ["aer:density-matrix", "aer:mps"] if sum(shape) <= 8 else []
        drawn = rng.uniform(1, 10, (PROBLEMS, *shape))
        yield "{}x{} open".format(*shape), others, HoppingWalk, [(w, 0) for w in drawn], OPEN
    for actions in 10, 100, 1000:
        arguments = [(w, 0) for w in weights(2, actions)]
        yield f"controlled, {actions} actions, decay", [], ControlledWalk, arguments, {"decay": 0.2}
    arguments = [(np.sqrt(rng.dirichlet(np.ones(64))), np.arange(64) < 3, 10_000) for _ in range(PROBLEMS)]
    yield "amplification, 64 actions, 10,000 iterations", [], Amplification, arguments, {}


def _row(name, others, kind, arguments, options):
    def each(backend):
        return [get_backend(backend).run(kind(*given, **options)) for given in arguments]

    began = time.process_time()
    get_backend("aer").run(kind(*arguments[0], **options))
    first = time.process_time() - began
    times = {backend: cpu_seconds(lambda b=backend: each(b), repeats=2) / PROBLEMS for backend in ["aer", *others]}
    cost = get_backend("aer").estimate(kind(*arguments[0], **options))
    row = {"case": name, "qubits": cost.qubits, "cz": cost.gates, "first call": 1e3 * first}
    return row | {backend: 1e3 * seconds for backend, seconds in times.items()}


def run():
    get_backend("aer").run(HoppingWalk(np.ones((7, 7)), 0))  # loads Qiskit
    return pd.DataFrame([_row(*case) for case in _cases(np.random.default_rng())])
