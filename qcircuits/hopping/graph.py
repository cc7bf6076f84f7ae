"""The hopping walk on any graph of clips."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from amplearn.core.checks import Floats, Integers, indices
from amplearn.core.errors import InputError
from amplearn.qcircuits.hopping.clips import Clips
from amplearn.qcircuits.hopping.exact import populations_of
from amplearn.qcircuits.hopping.features import Features, features_of
from amplearn.qcircuits.synthesis import Trotter
from amplearn.qcircuits.template import Template
from amplearn.qcircuits.walk import Walk, checked_energy, checked_rate, checked_weights


class GraphWalk(Walk):
    """One excitation starts on clip `start`. It is a valid outcome if it ends on one of the `targets`, the actions.

        H = sum_{i<j} couplings_ij (c_i^+ c_j + c_j^+ c_i) + sum_j energy_j c_j^+ c_j

    The jumps are sqrt(decay_j) c_j and sqrt(hops_ij) c_j^+ c_i. `couplings` (symmetric) and `hops` are (..., N, N),
    with zero diagonals; `energy` and `decay` broadcast to (..., N). The default time is pi / (2 |couplings|), with
    the spectral norm.

    >>> path = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    >>> GraphWalk(path, 0, [2], time=np.pi / np.sqrt(2)).exact().round(12)
    array([1.])
    """

    couplings: Floats
    start: Integers
    targets: tuple[int, ...]
    hops: Floats
    _settings = ("targets",)

    def __init__(
        self,
        couplings: ArrayLike,
        start: ArrayLike,
        targets: ArrayLike,
        *,
        time: ArrayLike | None = None,
        energy: ArrayLike = 0,
        decay: ArrayLike = 0,
        hops: ArrayLike = 0,
    ) -> None:
        matrix = checked_weights("couplings", couplings, "clips, clips")
        size = matrix.shape[-1]
        if not np.array_equal(matrix, matrix.mT):
            raise InputError("couplings must be square and symmetric. For one-way edges, add the transpose.")
        ends = indices("targets", targets, size)
        if ends.ndim != 1 or len(np.unique(ends)) != len(ends):
            raise InputError("targets must be one list of different clips, the same for the whole batch.")
        vars(self)["targets"] = tuple(ends.tolist())
        self._store_with_time(
            time,
            couplings=(matrix, (size, size)),
            start=(indices("start", start, size), ()),
            energy=(checked_energy(energy), (size,)),
            decay=(checked_rate("decay", decay), (size,)),
            hops=(checked_rate("hops", hops), (size, size)),
        )
        if any(np.einsum("...ii->...i", field).any() for field in (self.couplings, self.hops)):
            raise InputError(
                "couplings and hops need zero diagonals. Give a clip's own term as energy, "
                "and one rate for every edge as hops=rate * (couplings != 0)."
            )

    def _frequency(self) -> Floats:
        return np.asarray(np.abs(np.linalg.eigvalsh(self.couplings)).max(axis=-1))

    @property
    def actions(self) -> int:
        return len(self.targets)

    def clips(self) -> Clips:
        """The flat rows as plain arrays. A common energy is only a phase, and would cost digits."""
        flat = self.rows()
        return Clips(flat.couplings, flat.energy - flat.energy[:, :1], flat.decay, flat.hops, flat.start, flat.time)

    def outcomes(self) -> Floats:
        flat = self.rows()
        return populations_of(flat, np.arange(len(flat.time)))[:, self.targets].reshape(*self.shape, self.actions)

    def _variants(self) -> Integers:
        return features_of(self.energy, self.decay, self.hops)

    def _trotter_templates(self, variant: int, trotter: Trotter) -> Sequence[Template[Any]]:
        from amplearn.qcircuits.hopping.circuit import GraphTemplate

        features = Features(variant)
        edges = tuple((i, j) for i, j in np.argwhere(np.triu(self.couplings.any(axis=0))).tolist())
        hops = tuple((i, j) for i, j in np.argwhere(self.hops.any(axis=0) & (Features.FORWARD in features)).tolist())
        return GraphTemplate.ladder(trotter, self.energy.shape[-1], self.targets, edges, hops, features)
