"""What long work tells its user while it runs."""

import sys
from collections.abc import Iterable
from typing import TypeVar

_T = TypeVar("_T")


def notify(message: str) -> None:
    """Say something on standard error, such as that money was spent or stored results were used."""
    print(message, file=sys.stderr)


def track(items: Iterable[_T], description: str, total: int | None = None) -> Iterable[_T]:
    """Yield `items`, with a bar on standard error when that is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich import console, progress

    return progress.track(items, description, total, console=console.Console(stderr=True), transient=True)
