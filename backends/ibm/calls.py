"""Numbering a run's calls, so that a call that is made again finds its jobs, and a new one never gets old shots."""

import contextlib
import secrets
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import filelock

from amplearn.backends.ibm.ledger import PAID_FOR, Ledger, RunRecord, default_folder, lock_beside
from amplearn.core.errors import AmplearnError, DeviceError, InputError


def notify(message: str) -> None:
    """Tell the user of money spent or saved."""
    print(message, file=sys.stderr)


def _default_ledgers() -> list[Ledger]:
    return [Ledger(path) for path in sorted(default_folder().glob("*.sqlite"), reverse=True)]


class Calls:
    """A run's ledger, and the position in it.

    A run without a `path` gets a new ledger, unless its first call is one of a run that was cut off and that no
    living backend owns. It then takes that ledger over.
    """

    def __init__(self, path: Path | None, device: str | None) -> None:
        self._id = secrets.token_hex(7)
        self._named = path is not None
        self._device = device
        self.ledger = Ledger(path or default_folder() / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{self._id[:4]}.sqlite")
        self._owner = lock_beside(self.ledger.path, "owner")
        self.next = 0
        self._keys: dict[int, str] = {}
        self._waiting: set[int] = set()
        self._work = range(0)
        self._retry: int | None = None
        self._seed: int | None = None
        if (run := self.ledger.run()) and device not in (None, run.device):
            raise InputError(f"{path} holds a run on {run.device}, not {device}. Name that device, or another ledger.")

    @property
    def _start(self) -> int:
        """Where a loop that starts now would begin: one that broke off is taken from its top."""
        return self._work.start if self._retry in self._work else self.next

    def seed(self, given: int | None) -> int:
        """The seed of the loop that starts now. The run's first is stored.

        Without one, the stored seed serves, or that of the newest run if it was cut off, since this may be it again.
        """
        if self._seed is None:
            newest = [] if self._named else _default_ledgers()[:1]
            runs = [self.ledger.run(), *(run for _, run, _ in self._cut_off(newest))]
            stored = next((int(run.seed) for run in runs if run and run.seed), secrets.randbits(32))
            self._seed = stored if given is None else given
        return self._seed + self._start if given is None else given

    def start(self, device: str) -> RunRecord:
        """Store the run, before its first job."""
        run = self.ledger.run()
        if run is None:
            run = RunRecord(self._id, None if self._seed is None else str(self._seed), device)
            self.ledger.start(run)
        return run

    def unpaid(self, first: int, calls: int) -> int:
        """How many of the `calls` that start `first` calls from now have no job."""
        start = first + self._start
        paid = {entry.call for entry in self.ledger.entries() if entry.state in PAID_FOR}
        return calls - sum(start <= call < start + calls for call in paid)

    def begin(self, calls: int) -> None:
        """A loop of so many calls starts. If the last one broke off, this may be that loop again."""
        if self._retry in self._work:
            self._retry = self._work.start
        elif self.next not in self._work or self.next + calls > self._work.stop:
            self._work = range(self.next, self.next + calls)

    def _place(self, key: str) -> int:
        if self._retry is not None and self._keys.get(self._retry) == key:
            self.next = self._retry
        elif self._retry is not None:
            self._work = range(0)
        elif not self._named and not self._keys:
            self._take_over(key)
        self._retry = None
        if not self._named:
            with contextlib.suppress(filelock.Timeout):  # another run has taken this one over since it broke off
                self._owner.acquire(blocking=False)
        elif any(entry.key != key and entry.state in PAID_FOR for entry in self.ledger.entries(self.next)):
            raise InputError(
                f"Call {self.next + 1} is not the one that {self.ledger.path} has paid for, so it was not sent. "
                "To resume, repeat the run with the same seed, settings and versions. For a new run, use a new ledger."
            )
        self._keys[self.next] = key
        self._waiting.add(self.next)
        self.next += 1
        return self.next - 1

    def _cut_off(self, ledgers: list[Ledger]) -> Iterator[tuple[Ledger, RunRecord, filelock.BaseFileLock]]:
        """The unfinished runs on this device that nobody owns. Each is locked while it is looked at."""
        for ledger in ledgers:
            with contextlib.suppress(AmplearnError, filelock.Timeout):
                run = ledger.run()
                if run and run.unfinished and self._device in (None, run.device):
                    owner = lock_beside(ledger.path, "owner")
                    with owner.acquire(blocking=False):
                        yield ledger, run, owner

    def _take_over(self, key: str) -> None:
        for ledger, _, owner in self._cut_off(_default_ledgers()):
            entries = ledger.entries()
            calls = [entry.call for entry in entries if entry.key == key and entry.call in (0, entries[-1].call)]
            if calls:
                owner.acquire()
                self.ledger, self._owner, self.next = ledger, owner, min(calls)
                notify(f"Going on with the run that was cut off in {ledger.path}.")
                return

    @contextlib.contextmanager
    def placing(self, key: str) -> Iterator[int]:
        """Number a call. One that is refused before anything was written down gives its number back."""
        call = self._place(key)
        try:
            with self.guarding(call):
                self.ledger.mark_unfinished(True)
                yield call
        except BaseException:
            if not any(entry.key == key for entry in self.ledger.entries(call)):
                self.next = call
                self._waiting.discard(call)
            raise

    @contextlib.contextmanager
    def guarding(self, call: int) -> Iterator[None]:
        """If the work on a call breaks off, let the same call take it up again, and say so."""
        advice = (
            f"Run the same again to go on from {self.ledger.path}: no job is paid for twice. "
            f"`amplearn jobs cancel {self.ledger.path}` stops those that are waiting."
        )
        try:
            yield
        except BaseException as error:
            self._retry = call
            self._owner.release(force=True)
            if isinstance(error, DeviceError | KeyboardInterrupt) and self.ledger.path.exists():
                error.args = (f"{error} {advice}".strip(),)
            raise

    def close(self, call: int) -> None:
        """The caller has a call's result, or has cancelled it."""
        self._waiting.discard(call)
        if self._retry == call:
            self._retry = None
        self.ledger.mark_unfinished(bool(self._waiting))
