"""Kernels for one core of a processor."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from amplearn.fitting.compiler.cache import load_module
from amplearn.fitting.compiler.kernels import work_rows
from amplearn.fitting.compiler.program import Program
from amplearn.fitting.compiler.simd import LANES

_MODEL = """
from math import inf, nan
from numba import cfunc, typeof
from amplearn.fitting.compiler.simd import absolute, cos, exp, load, log, sin, spread, sqrt, store, where
{source}
score = cfunc("void(f8[:, ::1], f8[:, ::1], u1[:, ::1], f8[:, ::1], f8[:, ::1])", cache=True)(score)
score._numba_type_ = typeof(score)  # or Numba works it out at every call
"""
# These take the model as a function pointer, so they are compiled once for all models.
_LOOPS = f"""
from numba import njit
from amplearn.fitting.compiler.kernels import score_block, walk_block

@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def score_all(score, data, parameters, scores, work):
    for session in range(scores.shape[0]):
        for first in range(0, scores.shape[1], {LANES}):
            score_block(score, data, parameters, scores, session, first, work)

@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def walk_all(score, data, chains, rules, work):
    for population in range(chains[3].shape[0]):
        for first in range(0, chains[3].shape[1], {LANES}):
            walk_block(score, data, chains, rules, population, first, work)
"""


class Processor:
    """Runs one program on NumPy arrays."""

    xp: Any = np

    def __init__(self, program: Program, size: int) -> None:
        self._score = load_module(_MODEL.format(source=program.source)).score
        self._loops = load_module(_LOOPS)
        self._rows = list(pairwise(accumulate(work_rows(program.columns, size), initial=0)))

    def _work(self) -> tuple[Any, ...]:
        """Scratch rows that start on cache lines. They are new for each call, since threads may share this object."""
        size = self._rows[-1][1] * LANES
        memory = np.empty(size + 8)
        rows = memory[-memory.ctypes.data % 64 // 8 :][:size].reshape(-1, LANES)
        return tuple(rows[start:end] for start, end in self._rows)

    def to_host(self, array: Any) -> Any:
        return array

    def score(self, data: Any, parameters: Any, scores: Any) -> None:
        parameters = np.require(parameters, requirements="W")  # a read-only array would be compiled for separately
        self._loops.score_all(self._score, data, parameters, scores, self._work())

    def walk(self, data: Any, chains: Any, rules: Any) -> None:
        self._loops.walk_all(self._score, data, chains, rules, self._work())
