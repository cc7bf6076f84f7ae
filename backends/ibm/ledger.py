"""A run's jobs and their shots in one SQLite file. Every job is written down before it is sent."""

import dataclasses
import hashlib
import io
import json
import sqlite3
import time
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
from amplearn.core.errors import DeviceError, InputError

FORMAT_VERSION = 1
FILE_NAME = "jobs.sqlite"
LOCK_SECONDS = 120.0
_APPLICATION_ID = int.from_bytes(b"ampl")

_SCHEMA = f"""
BEGIN;
CREATE TABLE run (id TEXT, seed TEXT, device TEXT, unfinished INTEGER);
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, call INTEGER, key TEXT, tag TEXT, instance TEXT, plan TEXT, sent REAL,
    state TEXT, job_id TEXT, charge REAL, reason TEXT
);
CREATE INDEX jobs_by_call ON jobs (call);
CREATE TABLE shots (number INTEGER PRIMARY KEY REFERENCES jobs, arrays BLOB);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
"""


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


PENDING = frozenset({State.SENDING, State.QUEUED, State.RUNNING})
PAID_FOR = PENDING | {State.DONE}


@dataclass(frozen=True)
class RunRecord:
    """Whose jobs these are. `unfinished` says that the run was still waiting for a result when last heard of."""

    id: str
    seed: str | None
    device: str
    unfinished: bool = True


@dataclass(frozen=True)
class Entry:
    """One submission. `key` is a digest of the logical problem and the shots that were asked for."""

    number: int
    call: int
    key: str
    tag: str
    instance: str
    plan: JobPlan
    sent: float
    state: State
    job_id: str | None
    charge: float | None
    reason: str

    @property
    def seconds(self) -> float:
        """What the job counts for against the budget: IBM's charge, or the estimate until that is known."""
        if self.state == State.UNSENT:
            return 0.0
        return self.plan.seconds if self.charge is None else self.charge


def default_folder() -> Path:
    """Where the ledgers of runs from Python lie, unless the caller names a file."""
    return platformdirs.user_data_path("amplearn") / "ledgers"


def lock_beside(path: Path, purpose: str) -> filelock.BaseFileLock:
    """A lock that belongs to a ledger. The system frees it when its process dies."""
    return filelock.FileLock(path.with_name(f".{path.name}.{purpose}"), thread_local=False)


def _store(database: sqlite3.Connection, number: int | None, shots: Sequence[Shots] | None) -> None:
    if shots is not None:
        arrays = io.BytesIO()
        np.savez_compressed(arrays, *shots)
        database.execute("INSERT INTO shots VALUES (?, ?)", (number, arrays.getvalue()))


class Ledger:
    """The file is made by `start`. Until then it reads as empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = lock_beside(path, "lock")

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=LOCK_SECONDS)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise DeviceError(f"The ledger {self.path} cannot be used: {error}.") from None

    def _query(self, statement: str, *values: object) -> list[Any]:
        if not self.path.exists():
            return []
        with self._open() as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                return []
            if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise InputError(f"{self.path} is no amplearn ledger. Name another file.")
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise InputError(f"{self.path} was written by a newer amplearn. Upgrade to go on with it.")
            return database.execute(statement, values).fetchall()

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
        rows = self._query("SELECT * FROM run")
        return RunRecord(*rows[0]) if rows else None

    def start(self, run: RunRecord) -> None:
        """Make the file, in one transaction."""
        with self._open() as database:
            database.executescript(_SCHEMA)
            database.execute("INSERT INTO run VALUES (?, ?, ?, ?)", dataclasses.astuple(run))

    def mark_unfinished(self, unfinished: bool) -> None:
        """Note whether the run is waiting for a result."""
        self._query("UPDATE run SET unfinished = ? WHERE unfinished != ?", unfinished, unfinished)

    def entries(self, call: int | None = None) -> list[Entry]:
        """The submissions of one call, or all, in the order in which they were made."""
        where, values = ("", []) if call is None else ("WHERE call = ?", [call])
        rows = self._query(f"SELECT * FROM jobs {where} ORDER BY number", *values)
        return [
            Entry(number, call, key, tag, instance, JobPlan.from_dict(json.loads(plan)), sent, State(state), *rest)
            for number, call, key, tag, instance, plan, sent, state, *rest in rows
        ]

    def spent(self) -> float:
        """The QPU seconds that the run has used or committed."""
        return sum(entry.seconds for entry in self.entries())

    def record(self, call: int, key: str, instance: str, plan: JobPlan) -> Entry:
        """Write a job down as about to be sent, under a tag of its own."""
        text = json.dumps(dataclasses.asdict(plan))
        identity = self._query("SELECT id FROM run"), call, key, len(self.entries(call)), text
        tag = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        values = call, key, tag, instance, text, time.time(), State.SENDING
        self._query("INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, '')", *values)
        return self.entries(call)[-1]

    def record_duplicate(self, of: Entry, job_id: str, charge: float | None, shots: Sequence[Shots] | None) -> None:
        """Write down a second job under one tag, so that its cost counts and any shots of it are kept."""
        with self._open() as database:
            added = database.execute(
                "INSERT INTO jobs SELECT NULL, call, key, tag, instance, plan, sent, ?, ?, ?, '' "
                "FROM jobs WHERE number = ?",
                (State.DUPLICATE, job_id, charge, of.number),
            )
            _store(database, added.lastrowid, shots)

    def update(self, entry: Entry, shots: Sequence[Shots] | None = None, **changes: Any) -> Entry:
        """Change what is known of a job, and store its shots in the same transaction."""
        entry = dataclasses.replace(entry, **changes)
        with self._open() as database:
            database.execute(
                "UPDATE jobs SET sent = ?, state = ?, job_id = ?, charge = ?, reason = ? WHERE number = ?",
                (entry.sent, entry.state, entry.job_id, entry.charge, entry.reason, entry.number),
            )
            _store(database, entry.number, shots)
        return entry

    def shots(self, entry: Entry) -> list[Shots]:
        """A finished job's raw shots."""
        [(arrays,)] = self._query("SELECT arrays FROM shots WHERE number = ?", entry.number)
        return list(np.load(io.BytesIO(arrays)).values())
