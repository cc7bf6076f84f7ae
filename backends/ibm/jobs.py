"""Listing, collecting and cancelling the jobs in ledgers. None of this ever submits one."""

import functools
import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from amplearn.backends.ibm.ledger import FILE_NAME, PENDING, Entry, Ledger, State, default_folder
from amplearn.core.errors import InputError

if TYPE_CHECKING:
    from qiskit_ibm_runtime import QiskitRuntimeService

    from amplearn.backends.ibm.dispatch import Dispatcher

Place: TypeAlias = str | os.PathLike[str] | None
_COLUMNS = "ledger", "seed", "device", "call", "job", "state", "problems", "shots", "qpu_seconds", "sent", "reason"


def _ledgers(place: Place) -> list[Ledger]:
    if place is None:
        paths = [*sorted(Path("runs").glob(f"*/{FILE_NAME}")), *sorted(default_folder().glob("*.sqlite"))]
        return [Ledger(path) for path in paths]
    path = Path(place) / FILE_NAME if Path(place).is_dir() else Path(place)
    if not path.is_file():
        raise InputError(f"{place} holds no ledger of jobs. Name the --out folder of a run on IBM, or its ledger file.")
    return [Ledger(path)]


def list_jobs(place: Place = None) -> pd.DataFrame:
    """A row for each job, as last heard of. It needs no connection.

    `place` is a run's folder or a ledger file. By default all runs under runs/ and all from Python are taken.
    `qpu_seconds` is IBM's charge, or the estimate until that is known.
    """
    rows = []
    for ledger in _ledgers(place):
        run = ledger.run()
        for entry in ledger.entries():
            assert run is not None
            sent = datetime.fromtimestamp(round(entry.sent), UTC)
            job = entry.job_id, str(entry.state), len(entry.plan.rows), entry.plan.shots, entry.seconds
            rows.append((str(ledger.path), run.seed, run.device, entry.call + 1, *job, sent, entry.reason))
    return pd.DataFrame(rows, columns=list(_COLUMNS))


def _reconcile(
    place: Place, service: "QiskitRuntimeService | None", act: Callable[["Dispatcher", Entry], Entry]
) -> pd.DataFrame:
    from amplearn.backends.ibm.client import connect
    from amplearn.backends.ibm.dispatch import Dispatcher

    client_of = functools.cache(functools.partial(connect, service))
    for ledger in _ledgers(place):
        # A run that is named is searched whole for duplicates. Otherwise old runs are left in peace.
        if place is not None or any(entry.state in PENDING for entry in ledger.entries()):
            with ledger.exclusive():
                dispatcher = Dispatcher(ledger, client_of)
                for call, key in dict.fromkeys((entry.call, entry.key) for entry in ledger.entries()):
                    dispatcher.standing(call, key)
                for entry in ledger.entries():
                    if entry.state != State.DUPLICATE:
                        act(dispatcher, entry)
    return list_jobs(place)


def collect_jobs(place: Place = None, *, service: "QiskitRuntimeService | None" = None) -> pd.DataFrame:
    """Store the shots of every finished job, cancel duplicates, and return `list_jobs`. It does not wait."""
    return _reconcile(place, service, lambda dispatcher, entry: dispatcher.refresh(entry))


def cancel_jobs(place: str | os.PathLike[str], *, service: "QiskitRuntimeService | None" = None) -> pd.DataFrame:
    """Cancel a run's waiting jobs, keep the shots of those that have finished, and return `list_jobs`."""
    return _reconcile(place, service, lambda dispatcher, entry: dispatcher.cancel(entry))
