"""Every error of a user's noise model acts, as it would in Aer's own run, or the model is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit import transpile
from qiskit.quantum_info import DensityMatrix
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error, pauli_error

from amplearn.backends import get_backend
from amplearn.qcircuits import Amplification, GroverUpdate, HoppingWalk, InputError

UPDATE = GroverUpdate(np.sqrt([0.1, 0.2, 0.3, 0.4]), 1, 0.7, 1.1)
WALK = HoppingWalk([[3, 1], [1, 1.5]], 0)
OPEN_WALK = HoppingWalk([[3, 1], [1, 1.5]], 0, decay=[0.1, 0.2, 0.3, 0.4])


def model_of(*errors):
    """From (depolarising strength, qubits of the error, gates, and perhaps the qubits that it is tied to)."""
    model = NoiseModel()
    for strength, size, *where in errors:
        add = model.add_quantum_error if where[1:] else model.add_all_qubit_quantum_error
        add(depolarizing_error(strength, size), *where)
    return model


@pytest.mark.parametrize(
    ("two", "one"),
    [
        ("cz", ["sx"]),
        ("cx", ["u1", "u2", "u3"]),
        ("ecr", ["x", "sx", "id"]),
        ("rzz", ["rx"]),
        ("cx", ["ry"]),
        (["cx", "cz", "ecr"], ["rz"]),
    ],
)
def test_a_noise_model_acts_whichever_gates_it_names(two, one):
    check = get_backend("aer", noise_model=model_of((0.05, 2, two), (0.01, 1, one))).run(UPDATE).check
    assert 0.005 < check.other_error < 0.1
    assert not check.failed
    assert "under noise" in check.summary()


def test_noise_agrees_with_aer_measuring_the_same_circuit():
    model = model_of((0.2, 2, "cz"))
    model.add_all_qubit_quantum_error(pauli_error([("X", 0.1), ("I", 0.9)]), "measure")
    model.add_all_qubit_readout_error(ReadoutError([[0.95, 0.05], [0.2, 0.8]]))
    model.add_readout_error(ReadoutError([[0.7, 0.3], [0, 1]]), [1], warnings=False)
    circuit = UPDATE.circuit()
    compiled = transpile(circuit, basis_gates=["cz", "u"], optimization_level=0)
    counts = AerSimulator(noise_model=model).run(compiled, shots=200_000, seed_simulator=0).result().get_counts()
    expected = [counts[bits] / 200_000 for bits in circuit.metadata["outcomes"]]
    assert_allclose(get_backend("aer", noise_model=model).run(UPDATE).probabilities, expected, atol=0.004)


@pytest.mark.parametrize(
    ("problem", "gates"),
    [
        (WALK, ["xx_plus_yy"]),
        (WALK, ["xx_plus_yy", "x"]),
        (OPEN_WALK, ["xx_plus_yy", "reset"]),
        (Amplification(np.sqrt([0.1, 0.2, 0.3, 0.4]), [True, False, False, False], 9), ["ry", "rz"]),
    ],
)
def test_an_error_on_a_gate_that_the_circuit_shows_follows_each_such_gate(problem, gates):
    one = pauli_error([("X", 0.02), ("I", 0.98)])
    errors = {gate: one.tensor(amplitude_damping_error(0.05)) if gate == "xx_plus_yy" else one for gate in gates}
    model, circuit = NoiseModel(), problem.circuit()
    for gate, error in errors.items():
        model.add_all_qubit_quantum_error(error, gate)
    state = DensityMatrix.from_int(0, (2,) * circuit.num_qubits)
    for gate in circuit.remove_final_measurements(inplace=False).data:
        qubits = [circuit.find_bit(qubit).index for qubit in gate.qubits]
        state = state.evolve(gate.operation, qubits)
        if gate.name in errors:
            state = state.evolve(errors[gate.name].to_quantumchannel(), qubits)
    expected = state.probabilities(range(circuit.num_clbits))[[int(bits, 2) for bits in circuit.metadata["outcomes"]]]
    assert_allclose(get_backend("aer", noise_model=model).run(problem).outcomes[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("errors", "problem", "message"),
    [
        ([(0.2, 2, "cz"), (1e-4, 2, "cx")], WALK, "different errors for cx and cz, and the circuit's xx_plus_yy"),
        ([(0.2, 2, "cz"), (1e-4, 2, "cx")], UPDATE, "error for cx would never act.* cz"),
        ([(0.2, 2, "cz"), (0.1, 2, "xx_plus_yy")], UPDATE, "error for xx_plus_yy would never act"),
        ([(0.2, 2, "cz"), (0.1, 1, "id")], WALK, "error for id would never act"),
        ([(0.2, 2, "cz"), (0.1, 1, "reset")], WALK, "error for reset would never act"),
        ([(0.2, 2, "cz"), (0.1, 1, "my_label")], WALK, "error for my_label would never act"),
        ([(0.2, 2, "cz"), (0.1, 1, "sx", [7])], WALK, r"sx on qubits \(7,\) would never act.* qubits 0 to 3"),
        ([(0.1, 2, "cz", [1, 2])], WALK, "would be noiseless.*fake:NAME"),
        ([(0.1, 1, "xx_plus_yy")], WALK, "is on 1 qubit.*acts on 2"),
    ],
)
def test_an_error_that_would_not_act_is_refused_by_name(errors, problem, message):
    backend = get_backend("aer", noise_model=model_of(*errors))
    for call in backend.run, backend.estimate:
        with pytest.raises(InputError, match=message):
            call(problem)


def test_a_readout_error_on_a_qubit_that_is_not_read_is_refused():
    model = model_of((0.2, 2, "cz"))
    model.add_readout_error(ReadoutError([[0.7, 0.3], [0, 1]]), [2])
    with pytest.raises(InputError, match=r"readout on qubits \(2,\) would never act"):
        get_backend("aer", noise_model=model).run(UPDATE)


def test_a_policy_that_rounding_would_decide_is_refused_under_noise():
    model = NoiseModel()
    model.add_all_qubit_readout_error(ReadoutError([[1, 0], [0.1, 0.9]]))
    with pytest.raises(InputError, match="too faint"):
        get_backend("aer", noise_model=model).run(HoppingWalk(WALK.weights, 0, decay=80))
