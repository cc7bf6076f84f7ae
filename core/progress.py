"""A progress bar for long work. It draws on a terminal only."""

import sys
from collections.abc import Iterable
from typing import TypeVar

_T = TypeVar("_T")


def track(items: Iterable[_T], description: str, total: int | None = None) -> Iterable[_T]:
    """Yield `items`, with a bar on standard error when that is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich import console, progress

    return progress.track(items, description, total, console=console.Console(stderr=True), transient=True)
