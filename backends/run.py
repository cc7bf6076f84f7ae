"""A run: the one owner of what a command or a script has done on a backend."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from amplearn.backends.base import Backend, Estimate, Job, Result
from amplearn.backends.crosscheck import CrossCheck
from amplearn.core.checks import Seed
from amplearn.core.journal import decode, encode, open_journal
from amplearn.qcircuits.problem import Problem
from amplearn.qcircuits.synthesis import Synthesis

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

_T = TypeVar("_T")
_UNMERGED_CHECKS = 1024


class Run(Backend):
    """A backend together with the state of one run on it: seed, budget, stored results and cross-checks.

    `get_backend` returns a run for every device. There it also holds the budget and, on IBM's devices, the ledger.
    What it wraps only estimates and executes.

    Parameters
    ----------
    backend
        What executes the circuits.

    Attributes
    ----------
    journal
        The file in which long work stores results and checkpoints, or None if it stores nothing.
    pricing
        Whether this is the dry run that prices another run's work. It stores nothing.
    """

    pricing = False

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.name = backend.name
        self.exact = backend.exact
        self.is_device = backend.is_device
        self.costs_money = backend.costs_money
        self.portable = backend.portable
        self.journal: Path | None = None
        self._checks: list[CrossCheck | None] = []

    @staticmethod
    def of(backend: Backend, journal: str | os.PathLike[str] | None = None) -> "Run":
        """Return `backend` if it is a run already, and otherwise a new run on it.

        Parameters
        ----------
        backend
            What `get_backend` returned.
        journal
            The run's journal from now on. By default it keeps the one that it has.
        """
        run = backend if isinstance(backend, Run) else Run(backend)
        if journal is not None:
            run.journal = Path(journal)
        return run

    @property
    def synthesis(self) -> Synthesis | None:
        """How walks become gates."""
        return self.backend.synthesis

    @synthesis.setter
    def synthesis(self, synthesis: Synthesis | None) -> None:
        self.backend.synthesis = synthesis

    @property
    def budget(self) -> float | None:
        """The most QPU seconds that the run may spend, or None for no limit."""
        return None

    @property
    def spent(self) -> float:
        """The QPU seconds that the run has used or committed. On a fake device, what they would have been."""
        return 0.0

    @property
    def check(self) -> CrossCheck | None:
        """One verdict on all circuits that have run through this object, or None if there were none."""
        return CrossCheck.merge(self._checks)

    def perform(self, work: Callable[["Run"], _T], name: str = "") -> _T:
        """Price a piece of work as a whole, and then do it.

        Parameters
        ----------
        work
            A function that makes its calls on the run that it is given. Where there is a budget it is called twice,
            first with a dry run, so it must start afresh each time.
        name
            What tells this work from the run's other work. Work that broke off is taken up by the next of its name.

        Returns
        -------
        object
            What `work` returned.
        """
        self.rehearse(lambda dry_run: work(Run.of(dry_run)))
        return work(self)

    def remember(self, key: str, compute: Callable[[], Any]) -> Any:
        """Return `compute()`. A run with a ledger stores the value first, and returns that when it is repeated.

        Parameters
        ----------
        key
            A name for the value, which holds whatever decides it.
        compute
            A function that returns numbers, text, arrays, lists and dicts.
        """
        return compute()

    def stored(self, key: str, compute: Callable[[], Any]) -> Any:
        """Return `compute()`, or what the journal holds of it. A run that costs money relies on its ledger instead.

        Parameters
        ----------
        key, compute
            As in `remember`.
        """
        if self.journal is None or self.costs_money:
            return compute()
        with open_journal(self.journal, key) as journal:
            found = dict(journal.results())
            if not found:
                found = {key: encode(compute())}
                journal.add(found.items())
        return decode(found[key])

    def has_paid(self, problem: Problem, shots: int | None = None) -> bool:
        """Return whether `decide(problem, shots)` would find its job in the ledger."""
        return False

    def detached(self) -> "Run":
        """Return a new run on the same backend, with no budget or journal, as a worker process needs."""
        return Run(self.backend)

    def finish(self) -> None:
        """Declare that the run is complete. A script without a named ledger is then not resumed when it is repeated."""

    def settings(self) -> dict[str, Any]:
        return self.backend.settings()

    def estimate(self, problem: Problem, shots: int | None = None) -> Estimate:
        return self.backend.estimate(problem, shots)

    def estimate_all(self, problems: Sequence[Problem], shots: int | None = None) -> Estimate:
        return self.backend.estimate_all(problems, shots)

    def submit(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Job:
        return CheckedJob(self.backend.submit(problem, shots, seed), self.record)

    def decide(self, problem: Problem, shots: int | None = None, seed: Seed = None) -> Result:
        result = self.backend.decide(problem, shots, seed)
        self.record([result])
        return result

    def approve(self, problem: Problem, shots: int | None = None, *, calls: int = 1) -> None:
        self.backend.approve(problem, shots, calls=calls)

    def rehearse(self, work: Callable[[Backend], object]) -> None:
        self.backend.rehearse(work)

    def circuit(self, problem: Problem) -> "QuantumCircuit":
        return self.backend.circuit(problem)

    def examples(self, problem: Problem) -> dict[str, "QuantumCircuit"]:
        """Return what a report shows for one problem: its "circuit" and, on a device, that circuit "compiled".

        On IBM's devices they are those of the last problem of its kind that was sent, under that day's calibration.
        """
        return {"circuit": self.circuit(problem)}

    def record(self, results: Iterable[Result]) -> None:
        """Add the cross-checks of `results` to `check`. The run's own calls do so by themselves."""
        self._checks += [result.check for result in results if result.check is not None]
        if len(self._checks) > _UNMERGED_CHECKS:
            self._checks = [self.check]


class CheckedJob(Job):
    """A job that hands its result to the run, once."""

    def __init__(self, job: Job, record: Callable[[Iterable[Result]], None]) -> None:
        self._job = job
        self._record = record

    @cached_property
    def _result(self) -> Result:
        result = self._job.result()
        self._record([result])
        return result

    def result(self) -> Result:
        return self._result

    def done(self) -> bool:
        return self._job.done()

    def cancel(self) -> None:
        self._job.cancel()
