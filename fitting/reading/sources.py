"""From what a user points at to the trials of each file, every one with an id."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from amplearn.core.errors import InputError
from amplearn.core.progress import track
from amplearn.fitting.reading.cells import as_text
from amplearn.fitting.reading.files import MAX_ROWS, TABLES
from amplearn.fitting.reading.headers import UnrecognisedError
from amplearn.fitting.reading.long import read_long
from amplearn.fitting.reading.notes import Notes, counted
from amplearn.fitting.reading.options import FILE, FOLDER, ReadOptions
from amplearn.fitting.reading.part import Part
from amplearn.fitting.reading.wide import is_companion, read_matlab, read_wide

MAX_FILES = 100_000
_PROSE = re.compile(r"readme|licen[cs]e|citation", re.IGNORECASE)


def _natural(path: Path) -> list[tuple[int, str]]:
    """Sorts p2 before p10."""
    return [(int(piece), piece) if piece.isdecimal() else (-1, piece) for piece in re.split(r"(\d+)", str(path))]


def _in_folder(folder: Path, notes: Notes) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        if "run.json" in names and Path(parent) != folder:
            notes.changes.add("Left out run folders", parent, noun="folder")
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += (Path(parent, name) for name in names if not name.startswith((".", "~$")))
        if len(found) > MAX_FILES:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files, which is the limit. Give a smaller folder.")
    paths = []
    for path in sorted(found, key=_natural):
        if path.suffix.lower() not in TABLES | {".mat"} or _PROSE.match(path.name):
            notes.changes.add("Left out files that are no tables", str(path))
        else:
            paths.append(path)
    if not paths:
        raise InputError(f"{folder} holds no table of trials ({', '.join(sorted(TABLES))} or .mat). Check the path.")
    return paths


def _paths(sources: Sequence[Path], notes: Notes) -> list[Path]:
    paths = []
    for source in (each.expanduser() for each in sources):
        if source.is_dir():
            paths += _in_folder(source, notes)
        elif source.exists():
            paths.append(source)
        else:
            matches = sorted(map(Path, glob.glob(str(source))), key=_natural)  # noqa: PTH207 (patterns may be absolute)
            if not matches:
                raise InputError(f"{source} does not exist. Check the path.")
            paths += _paths(matches, notes)
    return list({path.resolve(): path for path in paths}.values())


def _name(part: Part, path: Path, stem: str, options: ReadOptions, notes: Notes) -> None:
    """Give a part the ids and groups that come from its file's name."""
    names = {FILE: as_text(part.sheet or stem), FOLDER: as_text(path.absolute().parent.name)}
    if options.group_column in names:
        part.group = np.full(len(part.row), names[str(options.group_column)], dtype=object)
    if part.subject is not None and options.subject_column not in names:
        return
    origin = FOLDER if options.subject_column == FOLDER else FILE
    notes.describe(f"Ids are the names of {'sheets' if part.sheet and origin == FILE else origin.lower() + 's'}.")
    if part.subject is not None and len(set(part.subject)) > 1:
        part.subject = names[origin] + "/" + part.subject
    else:
        part.subject = np.full(len(part.row), names[origin], dtype=object)


def _read_table(path: Path, options: ReadOptions, notes: Notes, *, among_others: bool) -> list[Part]:
    try:
        wide = read_wide(path, options, notes)
        return [wide] if wide else read_long(path, options, notes)
    except UnrecognisedError as error:
        if not among_others:
            raise
        raise InputError(
            f'{error} If it holds no trials, give the others by a pattern such as "data/p*.csv".'
        ) from None


def read_files(sources: Sequence[Path], options: ReadOptions, notes: Notes) -> list[Part]:
    """The trials of every file that `sources` name, hold or match."""
    paths = _paths(sources, notes)
    if len(paths) > 1:
        paths = [path for path in paths if not is_companion(path)] or paths
        notes.describe(f"Read {counted(len(paths), 'file')}.")
    # Files of one name in different folders are different people.
    namesakes = Counter(stem for _, stem in {(path.parent, path.stem) for path in paths})
    parts, rows = [], 0
    for path in track(paths, "Reading") if len(paths) > 100 else paths:
        if path.suffix.lower() == ".mat":
            found = [read_matlab(path, options, notes)]
        else:
            found = _read_table(path, options, notes, among_others=len(paths) > 1)
        stem = path.stem if namesakes[path.stem] == 1 else f"{path.absolute().parent.name}/{path.stem}"
        for part in found:
            _name(part, path, stem, options, notes)
            rows += len(part.row)
        if rows > MAX_ROWS:
            raise InputError(f"These files hold over {MAX_ROWS:,} trials, which is the limit. Give fewer at a time.")
        parts += found
    return parts
