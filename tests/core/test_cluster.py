"""A real Dask scheduler with two worker processes, on loopback."""

import logging
import os
import signal
import socket
import subprocess
import sys

import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from amplearn.core import cluster
from amplearn.core.errors import InputError
from amplearn.core.parallel import Failure, run_tasks
from amplearn.experiments.sweeping import sweep
from amplearn.fitting import compare, fit
from amplearn.fitting.validation.recovery import recover_models, recover_parameters
from tests.fitting.reading.samples import people

WORKER = "--host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0"
TRIALS, MODELS = people(*"abcdef"), ["qsl", "pvl-delta-tic"]
SMALL = {"people": 3, "trials": 20, "effort": 0.05, "seed": 1}
JOBS = {
    "fit": lambda **where: [fit(TRIALS, MODELS, effort=0.01, seed=1, **where)],
    "compare": lambda **where: [compare(TRIALS, MODELS, effort=0.05, seed=1, **where).evidence],
    "recovery": lambda **where: [
        recover_parameters(MODELS[1], **SMALL, **where).estimates,
        recover_models(MODELS, **SMALL, **where).comparison.evidence,
    ],
    "sweep": lambda **where: [
        sweep({"damping": [0.1, 0.5]}, agent="hopping", task="invasion", trials=5, seeds=3, seed=1, **where)
    ],
}


@pytest.fixture(scope="module")
def pool():
    """A client, and the worker processes started so far."""
    workers = []
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=0, scheduler_kwargs={"allowed_failures": 1}, **quiet) as local,
        Client(local, set_as_default=False) as connected,
    ):
        yield connected, workers
        for worker in workers:
            worker.kill()
            worker.wait()


@pytest.fixture
def client(pool):
    """The client, with dead workers replaced. Dask's nannies would do that, but now and then one does not."""
    connected, workers = pool
    command = [sys.executable, "-m", "distributed.cli.dask_worker", connected.scheduler.address, *WORKER.split()]
    workers[:] = [worker for worker in workers if worker.poll() is None]
    workers += [subprocess.Popen(command) for _ in range(2 - len(workers))]
    connected.wait_for_workers(2, timeout=120)
    return connected


@pytest.fixture
def one_kill(client, tmp_path):
    """The first worker to finish a task and start another is killed there and then."""
    mark = tmp_path / "killed"

    class Killer(WorkerPlugin):
        finished = False

        def transition(self, key, start, finish, **_):
            if finish == "executing" and self.finished:
                try:
                    mark.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)
            self.finished |= start == "executing"

    client.register_plugin(Killer(), name="killer")
    yield
    client.unregister_worker_plugin("killer")
    assert mark.exists()


def test_tasks_run_in_the_workers_and_only_a_few_wait_there(client, monkeypatch):
    monkeypatch.setattr(cluster, "_IN_FLIGHT", 3)
    # Dask itself would take the tuple for a task, and call `abs`.
    tasks = {number: (number, (abs, -1)) for number in range(20)}
    results = run_tasks(
        lambda number, pair: [1 / number, len(pair), os.getpid()], tasks, scheduler=client.scheduler.address
    )
    assert results.pop(0) == Failure("ZeroDivisionError: division by zero")
    assert [result[:2] for result in results.values()] == [[1 / number, 2] for number in range(1, 20)]
    assert {result[2] for result in results.values()} <= set(client.run(os.getpid).values())


@pytest.mark.usefixtures("one_kill")
@pytest.mark.parametrize("job", JOBS)
def test_the_numbers_are_those_of_a_serial_run_though_a_worker_is_killed(client, job):
    for serial, spread in zip(JOBS[job](workers=1), JOBS[job](scheduler=client), strict=True):
        pd.testing.assert_frame_equal(spread, serial, check_exact=True)
        assert serial.select_dtypes(float).iloc[:, -1].notna().any()


def test_a_task_that_kills_its_workers_is_a_failure(client):
    assert "workers died" in run_tasks(lambda: os._exit(1), {0: ()}, scheduler=client)[0].message


def test_an_address_with_no_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in f"127.0.0.1:{unused.getsockname()[1]}", "smoke://127.0.0.1:1", "127.0.0.1:port", "":
            with pytest.raises(InputError, match="scheduler"):
                run_tasks(abs, {0: (0,)}, scheduler=address)
