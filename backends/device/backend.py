"""What all devices share: planning, pricing, the budget and the dry run."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from amplearn.backends.base import Backend, Estimate
from amplearn.backends.device.jobs import Bill, JobPlan
from amplearn.backends.device.options import DeviceOptions, Request
from amplearn.backends.device.planner import Planner
from amplearn.backends.device.rehearsal import Rehearsal
from amplearn.core.checks import count
from amplearn.core.errors import BudgetError, Stopped
from amplearn.qcircuits.problem import Problem

if TYPE_CHECKING:
    from qiskit import QuantumCircuit


class Device(Backend):
    """A backend that runs compiled circuits on a calibrated device."""

    def __init__(self, name: str, options: DeviceOptions) -> None:
        self.name = name
        self.synthesis = options.synthesis
        self.options = options
        self._spent = 0.0
        self._rehearsed = False

    @property
    @abstractmethod
    def planner(self) -> Planner:
        """The planner for the device's present calibration."""

    @property
    def spent(self) -> float:
        """The QPU seconds that the run has used or committed. Off IBM's devices, what they would have taken."""
        return self._spent

    def request(self, problem: Problem, shots: int | None, *, deciding: bool = False) -> Request:
        """A call as this device will treat it."""
        return Request(problem, shots, self.synthesis, deciding)

    def estimate(self, problem: Problem, shots: int | None = None) -> Estimate:
        return Bill().add(self.planner.jobs(self.request(problem, shots))).estimate()

    def approve(self, problem: Problem, shots: int | None = None, *, calls: int = 1) -> None:
        request = self.request(problem, shots, deciding=True)
        if not self._rehearsed:  # a rehearsal knows more than the first trial tells
            unpaid = self.unpaid(0, count("calls", calls))
            self._begin(calls, Bill().add(self.planner.jobs(request) if unpaid else [], unpaid))

    def rehearse(self, work: Callable[[Backend], object]) -> None:
        if self.options.budget is not None or self.options.dry_run:
            rehearsal = Rehearsal(self)
            work(rehearsal)
            self._begin(rehearsal.calls, rehearsal.bill)
            self._rehearsed = True

    def circuit(self, problem: Problem) -> "QuantumCircuit":
        request = self.request(problem, None)
        if self.synthesis is not None or len(request.exact) != 1 or len(problem.candidates()[0][1]) == 1:
            return super().circuit(problem)
        return self.planner.parts(request, np.arange(1))[0].template.bound(request.flat)

    def unpaid(self, first: int, calls: int) -> int:
        """How many of the `calls` that start `first` calls from now are yet to be sent."""
        return calls

    def _begin(self, calls: int, bill: Bill) -> None:
        """A piece of work of so many calls is about to start."""
        self._authorise(bill)

    def _authorise(self, bill: Bill) -> None:
        """Stop here for a dry run, or if the bill is more than is left of the budget."""
        self._rehearsed = False
        budget, seconds = self.options.budget, bill.estimate().qpu_seconds
        needed = seconds + self.spent
        over = budget is not None and seconds > 0 and needed > budget
        spent = f", after the {self.spent:,.1f} already spent" if self.spent else ""
        verdict = "" if budget is None else f"{'over' if over else 'within'} the budget of {budget:g}{spent}"
        if self.options.dry_run:
            ending = f", {verdict}" if verdict and bill.items else ""
            raise Stopped(f"Dry run on {self.name}: nothing was sent.\n{bill.describe()}{ending}")
        if over:
            raise BudgetError(
                f"This needs about {seconds:,.1f} QPU seconds, {verdict}, so it was not sent. Ask for fewer trials, "
                f"problems or shots, or allow it with --budget {np.ceil(1.1 * needed):.0f} (budget= in Python)."
            )

    def _commit(self, request: Request) -> list[JobPlan]:
        """The jobs of a request, booked against the budget."""
        jobs = self.planner.jobs(request)
        self._authorise(Bill().add(jobs))
        self._spent += sum(job.seconds for job in jobs)
        return jobs
