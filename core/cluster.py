"""Calls on a Dask cluster. This is the only module that knows Dask."""

import itertools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from amplearn.core.errors import AmplearnError, InputError

try:
    import distributed
except ImportError:
    raise AmplearnError('A scheduler needs Dask. Install amplearn with its extra, "amplearn[cluster]".') from None

CONNECT_SECONDS = 10
# Enough to keep thousands of workers busy, and few enough that the scheduler's memory stays flat.
_IN_FLIGHT = 4096

_Job = TypeVar("_Job")
_T = TypeVar("_T")


@contextmanager
def _connected(scheduler: str) -> Iterator[distributed.Client]:
    if not isinstance(scheduler, str) or not scheduler:
        raise InputError(f"scheduler must be an address such as tcp://host:8786 or a Dask Client, not {scheduler!r}.")
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f'No Dask scheduler answers at "{scheduler}". Give the address that `dask scheduler` printed, '
            "or leave it out to use this machine's cores."
        ) from None
    try:
        yield client
    finally:
        # Closing after the scheduler has gone logs tracebacks, which would bury the message.
        with distributed.utils.silence_logging_cmgr(logging.CRITICAL):
            client.close()


def run_on_cluster(
    call: Callable[[_Job], _T], jobs: Iterable[_Job], scheduler: str | distributed.Client, lost: Callable[[_Job], _T]
) -> Iterator[_T]:
    """Yield `call(job)` for each job as it finishes.

    Dask runs the jobs of a dead worker again. One that has taken several workers down with it yields `lost(job)`.
    """
    waiting = iter(jobs)
    running: dict[Any, _Job] = {}
    with nullcontext(scheduler) if isinstance(scheduler, distributed.Client) else _connected(scheduler) as client:
        if not client.nthreads():
            print("The scheduler has no workers yet. Waiting for them.", file=sys.stderr)
        finished = distributed.as_completed(loop=client.loop)

        def submit(number: int) -> None:
            for job in itertools.islice(waiting, number):
                # Bound in a closure, since Dask would search tuples among the arguments for tasks of its own.
                future = client.submit(lambda job=job: call(job), pure=False)
                running[future] = job
                finished.add(future)

        try:
            submit(_IN_FLIGHT)
            for future in finished:
                job = running.pop(future)
                try:
                    yield future.result()
                except distributed.KilledWorker:
                    yield lost(job)
                submit(1)
        except (CancelledError, OSError, ImportError, RuntimeError) as error:
            raise AmplearnError(
                f"The cluster stopped working ({getattr(error, 'reason', None) or repr(error)}). "
                "Check that the scheduler is up and that it and its workers have amplearn, then run this again."
            ) from None
        finally:
            for future in running:
                future.release()
