"""Files as rows of cells, before anything is known of what the cells mean."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

from amplearn.core.errors import InputError

MAX_FILE_BYTES = 500_000_000
MAX_ROWS = 10_000_000
MAX_LINE_BYTES = 500_000
MAX_WORKBOOK_CELLS = 30_000_000
# How far down a header may stand.
HEAD_ROWS = 200

WORKBOOKS = frozenset({".xlsx", ".xlsm", ".xls", ".ods"})
TABLES = frozenset({".csv", ".tsv", ".txt", ".dat", ".iqdat"}) | WORKBOOKS
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]

Row: TypeAlias = list[Any]


@dataclass(frozen=True)
class Grid:
    """One way to see a file as rows: a workbook's sheet, or a text under one separator."""

    name: str
    format: str
    rows: Callable[[], Iterator[Row]]
    sheet: str | None = None

    @cached_property
    def head(self) -> list[Row]:
        """The rows among which the header must be."""
        return list(itertools.islice(self.rows(), HEAD_ROWS))


def check_size(path: Path) -> None:
    """Refuse what is missing, empty or too large to read."""
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist. Check the path.")
    size = path.stat().st_size
    if not size:
        raise InputError(f"{path} is empty. Export it again, or leave it out.")
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} has {size // 10**6:,} MB, but the limit is {MAX_FILE_BYTES // 10**6} MB. Split it.")


def _swallows_rows(row: Row, separator: str) -> bool:
    later_lines = (line for cell in row for line in cell.splitlines()[1:])
    return len(row) > 2 and any(line.count(separator) == len(row) - 1 for line in later_lines)


def _text_rows(path: Path, text: bytes, separator: str) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        if b'"' not in text:  # then no cell spans lines, and the rows need no watching
            yield from reader
            return
        for row in reader:
            if reader.line_num > line and _swallows_rows(row, separator):
                raise csv.Error("a cell runs on over the rows below")
            line = reader.line_num + 1
            yield row
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quotation mark left open.") from None


def _check_lines(path: Path, text: bytes) -> None:
    if max(text.count(b"\n"), text.count(b"\r")) > MAX_ROWS:
        raise InputError(f"{path} has over {MAX_ROWS:,} rows, which is the limit. Split it.")
    for start in range(0, len(text) - MAX_LINE_BYTES, MAX_LINE_BYTES):
        if all(text.find(end, start, start + MAX_LINE_BYTES) < 0 for end in (b"\n", b"\r")):
            raise InputError(f"{path} has a line of over {MAX_LINE_BYTES:,} bytes, so it is no table of trials.")


def _text_grids(path: Path, encoding: str | None) -> list[Grid]:
    from charset_normalizer import from_bytes

    matches = from_bytes(path.read_bytes(), cp_isolation=[encoding] if encoding else _ENCODINGS, threshold=1.0)
    # The library's own ranking can prefer a garbled reading of valid UTF-8.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise InputError(f"{path} is not text in {encoding or 'a usual encoding'}. Save it as CSV or give --encoding.")
    text, sample = str(match).encode(), str(match)[:5000]
    _check_lines(path, text)
    separators = [separator for separator in _SEPARATORS if separator in sample] or [","]
    # Those that occur on most lines come first, which decides for a file that has no header.
    lines = sample.splitlines()
    separators.sort(key=lambda separator: 2 * sum(separator in line for line in lines) <= len(lines))
    kind = f"{match.encoding.replace('_', '-')} text, separated by"
    return [
        Grid(str(path), f"{kind} {_SEPARATORS[each]}", partial(_text_rows, path, text, each)) for each in separators
    ]


def _workbook_grids(path: Path) -> list[Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    grids = []
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.end and (sheet.end[0] + 1) * (sheet.end[1] + 1) > MAX_WORKBOOK_CELLS:
                    raise InputError(f"{path} has over {MAX_WORKBOOK_CELLS:,} cells in a sheet. Save it as CSV.")
                rows = sheet.to_python(skip_empty_area=False)
                grids.append(Grid(f"{path}, sheet {name}", "a workbook", rows.__iter__, name))
    except CalamineError as error:
        raise InputError(f"{path} cannot be opened as a workbook ({error}). Save it again, or as CSV.") from None
    return grids


def open_grids(path: Path, encoding: str | None = None) -> Sequence[Grid]:
    """A workbook's sheets, or a text under each separator that it may have, the likeliest first."""
    check_size(path)
    return _workbook_grids(path) if path.suffix.lower() in WORKBOOKS else _text_grids(path, encoding)
