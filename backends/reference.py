"""The exact solution in NumPy, as a backend."""

from amplearn.backends.base import Backend, Estimate, Job, checked_request, sample, simulated_job
from amplearn.core.checks import Seed
from amplearn.qcircuits.problem import Problem


class Reference(Backend):
    """Runs no circuit, so it has no Trotter error and needs no cross-check."""

    name = "reference"
    exact = True
    portable = True

    def estimate(self, problem: Problem, shots: int | None = None) -> Estimate:
        checked_request(problem, shots)
        return Estimate()

    def submit(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Job:
        checked_request(problem, shots)
        outcomes = problem.outcomes()
        return simulated_job(problem, outcomes, shots, None if shots is None else sample(outcomes, shots, seed))
