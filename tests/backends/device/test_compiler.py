"""Compiling and tiling, a user's own layout or passes, and the circuit that a device shows."""

import itertools
import json

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager, qasm3
from qiskit.converters import circuit_to_dag, dag_to_circuit
from qiskit.quantum_info import Statevector
from qiskit.transpiler import PassManager
from qiskit.transpiler.passes import RemoveFinalMeasurements
from qiskit_ibm_runtime.fake_provider import FakeFez
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from amplearn.backends import get_backend
from amplearn.backends.device import jobs as plan
from amplearn.backends.device.compiler import require_runnable
from amplearn.backends.device.options import DeviceOptions
from amplearn.core import DeviceError, InputError
from amplearn.qcircuits import Trotter
from benchmarks.random_problems import mean_error, updates, walks

FEZ = FakeFez()


def planned(name, problem):
    backend = get_backend(name)
    request = backend.backend.request(problem, None)
    jobs = backend.planner.jobs([request])
    return jobs, [pub for job in jobs for pub in backend.planner.pubs([request], job)]


def test_tiles_are_good_disjoint_and_never_neighbours():
    target = FEZ.target
    [job], _ = planned("fake:fez", updates(2000))
    tiles = job.blocks[0].qubits
    assert len(tiles) >= 25
    assert max(target["cz"][tuple(tile)].error for tile in tiles) < 0.006
    for first, second in itertools.combinations(tiles, 2):
        assert not any(a == b or (a, b) in target["cz"] for a in first for b in second)
    assert planned("fake:fez", updates(1))[0][0].blocks[0].qubits == tiles[:1]


@pytest.mark.parametrize("name", ["fez", "sherbrooke", "fractional"])
def test_circuits_are_in_the_devices_own_gates(name):
    """Sherbrooke's couplers have one direction, and rzz would take only some angles."""
    target = get_backend(f"fake:{name}").planner.calibration.target
    for problem in updates(20, 8), walks(4, forward=1):
        for circuit, _ in planned(f"fake:{name}", problem)[1]:
            assert not is_isa_circuit(circuit, target)
            assert "rzz" not in circuit.count_ops()


def test_what_the_client_would_send_unchecked_is_refused():
    target = get_backend("fake:fez").planner.calibration.target
    broken = next(qubits for qubits, found in FEZ.target["cz"].items() if found.error == 1)
    for gate, qubits, angle in ("cz", (0, 5), 0), ("cz", broken, 0), ("h", (0,), 0), ("x", (0,), np.nan):
        circuit = QuantumCircuit(156)
        getattr(circuit, gate)(*qubits)
        with pytest.raises(DeviceError, match="nothing was sent"):
            require_runnable(circuit, np.array([angle]), target)


@pytest.mark.parametrize(("limit", "value"), [("MAX_JOB_EXECUTIONS", 5000), ("MAX_JOB_BYTES", 400_000)])
def test_jobs_are_split_within_the_limits_and_lose_no_row(monkeypatch, limit, value):
    monkeypatch.setattr(plan, limit, value)
    jobs, _ = planned("fake:fez", walks(100))
    assert len(jobs) > 1
    assert sorted(row for job in jobs for _, row in job.rows) == list(range(100))
    assert max(job.executions for job in jobs) <= plan.MAX_JOB_EXECUTIONS


def ideal_outcomes(circuit):
    """What a compiled circuit gives on a faultless device, by Qiskit alone."""
    graph = circuit_to_dag(circuit.remove_final_measurements(inplace=False))
    graph.remove_qubits(*graph.idle_wires())
    used, facts = sorted(circuit.metadata["physical_qubits"]), circuit.metadata
    state = Statevector(dag_to_circuit(graph))
    probabilities = state.probabilities([used.index(qubit) for qubit in facts["measured_qubits"]])
    return probabilities[[int(bits, 2) for bits in facts["outcomes"]]]


@pytest.mark.parametrize("problem", [updates(1, 8), walks(1, 3)])
def test_the_compiled_circuit_is_what_is_sent_and_describes_itself(problem):
    backend = get_backend("fake:fez", synthesis=Trotter(tolerance=0.01))
    circuit = backend.compiled(problem)
    facts, requests = circuit.metadata, [backend.backend.request(problem, None)]
    [job] = backend.planner.jobs(requests)
    [(sent, [angles])] = backend.planner.pubs(requests, job)
    assert circuit_to_dag(circuit) == circuit_to_dag(sent.assign_parameters(angles))
    assert not is_isa_circuit(circuit, FEZ.target)
    np.testing.assert_allclose(ideal_outcomes(circuit), job.blocks[0].predicted[0], atol=1e-9)
    assert (facts["depth"], facts["two_qubit_gates"]) == (circuit.depth(), circuit.count_ops()["cz"])
    assert facts["two_qubit_depth"] <= facts["two_qubit_gates"] < facts["depth"]
    assert facts["physical_qubits"] == facts["tiles"][0]
    assert json.loads(json.dumps(facts))["device"] == "fake_fez"
    assert f"c[0] = measure ${facts['measured_qubits'][0]};" in qasm3.dumps(circuit)


def test_a_users_layout_is_obeyed_and_sets_the_noise():
    problem, results = updates(6), []
    for layout in [141, 140, 142], np.array([3, 2]):
        backend = get_backend("fake:fez", initial_layout=layout)
        assert backend.compiled(problem.take(0)).metadata["measured_qubits"] == list(layout[:2])
        results.append(backend.run(problem))
        assert results[-1].check.device.tiles == 1
    assert np.abs(results[0].probabilities - results[1].probabilities).max() > 0.002
    tiles = get_backend("fake:fez", initial_layout=[3, 2], tiles=3).compiled(problem.take(0)).metadata["tiles"]
    assert (len(tiles), tiles[0]) == (3, [3, 2])


def test_a_layout_that_needs_routing_still_gives_the_walk():
    problem = walks(1)
    circuit = get_backend("fake:fez", initial_layout=[1, 3, 2, 5], synthesis=Trotter(steps=1)).compiled(problem)
    assert circuit.metadata["physical_qubits"] == [1, 3, 2, 5, 4]
    np.testing.assert_allclose(ideal_outcomes(circuit), problem.plan(Trotter(steps=1))[0].predicted[0], atol=1e-9)


def test_a_users_pass_manager_makes_the_circuit():
    passes = generate_preset_pass_manager(0, FEZ, initial_layout=[4, 5, 6, 7], scheduling_method="asap")
    problem, backend = walks(1), get_backend("fake:fez", pass_manager=passes, synthesis=Trotter(steps=1))
    circuit = backend.compiled(problem)
    assert (circuit.metadata["tiles"], "delay" in circuit.count_ops()) == ([[4, 5, 6, 7]], True)
    assert len(circuit) > len(get_backend("fake:fez", synthesis=Trotter(steps=1)).compiled(problem))
    assert mean_error(backend.run(problem).probabilities, problem) < 0.15


def test_stored_shots_answer_only_the_same_layout_or_passes():
    def key(**options):
        return repr(DeviceOptions(**options).key_settings())

    def passes(level, layout):
        return generate_preset_pass_manager(level, FEZ, initial_layout=layout, seed_transpiler=0)

    assert key() == "(False, False)"
    layouts = [key(initial_layout=layout) for layout in ([1, 2], [2, 1])]
    managers = [key(pass_manager=passes(*made)) for made in ((1, [1, 2]), (1, [2, 1]), (2, [1, 2]))]
    assert DeviceOptions(pass_manager=passes(1, [1, 2])).described()["pass_manager"] in managers[0]
    assert len({key(), *layouts, *managers}) == 6
    assert (key(initial_layout=np.arange(1, 3)), key(pass_manager=passes(1, [1, 2]))) == (layouts[0], managers[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial_layout": [1]}, "names 1 qubits, but the circuit .* takes 2"),
        ({"initial_layout": [1, 156]}, "has the qubits 0 to 155"),
        ({"initial_layout": [1, 1]}, "names a qubit twice"),
        ({"initial_layout": "12"}, "must list physical qubits"),
        ({"initial_layout": [1, -2]}, "must list physical qubits"),
        ({"initial_layout": [31, 32]}, "cannot be compiled"),  # all couplers of qubit 32 are broken
        ({"pass_manager": 3}, "must be a Qiskit PassManager"),
        ({"pass_manager": PassManager(), "initial_layout": [1, 2]}, "not both"),
        ({"pass_manager": PassManager()}, "Build the pass manager for this device"),
        (
            {
                "pass_manager": PassManager(
                    [generate_preset_pass_manager(1, FEZ).to_flow_controller(), RemoveFinalMeasurements()]
                )
            },
            "2 measurements",
        ),
    ],
)
def test_layouts_and_pass_managers_that_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        get_backend("fake:fez", **options).run(updates(1))


def test_a_compiled_circuit_shows_one_problem():
    with pytest.raises(InputError, match=r"shape \(2,\). Use .take"):
        get_backend("fake:fez").compiled(updates(2))
