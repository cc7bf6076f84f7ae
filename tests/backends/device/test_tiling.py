import itertools

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit_ibm_runtime.fake_provider import FakeFez
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from amplearn.backends import get_backend
from amplearn.backends.device import jobs as plan
from amplearn.backends.device.compiler import require_runnable
from amplearn.core import DeviceError
from benchmarks.random_problems import updates, walks


def planned(name, problem):
    backend = get_backend(name)
    request = backend.backend.request(problem, None)
    jobs = backend.planner.jobs([request])
    return jobs, [pub for job in jobs for pub in backend.planner.pubs([request], job)]


def test_tiles_are_good_disjoint_and_never_neighbours():
    target = FakeFez().target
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
    broken = next(qubits for qubits, found in FakeFez().target["cz"].items() if found.error == 1)
    for gate, qubits, angle in ("cz", (0, 5), 0), ("cz", broken, 0), ("h", (0,), 0), ("x", (0,), np.nan):
        circuit = QuantumCircuit(156)
        getattr(circuit, gate)(*qubits)
        with pytest.raises(DeviceError, match="nothing was sent"):
            require_runnable(circuit, np.array([angle]), target)


@pytest.mark.parametrize(("limit", "value"), [("MAX_JOB_EXECUTIONS", 5000), ("MAX_JOB_BYTES", 800_000)])
def test_jobs_are_split_within_the_limits_and_lose_no_row(monkeypatch, limit, value):
    monkeypatch.setattr(plan, limit, value)
    jobs, _ = planned("fake:fez", walks(100))
    assert len(jobs) > 1
    assert sorted(row for job in jobs for _, row in job.rows) == list(range(100))
    assert max(job.executions for job in jobs) <= plan.MAX_JOB_EXECUTIONS
