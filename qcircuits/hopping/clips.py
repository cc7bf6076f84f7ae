"""A walk's equation of motion as plain arrays. One excitation on N clips needs only N levels."""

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
