"""A run's jobs and their shots in one SQLite file. Every job is written down before it is sent."""

import dataclasses
import functools
import hashlib
import io
import json
import sqlite3
import time
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from amplearn.backends.device.jobs import JobPlan, Shots
from amplearn.core import locks
from amplearn.core.checks import Floats
from amplearn.core.errors import DeviceError, InputError
from amplearn.core.journal import decode, encode

FORMAT_VERSION = 2
LOCK_SECONDS = 120.0
_APPLICATION_ID = int.from_bytes(b"ampl")

_VERSION_1 = f"""
CREATE TABLE run (id TEXT, seed TEXT, device TEXT, unfinished INTEGER);
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, call INTEGER, key TEXT, tag TEXT, instance TEXT, plan TEXT, sent REAL,
    state TEXT, job_id TEXT, charge REAL, reason TEXT
);
CREATE INDEX jobs_by_call ON jobs (call);
CREATE TABLE shots (number INTEGER PRIMARY KEY REFERENCES jobs, arrays BLOB);
PRAGMA application_id = {_APPLICATION_ID};
"""
# A ledger of version 1 is read as it is, and gets these additions when it is first written to.
_VERSION_2 = """
ALTER TABLE jobs ADD COLUMN device TEXT;
ALTER TABLE jobs ADD COLUMN time_limit REAL;
ALTER TABLE jobs ADD COLUMN readout TEXT;
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT);
PRAGMA user_version = 2;
"""
_COLUMNS = "number, call, key, tag, instance, sent, state, job_id, charge, reason"


class State(StrEnum):
    """Where a job stands."""

    SENDING = "sending"  # written down, and perhaps at IBM
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"  # its shots are in the ledger
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNSENT = "unsent"  # IBM made no job of it; one that shows up after all is a duplicate
    DUPLICATE = "duplicate"
    LOST = "lost"  # IBM no longer knows it, or no longer has its result


PENDING = frozenset({State.SENDING, State.QUEUED, State.RUNNING})
PAID_FOR = PENDING | {State.DONE}


@dataclass(frozen=True)
class RunRecord:
    """Whose jobs these are. `unfinished` says that a repeat of its script goes on from them."""

    id: str
    seed: str | None
    device: str
    unfinished: bool = True


@dataclass(frozen=True)
class Entry:
    """One submission. `key` is a digest of the logical problem and the shots that were asked for.

    `charge` is None until IBM has settled it. `has_readout` says that the calibration of the time at which the job
    ran is stored.
    """

    number: int
    call: int
    key: str
    tag: str
    instance: str
    sent: float
    state: State
    job_id: str | None
    charge: float | None
    reason: str
    device: str
    time_limit: float | None
    has_readout: bool
    plan: JobPlan = dataclasses.field(repr=False)

    @property
    def seconds(self) -> float:
        """What the job has cost: IBM's charge, or the estimate until that is known."""
        if self.state == State.UNSENT:
            return 0.0
        return self.plan.seconds if self.charge is None else self.charge

    @property
    def unsettled(self) -> bool:
        """Whether the job has ended, and IBM has yet to say what it cost."""
        return self.charge is None and self.state not in PENDING and self.state != State.UNSENT

    @property
    def most_seconds(self) -> float:
        """The most that the job can have cost: its time limit, until the charge is known."""
        if self.charge is None and self.state != State.UNSENT:
            return self.time_limit or self.seconds
        return self.seconds

    @property
    def timed_out(self) -> bool:
        """Whether IBM stopped the job at its time limit."""
        return "Error code 1305" in self.reason


def default_folder() -> Path:
    """Where the ledgers of runs from Python lie, unless the caller names a file."""
    return platformdirs.user_data_path("amplearn") / "ledgers"


def lock_beside(path: Path, purpose: str) -> filelock.BaseFileLock:
    """A lock that belongs to a ledger. The system frees it when its process dies."""
    return locks.lock(path.with_name(f".{path.name}.{purpose}"))


def _store(database: sqlite3.Connection, number: int | None, shots: Sequence[Shots] | None) -> None:
    if shots is not None:
        arrays = io.BytesIO()
        np.savez_compressed(arrays, *shots)
        database.execute("INSERT INTO shots VALUES (?, ?)", (number, arrays.getvalue()))


class Ledger:
    """The file is made by `start`. Until then it reads as empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._plans: dict[int, JobPlan] = {}  # they are large, and never change

    @functools.cached_property
    def _lock(self) -> filelock.BaseFileLock:
        return lock_beside(self.path, "lock")

    @contextmanager
    def _open(self) -> Iterator[tuple[sqlite3.Connection, int]]:
        """One transaction, and the file's format version."""
        try:
            with closing(locks.connect(self.path, LOCK_SECONDS)) as database, database:
                if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise InputError(
                        f"The ledger {self.path} is empty, so jobs that were paid for may be lost from it. Restore it "
                        "from a copy, or delete it to send the whole run again."
                    )
                if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                    raise InputError(f"{self.path} is no amplearn ledger. Name another file.")
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise InputError(f"{self.path} was written by a newer amplearn. Upgrade to go on with it.")
                yield database, version
        except InputError:
            raise
        except (sqlite3.Error, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise DeviceError(f"The ledger {self.path} cannot be used: {error}.") from None

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self.exclusive(), self._open() as (database, version):
            if version == 1:
                database.executescript(f"BEGIN; {_VERSION_2} COMMIT;")
            yield database

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other processes from sending or reconciling, so that two on one ledger share its jobs."""
        try:
            self._lock.acquire(timeout=LOCK_SECONDS)
        except filelock.Timeout:
            raise DeviceError(f"Another amplearn process is busy with {self.path}. Wait for it.") from None
        try:
            yield
        finally:
            self._lock.release()

    def run(self) -> RunRecord | None:
        """The run, or None if it has not started."""
        if not self.path.exists():
            return None
        with self._open() as (database, _):
            return RunRecord(*database.execute("SELECT * FROM run").fetchone())

    def start(self, run: RunRecord) -> RunRecord:
        """Make the file, which appears whole or not at all, unless another process has. Return the stored run."""
        with self.exclusive():
            if stored := self.run():
                return stored
            partial = self.path.with_name(f".{self.path.name}.partial")
            partial.unlink(missing_ok=True)
            try:
                with closing(locks.connect(partial)) as database, database:
                    database.executescript(f"BEGIN; {_VERSION_1} {_VERSION_2}")
                    database.execute("INSERT INTO run VALUES (?, ?, ?, ?)", dataclasses.astuple(run))
            except sqlite3.Error as error:
                raise DeviceError(f"The ledger {self.path} cannot be written: {error}.") from None
            partial.replace(self.path)
            return run

    def began_in_format_1(self) -> bool:
        """Whether its first job was written in format 1, which names no device for a job."""
        if not self.path.exists():
            return False
        with self._open() as (database, version):
            return version == 1 or bool(database.execute("SELECT 1 FROM jobs WHERE device IS NULL").fetchone())

    def mark_unfinished(self, unfinished: bool) -> None:
        """Note whether a repeat of the run's script is to go on from this ledger."""
        with self._writing() as database:
            database.execute("UPDATE run SET unfinished = ? WHERE unfinished != ?", (unfinished, unfinished))

    def note(self, key: str) -> Any:
        """The value that `keep` stored under `key`, or None."""
        if not self.path.exists():
            return None
        with self._open() as (database, version):
            found = version > 1 and database.execute("SELECT value FROM notes WHERE key = ?", [key]).fetchone()
            return decode(zlib.decompress(found[0]).decode()) if found else None

    def keep(self, key: str, value: object) -> None:
        """Store numbers, text, arrays, lists and dicts under `key`."""
        packed = zlib.compress(encode(value).encode(), 1)
        with self._writing() as database:
            database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (key, packed))

    def entries(self, call: int | None = None) -> list[Entry]:
        """The submissions of one call, or all, in the order in which they were made."""
        if not self.path.exists():
            return []
        where, values = ("", []) if call is None else ("WHERE call = ?", [call])
        entries = []
        with self._open() as (database, version):
            (first_device,) = database.execute("SELECT device FROM run").fetchone()
            later = "device, time_limit, readout IS NOT NULL" if version > 1 else "NULL, NULL, 0"
            rows = database.execute(f"SELECT {_COLUMNS}, {later} FROM jobs {where} ORDER BY number", values).fetchall()
            for number, *fields in rows:
                if number not in self._plans:
                    (text,) = database.execute("SELECT plan FROM jobs WHERE number = ?", [number]).fetchone()
                    self._plans[number] = JobPlan.from_dict(json.loads(text))
                fields.append(self._plans[number])
                entry = Entry(number, *fields)
                entries.append(
                    dataclasses.replace(entry, state=State(entry.state), device=entry.device or first_device)
                )
        return entries

    def record(self, call: int, key: str, instance: str, device: str, plan: JobPlan) -> Entry:
        """Write a job down as about to be sent, under a tag of its own."""
        text = json.dumps(plan, default=vars)
        identity = self.run(), call, key, len(self.entries(call)), text
        tag = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        with self._writing() as database:
            database.execute(
                "INSERT INTO jobs (call, key, tag, instance, device, plan, sent, state, reason) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, '')",
                (call, key, tag, instance, device, text, time.time(), State.SENDING),
            )
        return self.entries(call)[-1]

    def record_duplicate(self, of: Entry, job_id: str, charge: float | None, shots: Sequence[Shots] | None) -> None:
        """Write down a second job under one tag, so that its cost counts and any shots of it are kept."""
        with self._writing() as database:
            added = database.execute(
                "INSERT INTO jobs SELECT NULL, call, key, tag, instance, plan, sent, ?, ?, ?, '', device, time_limit, "
                "NULL FROM jobs WHERE number = ?",
                (State.DUPLICATE, job_id, charge, of.number),
            )
            _store(database, added.lastrowid, shots)

    def update(self, entry: Entry, shots: Sequence[Shots] | None = None, **changes: Any) -> Entry:
        """Change what is known of a job, and store its shots in the same transaction."""
        with self._writing() as database:
            settings = ", ".join(f"{name} = ?" for name in changes)
            database.execute(f"UPDATE jobs SET {settings} WHERE number = ?", (*changes.values(), entry.number))
            _store(database, entry.number, shots)
        return dataclasses.replace(entry, **changes)

    def store_readout(self, entry: Entry, errors: Floats) -> Entry:
        """Store the readout errors (device's qubits, 2) of the time at which a job ran."""
        with self._writing() as database:
            database.execute("UPDATE jobs SET readout = ? WHERE number = ?", (encode(errors), entry.number))
        return dataclasses.replace(entry, has_readout=True)

    def shots(self, entry: Entry) -> tuple[JobPlan, list[Shots]]:
        """A finished job's plan, with the readout errors of the time at which it ran if known, and its raw shots."""
        with self._open() as (database, _):
            (arrays,) = database.execute("SELECT arrays FROM shots WHERE number = ?", [entry.number]).fetchone()
            plan = entry.plan
            if entry.has_readout:
                (errors,) = database.execute("SELECT readout FROM jobs WHERE number = ?", [entry.number]).fetchone()
                plan = plan.with_readout(decode(errors))
            return plan, list(np.load(io.BytesIO(arrays)).values())
