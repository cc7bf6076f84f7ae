"""Kernels for an NVIDIA GPU: a thread for each parameter set. Arrays are CuPy's, or NumPy's in Numba's simulator."""

import importlib
from typing import Any

import numba

from amplearn.core.errors import InputError
from amplearn.fitting.compiler.cache import load_module
from amplearn.fitting.compiler.kernels import work_rows
from amplearn.fitting.compiler.program import Program

_SIMULATED = bool(numba.config.ENABLE_CUDASIM)  # type: ignore[attr-defined]
_REGISTERS = 128  # for each thread: left alone, the compiler takes so many that too few threads fit
_KERNELS = """
from math import inf, nan
from {library} import cos, exp, fabs as absolute, log, sin, sqrt
from numba import cuda, float64
from amplearn.fitting.compiler.kernels import score_block, walk_block

inline = cuda.jit(device=True)

@inline
def spread(number):
    return {spread}

@inline
def where(condition, yes, no):
    return yes if condition != 0 else no

@inline
def load(array, row):
    return array[row, 0]

@inline
def store(array, row, number):
    array[row, 0] = number

@inline{source}

@cuda.jit(cache=True{limit})
def score_all(data, parameters, scores):
    session, first = cuda.grid(1) // scores.shape[1], cuda.grid(1) % scores.shape[1]
    if session < scores.shape[0]:
        score_block(score, data, parameters, scores, session, first, ({work}))

@cuda.jit(cache=True{limit})
def walk_all(data, chains, rules):
    population, first = cuda.grid(1) // chains[3].shape[1], cuda.grid(1) % chains[3].shape[1]
    if population < chains[3].shape[0]:
        walk_block(score, data, chains, rules, population, first, ({work}))
"""


def array_library() -> Any:
    """The module that holds the GPU's arrays. Refuses if there is no GPU to use."""
    if _SIMULATED:
        return importlib.import_module("numpy")
    try:
        cupy = importlib.import_module("cupy")
        importlib.import_module("numba_cuda")
    except ImportError:
        raise InputError('The GPU needs extra packages: install amplearn as ".[gpu]", or go without it.') from None
    if not cupy.cuda.is_available():
        raise InputError("No NVIDIA GPU was found. Check that nvidia-smi shows one, or go without it.")
    return cupy


def _kernel_source(program: Program, size: int) -> str:
    """The module of one program's two kernels."""
    # The simulator runs plain Python, whose own floats raise an error where a GPU gives infinity.
    return _KERNELS.format(
        library="numpy" if _SIMULATED else "math",
        spread="absolute(0) + number" if _SIMULATED else "number",
        limit="" if _SIMULATED else f", max_registers={_REGISTERS}",
        source=program.source,
        work=", ".join(f"cuda.local.array(({count}, 1), float64)" for count in work_rows(program.columns, size)),
    )


def _grid(threads: int) -> tuple[int, int]:
    """Blocks, and threads in each. Numba warns at every launch of under 128 blocks, and idle ones cost nothing."""
    size, fewest = (32, 1) if _SIMULATED else (128, 128)
    return max(fewest, -(-threads // size)), size


def _argument(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_argument, value))
    if hasattr(value, "__cuda_array_interface__"):
        # Both libraries work on the default stream, so nothing needs to wait.
        return importlib.import_module("numba.cuda").as_cuda_array(value, sync=False)
    return value


class Gpu:
    """Runs one program on the current CUDA device."""

    def __init__(self, program: Program, size: int) -> None:
        self.xp = array_library()
        self._kernels = load_module(_kernel_source(program, size))

    def to_host(self, array: Any) -> Any:
        return array if _SIMULATED else array.get()

    def score(self, data: Any, parameters: Any, scores: Any) -> None:
        self._kernels.score_all[_grid(scores.size)](*_argument((data, parameters, scores)))

    def walk(self, data: Any, chains: Any, rules: Any) -> None:
        self._kernels.walk_all[_grid(chains[4].size)](*_argument((data, chains, rules)))
