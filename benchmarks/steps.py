"""CPU microseconds a problem, from raw arrays to probabilities: `aer` and `reference` against the strongest peers.

amplearn's time covers building and validating the problem, choosing the Trotter steps, and the cross-check. A circuit
simulator is handed the fewest second-order steps that keep every policy of its batch within 1%. JAX's compilation is
not counted. Inputs are drawn afresh for each run, and every peer's answer is checked before it is timed.
"""

import functools
import importlib
import itertools
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd

from amplearn.backends import get_backend
from amplearn.qcircuits import GroverUpdate, HoppingWalk
from benchmarks.timing import cpu_seconds

OPEN = {"decay": 0.2, "forward": 0.4, "backward": 0.1}
BACKENDS = "aer", "reference"
PEERS = "qiskit", "qulacs", "pennylane", "qutip", "dynamiqs", "numpy"
ALONE = 4  # problems that are timed one by one


class Case(NamedTuple):
    """`kind` names the peers' function. `rows` is the batch on Aer and on the reference."""

    name: str
    kind: str
    size: int
    rows: tuple[int, int]

    def draw(self, rows, rng):
        if self.kind == "grover":
            states = np.sqrt(rng.dirichlet(np.ones(self.size), rows)) + 0j
            return states, rng.integers(self.size, size=rows), *rng.uniform(0, 2 * np.pi, (2, rows))
        shape = rows, self.size, self.size
        weights = 100 ** rng.random(shape) if self.kind == "closed" else rng.uniform(1, 10, shape)
        return weights, rng.integers(self.size, size=rows)

    def problem(self, *arrays):
        if self.kind == "grover":
            return GroverUpdate(*arrays)
        return HoppingWalk(*arrays, **(OPEN if self.kind == "opened" else {}))

    def peers(self, backend):
        if self.kind == "grover":  # Qulacs and PennyLane apply the reflections as matrices, not as gates
            return ["qiskit"] if backend == "aer" else ["qulacs", "pennylane", "numpy"]
        if backend == "reference":
            return ["qutip", "dynamiqs", "numpy"]
        wide = self.size * (1 + (self.kind == "opened")) > 4  # PennyLane is left out from 16 qubits of state
        return ["qiskit", "qulacs"] if wide else ["qiskit", "qulacs", "pennylane"]


CASES = [
    Case("Grover, 4 actions", "grover", 4, (1000, 1000)),
    Case("Grover, 16 actions", "grover", 16, (1000, 1000)),
    Case("2x2", "closed", 2, (1000, 1000)),
    Case("4x4", "closed", 4, (1000, 1000)),
    Case("8x8", "closed", 8, (8, 1000)),
    Case("2x2 open", "opened", 2, (250, 1000)),
    Case("4x4 open", "opened", 4, (2, 1000)),
]


@functools.cache
def _peer(name, case, steps):
    build = getattr(importlib.import_module(f"benchmarks.baselines.peer_{name}"), case.kind)
    return build(case.size) if case.kind == "grover" else build(case.size, steps)


def _policy_error(outcomes, exact):
    first, second = (table / table.sum(axis=1, keepdims=True) for table in (outcomes, exact))
    return np.abs(first - second).sum(axis=1).max() / 2


def _fewest_steps(case, arrays, exact):
    """The three circuit simulators share one formula, so the one that needs no compilation searches for them."""
    return next(n for n in itertools.count(1) if _policy_error(_peer("qulacs", case, n)(*arrays), exact) <= 0.01)


def _row(case, name, batches, peers):
    """One line of the table, for `batches` of equal size that run one after the other."""
    backend, trotter = get_backend(name), name == "aer" and case.kind != "grover"
    rows = len(batches[0][0])
    given = batches if rows > 1 else [[array[0] for array in arrays] for arrays in batches]
    exact = [case.problem(*arrays).exact() for arrays in batches]
    steps = [_fewest_steps(case, *pair) if trotter else None for pair in zip(batches, exact, strict=True)]
    scale = 1e6 / rows / len(batches)
    times = {}
    for peer in filter(peers.__contains__, case.peers(name)):
        calls = [functools.partial(_peer(peer, case, n), *arrays) for n, arrays in zip(steps, batches, strict=True)]
        for call, expected in zip(calls, exact, strict=True):
            assert _policy_error(call(), expected) <= (0.01 if trotter else 1e-5), f"{peer} is wrong on {case.name}"
        times[peer] = scale * cpu_seconds(lambda calls=calls: [call() for call in calls], warm=True)
    ours = scale * cpu_seconds(lambda: [backend.run(case.problem(*arrays)).probabilities for arrays in given])
    row = {"backend": name, "case": case.name, "batch": rows, "amplearn": ours, **times}
    print(*row.values(), file=sys.stderr)
    return row | {f"x {peer}": time / ours for peer, time in times.items()}


def run(only="", peers=PEERS):
    """A row for a batch and one for single calls, of each "backend, case" that contains `only`."""
    rng, rows = np.random.default_rng(), {}
    chosen = [(name, case) for name in BACKENDS for case in CASES if only in f"{name}, {case.name}"]
    # dynamiqs cannot be traced once PennyLane has run in the process, so its cases go first.
    for name, case in sorted(chosen, key=lambda pair: "dynamiqs" not in pair[1].peers(pair[0])):
        size = case.rows[BACKENDS.index(name)]
        rows[name, case] = [_row(case, name, [case.draw(size, rng)], peers)]
        if size > 2 * ALONE:  # a smaller batch is timed like single calls already
            rows[name, case].append(_row(case, name, [case.draw(1, rng) for _ in range(ALONE)], peers))
    columns = ["backend", "case", "batch", "amplearn", *peers, *(f"x {peer}" for peer in peers)]
    table = pd.DataFrame([row for pair in chosen for row in rows[pair]], columns=columns)
    return table.dropna(axis="columns", how="all")
