"""An agent's line to a backend, which keeps the agent from knowing which one it is."""

from typing import NamedTuple

import numpy as np

from amplearn.backends import Backend, CrossCheck, get_backend
from amplearn.core.checks import Floats, Integers, Seed, count, generator
from amplearn.qcircuits import Problem
from amplearn.qcircuits.distances import condition


class Measurement(NamedTuple):
    """What an agent learns from its problems.

    `action` is the first valid outcome, or -1. `policy` is the share of each action among the valid outcomes, and 0
    where there were none. `valid` is the share of outcomes that were valid.
    """

    action: Integers
    policy: Floats
    valid: Floats


class Runner:
    """Sends a loop's problems to `backend`, and gathers their cross-checks.

    `calls` is how many problems the loop may send. A device is asked to approve all of them before the first.
    """

    def __init__(
        self, backend: str | Backend = "reference", *, shots: int | None = None, calls: int = 1, seed: Seed = None
    ) -> None:
        self._backend = get_backend(backend)
        self._calls = count("calls", calls)
        self._rng = generator(seed)
        self._checks: list[CrossCheck | None] = []
        self.shots = None if shots is None else count("shots", shots)
        self.problem: Problem | None = None

    def measure(self, problem: Problem) -> Measurement:
        """Run one batch."""
        if self.problem is None:
            self._backend.approve(problem, self.shots, calls=self._calls)
        self.problem = problem
        result = self._backend.decide(problem, self.shots, self._rng)
        if result.check is not None:
            self._checks.append(result.check)
        # The action is a raw shot, so it is the raw counts that say what chance it had.
        counts = result.counts
        outcomes = result.outcomes.sum(axis=-2) if counts is None or not result.shots else counts / result.shots
        assert result.choice is not None
        return Measurement(result.choice, np.fmax(condition(outcomes), 0), outcomes.sum(axis=-1))

    @property
    def check(self) -> CrossCheck | None:
        """One verdict on all circuits so far, or None if there were none."""
        return CrossCheck.merge(self._checks)
