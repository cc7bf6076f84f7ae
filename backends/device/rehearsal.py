"""Pricing a whole piece of work by running it on the exact solution."""

from dataclasses import replace
from typing import TYPE_CHECKING

from amplearn.backends.base import Backend, Estimate, Job, Result, sample, simulated_job
from amplearn.backends.crosscheck import CrossCheck
from amplearn.backends.device.jobs import Bill, JobPlan
from amplearn.backends.device.options import DEFAULT_BUDGET, Request
from amplearn.backends.reference import Reference
from amplearn.core.checks import Seed
from amplearn.core.errors import BudgetError
from amplearn.qcircuits.problem import Problem

if TYPE_CHECKING:
    from amplearn.backends.device.backend import Device

MAX_PRICED_SECONDS = 6000.0  # ten times the free plan's allowance; a rehearsal of far more could take hours


class Rehearsal(Backend):
    """Takes a device's place, and keeps the bill. Past the budget, it prices only a loop's trials 1, 2, 4, 8, ..."""

    def __init__(self, device: "Device") -> None:
        self.name = device.name
        self.synthesis = device.synthesis
        self.bill = Bill()
        self.calls = 0
        self._device = device
        self._seconds = 0.0
        self._trials = 0
        self._jobs: list[JobPlan] = []

    def _request(self, problem: Problem, shots: int | None, *, deciding: bool = False) -> Request:
        return replace(self._device.request(problem, shots, deciding=deciding), synthesis=self.synthesis)

    def _charge(self, request: Request, *, like_the_last: bool = False) -> None:
        if self._device.unpaid(self.calls, 1):
            if not (like_the_last and self._jobs):
                self._jobs = self._device.planner.jobs(request)
            self.bill.add(self._jobs)
            self._seconds += sum(job.seconds for job in self._jobs)
        self.calls += 1
        if self._seconds > (most := max(self._device.options.budget or 0, MAX_PRICED_SECONDS)):
            raise BudgetError(
                f"This needs over {most:,.0f} QPU seconds, so pricing stopped and nothing was sent. Ask for fewer "
                "trials, problems or shots, or price all of it with a larger --budget (budget= in Python)."
            )

    def estimate(self, problem: Problem, shots: int | None = None) -> Estimate:
        return Bill().add(self._device.planner.jobs(self._request(problem, shots))).estimate()

    def approve(self, problem: Problem, shots: int | None = None, *, calls: int = 1) -> None:
        self._trials, self._jobs = 0, []

    def submit(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Job:
        request = self._request(problem, shots)
        self._charge(request)
        exact = request.exact
        check = CrossCheck.of(exact, exact, ideal=False, simulated=exact)
        return simulated_job(problem, exact, shots, sample(exact, shots, seed) if shots else None, check=check)

    def decide(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Result:
        self._trials += 1
        rough = self._seconds > (self._device.options.budget or DEFAULT_BUDGET) and self._trials.bit_count() > 1
        self._charge(self._request(problem, shots, deciding=True), like_the_last=rough)
        return Reference().decide(problem, shots, seed)
