"""What the Hamiltonian walks have in common: their terms, a time, and a product formula or the compressed form."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from amplearn.core.checks import Booleans, Floats, Integers, reals
from amplearn.core.errors import InputError
from amplearn.qcircuits.distances import with_invalid
from amplearn.qcircuits.gates import hop
from amplearn.qcircuits.problem import Problem, filled
from amplearn.qcircuits.synthesis import Compressed, Synthesis, Trotter
from amplearn.qcircuits.template import Solvable, Template, outcome_names, packed

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

MAX_CLIPS = 2048
MAX_MAGNITUDE = 1e100  # squares must not overflow
_ZERO = filled(np.float64(0), ())


def checked_weights(name: str, weights: ArrayLike, axes: str = "percepts, actions") -> Floats:
    """A batch of real matrices within the size limit."""
    matrix = reals(name, weights, largest=MAX_MAGNITUDE)
    if matrix.ndim < 2 or 0 in matrix.shape[-2:]:
        raise InputError(f"{name} must have shape (..., {axes}), but has shape {matrix.shape}.")
    if max(matrix.shape[-2:]) > MAX_CLIPS:
        raise InputError(f"{name} has shape {matrix.shape}, but at most {MAX_CLIPS:,} clips fit on each axis.")
    return matrix


def checked_term(name: str, value: ArrayLike, minimum: float = 0) -> Floats:
    """A rate or a time, which cannot be negative, or with another `minimum` an energy."""
    if type(value) is int and value == 0:  # the default, whose check would be a tenth of a small walk's whole cost
        return _ZERO
    return reals(name, value, minimum=minimum, largest=MAX_MAGNITUDE)


class Walk(Problem):
    """The base of the walks."""

    energy: Floats
    decay: Floats
    _each: ClassVar[Mapping[str, str]] = {"energy": "qubit", "decay": "qubit", "dephasing": "qubit"}

    def _store_walk(
        self,
        qubits: int,
        time: ArrayLike | None,
        energy: ArrayLike,
        decay: ArrayLike,
        dephasing: ArrayLike,
        **fields: tuple[NDArray[Any], tuple[int, ...]],
    ) -> None:
        fields["energy"] = checked_term("energy", energy, -math.inf), (qubits,)
        fields["decay"] = checked_term("decay", decay), (qubits,)
        rates = checked_term("dephasing", dephasing)
        if rates.ndim or rates:  # stored results are keyed on the fields, so an unused term adds none
            fields["dephasing"] = rates, (qubits,)
        self._store(time=(checked_term("time", 0 if time is None else time), ()), **fields)
        if time is None:  # it can take seconds, so it waits until a backend has accepted the problem
            del vars(self)["time"]

    @cached_property
    def dephasing(self) -> Floats:
        """The dephasing rate of each qubit, (..., qubits)."""
        return filled(_ZERO, self.decay.shape)

    @cached_property
    def time(self) -> Floats:
        """When the walk is measured, (...). By default a quarter period, or 0 where nothing is coupled."""
        frequency = self._frequency
        time = np.asarray(np.pi / 2 / np.where(frequency > 1e-150, frequency, np.inf))
        time.flags.writeable = False
        return time

    @property
    @abstractmethod
    def _frequency(self) -> Floats:
        """What sets the default time, in the batch's shape."""

    @abstractmethod
    def _trotter_templates(self, variant: int, trotter: Trotter) -> Sequence[Template[Any]]:
        """The product-formula circuits that `trotter` allows, from cheap to dear."""

    def _templates(self, variant: int, synthesis: Synthesis) -> Sequence[Template[Any]]:
        if not isinstance(synthesis, Compressed):
            return self._trotter_templates(variant, synthesis)
        outcomes = math.prod(self.outcome_shape)
        if outcomes > MAX_CLIPS:
            raise InputError(f"The compressed form takes a qubit for each of {outcomes:,} outcomes; {MAX_CLIPS:,} fit.")
        return [CompressedTemplate(outcomes)]


@dataclass(frozen=True)
class CompressedTemplate(Template[Solvable]):
    """The compressed form: it prepares a walk's outcomes, computed classically, and does not run the walk.

    Each outcome has a qubit on a line, and the excitation spreads along it in 2N - 3 CZ gates on N qubits. One faulty
    qubit gives no excitation or two, and post-selection drops that shot. "Invalid" comes first, so that what a fault
    lets leak from it is still shared out by the right policy.
    """

    outcomes: int

    @property
    def label(self) -> str:
        return "compressed form: a classically computed state"

    @property
    def measured(self) -> int:
        return self.outcomes + 1

    @property
    def one_excitation(self) -> bool:
        return True

    def build(self) -> "QuantumCircuit":
        from qiskit import QuantumCircuit
        from qiskit.circuit import ParameterVector

        circuit = QuantumCircuit(self.measured)
        angles = ParameterVector("share", self.outcomes)
        circuit.x(0)
        circuit.rx(angles[0], 1)
        circuit.cx(1, 0)
        for qubit in range(1, self.outcomes):
            hop(circuit, angles[qubit], qubit, qubit + 1)
        return circuit

    def angles(self, problem: Solvable) -> dict[str, Floats]:
        shares = np.roll(with_invalid(problem.outcomes()), 1, axis=1)
        beyond = shares[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return {"share": 2 * np.arctan2(np.sqrt(beyond), np.sqrt(shares[:, :-1]))}

    def bits(self, problem: Solvable) -> Booleans:
        bits = np.eye(self.outcomes, self.measured, 1, dtype=np.bool_)
        return np.broadcast_to(bits, (*problem.shape, *bits.shape))

    def patterns(self, problem: Solvable) -> Integers:
        return packed(self.bits(problem))

    def wires(self, problem: Solvable) -> list[str]:
        return ["invalid", *outcome_names(problem)]
