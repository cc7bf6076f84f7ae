"""Finished results on disk, so that long work goes on where it stopped.

Results are JSON, with arrays in NumPy's own format. Unlike a pickle, a colleague's journal cannot run code.
"""

import base64
import hashlib
import io
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from amplearn.core.errors import AmplearnError, InputError

FORMAT_VERSION = 1
_ARRAY = "__npy__"


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"Only numbers, text, arrays, lists and dicts can be stored, not {type(value).__name__}.")
    stream = io.BytesIO()
    np.save(stream, value, allow_pickle=False)
    return {_ARRAY: base64.b64encode(stream.getvalue()).decode()}


def _restore(record: dict[str, Any]) -> Any:
    return np.load(io.BytesIO(base64.b64decode(record[_ARRAY]))) if _ARRAY in record else record


def encode(value: object) -> str:
    """`value` as text from which `decode` gets back every bit of every number."""
    return json.dumps(value, default=_plain)


def decode(text: str) -> Any:
    """Undo `encode`. Tuples come back as lists."""
    return json.loads(text, object_hook=_restore)


class Journal:
    """Encoded results by encoded key. It sees only those that were stored under its own `context`."""

    def __init__(self, database: sqlite3.Connection, context: object) -> None:
        self._database = database
        self._context = hashlib.sha256(encode(context).encode()).hexdigest()[:32]

    def results(self) -> Iterator[tuple[str, str]]:
        """Every stored (key, result)."""
        return self._database.execute("SELECT key, result FROM results WHERE context = ?", [self._context])

    def add(self, results: Iterable[tuple[str, str]]) -> None:
        """Store (key, result) pairs. Once this returns, they survive a kill."""
        with self._database:
            rows = ((self._context, *pair) for pair in results)
            self._database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)


@contextmanager
def open_journal(path: Path, context: object) -> Iterator[Journal]:
    """Open the journal at `path`, or start one there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer amplearn. Upgrade, or start afresh elsewhere.")
            if not version:
                database.executescript(
                    "BEGIN; CREATE TABLE results (context, key, result, PRIMARY KEY (context, key));"
                    f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                )
            yield Journal(database, context)
    except sqlite3.DatabaseError as error:
        raise AmplearnError(
            f"The journal {path} cannot be used ({error}). If it is damaged, delete it to start afresh."
        ) from None
