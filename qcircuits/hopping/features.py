"""Which terms a row of a walk has. A circuit holds gates for those only."""

import enum

import numpy as np

from amplearn.core.checks import Floats, Integers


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
