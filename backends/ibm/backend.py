"""One of IBM's devices as a backend, behind the budget and the ledger."""

import dataclasses
import functools
import math
import numbers
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from qiskit_ibm_runtime import QiskitRuntimeService

from amplearn.backends.base import Job, Result
from amplearn.backends.device.backend import Device
from amplearn.backends.device.calibration import Calibration
from amplearn.backends.device.jobs import Bill, JobPlan
from amplearn.backends.device.options import DEFAULT_BUDGET, DEFAULT_SHOTS, IBMOptions, Request, twirled_shots
from amplearn.backends.device.planner import Planner
from amplearn.backends.device.results import Tally
from amplearn.backends.ibm.calls import Calls, notify
from amplearn.backends.ibm.client import Client, connect, find_device
from amplearn.backends.ibm.dispatch import Dispatcher
from amplearn.backends.ibm.ledger import PENDING, Entry, State
from amplearn.core.checks import Seed
from amplearn.core.errors import DeviceError, Stopped
from amplearn.qcircuits.problem import Problem

CALIBRATION_SECONDS = 3600.0  # an older calibration is read again
MAX_JOB_SECONDS = 10_800  # the longest limit that IBM accepts


@dataclasses.dataclass(frozen=True)
class _Link:
    client: Client
    device: Any
    planner: Planner
    made: float


class IBMDevice(Device):
    """`device` is a name, or None for the least busy. A ledger whose jobs have all finished needs no connection."""

    options: IBMOptions

    def __init__(self, device: str | None, service: QiskitRuntimeService | None, options: IBMOptions) -> None:
        budget = DEFAULT_BUDGET if options.budget is None else options.budget
        super().__init__("ibm", dataclasses.replace(options, budget=budget))
        self._service = service
        self._calls = Calls(None if options.ledger is None else Path(options.ledger).absolute(), device)
        self._clients: dict[str, Client] = {}
        self._link: _Link | None = None
        run = self._calls.ledger.run()
        self.name = run.device if run else self._connect(device).device.name

    @property
    def ledger(self) -> Path:
        """The run's ledger. The file is made with the first job."""
        return self._calls.ledger.path

    @property
    def spent(self) -> float:
        return self._calls.ledger.spent()

    @property
    def planner(self) -> Planner:
        return self._connect(self.name).planner

    def _connect(self, name: str | None) -> _Link:
        link = self._link
        if link is None or link.device.name != name or time.time() - link.made > CALIBRATION_SECONDS:
            client, device = find_device(self._service, self.options.instance, name)
            planner = Planner(Calibration.of(device), self.options.tiles, self.options.twirling)
            link = self._link = _Link(client, device, planner, time.time())
            self._clients[client.instance] = client
        return link

    def _client_of(self, instance: str) -> Client:
        if instance not in self._clients:
            self._clients[instance] = connect(self._service, instance)
        return self._clients[instance]

    def seeded(self, seed: Seed) -> Seed:
        if seed is None or isinstance(seed, numbers.Integral):
            return self._calls.seed(None if seed is None else int(seed))
        return seed

    def unpaid(self, first: int, calls: int) -> int:
        return self._calls.unpaid(first, calls)

    def _begin(self, calls: int, bill: Bill) -> None:
        self._authorise(bill)
        self._calls.begin(calls)

    def _authorise(self, bill: Bill) -> None:
        super()._authorise(bill)
        if bill.items:
            self._connect(self.name).client.require_allowance(bill.estimate().qpu_seconds)

    def submit(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Job:
        return self._submit(self.request(problem, shots))

    def decide(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Result:
        return self._submit(self.request(problem, shots, deciding=True)).result()

    def _submit(self, request: Request) -> Job:
        key = request.key(self.options.twirling, self.options.decoupling)
        with self._calls.placing(key) as call, self._calls.ledger.exclusive():
            ledger = self._calls.ledger
            if run := ledger.run():  # it may have been taken over, or started by another process
                self.name = run.device
            dispatcher = Dispatcher(ledger, self._client_of)
            entries = dispatcher.standing(call, key)
            missing = np.setdiff1d(np.arange(len(request.exact)), [row for entry in entries for row in entry.plan.rows])
            link = self._connect(self.name) if missing.size else None
            jobs = link.planner.jobs(request, missing, entries[0].plan.shots if entries else None) if link else []
            self._authorise(Bill().add(jobs))
            if link:
                entries += self._send(link, dispatcher, request, call, key, jobs)
        return _Job(request, call, [entry.number for entry in entries], self._calls, dispatcher, self)

    def _send(
        self, link: _Link, dispatcher: Dispatcher, request: Request, call: int, key: str, jobs: Sequence[JobPlan]
    ) -> list[Entry]:
        pubs = [link.planner.pubs(request, job) for job in jobs]  # all are checked before the first is sent
        run = self._calls.start(self.name)
        assert self.options.budget is not None
        slack = (self.options.budget - self.spent) / sum(job.seconds for job in jobs)
        entries = []
        for job, own in zip(jobs, pubs, strict=True):
            limit = min(max(math.ceil(job.seconds), math.floor(slack * job.seconds + 1e-9)), MAX_JOB_SECONDS)
            post = functools.partial(self._post, link, own, job.shots, limit, f"amplearn-{run.id}")
            entries.append(dispatcher.send(call, key, link.client.instance, job, post))
            notify(f"Sent job {entries[-1].job_id} to {self.name}: about {job.seconds:,.1f} QPU seconds.")
        return entries

    def _post(self, link: _Link, pubs: Sequence[Any], shots: int, limit: int, *tags: str) -> str:
        options: dict[str, Any] = {"max_execution_time": limit, "environment": {"job_tags": list(tags)}}
        if self.options.decoupling:
            options["dynamical_decoupling"] = {"enable": True, "sequence_type": "XY4", "skip_reset_qubits": True}
        if self.options.twirling:
            sizes = dict(zip(("num_randomizations", "shots_per_randomization"), twirled_shots(shots), strict=True))
            options["twirling"] = {"enable_gates": True, "enable_measure": True, **sizes}
        return link.client.send(link.device, pubs, shots, options)


@dataclasses.dataclass
class _Job(Job):
    """One call's jobs, by their numbers in the ledger."""

    _request: Request
    _call: int
    _numbers: list[int]
    _calls: Calls
    _dispatcher: Dispatcher
    _device: IBMDevice

    def _entries(self) -> list[Entry]:
        return [entry for entry in self._calls.ledger.entries(self._call) if entry.number in self._numbers]

    def _pending(self) -> list[Entry]:
        return [entry for entry in self._entries() if entry.state in PENDING]

    def done(self) -> bool:
        if self._pending():
            self._dispatcher.poll(self._call)
        return not self._pending()

    def cancel(self) -> None:
        with self._calls.ledger.exclusive():
            for entry in self._pending():
                self._dispatcher.cancel(entry)
        self._calls.close(self._call)

    def result(self) -> Result:
        ledger, options = self._calls.ledger, self._device.options
        with self._calls.guarding(self._call):
            if options.wait:
                self._dispatcher.wait(self.done)
            elif not self.done():
                raise Stopped(
                    f"Waiting at IBM: {', '.join(str(entry.job_id) for entry in self._pending())}. "
                    f"`amplearn jobs collect {ledger.path}` fetches the shots, and the same command goes on from them."
                )
            entries = self._entries()
            for entry in entries:
                if entry.state != State.DONE:
                    raise DeviceError(_failure(entry))
            shots = entries[0].plan.shots if entries else DEFAULT_SHOTS
            tally = Tally(self._request, shots, corrected=options.correct is not False)
            for entry in entries:
                tally.add_shots(entry.plan, ledger.shots(entry))
            result = tally.result(self._device.name, [e.plan for e in entries], sum(e.seconds for e in entries))
        self._calls.close(self._call)
        return result


def _failure(entry: Entry) -> str:
    ending = {State.FAILED: "failed", State.CANCELLED: "was cancelled"}.get(entry.state, "never reached IBM")
    reason = f" ({entry.reason})" if entry.reason else ""
    remedy = " It ran past its time limit, so raise --budget." if "Error code 1305" in entry.reason else ""
    return f"Job {entry.job_id} {ending}{reason}.{remedy} Only its {len(entry.plan.rows):,} problems remain to be sent."
