"""The hopping walk between percepts and actions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from amplearn.core.checks import Floats, Integers, indices
from amplearn.core.errors import InputError
from amplearn.qcircuits.hopping.clips import Clips, Features, features_of
from amplearn.qcircuits.hopping.exact import populations_of
from amplearn.qcircuits.synthesis import Trotter
from amplearn.qcircuits.template import Template
from amplearn.qcircuits.walk import Walk, checked_energy, checked_rate, checked_weights

_SHORT = 30  # up to this sigma_max x time, squaring the weights costs under 1e-12


class HoppingWalk(Walk):
    """A qubit for each clip, percepts and then actions. The shown `percept` starts excited.

        H = sum_sa W_sa (c_a^+ c_s + c_s^+ c_a) + sum_j energy_j c_j^+ c_j

    The jumps are sqrt(forward_sa) c_a^+ c_s, sqrt(backward_sa) c_s^+ c_a and sqrt(decay_j) c_j. An outcome is valid
    if one clip is excited and it is an action. `weights` is (..., P, A), and the hop rates broadcast to that;
    `energy` and `decay` broadcast to (..., P + A). The default time is pi / (2 sigma_max(W)).

    >>> HoppingWalk([[3, 1], [1, 1.5]], 0).exact().round(6)
    array([0.786373, 0.051278])
    """

    weights: Floats
    percept: Integers
    forward: Floats
    backward: Floats

    def __init__(
        self,
        weights: ArrayLike,
        percept: ArrayLike,
        *,
        time: ArrayLike | None = None,
        energy: ArrayLike = 0,
        decay: ArrayLike = 0,
        forward: ArrayLike = 0,
        backward: ArrayLike = 0,
    ) -> None:
        matrix = checked_weights("weights", weights)
        edges = matrix.shape[-2:]
        terms = {
            "energy": (checked_energy(energy), (sum(edges),)),
            "decay": (checked_rate("decay", decay), (sum(edges),)),
            "forward": (checked_rate("forward", forward), edges),
            "backward": (checked_rate("backward", backward), edges),
        }
        shown = indices("percept", percept, edges[0])
        self._store_with_time(time, weights=(matrix, edges), percept=(shown, ()), **terms)
        if time is None:
            vars(self)["_bare"] = all(array.ndim == 0 and not array for array, _ in terms.values())

    _bare = False  # known at once to be closed, with no energies, at the default time

    @property
    def actions(self) -> int:
        return int(self.weights.shape[-1])

    @cached_property
    def _modes(self) -> tuple[Floats, Floats]:
        """W's singular values, rising, and its singular vectors on the smaller side."""
        weights = self.weights if self.weights.shape[-2] <= self.actions else self.weights.mT
        squares, vectors = np.linalg.eigh(weights @ weights.mT)
        return np.sqrt(np.maximum(squares, 1e-300)), vectors

    def _frequency(self) -> Floats:
        return self._modes[0][..., -1]

    def _closed(self) -> Floats:
        """With equal energies the actions' amplitudes are a row of U sin(S t) V^T."""
        singular, vectors = self._modes
        gain = np.sin(singular * self.time[..., None]) / singular
        shown = (np.arange(self.weights.shape[-2]) == self.percept[..., None]).astype(np.float64)
        if self.weights.shape[-2] <= self.actions:
            amplitudes = np.vecmat(np.matvec(vectors, gain * np.vecmat(shown, vectors)), self.weights)
        else:
            amplitudes = np.matvec(vectors, gain * np.vecmat(np.vecmat(shown, self.weights), vectors))
        chances: Floats = amplitudes**2
        return chances

    def clips(self) -> Clips:
        """The flat rows as a graph of P + A clips. A common energy is only a phase, and would cost digits."""
        flat = self.rows()
        couplings, hops = _bipartite(flat.weights, flat.weights), _bipartite(flat.forward, flat.backward)
        return Clips(couplings, flat.energy - flat.energy[:, :1], flat.decay, hops, flat.percept, flat.time)

    def outcomes(self) -> Floats:
        if self._bare:
            return self._closed()
        general = self._variants() & ~Features.EVEN_DECAY != 0
        if general.all():
            chances = np.empty((*self.shape, self.actions))
        else:
            general = general | (self._frequency() * self.time > _SHORT)
            chances = self._closed() * np.exp(-self.decay[..., :1] * self.time[..., None])
        if general.any():
            chances[general] = populations_of(self.rows(), np.flatnonzero(general))[:, -self.actions :]
        return chances

    def _variants(self) -> Integers:
        return features_of(self.energy, self.decay, self.forward, self.backward)

    def _trotter_templates(self, variant: int, trotter: Trotter) -> Sequence[Template[Any]]:
        from amplearn.qcircuits.hopping.circuit import LineTemplate

        features, percepts = Features(variant), self.weights.shape[-2]
        actions = tuple(range(percepts, percepts + self.actions))
        edges = tuple((percept, action) for percept in reversed(range(percepts)) for action in actions)
        ways = Features.FORWARD, Features.BACKWARD
        hops = tuple(hop for i, j in edges for hop, way in zip([(i, j), (j, i)], ways, strict=True) if way in features)
        return LineTemplate.ladder(trotter, percepts + self.actions, actions, edges, hops, features)


def _bipartite(forward: Floats, backward: Floats) -> Floats:
    rows, percepts, actions = forward.shape
    matrix = np.zeros((rows, percepts + actions, percepts + actions))
    matrix[:, :percepts, percepts:], matrix[:, percepts:, :percepts] = forward, backward.mT
    return matrix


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
