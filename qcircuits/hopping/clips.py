"""A walk's equation of motion as plain arrays. One excitation on N clips needs only N levels."""

import enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from amplearn.core.checks import Floats, Integers


class Clips(NamedTuple):
    """Flat rows. `couplings` and `hops` (from, to) are (rows, N, N); `energy` and `decay` are (rows, N)."""

    couplings: Floats
    energy: Floats
    decay: Floats
    hops: Floats
    start: Integers
    time: Floats

    def take(self, rows: NDArray[np.int64 | np.bool_] | slice) -> "Clips":
        """Some of the rows."""
        return Clips._make(field[rows] for field in self)


class Features(enum.IntFlag):
    ENERGY = 1  # energies that differ between clips; equal ones are a global phase
    EVEN_DECAY = 2
    UNEVEN_DECAY = 4
    FORWARD = 8
    BACKWARD = 16


def features_of(energy: Floats, decay: Floats, *hops: Floats) -> Integers:
    """Each row's `Features`, from (..., N) energies and decay, and the forward and backward rates."""
    uneven = (decay != decay[..., :1]).any(axis=-1)
    present = [(energy != energy[..., :1]).any(axis=-1), ~uneven & (decay[..., 0] > 0), uneven]
    present += [rates.any(axis=(-2, -1)) for rates in hops]
    return np.asarray(sum(flag.value * rows for flag, rows in zip(Features, present, strict=False)))
