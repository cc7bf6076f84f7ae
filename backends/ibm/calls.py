"""Which ledger a run has, and which of its calls a new call is.

A call that is made again finds its jobs, and a call that is new never gets old shots, not even for an equal problem.
"""

import atexit
import contextlib
import dis
import hashlib
import itertools
import multiprocessing
import secrets
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from types import FrameType

import filelock

from amplearn.backends.ibm.ledger import PAID_FOR, Ledger, RunRecord, State, default_folder, lock_beside
from amplearn.core.errors import AmplearnError, BudgetError, InputError
from amplearn.core.parallel import task_seed
from amplearn.core.progress import notify

LOOP = "loop"  # the piece of work that follows `approve` or `rehearse`
Claim = int | str  # a call's number, or the name of a note or a seed


@dataclass
class _Piece:
    """A piece of work that has begun. `calls` is how many a user's own loop has left, if that is known."""

    name: str
    first_claim: int
    calls: int | None = None


def _next(key: str, claims: list[Claim]) -> str:
    """Claim the next use of `key`, and return its name."""
    name = next(name for number in itertools.count() if (name := f"{number} {key}") not in claims)
    claims.append(name)
    return name


def _is_seed(claim: Claim) -> bool:
    return isinstance(claim, str) and claim.split()[1] == "seed"


class Calls:
    """A ledger that the caller named, and what this process has taken from it.

    `claims` lists the calls, notes and seeds that have been used, in order. Each answers only once, unless the piece
    of work that used it broke off and is begun again.
    """

    def __init__(self, path: Path) -> None:
        self.ledger = Ledger(path)
        self.claims: list[Claim] = []
        self.budget: float | None = None
        self.announced = False
        self._known: set[int] = set()
        self._seed: int | None = None
        self._piece: _Piece | None = None
        self._abandoned: dict[str, list[Claim]] = {}  # the claims of pieces that broke off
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

    def _first_seed(self, given: int | None = None) -> int:
        if self._seed is None:
            run = self._stored_run()
            stored = int(run.seed) if run and run.seed else secrets.randbits(32)
            self._seed = stored if given is None else given
        return self._seed

    def seed(self, given: int | None, work: str, claims: list[Claim]) -> int:
        """The seed of `work`, which starts after `claims`. It follows from the run's, which is stored."""
        first = self._first_seed(given)
        if given is not None:
            return given
        if self._began_in_format_1():  # there the calls so far set it
            broken = {claim for own in self._abandoned.values() for claim in own}
            return first + sum(isinstance(claim, int) for claim in claims if claim not in broken)
        return task_seed(first, _next(f"seed {work}", claims)) % 2**32

    def _began_in_format_1(self) -> bool:
        return self.ledger.began_in_format_1()

    @staticmethod
    def note(key: str, claims: list[Claim]) -> str:
        """Claim the next note under `key`, and return its name in the ledger."""
        return _next(f"note {key}", claims)

    def start(self, device: str) -> RunRecord:
        """Store the run, before anything is sent. It has a seed even if none was asked for yet."""
        return self.ledger.start(RunRecord(secrets.token_hex(7), str(self._first_seed()), device))

    def begin(self, name: str, calls: int | None = None) -> None:
        """Note that a piece of work starts. If one of this name broke off, it is taken from its top."""
        freed = set(self._abandoned.pop(name, []))
        self.claims[:] = [claim for claim in self.claims if claim not in freed]
        first = len(self.claims)
        while first and _is_seed(self.claims[first - 1]):  # its seed was drawn just before it
            first -= 1
        self._piece = _Piece(name, first, calls)

    def end(self) -> None:
        """Note that a piece of work is complete."""
        self._piece, self._broken = None, False
        self.claims.append("0 end")  # so that no later piece counts this one's seed as its own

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

    @contextlib.contextmanager
    def guarding(self, call: int | None = None) -> Iterator[None]:
        """If the work breaks off, let the same call, or the same piece of work, take it up again."""
        try:
            yield
        except BaseException as error:
            self._broke_off(error)
            if call in self.claims:
                self.claims.remove(call)
            raise

    def _broke_off(self, error: BaseException) -> None:
        self._broken = True
        if self._piece is not None and self._piece.calls is not None:
            self.abandon()

    def abandon(self) -> None:
        """Note that the present piece of work has broken off. Its seeds are free at once: they name their work."""
        if piece := self._piece:
            own = self.claims[piece.first_claim :]
            self._abandoned[piece.name] = [claim for claim in own if not _is_seed(claim) and claim != "0 end"]
            self.claims[piece.first_claim :] = self._abandoned[piece.name]
        self._piece, self._broken = None, True

    def delivered(self, call: int) -> None:
        """Note that the caller has a call's result."""
        if call not in self.claims:
            self.claims.append(call)
        self._broken = False
        if self._piece is None:  # the caller has gone on from a broken loop, and is not starting it again
            self._abandoned.pop(LOOP, None)
        elif self._piece.calls is not None:
            self._piece.calls -= 1
            if self._piece.calls <= 0:
                self.end()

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
        self._own = self.ledger, lock_beside(path, "owner")
        self._owner = self._own[1]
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

    def _began_in_format_1(self) -> bool:
        return super()._began_in_format_1() or (not self.ledger.path.exists() and self._stored_run() is not None)

    def check_device(self, device: str) -> None:
        """Do nothing, since a script may use several devices."""

    def device(self) -> str | None:
        run = self.ledger.run()
        return run.device if run else None

    def find(self, key: str, device: str | None, claims: list[Claim]) -> int | None:
        for ledger, owner in [] if self.ledger.path.exists() else _cut_off(_FORMAT_1):
            entries = ledger.entries()
            ends = entries[:1] + entries[-1:]
            if any(entry.key == key and device in (None, entry.device) for entry in ends):
                self._adopt(ledger, owner)
                break
        return super().find(key, device, claims)

    def claim(self, key: str, device: str | None) -> int:
        call = super().claim(key, device)
        self._undelivered.add(call)
        return call

    def _before_new_call(self) -> None:
        """Refuse nothing, since a script that was mended after a fault may well make other calls.

        But if this one leaves jobs of a format 1 ledger unused, that is another script's, and is given back.
        """
        if self.ledger.path.match(f"{_FORMAT_1}.sqlite") and self.unclaimed(self.claims):
            notify(f"The run in {self.ledger.path} is another script's after all, and is left to it.")
            self._owner.release(force=True)
            self.ledger, self._owner = self._own
            self.claims[:] = [claim for claim in self.claims if isinstance(claim, str)]

    def start(self, device: str) -> RunRecord:
        if not self.ledger.path.exists():
            for ledger, _ in _cut_off(self._relatives):
                if ledger.note("over budget"):
                    raise InputError(
                        "With other arguments this script stopped at its budget, after paying for jobs, so nothing was "
                        f'sent. To go on from those, make one backend with ledger="{ledger.path}" and use it for every '
                        "call. For a new run, move that file away."
                    )
            for ledger, _ in _cut_off(_FORMAT_1):
                notify(
                    f"An older run was cut off in {ledger.path}, and lends its seed to scripts until it is moved away."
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
        if entries and (
            self._broken or any(self._abandoned.values()) or undelivered or self.unclaimed(self.claims) or not returned
        ):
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
    if Path(frame.f_globals.get("__file__") or "").is_file():
        return frame
    if "-c" not in sys.orig_argv or frame.f_code.co_filename != "<string>" or sys.flags.interactive:
        return None
    while frame.f_back:  # the program of `python -c` may have executed further text
        frame = frame.f_back
    return frame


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
