"""A product formula evaluated in NumPy, on clips instead of qubits.

This is how the cross-check tells Trotter error from a fault, so it must share no code with the circuits.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from amplearn.core.checks import Complexes, Floats
from amplearn.qcircuits.hopping.clips import Clips
from amplearn.qcircuits.synthesis import Formula

Pairs: TypeAlias = Sequence[tuple[int, int]]
_CHUNK = 2_000_000


def product_populations(formula: Formula, clips: Clips, edges: Pairs, hops: Pairs) -> Floats:
    """The chance of each clip, (rows, N). A sweep takes the energies, then `edges`; jumps take decay, then `hops`.

    `edges` and `hops` only give an order, and should list every pair. Which of them act is read from the problem.
    """
    rows, size = clips.energy.shape
    coupled, hopping = (np.asarray(terms.any(axis=0)) for terms in (clips.couplings, clips.hops))
    edges, hops = [pair for pair in edges if coupled[pair]], [pair for pair in hops if hopping[pair]]
    levels = size**2 if hops else size
    chunk = max(_CHUNK // (levels**2 if formula.steps > levels else size**2), 1)
    parts = (clips.take(slice(first, first + chunk)) for first in range(0, rows, chunk))
    return np.concatenate([_evolve(formula, part, edges, hops) for part in parts])


def _evolve(formula: Formula, clips: Clips, edges: Pairs, hops: Pairs) -> Floats:
    """States are (N, columns, rows) amplitudes, or (N, N, columns, rows) density matrices where there are hops."""
    rows, size = clips.energy.shape
    axes, stride = ((size, size), size + 1) if hops else ((size,), 1)
    levels = int(np.prod(axes))
    clips = clips._replace(time=clips.time / formula.steps)
    if formula.steps > levels:
        matrix = np.repeat(np.eye(levels, dtype=complex)[..., None], rows, axis=2)
        _step(formula, clips, edges, hops, matrix.reshape(*axes, levels, rows))
        power = np.linalg.matrix_power(np.moveaxis(matrix, 2, 0), formula.steps)
        final = power[np.arange(rows), :, clips.start * stride].T
    else:
        final = np.zeros((levels, rows), dtype=complex)
        final[clips.start * stride, np.arange(rows)] = 1
        for _ in range(formula.steps):
            _step(formula, clips, edges, hops, final.reshape(*axes, 1, rows))
    chances: Floats = np.maximum(final[::stride].real, 0) if hops else np.abs(final) ** 2
    return chances.T


def _step(formula: Formula, clips: Clips, edges: Pairs, hops: Pairs, state: Complexes) -> None:
    exposure = clips.time if formula.order == 1 else clips.time / 2
    _decay(clips, exposure, state)
    _hop(clips, exposure, hops, state)
    for sweep, share in enumerate(formula.shares):
        for side, sign in _sides(state):
            _sweep(clips, sign * share * clips.time, edges, side, backward=sweep % 2 == 1)
    if formula.order > 1:
        _hop(clips, exposure, hops[::-1], state)
        _decay(clips, exposure, state)


def _sides(state: Complexes) -> list[tuple[Complexes, int]]:
    """The ket, and for a density matrix also the bra, on which time runs the other way."""
    return [(state, 1), (state.swapaxes(0, 1), -1)] if state.ndim == 4 else [(state, 1)]


def _scale(state: Complexes, factors: Complexes | Floats) -> None:
    np.moveaxis(state, 0, -1)[...] *= factors


def _sweep(clips: Clips, time: Floats, edges: Pairs, state: Complexes, *, backward: bool) -> None:
    phases = np.exp(-1j * clips.energy * time[:, None]) if clips.energy.any() else np.ones(1)
    if not backward:
        _scale(state, phases)
    for i, j in edges[::-1] if backward else edges:
        angle = clips.couplings[:, i, j] * time
        stay, move = np.cos(angle), -1j * np.sin(angle)
        state[i], state[j] = stay * state[i] + move * state[j], stay * state[j] + move * state[i]
    if backward:
        _scale(state, phases)


def _decay(clips: Clips, time: Floats, state: Complexes) -> None:
    for side, _ in _sides(state):
        _scale(side, np.exp(-clips.decay * time[:, None] / 2))


def _hop(clips: Clips, time: Floats, hops: Pairs, state: Complexes) -> None:
    for source, target in hops:
        stay = np.exp(-clips.hops[:, source, target] * time / 2)
        state[target, target] += (1 - stay**2) * state[source, source]
        state[source] *= stay
        state[:, source] *= stay
