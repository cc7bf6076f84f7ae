"""The training driver: it prices plans, runs them on any backend, and resumes them after an interruption."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from amplearn.agents.plans import Plan, Trainer, Training, streams_of
from amplearn.agents.state import StateError, read_state, write_state
from amplearn.backends import Backend, get_backend
from amplearn.backends.run import Run
from amplearn.core.errors import AmplearnError, InputError
from amplearn.core.progress import notify, track
from amplearn.core.user_code import digest

CHECKPOINT_SECONDS = 5.0
_WORTH_STORING = 0.1  # of that time: less work is not stored when it ends


def train_all(
    plans: Sequence[Plan], backend: str | Backend = "reference", *, look_ahead: bool = True
) -> list[Training]:
    """Run several plans as one piece of work.

    A device prices all of them before its first job, and they share its jobs. If the backend is a `Run` with a
    `journal`, a checkpoint is stored beside it every five seconds, from which the same plans go on.

    Parameters
    ----------
    plans
        The runs. A leader comes before its followers.
    backend
        A backend or its name.
    look_ahead
        On a device, let each job also measure the problems that each learner will probably meet next. If false,
        each trial of each plan is a job.

    Returns
    -------
    list of Training
        One for each plan.

    Examples
    --------
    >>> plans = [Plan.of("hopping", "invasion", damping=damping, seed=1) for damping in (0.1, 0.5)]
    >>> [round(training.summary["efficiency"].item(), 1) for training in train_all(plans)]
    [1.0, 0.8]
    """
    run = Run.of(get_backend(backend))
    seeded = _seeded(plans, run)
    return run.perform(lambda on: _train(seeded, on, look_ahead))


def _seeded(plans: Sequence[Plan], run: Run) -> list[Plan]:
    """The plans with their streams fixed, so that the dry run and the run start alike."""
    drawn = run.seeded(None) if any(plan.seed is None for plan in plans) else None
    seeded: dict[Plan, Plan] = {}
    listed = []
    for number, plan in enumerate(plans):
        leader = plan.leader
        if leader and (leader not in seeded or leader.agents != plan.agents or leader.trials < plan.trials):
            raise InputError("A plan's leader must come before it, and have as many learners and no fewer trials.")
        seed = drawn + number if plan.seed is None and isinstance(drawn, int) else plan.seed
        seeded[plan] = dataclasses.replace(plan, seed=streams_of(seed), leader=leader and seeded[leader])
        listed.append(seeded[plan])
    return listed


def _train(plans: Sequence[Plan], run: Run, look_ahead: bool) -> list[Training]:
    leaders = {plan.leader for plan in plans}
    checkpoints = Checkpoints(run, look_ahead)
    trainers: dict[Plan, Trainer] = {}
    for plan in plans:
        trainers[plan] = checkpoints.trainer(plan, plan.leader and trainers[plan.leader], leads=plan in leaders)
    listed = list(trainers.values())
    steps = _in_turn(listed, checkpoints)
    for _ in track(steps, "Pricing" if run.pricing else "Learning", sum(t.length - t.position for t in listed)):
        pass
    checkpoints.store(listed, _WORTH_STORING)
    return [trainer.result() for trainer in listed]


def _in_turn(trainers: Sequence[Trainer], checkpoints: "Checkpoints") -> Iterator[None]:
    """Run one plan after another, and yield for each trial or episode."""
    for trainer in trainers:
        position = trainer.position
        while trainer.can_play():
            trainer.step()
            checkpoints.store(trainers)
            if trainer.position > position:
                position += 1
                yield


def checkpoint_folder(journal: Path) -> Path:
    """Where the checkpoints of a journal's work lie."""
    return journal.with_name(f"{journal.stem}-checkpoints")


class Checkpoints:
    """The state of each plan, in a file that is named by all that decides its result.

    A run that costs money stores none: it goes on by repeating its calls, which its ledger answers.
    """

    def __init__(self, run: Run, look_ahead: bool) -> None:
        self._run = run
        self._folder = None if run.journal is None or run.pricing or run.costs_money else checkpoint_folder(run.journal)
        self._context = self._folder and digest(type(run.backend), run.settings(), look_ahead and run.is_device)
        self._paths: dict[Trainer, Path] = {}
        self._stored: dict[Trainer, int] = {}
        self._time = time.monotonic()

    def trainer(self, plan: Plan, leader: Trainer | None, *, leads: bool) -> Trainer:
        """A plan's trainer, as far on as its checkpoint."""
        trainer = Trainer(plan, self._run, leader, leads=leads)
        if self._folder is None:
            return trainer
        path = self._folder / f"{digest(self._context, plan.key(), leads)}.npz"
        if path.exists():
            try:
                trainer.set_state(read_state(path, "checkpoint"))
                notify(f"Going on after trial {trainer.ensemble.trial:,}, from {path}.")
            except (AmplearnError, KeyError, TypeError, ValueError) as error:
                notify(f"The checkpoint {path} cannot be used, so its run starts afresh ({error}).")
                trainer = Trainer(plan, self._run, leader, leads=leads)
        self._paths[trainer], self._stored[trainer] = path, trainer.ensemble.trial
        return trainer

    def store(self, trainers: Sequence[Trainer], share: float = 1.0) -> None:
        """Store the trainers that have moved on, if this `share` of the time between checkpoints has passed."""
        if not self._paths or time.monotonic() - self._time < share * CHECKPOINT_SECONDS:
            return
        for trainer in trainers:
            if trainer in self._paths and trainer.ensemble.trial > self._stored[trainer]:
                try:
                    self._paths[trainer].parent.mkdir(parents=True, exist_ok=True)
                    write_state(self._paths[trainer], "checkpoint", trainer.get_state())
                    self._stored[trainer] = trainer.ensemble.trial
                except StateError as error:
                    notify(f"This run cannot be stored, so it would start afresh after an interruption. {error}")
                    del self._paths[trainer]
        self._time = time.monotonic()
