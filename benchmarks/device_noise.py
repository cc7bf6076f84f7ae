"""The sizes of a fake device's coherent errors, fitted to counts that a real device gave, and how well they match.

The counts are Miroslav Sotek's (doi:10.5281/zenodo.18821929): an XY chain of four qubits on ibm_marrakesh on
2026-05-06, on three overlapping placements, from five initial states, at 6 to 14 steps of 6 CZ, transpiled at level 2,
and with neither twirling nor decoupling. They are read from ibm/xy_chain_counts.csv in the folder AMPLEARN_DATA, with
the columns qubits, excited, steps and n0000 to n1111. The calibration is Qiskit's snapshot, which is 14 months older.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Operator
from qiskit_ibm_runtime.fake_provider import FakeMarrakesh
from scipy.optimize import least_squares

from amplearn.backends.device.calibration import Calibration
from amplearn.backends.device.compiler import Compiled
from amplearn.backends.device.noise import COHERENT_SIZES, CoherentErrors, DeviceNoise

COUNTS = Path(os.environ.get("AMPLEARN_DATA", "")) / "ibm" / "xy_chain_counts.csv"
PRIOR = 0.03  # radians: a pulse that is off by this much has about half of a typical SX gate's calibrated error
MISFIT = 0.02  # about what the best fit leaves of a root of a frequency; it is the model's error rather than shot noise
BITS = np.arange(16)[:, None] >> np.arange(4) & 1


def xy_chain(steps):
    circuit, angle = QuantumCircuit(4), 0.27 * np.exp(-0.3)
    for _ in range(steps):
        for qubit, frequency in enumerate(np.linspace(0.8, 1.2, 4)):
            circuit.rz(0.6 * frequency, qubit)
        for qubit in range(3):
            circuit.rxx(angle, qubit, qubit + 1)
            circuit.ryy(angle, qubit, qubit + 1)
    return circuit


class Recording:
    """The experiment. Tables are (placements, initial states, depths, 16 patterns)."""

    def __init__(self):
        table = pd.read_csv(COUNTS, dtype={"excited": str}).set_index(["qubits", "excited", "steps"]).sort_index()
        places, states, depths = table.index.levels
        counts = table.to_numpy().reshape(*table.index.levshape, 16)
        shares = counts / counts.sum(axis=-1, keepdims=True)
        self.tiles = np.array([place.split() for place in places], dtype=int)
        self.start = np.array([np.isin(list("0123"), state.split()) for state in states])
        self.steps, self.real = list(depths[1:]), shares[:, :, 1:]
        self.valid = (BITS.sum(axis=1) == self.start.sum(axis=1, keepdims=True))[:, None]
        patterns = self.start @ 2 ** np.arange(4)
        self.ideal = np.stack([np.abs(Operator(xy_chain(n)).data.T[patterns]) ** 2 for n in self.steps], axis=1)

        # The runs of no steps give that day's readout errors. A qubit that never starts in 1 takes the others' mean.
        wrong = np.abs(shares[:, :, 0] @ BITS - self.start)
        ways = [np.ma.array(wrong, mask=np.broadcast_to(self.start != bit, wrong.shape)).mean(axis=1) for bit in (0, 1)]
        self.flips = np.stack([way.filled(way.mean()) for way in ways], axis=-1)

        device = FakeMarrakesh()
        self.calibration = Calibration.of(device)
        self.circuits = [self._compiled(device, steps) for steps in self.steps]

    def _compiled(self, device, steps):
        """Two pulses with an angle between them stand for the initial X gates, so that all states share a circuit."""
        first = self.tiles[0].tolist()
        chain = xy_chain(steps).measure_all(inplace=False)
        body = transpile(chain, device, initial_layout=first, optimization_level=2, seed_transpiler=0)
        circuit = body.copy_empty_like()
        for qubit, angle in zip(first, ParameterVector("ground", 4), strict=True):
            circuit.sx(qubit)
            circuit.rz(angle, qubit)
            circuit.sx(qubit)
        circuit.compose(body, inplace=True)
        return Compiled.of(circuit, circuit, self.calibration.target)

    def simulated(self, noise):
        places, angles = len(self.tiles), np.pi * ~self.start.repeat(len(self.tiles), axis=0)
        emulators = [noise.emulator(compiled, self.tiles, self.flips) for compiled in self.circuits]
        runs = [
            own.probabilities(one.angles(angles), places) for own, one in zip(emulators, self.circuits, strict=True)
        ]
        return np.stack(runs, axis=1).reshape(len(self.start), places, -1, 16).swapaxes(0, 1)

    def dropped(self, table):
        return 1 - (table * self.valid).sum(axis=-1)

    def post_selected(self, table):
        """Given the right number of excitations."""
        return table * self.valid / (1 - self.dropped(table))[..., None]

    def distance(self, first, second):
        """The total variation after post-selection."""
        return np.abs(self.post_selected(first) - self.post_selected(second)).sum(axis=-1) / 2

    def on_fakes(self, seeds):
        """A table for each of these noise seeds."""
        return np.array([self.simulated(DeviceNoise.of(self.calibration, seed)) for seed in seeds])


def fit(recording):
    """Three errors for each qubit and one for each coupler, from the roots of the post-selected frequencies.

    Several errors can stand in for each other, and some hardly show in this circuit, so each has a normal prior.
    A kind's size is its root mean square under the posterior, which for a kind that does not show is the prior's.
    Returns a table of the four kinds, and the fitted device.
    """
    qubits = np.unique(recording.tiles)
    kinds = np.repeat(np.arange(4), [len(qubits)] * 3 + [len(qubits) - 1])
    seen = np.broadcast_to(recording.valid, recording.real.shape)

    def device(numbers):
        errors = CoherentErrors.drawn(recording.calibration.target.num_qubits, 0, [0, 0, 0, 0])
        for kind in range(3):
            errors[kind][qubits] = numbers[kinds == kind]
        errors[3][qubits[:-1], qubits[1:]] = errors[3][qubits[1:], qubits[:-1]] = numbers[kinds == 3]
        return DeviceNoise(recording.calibration, errors)

    def roots(table):
        return np.sqrt(recording.post_selected(table)[seen])

    def residuals(numbers):
        return np.r_[(roots(recording.simulated(device(numbers))) - roots(recording.real)) / MISFIT, numbers / PRIOR]

    best = least_squares(residuals, np.zeros(len(kinds)), x_scale=PRIOR, ftol=1e-3)
    variance = np.linalg.inv(best.jac.T @ best.jac).diagonal()
    columns = {
        "size": np.sqrt(np.bincount(kinds, best.x**2 + variance) / np.bincount(kinds)),
        "in use": COHERENT_SIZES,
        "share of the prior's variance that is left": np.bincount(kinds, variance) / np.bincount(kinds) / PRIOR**2,
        "each qubit or coupler": [best.x[kinds == kind].round(3).tolist() for kind in range(4)],
    }
    return pd.DataFrame(columns, index=CoherentErrors._fields), device(best.x)


def run(seeds=40):
    recording = Recording()
    sizes, fitted = fit(recording)
    print(sizes.round(3).to_string(), end="\n\n")

    plain, real = recording.simulated(DeviceNoise.of(recording.calibration, None)), recording.real
    for name, table in ("calibration alone", plain), ("fitted", recording.simulated(fitted)):
        print(f"misfit on each placement, {name}:", recording.distance(table, real).mean(axis=(1, 2)).round(3))

    fakes = recording.on_fakes(range(seeds))
    drawn = recording.distance(fakes, recording.ideal).mean(axis=(1, 2))
    columns = {
        "dropped, real": recording.dropped(real).mean(axis=(0, 1)),
        "dropped, fake": recording.dropped(fakes).mean(axis=(0, 1, 2)),
        "error, real": recording.distance(real, recording.ideal).mean(axis=(0, 1)),
        "error, calibration alone": recording.distance(plain, recording.ideal).mean(axis=(0, 1)),
        "error, fake": drawn.mean(axis=0),
        "10% of seeds": np.quantile(drawn, 0.1, axis=0),
        "90%": np.quantile(drawn, 0.9, axis=0),
    }
    return 100 * pd.DataFrame(columns, index=pd.Index(6 * np.array(recording.steps), name="CZ"))


if __name__ == "__main__":
    print(run().round(1).to_string())
