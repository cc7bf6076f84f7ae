"""Nothing is paid for unasked."""

import numpy as np
import pandas as pd
import pytest
from qiskit_ibm_runtime import Batch, QiskitRuntimeService, Sampler
from requests.adapters import HTTPAdapter

from amplearn.backends import get_backend
from amplearn.backends.ibm import collect_jobs, list_jobs
from amplearn.core import AmplearnError, BudgetError
from amplearn.core.errors import InputError, Stopped
from amplearn.experiments.learning import learn
from amplearn.qcircuits import HoppingWalk
from benchmarks.random_problems import updates, walks
from tests.backends.ibm.processor import decode, executions
from tests.backends.ibm.stand_in import FREE, PAID

PROBLEM = updates(4)


def test_ibm_is_the_least_busy_device_of_the_free_instance(ibm):
    backend = get_backend("ibm")
    backend.run(PROBLEM)
    assert (backend.name, ibm.jobs[0].request["backend"], ibm.jobs[0].instance) == ("ibm_small", "ibm_small", FREE)


@pytest.mark.parametrize("made", ["service", "backend", "sampler"])
def test_an_object_from_python_keeps_the_budget_the_ledger_and_the_free_instance(ibm, made):
    service = QiskitRuntimeService(plans_preference=["paygo", "free"])
    device = service.backend("ibm_small")
    assert device._instance == PAID
    given = {"service": service, "backend": device, "sampler": Sampler(device)}[made]
    with pytest.raises(BudgetError):
        get_backend(given).run(PROBLEM, shots=10**6)
    get_backend(given).run(PROBLEM)
    assert [job.instance for job in ibm.jobs] == [FREE]
    assert list_jobs()["state"].tolist() == ["done"]


def test_a_session_is_refused(ibm):
    device = QiskitRuntimeService(instance=FREE).backend("ibm_small")
    with pytest.raises(InputError, match="not a session"):
        get_backend(Sampler(Batch(device, create_new=False)))


def test_a_paid_instance_is_used_only_when_named(ibm, monkeypatch):
    del ibm.instances[FREE]
    with pytest.raises(InputError, match=r"no free instance.*--instance.*lab"):
        get_backend("ibm")
    with pytest.raises(InputError, match=r'Unknown instance "labb". Did you mean "lab"'):
        get_backend("ibm", instance="labb")
    assert not ibm.jobs
    get_backend("ibm", instance="lab").run(PROBLEM)
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", PAID)
    with pytest.raises(Stopped, match="lab, which is PAID, and is charged only with --budget"):
        get_backend("ibm", dry_run=True).run(PROBLEM)
    with pytest.raises(BudgetError, match=r'"lab" is a paid one, so nothing was sent.*--budget 4'):
        get_backend("ibm").run(PROBLEM)
    get_backend("ibm", budget=10).run(PROBLEM)
    assert [job.instance for job in ibm.jobs] == [PAID, PAID]


def test_a_resumed_run_collects_from_a_paid_instance_but_sends_nothing_there_unasked(ibm):
    ibm.hold = True
    get_backend("ibm", instance="lab", ledger="run.sqlite").submit(PROBLEM)
    ibm.finish()
    backend = get_backend("ibm", ledger="run.sqlite")
    backend.run(PROBLEM)
    backend.run(PROBLEM)
    assert [job.instance for job in ibm.jobs] == [PAID, FREE]


def test_a_missing_account_or_device_is_explained(ibm, monkeypatch, tmp_path):
    with pytest.raises(InputError, match=r'no device "ibm_fex".*ibm_fez, ibm_small'):
        get_backend("ibm:fex")
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    monkeypatch.setattr("qiskit_ibm_runtime.accounts.management._DEFAULT_ACCOUNT_CONFIG_JSON_FILE", tmp_path / "none")
    with pytest.raises(InputError, match=r"No IBM Quantum account.*save_account.*fake:fez"):
        get_backend("ibm")


def test_a_saved_account_serves(ibm, monkeypatch, tmp_path):
    monkeypatch.setattr("qiskit_ibm_runtime.accounts.management._DEFAULT_ACCOUNT_CONFIG_JSON_FILE", tmp_path / "saved")
    QiskitRuntimeService.save_account(token=ibm.api_key, url=ibm.environment()["QISKIT_IBM_URL"])
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    assert get_backend("ibm:small").run(PROBLEM).shots == 1024


def test_the_budget_is_for_the_whole_run_and_what_is_left_goes_to_ibm(ibm):
    backend = get_backend("ibm", budget=10)
    for _ in range(3):
        backend.run(PROBLEM)
    with pytest.raises(BudgetError, match=r"over the budget of 10, after the 8.8 already spent.*--budget"):
        backend.run(PROBLEM)
    assert [job.request["cost"] for job in ibm.jobs] == [10, 7, 4]
    assert backend.spent == pytest.approx(sum(job.seconds for job in ibm.jobs))


def test_split_jobs_share_the_default_limit_and_match_the_estimate(ibm, monkeypatch):
    monkeypatch.setattr("amplearn.backends.device.jobs.MAX_JOB_EXECUTIONS", 4096)
    backend, problem = get_backend("ibm", tiles=2), updates(21)
    estimate = backend.estimate(problem)
    assert not ibm.jobs
    backend.run(problem)
    assert [executions(job.request["params"]) for job in ibm.jobs] == [4096, 4096, 3072]
    assert (estimate.jobs, estimate.executions) == (3, 11 * 1024)
    assert estimate.qpu_seconds == pytest.approx(sum(job.seconds for job in ibm.jobs), rel=0.1)
    assert all(2 * job.seconds < job.request["cost"] <= 20 for job in ibm.jobs)


@pytest.mark.parametrize("usage", [{"usage_limit_reached": True}, {"usage_consumed_seconds": 599}])
def test_a_spent_allowance_is_refused(ibm, usage):
    ibm.usage |= usage
    with pytest.raises(BudgetError, match=r"the IBM instance has [01] left"):
        get_backend("ibm").run(PROBLEM)
    assert not ibm.jobs


def test_a_loop_over_budget_is_refused_before_its_first_trial(ibm):
    with pytest.raises(BudgetError, match="over the budget of 60"):
        learn("grover", "iowa", agents=4, trials=31, backend="ibm", look_ahead=False)
    with pytest.raises(BudgetError, match="over the budget of 60"):
        get_backend("ibm").approve(PROBLEM, calls=31)
    assert not ibm.jobs


def test_a_loop_is_priced_with_the_shots_that_its_later_trials_need(ibm):
    first = HoppingWalk(np.ones((40, 2, 2)), 0)
    get_backend("ibm", budget=27.1).approve(first, calls=10)
    with pytest.raises(BudgetError):
        learn(
            "hopping",
            "invasion",
            agents=40,
            trials=10,
            prize=10,
            look_ahead=False,
            backend=get_backend("ibm", budget=27.1),
        )
    assert not ibm.jobs


def test_a_dry_run_sends_and_stores_nothing(ibm):
    backend = get_backend("ibm", dry_run=True)
    for work in (
        lambda: backend.run(PROBLEM),
        lambda: backend.decide(PROBLEM),
        lambda: backend.rehearse(lambda stand_in: stand_in.run(PROBLEM)),
    ):
        with pytest.raises(Stopped, match=r"(?s)nothing was sent.*jobs +1.*shots.*gates.*expected error.*QPU seconds"):
            work()
    assert not ibm.jobs
    assert not backend.ledger.exists()


def test_an_agent_takes_the_shots_that_it_needs_and_acts_on_the_first_valid_one(ibm):
    backend = get_backend("ibm")
    single = backend.decide(PROBLEM)
    assert single.shots == 1
    assert single.choice.tolist() == single.counts.argmax(axis=1).tolist()

    rare = HoppingWalk(np.broadcast_to([[1, 2], [9, 1]], (30, 2, 2)), 0)
    result, valid = backend.decide(rare), rare.exact().sum(axis=1)[0]
    assert 0.5 < result.shots / (np.log(1e-3) / np.log1p(-valid)) < 2
    assert (result.counts[np.arange(30), result.choice] > 0).all()


def test_twirling_refuses_resets_before_sending(ibm):
    with pytest.raises(InputError, match="twirling cannot"):
        get_backend("ibm", twirling=True).run(walks(1, forward=1))
    assert not ibm.jobs


def test_a_charge_and_an_allowance_in_resource_units_are_read(ibm):
    ibm.resource_units, ibm.usage = True, {"usage_limit_ru": 10, "usage_consumed_ru": 9.9}
    backend = get_backend("ibm")
    assert backend.run(PROBLEM).check.device.qpu_seconds == pytest.approx(ibm.spent)
    assert ibm.jobs[0].request["cost"] in (5, 6)  # the allowance caps the time limit too
    with pytest.raises(BudgetError, match="the IBM instance has 6 left"):
        backend.run(PROBLEM, shots=10_000)


@pytest.mark.parametrize(
    "usage", [{"status": "complete"}, {"status": "complete", "qpu_charge_time_seconds": "?"}, None]
)
def test_a_usage_reply_that_cannot_be_read_loses_no_shots(ibm, usage):
    ibm.fault("GET /jobs/.*/metrics", lambda serve: {"usage": usage}, 999)
    assert get_backend("ibm").run(PROBLEM).check.device.provisional
    assert list_jobs()[["state", "settled"]].to_numpy().tolist() == [["done", False]]
    ibm.heal()
    assert collect_jobs()["qpu_seconds"].sum() == pytest.approx(ibm.spent)


@pytest.mark.parametrize("settles", [True, False])
def test_charges_that_are_pending_when_jobs_end_cannot_overrun_the_budget(ibm, settles):
    backend, ibm.settling, ibm.surcharge = get_backend("ibm"), False, 10
    for _ in range(20):
        try:
            backend.run(PROBLEM)
        except BudgetError:
            break
        ibm.jobs[-1].surcharge = min(10, ibm.jobs[-1].request["cost"] - 3)  # IBM stops a job at its time limit
        ibm.jobs[-1].settled = settles
    assert 45 < ibm.spent <= 60
    for job in ibm.jobs:
        job.settled = True
    assert backend.spent == pytest.approx(ibm.spent)


def test_the_estimate_meets_the_charges_that_ibm_has_made(ibm, real_data):
    backend = get_backend("ibm:fez", tiles=1)
    for job in pd.read_csv(real_data / "ibm" / "charges.csv").itertuples():
        each = backend.estimate(updates(round(job.parameter_sets / job.jobs)), job.shots)
        assert job.jobs * each.qpu_seconds == pytest.approx(job.charged_seconds, rel=0.15, abs=1)


def test_a_job_stays_within_the_limit_on_control_instructions(ibm, monkeypatch):
    monkeypatch.setattr("amplearn.backends.device.jobs.MAX_JOB_INSTRUCTIONS", 1000)
    get_backend("ibm:fez", tiles=1).run(updates(20), 1)
    assert len(ibm.jobs) > 1
    weights = {"rz": 1, "sx": 2, "x": 2, "cz": 5, "measure": 10, "barrier": 0}
    for job in ibm.jobs:
        [item] = decode(job.request["params"]).items
        each = (sum(weights[s.name] for s in item.circuit.data if qubit in s.qubits) for qubit in item.circuit.qubits)
        assert len(item.circuit_arguments) * (50 + max(each)) <= 1000


def test_a_job_that_ran_out_of_time_is_given_more(ibm):
    backend, ibm.hold = get_backend("ibm"), True
    job = backend.submit(PROBLEM)
    ibm.jobs[0].status, ibm.jobs[0].reason = "Cancelled", {"reason": "Ran too long", "reason_code": 1305}
    with pytest.raises(AmplearnError, match="time limit"):
        job.result()
    ibm.hold = False
    backend.run(PROBLEM)
    assert ibm.jobs[1].request["cost"] >= 2 * ibm.jobs[0].request["cost"]


def test_an_offline_device_is_named_in_the_dry_run_and_while_waiting(ibm, capsys):
    ibm.offline, ibm.hold = {"ibm_small"}, True
    with pytest.raises(Stopped, match=r"device +offline \(maintenance\)"):
        get_backend("ibm:small", dry_run=True).run(PROBLEM)
    assert not get_backend("ibm:small").submit(PROBLEM).done()
    assert "ibm_small is offline (maintenance)" in capsys.readouterr().err


def test_a_client_that_would_pass_the_transport_by_is_refused_on_connecting(ibm, monkeypatch):
    monkeypatch.setattr("requests.Session.get_adapter", lambda *_, **__: HTTPAdapter())
    with pytest.raises(AmplearnError, match=r"qiskit-ibm-runtime .* has changed a part .* nothing was sent"):
        get_backend("ibm")
    assert not ibm.jobs


def test_no_time_limit_passes_the_budget(ibm):
    with pytest.raises(BudgetError):
        get_backend("ibm", budget=2.7).run(updates(1), 10)
    get_backend("ibm", budget=3.9).run(updates(1), 10)
    assert [job.request["cost"] for job in ibm.jobs] == [3]
