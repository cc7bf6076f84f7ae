"""What a backend returns."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from amplearn.backends.crosscheck import CrossCheck
from amplearn.core.checks import Floats, Integers, Seed, count, generator
from amplearn.core.errors import InputError
from amplearn.qcircuits.distances import condition, with_invalid
from amplearn.qcircuits.problem import Problem
from amplearn.qcircuits.synthesis import Synthesis


@dataclass(frozen=True)
class Result:
    """The outcome of a batch. Arrays keep the problem's batch axes in front.

    `outcomes` is (..., percepts, actions): the chance of each valid outcome, before conditioning. Its percept axis
    has length 1 unless the percept is superposed. `outcome_counts` and `uncorrected_outcomes` have the same shape.
    """

    outcomes: Floats
    shots: int | None = None
    outcome_counts: Integers | None = None
    uncorrected_outcomes: Floats | None = None
    check: CrossCheck | None = None
    """The comparison with the exact reference; None on the reference itself."""
    choice: Integers | None = None
    """From `Backend.decide`: the action of each row's first valid shot, or -1 if it had none."""
    corrected_error: Floats | None = None

    @property
    def probabilities(self) -> Floats:
        """(..., actions): the policy, given a valid outcome. NaN where none can occur, or none was seen."""
        return condition(self.outcomes.sum(axis=-2))

    @property
    def valid(self) -> Floats:
        """(...): the chance of a valid outcome."""
        return np.asarray(self.outcomes.sum(axis=(-2, -1)))

    @property
    def joint(self) -> Floats:
        """(..., percepts, actions): percept and action together, given a valid outcome."""
        *batch, percepts, actions = self.outcomes.shape
        return condition(self.outcomes.reshape(*batch, percepts * actions)).reshape(self.outcomes.shape)

    @property
    def counts(self) -> Integers | None:
        """(..., actions): the raw shots that gave each action. The rest of `shots` were invalid."""
        return None if self.outcome_counts is None else np.asarray(self.outcome_counts.sum(axis=-2))

    @property
    def uncorrected(self) -> Floats:
        """`probabilities` before any readout correction."""
        return self.probabilities if self.uncorrected_outcomes is None else condition(self.uncorrected_outcomes.sum(-2))

    @property
    def standard_error(self) -> Floats:
        """(..., actions): the shot noise of `probabilities`, which a readout correction enlarges."""
        raw = self.uncorrected_standard_error
        return raw if self.corrected_error is None else np.maximum(raw, self.corrected_error)

    @property
    def uncorrected_standard_error(self) -> Floats:
        """(..., actions): the shot noise of `uncorrected`. Half a shot is added, so that a count of 0 has some."""
        counts: NDArray[np.int64] | None = self.counts
        if counts is None:
            return np.zeros_like(self.probabilities)
        seen = counts.sum(axis=-1, keepdims=True) + 1
        share = (counts + 0.5) / seen
        return np.where(seen > 1, np.sqrt(share * (1 - share) / seen), np.nan)


if TYPE_CHECKING:
    from qiskit import QuantumCircuit

MAX_SHOTS = 10**9


@dataclass(frozen=True)
class Estimate:
    """What a run would cost. `qubits` and `gates` (two-qubit gates, in CZ) describe its largest circuit."""

    jobs: int = 0
    executions: int = 0
    qubits: int = 0
    gates: int = 0
    qpu_seconds: float = 0.0
    shots: int | None = None
    expected_error: float | None = None
    """On a device: the policy's mean total variation that Trotter error and gate noise should leave."""


class Job(ABC):
    """Work that was handed to a backend."""

    @abstractmethod
    def result(self) -> Result:
        """Wait for the work, and return its result."""

    @abstractmethod
    def done(self) -> bool:
        """Whether `result` would return at once."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop whatever has not run yet."""


@dataclass(frozen=True)
class FinishedJob(Job):
    """A simulator's job, which is done by the time it exists."""

    _result: Result

    def result(self) -> Result:
        return self._result

    def done(self) -> bool:
        return True

    def cancel(self) -> None:
        """Nothing is left to stop."""


class Backend(ABC):
    """Runs any kind of problem. With `shots=None` a simulator returns probabilities without sampling."""

    name: str
    synthesis: Synthesis | None = None

    @abstractmethod
    def estimate(self, problem: Problem, shots: int | None = None) -> Estimate:
        """What `submit` would cost. Nothing is sent."""

    @abstractmethod
    def submit(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Job:
        """Start the whole batch."""

    def run(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Result:
        """Submit, and wait for the result."""
        return self.submit(problem, shots, seed).result()

    def decide(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Result:
        """Run, and set `Result.choice`: a valid shot of each row, or without shots a draw from the policy."""
        rng = generator(seed)
        result = self.run(problem, shots, rng)
        counts = result.counts
        policy = result.probabilities if counts is None else condition(counts.astype(np.float64))
        return dataclasses.replace(result, choice=pick(policy, rng))

    def approve(self, problem: Problem, shots: int | None = None, *, calls: int = 1) -> None:
        """Refuse, before the first is sent, a loop of `calls` decisions like this one that cannot be afforded."""
        checked_request(problem, shots)

    def rehearse(self, work: Callable[["Backend"], object]) -> None:  # noqa: B027
        """Price `work`, which makes several different calls, as a whole before any is sent. Simulators are free."""

    def seeded(self, seed: Seed) -> Seed:
        """The seed for a loop. A backend that costs money draws a missing one and stores it, so the loop can resume."""
        return seed

    def circuit(self, problem: Problem) -> "QuantumCircuit":
        """One problem's circuit as this backend would build it, before any compilation for a device."""
        return problem.circuit(self.synthesis)

    def __repr__(self) -> str:
        return f"<amplearn backend {self.name}>"


def checked_request(problem: Problem, shots: int | None) -> None:
    """Refuse what is no problem, or no number of shots."""
    if not isinstance(problem, Problem):
        raise InputError(
            f"A backend runs a problem such as GroverUpdate or HoppingWalk, not a {type(problem).__name__}."
        )
    if shots is not None:
        count("shots", shots, maximum=MAX_SHOTS)


def pick(policy: Floats, rng: np.random.Generator) -> Integers:
    """Draw an action from each row of `policy`; -1 where the row is NaN."""
    actions = policy.shape[-1]  # along a short axis, a product is several times quicker than cumsum
    cumulative = policy @ np.tri(actions).T if actions <= 64 else policy.cumsum(axis=-1)
    drawn = (cumulative[..., :-1] <= rng.random((*policy.shape[:-1], 1)) * cumulative[..., -1:]).sum(axis=-1)
    return np.where(np.isnan(cumulative[..., -1]), -1, drawn)


def sample(outcomes: Floats, shots: int, seed: Seed) -> Integers:
    """Counts of the valid outcomes. NumPy draws them, since Aer's neighbouring seeds give shifted copies."""
    chances = with_invalid(outcomes)
    return generator(seed).multinomial(shots, chances / chances.sum(axis=-1, keepdims=True))[..., :-1]


def shaped(problem: Problem, table: NDArray[Any]) -> NDArray[Any]:
    """A table of flat outcomes in the shape that `Result` holds."""
    return table.reshape(problem.shape + (1, *problem.outcome_shape)[-2:])


def simulated_job(problem: Problem, outcomes: Floats, shots: int | None, counts: Integers | None, **more: Any) -> Job:
    """A simulator's finished job: its probabilities, or the frequencies of its `counts`."""
    if shots is None or counts is None:
        return FinishedJob(Result(shaped(problem, outcomes), **more))
    return FinishedJob(Result(shaped(problem, counts / shots), shots, shaped(problem, counts), **more))
