"""Circuits on the fake ibm_fez beside stock Qiskit's, under the same noise: CZ gates, error, executions and time."""

import itertools
import time

import numpy as np
import pandas as pd
from qiskit import generate_preset_pass_manager
from qiskit_ibm_runtime.fake_provider import FakeFez

from amplearn.backends import get_backend
from amplearn.backends.device.calibration import Calibration
from amplearn.backends.device.compiler import Compiled, Placement
from amplearn.backends.device.emulator import MAX_BOND
from amplearn.backends.device.noise import DeviceNoise
from amplearn.backends.device.steps import lay_out
from amplearn.qcircuits import Compressed, Trotter
from amplearn.qcircuits.distances import condition, policy_distance
from benchmarks.baselines import stock_qiskit
from benchmarks.random_problems import mean_error, updates, walks
from benchmarks.timing import cpu_seconds

SEED = 2718  # none of the constants was fitted on these problems
NOISE_SEEDS = range(10)  # nor on these devices


class Stock:
    """Library gates, transpiled at level 3 onto the qubits that the transpiler picks."""

    def __init__(self):
        self.device = FakeFez()
        self._passes = generate_preset_pass_manager(3, self.device, seed_transpiler=0)
        self._calibration = Calibration.of(self.device)

    def compiled(self, circuits):
        return [self._passes.run(circuit.measure_all(inplace=False)) for circuit in circuits]

    def gates(self, circuits):
        return int(np.median([circuit.count_ops()["cz"] for circuit in self.compiled(circuits)]))

    def errors(self, circuits, problem, valid):
        """Under realistic noise and under calibration noise, post-selected as in amplearn.

        The readout is perfect, which is what an exact correction gives. All circuits run on much the same qubits, so
        each gets a noise seed of its own.
        """
        plain, outcomes = DeviceNoise.of(self._calibration, None), []
        for seed, circuit in enumerate(self.compiled(circuits)):
            compiled = Compiled.of(circuit, circuit, self._calibration.target)
            noises = DeviceNoise.of(self._calibration, seed), plain
            emulators = [noise.emulator(compiled, np.array([compiled.home])) for noise in noises]
            outcomes.append([emulator.probabilities(np.zeros((1, 0)))[0, valid] for emulator in emulators])
        return [100 * mean_error(condition(own), problem) for own in np.swapaxes(outcomes, 0, 1)]


def _stock_updates(problem):
    rows = zip(problem.amplitudes, problem.action, problem.psi1, problem.psi2, strict=True)
    return [stock_qiskit.grover_circuit(*row) for row in rows]


def _stock_walks(problem, steps):
    rows = zip(problem.weights, problem.percept.tolist(), strict=True)
    return [stock_qiskit.hopping_circuit(*row, steps=steps) for row in rows]


def _stock_steps(problem):
    """The fewest second-order steps that keep every policy within 1%."""
    valid = 1 << np.arange(problem.actions, 2 * problem.actions)

    def within(row, steps):
        [circuit] = _stock_walks(problem.take([row]), steps)
        return policy_distance(stock_qiskit.probabilities(circuit)[valid], problem.exact()[row]) <= 0.01

    return next(steps for steps in itertools.count(1) if all(within(row, steps) for row in range(problem.shape[0])))


def _gates(stock):
    for actions in 4, 8, 16:
        problem = updates(9, actions, SEED)
        ours = get_backend("fake:fez").estimate(problem).gates
        yield f"CZ, Grover update of {actions} actions", ours, stock.gates(_stock_updates(problem))
    for size in 2, 3, 4:
        problem = walks(200, size, SEED)
        ours = get_backend("fake:fez", synthesis=Trotter()).estimate(problem).gates
        theirs = stock.gates(_stock_walks(problem.take(slice(5)), _stock_steps(problem)))
        yield f"CZ, {size} x {size} hopping within 1%", ours, theirs


def _error(problem, seeds=NOISE_SEEDS, **options):
    results = [get_backend("fake:fez", noise_seed=seed, **options).run(problem) for seed in seeds]
    return 100 * np.mean([mean_error(result.probabilities, problem) for result in results])


def _errors(stock):
    """Stock walks take the better of one and two steps."""
    cases = {"Grover update": updates(200, 4, SEED), "2 x 2": walks(200, 2, SEED), "4 x 4": walks(60, 4, SEED)}
    for name, problem in cases.items():
        if name == "Grover update":
            realistic, plain = stock.errors(_stock_updates(problem), problem, np.arange(4))
        else:
            valid = 1 << np.arange(problem.actions, 2 * problem.actions)
            realistic, plain = np.min([stock.errors(_stock_walks(problem, n), problem, valid) for n in (1, 2)], axis=0)
        yield f"error %, {name}", _error(problem), realistic
        yield f"error %, {name}, calibration noise", _error(problem, [0], noise="calibration"), plain
        yield f"error %, {name}, as expected", 100 * get_backend("fake:fez").estimate(problem).expected_error, np.nan
        if name != "Grover update":
            yield f"error %, {name}, best tile alone", _error(problem, tiles=1), realistic
            yield f"error %, {name}, Trotter error within 1%", _error(problem, synthesis=Trotter()), np.nan
            yield f"error %, {name}, compressed", _error(problem, synthesis=Compressed()), np.nan


def _protection():
    cases = {
        "Grover update": updates(200, 4, SEED),
        "2 x 2": walks(200, 2, SEED),
        "3 x 3": walks(100, 3, SEED),
        "2 x 2 with uneven decay": walks(100, 2, SEED, decay=[[0.5, 1, 2, 3]]),
        "2 x 2 with hops": walks(100, 2, SEED, forward=1),
    }
    for name, problem in cases.items():
        neither = _error(problem)
        yield f"error %, {name}, decoupled | not", _error(problem, decoupling=True), neither
        if "with" not in name:
            yield f"error %, {name}, twirled | not", _error(problem, twirling=True), neither
    decisions = [walks(10_000, 2, SEED)]
    for shots in 8, 1024:
        seconds = [
            get_backend("fake:fez", twirling=on).estimate_all(decisions, shots).qpu_seconds for on in (True, False)
        ]
        yield f"QPU seconds, 10,000 2 x 2 walks at {shots} shots, twirled | not", *seconds


def _costs():
    replay = updates(2000, seed=SEED)
    estimate, alone = (get_backend("fake:fez", tiles=tiles).estimate(replay, 1024) for tiles in (None, 1))
    yield "executions, 2,000 updates at 1,024 shots, tiled | not", estimate.executions, alone.executions
    yield "QPU seconds for them", estimate.qpu_seconds, alone.qpu_seconds
    backend = get_backend("fake:fez")
    for name, problem in ("Grover update", updates(10_000)), ("2 x 2", walks(10_000)), ("4 x 4", walks(200, 4)):
        seconds = cpu_seconds(lambda problem=problem: backend.decide(problem, 8, seed=0), repeats=1)
        yield f"CPU microseconds a decision, {name}", 1e6 * seconds / problem.shape[0], np.nan


def _truncation():
    """Three pruned layers as a matrix product operator, beside the exact result or twice the bond dimension."""
    calibration = get_backend("fake:fez").planner.calibration
    for size, rows in (5, 10), (8, 4), (12, 1):
        problem = walks(rows, size, SEED)
        layout = lay_out(problem.candidates()[0][1][2], calibration, Placement(tiles=1))
        emulator = DeviceNoise.of(calibration, 0).emulator(layout.compiled, layout.tiles)
        angles, valid = layout.compiled.angles(layout.template.values(problem)), layout.template.patterns(problem)
        began, cut = time.process_time(), emulator.truncated(angles, valid)
        yield (
            f"CPU seconds a problem, {size} x {size}, {layout.compiled.gates} CZ",
            (time.process_time() - began) / rows,
            np.nan,
        )
        if emulator.exact:
            better = np.take_along_axis(emulator.probabilities(angles), valid, axis=1)
        else:
            better = emulator.truncated(angles, valid, bond=2 * MAX_BOND)
        errors = policy_distance(cut, better).mean(), policy_distance(better, problem.outcomes()).mean()
        yield f"error %, {size} x {size}, from the cut | from the device", *(100 * error for error in errors)


def run() -> pd.DataFrame:
    stock = Stock()
    rows = [*_gates(stock), *_errors(stock), *_protection(), *_costs(), *_truncation()]
    table = pd.DataFrame(rows, columns=["measure", "amplearn", "stock, or what follows |"])
    return table.assign(ratio=table.iloc[:, 2] / table["amplearn"])


if __name__ == "__main__":
    print(run().to_string(index=False, float_format="{:,.4g}".format))
