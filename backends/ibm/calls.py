"""Which ledger a run has, and which of its calls a new call is.

A call that is made again finds its jobs, and a call that is new never gets old shots, not even for an equal problem.
"""

import atexit
import contextlib
import dis
import hashlib
import multiprocessing
import secrets
import sys
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from types import FrameType

import filelock

from amplearn.backends.ibm.ledger import PAID_FOR, Ledger, RunRecord, State, default_folder, lock_beside
from amplearn.core.errors import AmplearnError, BudgetError, InputError
from amplearn.core.progress import notify

Claim = int | str  # a call's number, or a note's key


class Calls:
    """A ledger that the caller named, and what this process has taken from it.

    `claims` lists the calls and notes that have been used, in order. Each answers only once.
    """

    def __init__(self, path: Path) -> None:
        self.ledger = Ledger(path)
        self.claims: list[Claim] = []
        self.budget: float | None = None
        self.announced = False
        self._known: set[int] = set()
        self._seed: int | None = None
        self._mark = 0  # where the present piece of work began
        self._broken = False

    def _stored_run(self) -> RunRecord | None:
        return self.ledger.run()

    def device(self) -> str | None:
        """The device of the run's first job."""
        run = self._stored_run()
        return run.device if run else None

    def check_device(self, device: str) -> None:
        """Refuse another device than the ledger's."""
        if (stored := self.device()) not in (None, device):
            raise InputError(
                f"{self.ledger.path} holds a run on {stored}, not {device}. Name that device, or another ledger."
            )

    def seed(self, given: int | None, claims: list[Claim] | None = None) -> int:
        """The seed of the work that starts after `claims`, or now. The run's first is stored with its first job."""
        if self._seed is None:
            run = self._stored_run()
            stored = int(run.seed) if run and run.seed else secrets.randbits(32)
            self._seed = stored if given is None else given
        calls = sum(isinstance(claim, int) for claim in (self.standing() if claims is None else claims))
        return self._seed + calls if given is None else given

    def start(self, device: str) -> RunRecord:
        """Store the run, before anything is sent. It has a seed even if none was asked for yet."""
        return self.ledger.start(RunRecord(secrets.token_hex(7), str(self.seed(None, [])), device))

    def standing(self) -> list[Claim]:
        """The claims that work starting now would follow: work that broke off is taken from its top."""
        return self.claims[: self._mark if self._broken else None]

    def begin(self) -> None:
        """Note that a piece of work starts. If the last one broke off, this may be that one again."""
        self.claims = self.standing()
        self._mark, self._broken = len(self.claims), False

    def end(self) -> None:
        """Note that a piece of work is complete."""
        self._mark, self._broken = len(self.claims), False

    def unclaimed(self, claims: list[Claim]) -> set[int]:
        """The calls that have jobs, and are not among `claims`."""
        return {entry.call for entry in self.ledger.entries() if entry.state in PAID_FOR} - set(claims)

    def find(self, key: str, device: str | None, claims: list[Claim]) -> int | None:
        """The first stored call with this key that is not among `claims`. `device` None stands for the run's first."""
        device, taken = device or self.device(), set(claims)
        same = [entry for entry in self.ledger.entries() if (entry.key, entry.device) == (key, device)]
        return min({entry.call for entry in same} - taken, default=None)

    def claim(self, key: str, device: str | None) -> int:
        """Number a call. The caller holds the ledger's lock."""
        call = self.find(key, device, self.claims)
        if call is None:
            self._before_new_call()
            call = 1 + max([-1, *self._known, *(entry.call for entry in self.ledger.entries())])
        self.claims.append(call)
        self._known.add(call)
        return call

    def _before_new_call(self) -> None:
        if waiting := self.unclaimed(self.claims) - self._known:
            raise InputError(
                f"Call {min(waiting) + 1} is not the one that {self.ledger.path} has paid for, so it was not sent. "
                "To resume, repeat the run with the same seed, settings and versions. For a new run, use a new ledger."
            )

    @staticmethod
    def next_note(key: str, claims: list[Claim]) -> str:
        """Claim the next note under `key`, and return its name in the ledger."""
        number = 0
        while f"{number} {key}" in claims:
            number += 1
        claims.append(f"{number} {key}")
        return f"{number} {key}"

    @contextlib.contextmanager
    def guarding(self, call: int | None = None) -> Iterator[None]:
        """If the work breaks off, let the same call, or the same piece of work, take it up again."""
        try:
            yield
        except BaseException as error:
            self._broke_off(error)
            if call in self.claims:
                self._mark -= self.claims.index(call) < self._mark
                self.claims.remove(call)
            raise

    def _broke_off(self, error: BaseException) -> None:
        self._broken = True

    def delivered(self, call: int) -> None:
        """Note that the caller has a call's result."""
        if call not in self.claims:
            self.claims.append(call)
        self._broken = False

    def finish(self) -> None:
        """Do nothing, since a named ledger answers its calls for good."""


class NamelessCalls(Calls):
    """The calls of a notebook, a prompt or a worker. A repeat there looks like new work, so they are refused."""

    def __init__(self) -> None:
        super().__init__(default_folder() / "none")

    def start(self, device: str) -> RunRecord:
        raise InputError(
            "Outside a script's own process, amplearn cannot tell a repeated run from a new one, so nothing was sent. "
            'Name the run: get_backend("ibm", ledger="NAME.sqlite").'
        )


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


class ScriptCalls(Calls):
    """The calls of a whole script, which its path and its arguments identify.

    They go to the script's unfinished ledger if no living process owns that, and otherwise to a new one.
    """

    def __init__(self, frame: FrameType) -> None:
        file = frame.f_globals.get("__file__")
        script = _digest(str(Path(file).resolve()) if file else "-c")
        self._name = f"script-{script}-{_digest(sys.argv[1:] if file else sys.orig_argv[1:])}"
        self._frame = frame
        self._undelivered: set[int] = set()
        self._over_budget = False
        path = default_folder() / f"{self._name}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.sqlite"
        super().__init__(path)
        self._owner = lock_beside(path, "owner")
        self._relatives = f"script-{script}-*"
        for ledger, owner in _cut_off(f"{self._name}-*", strict=True):
            self._adopt(ledger, owner)
            break

    def _adopt(self, ledger: Ledger, owner: filelock.BaseFileLock) -> None:
        owner.acquire()
        self.ledger, self._owner = ledger, owner
        notify(f"Going on with this script's unfinished run in {ledger.path}. For a new run, move that file away.")

    def _stored_run(self) -> RunRecord | None:
        # A ledger of format 1 does not name its script, so its seed is tried in case it is this one's.
        return self.ledger.run() or next((ledger.run() for ledger, _ in _cut_off(_FORMAT_1)), None)

    def check_device(self, device: str) -> None:
        """Do nothing, since a script may use several devices."""

    def device(self) -> str | None:
        run = self.ledger.run()
        return run.device if run else None

    def find(self, key: str, device: str | None, claims: list[Claim]) -> int | None:
        for ledger, _ in [] if self.ledger.path.exists() else _cut_off(_FORMAT_1):
            entries = ledger.entries()
            ends = entries[:1] + entries[-1:]
            if any(entry.key == key and device in (None, entry.device) for entry in ends):
                self._owner.acquire()
                ledger.path.replace(self.ledger.path)
                self._adopt(self.ledger, self._owner)
                break
        return super().find(key, device, claims)

    def claim(self, key: str, device: str | None) -> int:
        call = super().claim(key, device)
        self._undelivered.add(call)
        return call

    def _before_new_call(self) -> None:
        """Do nothing, since a script that was mended after a fault may well make other calls."""

    def start(self, device: str) -> RunRecord:
        if not self.ledger.path.exists():
            for ledger, _ in _cut_off(self._relatives):
                if ledger.note("over budget"):
                    raise InputError(
                        "With other arguments this script stopped at its budget, after paying for jobs, so nothing was "
                        f'sent. To go on from those, give ledger="{ledger.path}". For a new run, move that file away.'
                    )
            self._owner.acquire()
        run = super().start(device)
        if not run.unfinished:
            self.ledger.mark_unfinished(True)
        return run

    def _broke_off(self, error: BaseException) -> None:
        super()._broke_off(error)
        if isinstance(error, BudgetError) and self.ledger.entries():
            self.ledger.keep("over budget", True)

    def delivered(self, call: int) -> None:
        super().delivered(call)
        self._undelivered.discard(call)

    def finish(self) -> None:
        if self.ledger.path.exists():
            self.ledger.mark_unfinished(False)
        self._owner.release(force=True)
        _scripts.pop((self._frame, self.ledger.path.parent), None)

    def conclude(self) -> None:
        """Finish the run if its script has reached its last line with every result in hand, and else leave it open."""
        entries = self.ledger.entries()
        undelivered = any(entry.call in self._undelivered and entry.state != State.CANCELLED for entry in entries)
        returned = dis.opname[self._frame.f_code.co_code[self._frame.f_lasti]].startswith("RETURN")
        if entries and (self._broken or undelivered or self.unclaimed(self.claims) or not returned):
            notify(
                f"The run in {self.ledger.path} stays open, since the script did not reach its last line with every "
                "stored result used. Repeating the script goes on from those shots. For new ones, move that file away."
            )
            self._owner.release(force=True)
        else:
            self.finish()


_FORMAT_1 = "[0-9]*"  # those names start with the date
_scripts: dict[tuple[FrameType, Path], ScriptCalls] = {}


def _cut_off(pattern: str, *, strict: bool = False) -> Iterator[tuple[Ledger, filelock.BaseFileLock]]:
    """The unfinished ledgers of such a name that nobody owns, newest first. Each is locked while it is looked at.

    One that cannot be read is passed over, unless `strict` says that it may hold this run's jobs.
    """
    for path in sorted(default_folder().glob(f"{pattern}.sqlite"), reverse=True):
        ledger, owner = Ledger(path), lock_beside(path, "owner")
        with contextlib.suppress(filelock.Timeout, *([] if strict else [AmplearnError])):
            if (run := ledger.run()) and run.unfinished:
                with owner.acquire(blocking=False):
                    yield ledger, owner


def _script_frame() -> FrameType | None:
    """The frame of the script that is running, or None in a notebook, at a prompt or in a worker process."""
    if multiprocessing.parent_process() is not None:
        return None
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != ("__main__", "<module>"):
        frame = frame.f_back
    if frame is None:
        return None
    is_file = Path(frame.f_globals.get("__file__") or "").is_file()
    is_command = sys.argv[:1] == ["-c"] and frame.f_back is None and not sys.flags.interactive
    return frame if is_file or is_command else None


def script_calls() -> Calls:
    """The calls of the running script, which all of its backends share."""
    frame = _script_frame()
    if frame is None:
        return NamelessCalls()
    if (frame, default_folder()) not in _scripts:
        conclude_scripts()  # an earlier one in this process, as with IPython's %run
        _scripts[frame, default_folder()] = ScriptCalls(frame)
    return _scripts[frame, default_folder()]


@atexit.register
def conclude_scripts() -> None:
    """End the runs of scripts that are over."""
    while _scripts:
        with contextlib.suppress(AmplearnError):  # it stays open, and says what is wrong when it is next used
            _scripts.popitem()[1].conclude()
