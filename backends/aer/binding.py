"""A circuit's angles as one sparse affine map of its parameters.

Simulators and the IBM client evaluate an expression such as theta / 2 + pi in Python, once for each gate and row.
After translation every angle is affine in the template's parameters, so one sparse product does a whole batch.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression, ParameterVector
from scipy.sparse import coo_array, csr_array

from amplearn.core.checks import Floats
from amplearn.core.errors import InputError


class Angles:
    """The distinct angles of some circuits, numbered as they are met.

    Parameters
    ----------
    parameters
        The parameters on which the angles may depend, in the order of the columns that `of` is given.
    """

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self._columns = {parameter: column for column, parameter in enumerate(parameters)}
        self._numbers: dict[ParameterExpression, int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, angle: ParameterExpression) -> int:
        """The row that `angle` has in the result of `of`. Number every angle before the first call to `of`."""
        return self._numbers.setdefault(angle, len(self._numbers))

    @cached_property
    def _affine(self) -> tuple["csr_array[np.float64]", Floats]:
        entries, offsets = [], np.zeros((len(self), 1))
        for row, angle in enumerate(self._numbers):
            if isinstance(angle, Parameter):
                entries.append((1.0, row, self._columns[angle]))
            else:
                offsets[row] = float(angle.bind_all(dict.fromkeys(angle.parameters, 0.0)))
                # float() refuses a slope that still holds a parameter, so nothing but an affine angle passes.
                entries += [(float(angle.gradient(p)), row, self._columns[p]) for p in angle.parameters]
        slopes, rows, columns = np.array(entries).reshape(-1, 3).T
        matrix = coo_array((slopes, (rows.astype(int), columns.astype(int))), shape=(len(self), len(self._columns)))
        return matrix.tocsr(), offsets

    def of(self, values: Floats) -> Floats:
        """The angles, (angles, rows), for the parameters' `values`, (rows, parameters)."""
        if not np.isfinite(values).all():  # Aer would run it
            raise InputError("An angle of the circuit overflows. Shorten the time or lower the rates.")
        slopes, offsets = self._affine
        return np.asarray(slopes @ values.T + offsets)


@dataclass(frozen=True)
class PlainCircuit:
    """A circuit whose gates hold bare parameters, and the map to them from the original's."""

    circuit: QuantumCircuit
    angles: Angles

    def values(self, original: Floats) -> Floats:
        """(rows, original parameters) -> (rows, parameters of `circuit`)."""
        return np.ascontiguousarray(self.angles.of(original).T)


def plain_parameters(circuit: QuantumCircuit, original: QuantumCircuit) -> PlainCircuit:
    """Give every distinct angle a parameter of its own.

    Parameters
    ----------
    circuit
        A translation of `original`. Its global phase is dropped, since Aer binds it one row late.
    original
        The circuit whose parameters are given when the result is run.
    """
    angles = Angles(original.parameters)
    numbers = [
        {position: angles.number(p) for position, p in enumerate(gate.params) if isinstance(p, ParameterExpression)}
        for gate in circuit.data
    ]
    bare = ParameterVector("angle", len(angles))
    plain = circuit.copy_empty_like()
    plain.global_phase = 0
    for gate, places in zip(circuit.data, numbers, strict=True):
        if places:
            operation = gate.operation.to_mutable()
            for position, number in places.items():
                operation.params[position] = bare[number]
            gate = gate.replace(operation=operation)
        plain._append(gate)
    return PlainCircuit(plain, angles)
