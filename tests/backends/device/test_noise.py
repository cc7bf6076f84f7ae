"""A fake device's noise and its emulator, against Aer, Qiskit's scheduler and IBM's client, and against real counts."""

import dataclasses

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.executor.dynamical_decoupling import generate_dd_pass_manager
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2
from qiskit_ibm_runtime.options_models.dynamical_decoupling import DynamicalDecouplingOptions
from samplomatic import build
from samplomatic.transpiler import generate_boxing_pass_manager

from amplearn.backends.device.calibration import Calibration
from amplearn.backends.device.compiler import Compiled
from amplearn.backends.device.noise import COHERENT_SIZES, CoherentErrors, DeviceNoise
from benchmarks import device_noise

LINE = [[qubit, qubit + 1] for qubit in range(6)]
READ = [2, 0, 1]


def line(basis=("cz", "rz", "sx", "x")):
    return GenericBackendV2(7, list(basis), coupling_map=LINE + [pair[::-1] for pair in LINE], seed=3)


def example(*, reset=True, layers=2):
    """Four qubits with angles before, between and after two-qubit gates in both directions, and an unread ancilla."""
    circuit, angles = QuantumCircuit(4, 3), ParameterVector("a", 3)
    for qubit in range(3):
        circuit.ry(angles[qubit], qubit)
    for _ in range(layers):
        circuit.cx(1, 0)
        circuit.rx(angles[0] - 2 * angles[1], 0)
        circuit.ry(angles[2], 1)
        circuit.cx(0, 1)
        circuit.cx(2, 3)
        circuit.cx(1, 2)
        if reset:
            circuit.reset(3)
        circuit.cx(3, 2)
        circuit.h([0, 1, 2])
    circuit.measure(READ, range(3))
    return circuit


def placed(device, tile, **more):
    return transpile(example(**more), device, initial_layout=tile, optimization_level=1, seed_transpiler=0)


def emulated(noise, circuit, values, tiles=None):
    compiled = Compiled.of(circuit, circuit, noise.calibration.target)
    tiles = np.array(tiles or [compiled.home])
    return noise.emulator(compiled, tiles).probabilities(compiled.angles(np.asarray(values)), len(tiles))


def on_aer(device, circuit, after=lambda circuit, step, qubits: None):
    """Aer's own model of the device, in which a delay relaxes. `after` may add gates after each instruction."""
    unmeasured, read = circuit.copy_empty_like(), {}
    for step in circuit.data:
        if step.name == "measure":
            read[circuit.find_bit(step.clbits[0]).index] = step.qubits[0]
        elif step.name != "barrier" and not (step.name == "delay" and step.qubits[0] in read.values()):
            unmeasured.append(step)
            after(unmeasured, step, [circuit.find_bit(qubit).index for qubit in step.qubits])
    unmeasured.save_probabilities([read[bit] for bit in sorted(read)])
    model = NoiseModel.from_backend(device, readout_error=False)
    return AerSimulator(method="density_matrix", noise_model=model).run(unmeasured).result().data()["probabilities"]


def scheduled(circuit, device):
    return transpile(circuit, device, optimization_level=0, scheduling_method="alap")


@pytest.mark.parametrize(
    "basis", [("cz", "rz", "sx", "x"), ("ecr", "rz", "sx", "x"), ("cx", "u"), ("cx", "rx", "rz", "x")]
)
def test_calibration_noise_is_aers_on_every_tile(basis):
    device, values = line(basis), np.random.default_rng(0).uniform(0, 6, (3, 3))
    circuit = placed(device, [0, 1, 2, 3])
    tiles = [[0, 1, 2, 3], [6, 5, 4, 3]]
    ours = emulated(DeviceNoise.of(Calibration.of(device), None), circuit, values, tiles)
    for row, own in enumerate(values):
        moved = QuantumCircuit(7, 3)
        for step in circuit.assign_parameters(own).data:
            qubits = [tiles[row % 2][circuit.find_bit(qubit).index] for qubit in step.qubits]
            moved.append(step.operation, qubits, [circuit.find_bit(bit).index for bit in step.clbits])
        np.testing.assert_allclose(ours[row], on_aer(device, moved), atol=1e-8)


def test_idle_qubits_relax_as_in_aer_under_qiskits_schedule():
    device, values = FakeGuadalupeV2(), [0.4, 1.9, 2.3]
    circuit, calibration = placed(device, [0, 1, 2, 3]), Calibration.of(device)
    plain = DeviceNoise.of(calibration, None)
    [ours] = emulated(dataclasses.replace(plain, idle=True), circuit, [values])
    used = scheduled(circuit.assign_parameters(values), device)
    used.data = [step for step in used.data if used.find_bit(step.qubits[0]).index < 4]
    np.testing.assert_allclose(ours, on_aer(device, used), atol=1e-7)
    assert np.abs(ours - emulated(plain, circuit, [values])).max() > 0.003


def test_coherent_errors_are_the_documented_gates():
    device, values = line(), [0.4, 1.9, 2.3]
    noise, circuit = DeviceNoise.of(Calibration.of(device), 5), placed(device, [1, 2, 3, 4])
    errors = noise.coherent

    def add_errors(noisy, step, qubits):
        if step.name in ("sx", "x"):  # an overrotation commutes with the pulse, and so comes before its noise
            last = noisy.data.pop()
            noisy.rx({"sx": 1, "x": 2}[step.name] * errors.overrotation[qubits[0]], qubits[0])
            noisy.append(last)
            noisy.p(errors.pulse_phase[qubits[0]], qubits[0])
        if step.name == "cz":
            noisy.rzz(errors.conditional_phase[tuple(qubits)], *qubits)
        if step.name in ("sx", "x", "cz", "delay"):
            delay = step.name == "delay"
            seconds = step.params[0] * device.dt if delay else device.target[step.name][tuple(qubits)].duration
            for qubit in qubits:
                noisy.p(1e6 * seconds * errors.detuning[qubit], qubit)

    expected = on_aer(device, scheduled(circuit.assign_parameters(values), device), add_errors)
    np.testing.assert_allclose(emulated(noise, circuit, [values])[0], expected, atol=1e-5)


def test_coherent_errors_are_seeded_and_have_the_fitted_sizes():
    first, again, other = (CoherentErrors.drawn(700, seed, COHERENT_SIZES) for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    np.testing.assert_allclose([kind.std() for kind in first], COHERENT_SIZES, rtol=0.1)
    np.testing.assert_equal(first.conditional_phase, first.conditional_phase.T)
    assert (first.pulse_phase != other.pulse_phase).all()


def test_decoupling_is_the_clients_own_sequence():
    device, values = FakeGuadalupeV2(), [[0.4, 1.9, 2.3]]
    noise, circuit = DeviceNoise.of(Calibration.of(device), 0), placed(device, [0, 1, 2, 3])
    options = DynamicalDecouplingOptions(enable=True, sequence_type="XY4", skip_reset_qubits=True)
    padded = generate_dd_pass_manager(device, options).run(circuit)
    ours = emulated(dataclasses.replace(noise, decoupling=True), circuit, values)
    np.testing.assert_allclose(ours, emulated(noise, padded, values), atol=3e-4)
    assert np.abs(ours - emulated(noise, circuit, values)).max() > 0.01


def test_twirling_is_the_mean_over_the_clients_own_randomisations():
    device, values, draws = line(), np.array([0.4, 1.9, 2.3]), 4000
    calibration = Calibration.of(device)
    noise = DeviceNoise(calibration, CoherentErrors.drawn(7, 1, [0.04, 0.02, 0.02, 0.2]))
    circuit = placed(device, [0, 1, 2, 3], reset=False, layers=3)
    template, samplex = build(generate_boxing_pass_manager(twirling_strategy="active_accum").run(circuit))
    drawn = samplex.sample({"parameter_values": values}, num_randomizations=draws, rng=0)
    flips = drawn["measurement_flips.c"].reshape(draws, 3) @ [1, 2, 4]
    each = emulated(noise, template, drawn["parameter_values"].astype(float))
    expected = np.take_along_axis(each, np.arange(8) ^ flips[:, None], axis=1).mean(axis=0)
    [ours] = emulated(dataclasses.replace(noise, twirling=True), circuit, [values])
    np.testing.assert_allclose(ours, expected, atol=0.003)
    assert np.abs(emulated(noise, circuit, [values]) - expected).max() > 0.02


def test_a_matrix_product_operator_gives_the_exact_probabilities_until_it_is_cut():
    device = FakeGuadalupeV2()
    circuit, calibration = placed(device, [4, 0, 2, 3]), Calibration.of(device)  # routed through qubit 1, a branch
    compiled = Compiled.of(circuit, circuit, calibration.target)
    emulator = DeviceNoise.of(calibration, 0).emulator(compiled, np.array([compiled.home]))
    angles, patterns = compiled.angles(np.array([[0.4, 1.9, 2.3]])), np.array([[5, 0, 3, 6]])
    exact = emulator.probabilities(angles)[:, patterns[0]]
    np.testing.assert_allclose(emulator.truncated(angles, patterns), exact, atol=1e-6)
    assert np.abs(emulator.truncated(angles, patterns, bond=2) - exact).max() > 1e-3


@pytest.mark.skipif(not device_noise.COUNTS.is_file(), reason="AMPLEARN_DATA has no ibm/xy_chain_counts.csv")
def test_the_recorded_chain_has_the_error_of_a_fake_device_within_a_half():
    recording = device_noise.Recording()
    real, fake = recording.real, recording.on_fakes(range(12))
    errors = recording.distance(real, recording.ideal).mean(axis=(0, 1))
    np.testing.assert_allclose(errors[[0, 2, 3]], [0.055, 0.080, 0.094], atol=0.001)
    ratios = recording.distance(fake, recording.ideal).mean(axis=(0, 1, 2)) / errors
    assert (np.abs(np.log(ratios)) < np.log(1.5)).all()
    np.testing.assert_allclose(recording.dropped(fake).mean(), recording.dropped(real).mean(), rtol=0.15)
