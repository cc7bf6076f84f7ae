"""A run's folder: it belongs to one set of settings, so that no run overwrites another's results."""

import hashlib
import itertools
import json
import platform
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from amplearn.core.checks import count
from amplearn.core.errors import InputError, Stopped

FORMAT_VERSION = 1
_RECORD, _LOCK = "run.json", ".lock"
_PACKAGES = "amplearn", "numpy", "scipy", "numba", "pandas", "qiskit", "qiskit-aer", "qiskit-ibm-runtime"


@dataclass(frozen=True)
class RunFolder:
    """An open run folder, and what its `run.json` says."""

    path: Path
    id: str
    command: str
    seed: int
    settings: dict[str, Any]
    versions: dict[str, str]

    def difference(self, command: str, settings: Mapping[str, object], seed: int | None) -> str | None:
        """The first setting in which such a run would not be this one, in words, or None if it would resume it."""
        stored = self.settings | {"command": self.command, "seed": self.seed}
        asked = _plain(settings) | {"command": command, "seed": self.seed if seed is None else seed}
        for name in ["command", *asked, *stored]:
            if stored.get(name) != asked.get(name):
                return f"{name} = {stored.get(name)}, not {asked.get(name)}"
        return None


def _plain(settings: Mapping[str, object]) -> dict[str, Any]:
    """The settings as `run.json` gives them back."""
    plain: dict[str, Any] = json.loads(json.dumps(dict(settings), default=str))
    return plain


def fingerprint(table: pd.DataFrame) -> str:
    """A digest of an input table. Put it in the settings, and a run resumes only on the same data."""
    return hashlib.sha256(table.to_csv(index=False, lineterminator="\n").encode()).hexdigest()[:16]


def read_run(path: Path) -> RunFolder:
    """The run that a folder holds."""
    try:
        record = json.loads((path / _RECORD).read_text(encoding="utf-8"))
        if record.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer amplearn. Upgrade, or choose another --out.")
        return RunFolder(path, **record)
    except (FileNotFoundError, json.JSONDecodeError, AttributeError, KeyError, TypeError):
        raise InputError(f"{path} is no amplearn run folder: it has no readable {_RECORD}.") from None


def _new_folder(command: str) -> Path:
    candidates = (Path("runs", f"{command.replace(' ', '-')}-{number}") for number in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def _contents(path: Path) -> set[str]:
    return {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}


def _start(path: Path, command: str, settings: dict[str, Any], seed: int | None) -> RunFolder:
    record = {
        "id": secrets.token_hex(8),
        "command": command,
        "seed": secrets.randbits(32) if seed is None else seed,
        "settings": settings,
        "versions": _versions(),
    }
    return _store(path, record)


def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def _store(path: Path, record: dict[str, Any]) -> RunFolder:
    partial = path / f".{_RECORD}.partial"
    partial.write_text(json.dumps({"format_version": FORMAT_VERSION} | record, indent=2) + "\n", encoding="utf-8")
    partial.replace(path / _RECORD)
    return read_run(path)


def _resume(path: Path, command: str, settings: dict[str, Any], seed: int | None) -> RunFolder:
    run = read_run(path)
    if difference := run.difference(command, settings, seed):
        raise InputError(
            f"{path} holds a run with {difference}. Choose another --out, or repeat that run's settings to resume it."
        )
    # Stored results and new ones may come from different versions, and a report must credit both.
    later = {name: now for name, now in _versions().items() if not run.versions.get(name, "").endswith(now)}
    if not later:
        return run
    versions = run.versions | {name: f"{run.versions.get(name, 'none')} then {now}" for name, now in later.items()}
    return _store(path, {name: value for name, value in vars(run).items() if name != "path"} | {"versions": versions})


def _locked(path: Path) -> AbstractContextManager[object]:
    path.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(path / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another amplearn process is using {path}. Wait for it, or choose another --out.") from None


@contextmanager
def open_run(out: Path | None, command: str, settings: Mapping[str, object], seed: int | None) -> Iterator[RunFolder]:
    """Start a run in `out`, or resume the one there. Without `out` a new folder is made under `runs/`.

    `settings` is everything that decides the results, and nothing else: a worker count or a budget may change
    between attempts. A missing seed is drawn and stored before any work. One process holds a folder at a time.
    """
    if seed is not None:
        count("seed", seed, minimum=0)
    path = out or _new_folder(command)
    if path.is_file():
        raise InputError(f"{path} is a file, but --out names a folder.")
    made = not path.exists()
    if not made and _contents(path) and not (path / _RECORD).exists():
        raise InputError(f"{path} holds files that are not an amplearn run. Choose a new or empty folder for --out.")
    plain = _plain(settings)
    unused = False
    try:
        with _locked(path):
            new = not (path / _RECORD).exists()
            try:
                yield (_start if new else _resume)(path, command, plain, seed)
            except (InputError, Stopped):
                # A refusal before any result must not bind the folder to the mistaken settings.
                if unused := new and _contents(path) == {_RECORD}:
                    (path / _RECORD).unlink()
                raise
    finally:
        if made and unused:
            shutil.rmtree(path, ignore_errors=True)
