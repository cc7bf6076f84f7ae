"""What long work tells its user while it runs."""

import html
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

_T = TypeVar("_T")
_REFRESH_SECONDS = 0.5  # of a notebook's bar; work that ends sooner shows none


def notify(message: str) -> None:
    """Say something on standard error, such as that money was spent or stored results were used."""
    print(message, file=sys.stderr)


def track(items: Iterable[_T], description: str, total: int | None = None) -> Iterable[_T]:
    """Yield `items`, with a bar in a notebook or a terminal. It goes away when they end.

    Parameters
    ----------
    items
        The steps of the work.
    description
        The bar's label.
    total
        How many steps there are. By default the length of `items`.
    """
    if hasattr(sys.stdout, "parent_header"):  # a Jupyter kernel's stream
        return _in_notebook(items, description, len(items) if total is None and isinstance(items, Sized) else total)
    if not sys.stderr.isatty():
        return items
    from rich import console, progress

    return progress.track(items, description, total, console=console.Console(stderr=True), transient=True)


def _in_notebook(items: Iterable[_T], description: str, total: int | None) -> Iterator[_T]:
    """Rich's own bar needs ipywidgets there. A progress element needs nothing."""
    from IPython.display import DisplayHandle

    handle: Any = DisplayHandle()
    shown, last = False, time.monotonic()
    try:
        for done, item in enumerate(items):
            if time.monotonic() - last >= _REFRESH_SECONDS:
                amount = f"{done:,} of {total:,}" if total else f"{done:,}"
                bar = f'<progress value="{done}" max="{total}"></progress>' if total else "<progress></progress>"
                bundle = {
                    "text/html": f"{html.escape(description)} {bar} {amount}",
                    "text/plain": f"{description} {amount}",
                }
                (handle.update if shown else handle.display)(bundle, raw=True)
                shown, last = True, time.monotonic()
            yield item
    finally:
        if shown:
            handle.update({"text/html": "", "text/plain": ""}, raw=True)
