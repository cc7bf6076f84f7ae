"""A run's folder: it belongs to one set of settings, so that no run overwrites another's results."""

import hashlib
import itertools
import json
import platform
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from amplearn.core import locks
from amplearn.core.checks import count
from amplearn.core.errors import InputError, Stopped
from amplearn.core.journal import is_empty
from amplearn.core.progress import notify

FORMAT_VERSION = 2
JOURNAL, LEDGER, PAGE = "journal.sqlite", "jobs.sqlite", "report.html"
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
    format_version: int = FORMAT_VERSION

    @property
    def journal(self) -> Path:
        """The file in which the run stores finished results and checkpoints."""
        return self.path / JOURNAL

    def differences(self, command: str, settings: Mapping[str, object], seed: int | None) -> dict[str, str]:
        """The settings in which such a run would not be this one, each in words. With none, it would resume it."""
        asked = {"command": command} | _plain(settings) | {"seed": self.seed if seed is None else seed}
        stored = self.settings | {"command": self.command, "seed": self.seed}
        if self.format_version == 1:
            stored = _from_format_1(stored, asked, _is_finished(self.path))
        return {
            name: f"{name} = {stored.get(name)}, not {asked.get(name)}"
            for name in [*asked, *stored]
            if stored.get(name) != asked.get(name)
        }


def _from_format_1(stored: dict[str, Any], asked: Mapping[str, object], finished: bool) -> dict[str, Any]:
    """The settings of a folder of format 1 in today's terms, as far as the `asked` ones have them."""
    tasks = str([stored.get("task"), stored.get("vary")])
    episodic = "max_steps" in stored or "grid" in tasks or "gym:" in tasks
    added: dict[str, object] = {"dephasing": 0.0, "masks": False, "rule": "paper" if episodic else None}
    # Its runs had no critic, and the journal checks each model's definition by itself.
    added |= {name: asked.get(name) for name in ("discount", "critic_rate", "step_size", "definitions")}
    if not finished:  # it did not record the user's code; a ledger checks each problem, and nothing else is reused
        added["code"] = asked.get("code")
    renamed = {"effort" if name == "budget" else name: value for name, value in stored.items()}
    if stored.get("edges") == "all" and asked.get("edges") is None:  # which it still means under the old rule
        renamed["edges"] = None
    return {name: value for name, value in added.items() if name in asked} | renamed


def _plain(settings: Mapping[str, object]) -> dict[str, Any]:
    """The settings as `run.json` gives them back."""
    plain: dict[str, Any] = json.loads(json.dumps(dict(settings), default=str))
    return plain


def fingerprint(table: pd.DataFrame) -> str:
    """A digest of an input table. Put it in the settings, and a run resumes only on the same data."""
    derived = ["split_from", "split_session"]  # they only repeat what the subjects' ids say
    return hashlib.sha256(
        table.drop(columns=derived, errors="ignore").to_csv(index=False, lineterminator="\n").encode()
    ).hexdigest()[:16]


def read_run(path: Path) -> RunFolder:
    """The run that a folder holds."""
    kinds = {"id": str, "command": str, "seed": int, "settings": dict, "versions": dict, "format_version": int}
    try:
        record = json.loads((path / _RECORD).read_text(encoding="utf-8"))
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer amplearn. Upgrade, or choose another --out.")
        if {name: type(value) for name, value in record.items()} == kinds and record["seed"] >= 0:
            return RunFolder(path, **record | {"versions": {k: str(v) for k, v in record["versions"].items()}})
    except FileNotFoundError:
        raise InputError(f"{path} is no amplearn run folder: it has no readable {_RECORD}.") from None
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        pass
    raise InputError(
        f"{path / _RECORD} is damaged, so the run's settings and seed are unknown. Restore it from a copy, or move the "
        "folder away to start afresh. Its other files are untouched."
    )


def _is_finished(path: Path) -> bool:
    """Whether the page is there and whole. It is the last thing that a run writes."""
    page = path / PAGE
    if not page.is_file():
        return False
    with page.open("rb") as file:
        file.seek(max(page.stat().st_size - 32, 0))
        return b"</html>" in file.read()


def _unfinished(command: str, settings: Mapping[str, object], seed: int | None) -> Path | None:
    """The folder under runs/ in which this same run was cut off. One that has paid for jobs is never passed over."""
    for path in sorted(record.parent for record in Path("runs").glob(f"*/{_RECORD}")):
        if _is_finished(path):
            continue
        has_jobs = (path / LEDGER).exists()
        try:
            run = read_run(path)
            differences = run.differences(command, settings, seed)
            if not has_jobs and not differences:
                with _locked(path):  # else it is not cut off, but still running
                    pass
        except InputError:
            if has_jobs and path.name.startswith(_stem(command)):
                raise
            continue
        if not differences:
            notify(f"Going on with the unfinished run in {path}.")
            return path
        if has_jobs and run.format_version == 1 and differences.keys() <= {"rule", "masks"}:
            return path  # only defaults have changed, and the refusal says which
    return None


def _stem(command: str) -> str:
    return f"{command.replace(' ', '-')}-"


def _new_folder(command: str) -> Path:
    """Make the first free folder under runs/."""
    for number in itertools.count(1):
        path = Path("runs", f"{_stem(command)}{number}")
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    return path


def _contents(path: Path) -> set[str]:
    return {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}


def _holds_nothing(path: Path) -> bool:
    files = _contents(path) - {_RECORD}
    return not files or (files == {JOURNAL} and is_empty(path / JOURNAL))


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
    partial.write_text(json.dumps(record | {"format_version": FORMAT_VERSION}, indent=2) + "\n", encoding="utf-8")
    partial.replace(path / _RECORD)
    return read_run(path)


def _resume(path: Path, command: str, settings: dict[str, Any], seed: int | None) -> RunFolder:
    run = read_run(path)
    for difference in run.differences(command, settings, seed).values():
        raise InputError(
            f"{path} holds a run with {difference}. Choose another --out, or repeat that run's settings to resume it."
        )
    # Stored results and new ones may come from different versions, and a report must credit both.
    later = {name: now for name, now in _versions().items() if not run.versions.get(name, "").endswith(now)}
    if not later and run.format_version == FORMAT_VERSION:
        return run
    versions = run.versions | {name: f"{run.versions.get(name, 'none')} then {now}" for name, now in later.items()}
    changes = {"versions": versions, "settings": settings}
    return _store(path, {name: value for name, value in vars(run).items() if name != "path"} | changes)


def _locked(path: Path) -> AbstractContextManager[object]:
    try:
        return locks.lock(path / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another amplearn process is using {path}. Wait for it, or choose another --out.") from None


@contextmanager
def open_run(out: Path | None, command: str, settings: Mapping[str, object], seed: int | None) -> Iterator[RunFolder]:
    """Start a run in `out`, or resume the one there.

    Without `out` the same run's unfinished folder under `runs/` is resumed, or else a new one is made there.

    `settings` is everything that decides the results, and nothing else: a worker count or a budget may change
    between attempts. A missing seed is drawn and stored before any work. One process holds a folder at a time.
    """
    if seed is not None:
        count("seed", seed, minimum=0)
    out = out or _unfinished(command, settings, seed)
    path = out or _new_folder(command)
    if path.is_file():
        raise InputError(f"{path} is a file, but --out names a folder.")
    made = out is None or not path.exists()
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
                if unused := new and _holds_nothing(path):
                    (path / JOURNAL).unlink(missing_ok=True)
                    (path / _RECORD).unlink()
                raise
            except KeyboardInterrupt as interrupt:
                interrupt.args = interrupt.args or (f"The same command goes on from what is stored in {path}.",)
                raise
    finally:
        if made and unused:
            shutil.rmtree(path, ignore_errors=True)
