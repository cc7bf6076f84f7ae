"""Any circuit, by each method, against Qiskit's own linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import DensityMatrix

from amplearn.backends.aer.binding import Angles, plain_parameters
from amplearn.backends.aer.operators import fused, steps_of, without_ancilla
from amplearn.backends.aer.simulator import Chains, Products, Vectors
from amplearn.qcircuits import InputError

ROTATIONS = {name: g for name, g in get_standard_gate_name_mapping().items() if isinstance(g, Gate) and g.params}
del ROTATIONS["global_phase"]


def expected(circuit, values, qubits):
    return [DensityMatrix(circuit.assign_parameters(row)).probabilities(range(qubits)) for row in values]


def simulated(kind, steps, angles, qubits, mixed, repeats=1):
    patterns = np.tile(np.arange(2**qubits), (angles.shape[1], 1))
    outcomes = patterns if kind is Vectors else (patterns[..., None] >> np.arange(qubits) & 1).astype(bool)
    return kind([(steps, repeats)], qubits, mixed).outcomes(angles, outcomes)


@pytest.mark.parametrize("name", ROTATIONS)
def test_every_standard_gate_is_bound_despite_a_parameterized_phase(name):
    """AerSimulator leaves cp, crx, cry and crz unbound, and binds a global phase one row late."""
    angle, gate = Parameter("angle"), ROTATIONS[name]
    circuit = QuantumCircuit(2, global_phase=angle)
    circuit.u(0.4, 0.9, 1.3, [0, 1])
    circuit.append(gate.base_class(*(k * angle + 1 for k in range(2, len(gate.params) + 2))), [1, 0][: gate.num_qubits])
    circuit.u(1.1, 0.2, 0.5, [0, 1])
    values, angles = np.array([[0.1], [0.8], [2.0]]), Angles(circuit.parameters)
    steps = steps_of(circuit, angles)
    assert_allclose(simulated(Vectors, steps, angles.of(values), 2, False), expected(circuit, values, 2), atol=1e-12)


@pytest.mark.parametrize("kind", [Vectors, Chains])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_channel_is_whatever_the_gates_on_the_ancilla_make(kind, rows):
    x, circuit = ParameterVector("x", 4), QuantumCircuit(4)
    circuit.u(0.4, 0.9, 1.3, range(3))
    for first, second in (0, 2), (2, 1), (1, 2):
        circuit.ry(x[0], 3)
        circuit.rzx(x[1] / 2, first, 3)
        circuit.h(second)
        circuit.cy(3, second)
        circuit.rxx(x[2] - x[3], first, second)
        circuit.reset(3)
    circuit.crx(x[3], 0, 3)
    circuit.sx(range(3))
    values, angles = np.random.default_rng(1).normal(size=(rows, 4)), Angles(x)
    steps = fused(without_ancilla(steps_of(circuit, angles), 3, final=False, one_excitation=False))
    assert_allclose(simulated(kind, steps, angles.of(values), 3, True), expected(circuit, values, 3), atol=1e-8)


@pytest.mark.parametrize("kind", [Vectors, Products, Chains])
@pytest.mark.parametrize(("mixed", "repeats"), [(False, 2), (False, 9), (True, 40)])
def test_a_repeated_block_is_the_block_written_out(kind, mixed, repeats):
    x, circuit = ParameterVector("x", 3), QuantumCircuit(3)
    for qubit, angle in enumerate(x):
        circuit.rx(angle, qubit)
        circuit.ry(0.3 * (qubit == 1), qubit)
    values, angles = np.random.default_rng(2).normal(size=(3, 3)), Angles(x)
    found = simulated(kind, steps_of(circuit, angles), angles.of(values), 3, mixed, repeats)
    assert_allclose(found, expected(circuit.repeat(repeats), values, 3), atol=1e-8)


def test_plain_parameters_give_the_same_circuit_and_refuse_an_angle_that_aer_would_run_as_nan():
    x, circuit = ParameterVector("x", 2), QuantumCircuit(1)
    for angle in x[1], x[0] / 2 + 1, x[0] - 3 * x[1], x[0] / 2 + 1:
        circuit.rx(angle, 0)
    plain = plain_parameters(circuit, circuit)
    assert [gate.params[0].index for gate in plain.circuit.data] == [0, 1, 2, 1]
    assert_allclose(plain.values(np.array([[4.0, 1.0]])), [[1, 3, 1]])
    with pytest.raises(InputError, match="overflows"):
        plain.values(np.array([[np.nan, 0]]))
