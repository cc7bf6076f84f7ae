"""A template: one parameterized circuit for a shape of problem. A step only binds numbers to it."""

import functools
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from amplearn.core.checks import Floats, Integers

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

    from amplearn.qcircuits.problem import Problem

_P = TypeVar("_P", bound="Problem")


class Template(ABC, Generic[_P]):
    """Subclasses are frozen dataclasses, so equal templates share one circuit. Methods take flat problems."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What the circuit does, for reports."""

    @property
    @abstractmethod
    def measured(self) -> int:
        """How many qubits are read. They come first."""

    @property
    def mixed(self) -> bool:
        """Whether the circuit resets an ancilla, so that simulating it takes a density matrix."""
        return False

    @property
    def open(self) -> bool:
        """Whether the last qubit is an ancilla that stands for the environment."""
        return self.mixed

    @property
    def qubits(self) -> int:
        """The circuit's width, known without building it."""
        return self.measured + self.open

    @abstractmethod
    def build(self) -> "QuantumCircuit":
        """A new circuit, whose parameters are elements of named vectors."""

    @abstractmethod
    def angles(self, problem: _P) -> dict[str, Floats]:
        """Each vector's values, (rows, length)."""

    @abstractmethod
    def patterns(self, problem: _P) -> Integers:
        """The measured bits that stand for each valid outcome, (rows, outcomes). Qubit 0 is the lowest bit."""

    def predict(self, problem: _P) -> Floats:
        """What a faultless run of the circuit gives, (rows, outcomes), computed without it."""
        return problem.outcomes()

    @property
    def circuit(self) -> "QuantumCircuit":
        """The parameterized, unmeasured circuit. It is shared: copy it before changing it."""
        return _built(self)[0]

    def values(self, problem: _P) -> Floats:
        """The angles in the order of `circuit.parameters`, (rows, parameters)."""
        angles = self.angles(problem)
        return np.concatenate([angles[name][:, used] for name, used in _built(self)[1].items()], axis=1)

    def bound(self, problem: _P) -> "QuantumCircuit":
        """The first row's bound, measured circuit."""
        from qiskit import ClassicalRegister

        circuit = self.circuit.assign_parameters(self.values(problem)[0])
        circuit.barrier()
        circuit.add_register(ClassicalRegister(self.measured, "outcome"))
        circuit.measure(range(self.measured), range(self.measured))
        bits = [f"{pattern:0{self.measured}b}" for pattern in self.patterns(problem)[0]]
        circuit.name = type(problem).__name__
        circuit.metadata = {"label": self.label, "outcomes": bits}
        return circuit


@functools.lru_cache(maxsize=256)
def _built(template: Template[_P]) -> tuple["QuantumCircuit", dict[str, list[int]]]:
    circuit = template.build()
    used: dict[str, list[int]] = {}
    for element in circuit.parameters:  # sorted by vector, then by index
        used.setdefault(element.vector.name, []).append(element.index)
    return circuit, used
