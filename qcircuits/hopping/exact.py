"""The exact clip populations of one excitation, closed or open.

    d rho / dt = -i [H, rho] + sum_L (L rho L^+ - {L^+ L, rho} / 2)

Each row takes the cheapest method that is exact for it.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from amplearn.core.checks import Floats, Integers
from amplearn.core.errors import InputError
from amplearn.qcircuits.hopping.clips import Clips

MAX_SERIES_WORK = 2e10  # substeps x clips^3, a few minutes
MAX_PHASE = 1e7
_MATRICES = 4_000_000  # numbers in the couplings of the rows at hand
_CHUNK = 32_768  # numbers in one temporary array, few enough to stay in the cache
_REACH, _TERMS = 4.0, 32  # 4^32 / 32! < 1e-16


def populations_of(walk: Any, rows: Integers) -> Floats:
    """`populations` for some rows of a flat problem, so few at a time that their matrices fit."""
    size = walk.energy.shape[1]
    parts = np.array_split(rows, min(1 + len(rows) * size**2 // _MATRICES, max(len(rows), 1)))
    return np.concatenate([populations(walk.take(part).clips()) for part in parts])


def require_resolvable(phase: Floats) -> None:
    """Refuse where frequency x time is so large that rounding would decide the result."""
    if phase.max(initial=0) > MAX_PHASE:
        raise InputError(
            f"A weight, energy or rate times the time reaches {phase.max():.0e}, and past {MAX_PHASE:.0e} rounding "
            "decides the result. Shorten the time."
        )


def populations(clips: Clips) -> Floats:
    """The chance that each clip is excited at the end, (rows, N)."""
    size = clips.energy.shape[1]
    # Decay that all clips share commutes with the rest. Taking it out keeps tiny chances accurate.
    shared = clips.decay.min(axis=1, keepdims=True)
    energy = clips.energy - clips.energy.mean(axis=1, keepdims=True)
    clips = clips._replace(decay=clips.decay - shared, energy=energy)
    hopping, leaking = clips.hops.any(axis=(1, 2)), clips.decay.any(axis=1)
    substeps = _substeps(clips)
    require_resolvable(substeps * _REACH / 2)
    dense = (size <= 8) | ((size <= 48) & (substeps > size**3 / 20))
    result = np.empty(clips.energy.shape)
    for solve, chosen, cost in (
        (_unitary, ~hopping & ~leaking, size**2),
        (_leaking, ~hopping & leaking, size**2),
        (_by_matrix, hopping & dense, size**4),
        (_by_series, hopping & ~dense, size**2),
    ):
        rows, chunk = np.flatnonzero(chosen), max(_CHUNK // cost, 1)
        for first in range(0, len(rows), chunk):
            result[rows[first : first + chunk]] = solve(clips.take(rows[first : first + chunk]))
    survived: Floats = np.maximum(result, 0) * np.exp(-shared * clips.time[:, None])
    return survived


def _hamiltonian(clips: Clips) -> Floats:
    return clips.couplings + clips.energy[:, None] * np.eye(clips.energy.shape[1])


def _unitary(clips: Clips) -> Floats:
    levels, modes = np.linalg.eigh(_hamiltonian(clips))
    weights = modes[np.arange(len(modes)), clips.start] * np.exp(-1j * levels * clips.time[:, None])
    chances: Floats = np.abs(np.matvec(modes, weights)) ** 2
    return chances


def _leaking(clips: Clips) -> Floats:
    """Without hops nothing comes back after a jump, so a non-Hermitian Hamiltonian is exact."""
    generator = -1j * _hamiltonian(clips) - clips.decay[:, None] * np.eye(clips.energy.shape[1]) / 2
    evolution = exponential(generator * clips.time[:, None, None])
    chances: Floats = np.abs(evolution[np.arange(len(evolution)), :, clips.start]) ** 2
    return chances


def _generator(clips: Clips) -> Callable[[Floats], Floats]:
    """The map from states (..., rows, N, N) to time x d state / dt.

    H is real, so the real matrix Re(rho) + Im(rho) holds all of rho and obeys an equation of its own.
    """
    time, leaving = clips.time[:, None, None], clips.decay + clips.hops.sum(axis=2)
    hamiltonian, hops = _hamiltonian(clips) * time, clips.hops * time
    fading = (leaving[:, None] + leaving[:, :, None]) * time / 2

    def apply(state: Floats) -> Floats:
        change: Floats = state.mT @ hamiltonian - hamiltonian @ state.mT - fading * state
        np.einsum("...ii->...i", change)[...] += np.vecmat(np.einsum("...ii->...i", state), hops)
        return change

    return apply


def propagator(clips: Clips) -> Floats:
    """(rows, N^2, N^2): row i is what basis state i becomes over `time`. Populations are at every (N + 1)-th place."""
    rows, size = clips.energy.shape
    basis = np.eye(size**2).reshape(size**2, 1, size, size)
    return exponential(_generator(clips)(basis).reshape(size**2, rows, size**2).swapaxes(0, 1))


def _by_matrix(clips: Clips) -> Floats:
    rows, size = clips.energy.shape
    return propagator(clips)[np.arange(rows), clips.start * (size + 1), :: size + 1]


def _substeps(clips: Clips) -> Floats:
    """Into how many pieces the time must be cut for a short series, from a bound on the generator's norm."""
    coherent = np.abs(clips.couplings).sum(axis=2) + np.abs(clips.energy)
    norm = 2 * coherent.max(axis=1) + (clips.decay + 2 * clips.hops.sum(axis=2)).max(axis=1)
    pieces: Floats = np.ceil(norm * clips.time / _REACH)
    return pieces


def _by_series(clips: Clips) -> Floats:
    """Apply the exponential's series to the state, since the N^2 x N^2 generator would not fit."""
    rows, size = clips.energy.shape
    substeps = _substeps(clips)
    if substeps.max() * size**3 > MAX_SERIES_WORK:
        raise InputError(f"An open walk on {size} clips takes too long at this time and these rates. Shorten the time.")
    clips = clips._replace(time=clips.time / np.maximum(substeps, 1))
    state = np.zeros((rows, size, size))
    state[np.arange(rows), clips.start, clips.start] = 1
    for substep in range(int(substeps.max())):
        running = substeps > substep
        change, term = _generator(clips.take(running)), state[running]
        total = term.copy()
        for power in range(1, _TERMS):
            term = change(term) / power
            total += term
        state[running] = total
    return state.diagonal(axis1=1, axis2=2)


_Number = TypeVar("_Number", np.float64, np.complex128)
_NORM = 0.7  # 0.7^16 / 16! < 2e-16
_COEFFICIENTS = np.array([1 / math.factorial(power) for power in range(16)]).reshape(4, 4)


def exponential(matrices: NDArray[_Number]) -> NDArray[_Number]:
    """exp of each of (rows, n, n): halve it until 16 terms of the series suffice, then square back."""
    norms = np.abs(matrices).sum(axis=1).max(axis=1)
    halvings = np.maximum(np.frexp(norms / _NORM)[1], 0)
    powers = np.empty((4, *matrices.shape), matrices.dtype)
    powers[0], powers[1] = np.eye(matrices.shape[1]), matrices * (0.5**halvings)[:, None, None]
    powers[2] = powers[1] @ powers[1]
    powers[3] = powers[2] @ powers[1]
    fourth = powers[2] @ powers[2]
    *blocks, result = (_COEFFICIENTS @ powers.reshape(4, -1)).reshape(powers.shape)
    for block in reversed(blocks):
        result = result @ fourth + block
    for done in range(halvings.max(initial=0)):
        rows = halvings > done
        result[rows] = (part := result[rows]) @ part
    return np.asarray(result)
