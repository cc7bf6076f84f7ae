"""CPU time, as every benchmark measures it."""

import time

_LONGEST = 1.0  # seconds; past this no further round starts


def cpu_seconds(work, *, repeats=3, at_least=0.1, warm=False):
    """The least CPU time of one call to `work`, from `repeats` rounds of `at_least` seconds.

    A first call is not timed, unless the caller says that `work` is `warm` already.
    """
    if not warm:
        work()
    best = float("inf")
    for _ in range(repeats):
        calls, began = 0, time.process_time()
        while (spent := time.process_time() - began) < at_least:
            work()
            calls += 1
        best = min(best, spent / calls)
        if best > _LONGEST:
            break
    return best
