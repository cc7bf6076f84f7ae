"""What the Hamiltonian walks have in common: a time, and a choice between a product formula and the compressed form."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from amplearn.core.checks import Floats, Integers, reals
from amplearn.core.errors import InputError
from amplearn.qcircuits.distances import with_invalid
from amplearn.qcircuits.problem import Problem
from amplearn.qcircuits.synthesis import Compressed, Synthesis, Trotter
from amplearn.qcircuits.template import Template

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

MAX_CLIPS = 2048
MAX_QUBITS = 62  # an outcome's bits fit one integer
MAX_MAGNITUDE = 1e100  # squares must not overflow


def checked_weights(name: str, weights: ArrayLike, axes: str = "percepts, actions") -> Floats:
    """A batch of real matrices within the size limit."""
    matrix = reals(name, weights, largest=MAX_MAGNITUDE)
    if matrix.ndim < 2 or 0 in matrix.shape[-2:]:
        raise InputError(f"{name} must have shape (..., {axes}), but has shape {matrix.shape}.")
    if max(matrix.shape[-2:]) > MAX_CLIPS:
        raise InputError(f"{name} has shape {matrix.shape}, but at most {MAX_CLIPS:,} clips fit on each axis.")
    return matrix


def checked_energy(energy: ArrayLike) -> Floats:
    """Energies, of either sign."""
    return reals("energy", energy, largest=MAX_MAGNITUDE)


def checked_rate(name: str, rate: ArrayLike) -> Floats:
    """A rate or a time, which cannot be negative."""
    return reals(name, rate, minimum=0, largest=MAX_MAGNITUDE)


class Walk(Problem):
    """The base of the walks."""

    energy: Floats
    decay: Floats

    def _store_with_time(self, time: ArrayLike | None, **fields: tuple[NDArray[Any], tuple[int, ...]]) -> None:
        self._store(time=(checked_rate("time", 0 if time is None else time), ()), **fields)
        if time is None:  # it can take seconds, so it waits until a backend has accepted the problem
            del vars(self)["time"]

    @cached_property
    def time(self) -> Floats:
        """When the walk is measured. By default a quarter period of its frequency, or 0 where nothing is coupled."""
        frequency = self._frequency()
        time = np.asarray(np.pi / 2 / np.where(frequency > 1e-150, frequency, np.inf))
        time.flags.writeable = False
        return time

    @abstractmethod
    def _frequency(self) -> Floats:
        """What sets the default time, in the batch's shape."""

    @abstractmethod
    def _trotter_templates(self, variant: int, trotter: Trotter) -> Sequence[Template[Any]]:
        """The product-formula circuits that `trotter` allows, from cheap to dear."""

    def _templates(self, variant: int, synthesis: Synthesis) -> Sequence[Template[Any]]:
        if isinstance(synthesis, Compressed):
            templates: Sequence[Template[Any]] = [CompressedTemplate(int(np.prod(self.outcome_shape)))]
        else:
            _require_width(self.energy.shape[-1])  # before listing millions of edges
            templates = self._trotter_templates(variant, synthesis)
        _require_width(templates[0].qubits)
        return templates


def _require_width(qubits: int) -> None:
    if qubits > MAX_QUBITS:
        raise InputError(
            f"The circuit needs {qubits} qubits, but the limit is {MAX_QUBITS}. "
            "Use the reference backend, or fewer clips."
        )


# The compressed form: it prepares a walk's outcomes, computed classically, and does not run the walk.
#
# Each outcome has a qubit on a line, and the excitation spreads along it in 2N - 3 CZ gates on N qubits. One faulty
# qubit gives no excitation or two, and post-selection drops that shot. "Invalid" comes first, so that what a fault lets
# leak from it is still shared out by the right policy.


@dataclass(frozen=True)
class CompressedTemplate(Template[Problem]):
    outcomes: int

    @property
    def label(self) -> str:
        return "compressed form: a classically computed state"

    @property
    def measured(self) -> int:
        return self.outcomes + 1

    def build(self) -> "QuantumCircuit":
        from qiskit import QuantumCircuit
        from qiskit.circuit import ParameterVector
        from qiskit.circuit.library import XXPlusYYGate

        circuit = QuantumCircuit(self.measured)
        angles = ParameterVector("share", self.outcomes)
        circuit.x(0)
        circuit.rx(angles[0], 1)
        circuit.cx(1, 0)
        for qubit in range(1, self.outcomes):
            circuit.append(XXPlusYYGate(angles[qubit]), [qubit, qubit + 1])
        return circuit

    def angles(self, problem: Problem) -> dict[str, Floats]:
        chances = np.roll(with_invalid(problem.outcomes()), 1, axis=1)
        beyond = chances[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return {"share": 2 * np.arctan2(np.sqrt(beyond), np.sqrt(chances[:, :-1]))}

    def patterns(self, problem: Problem) -> Integers:
        return np.broadcast_to(2 << np.arange(self.outcomes), (*problem.shape, self.outcomes))
