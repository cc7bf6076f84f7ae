"""Give every distinct angle of a circuit a parameter of its own.

Simulators and the IBM client evaluate an expression such as theta / 2 + pi in Python, once for each gate and row.
After translation every angle is affine in the template's parameters, so one sparse product does a whole batch.
"""

from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression, ParameterVector
from scipy.sparse import coo_array, csr_array

from amplearn.core.checks import Floats
from amplearn.core.errors import InputError


@dataclass(frozen=True)
class PlainCircuit:
    """A circuit whose gates hold bare parameters, and the map to them from the original's."""

    circuit: QuantumCircuit
    slopes: "csr_array[np.float64]"
    offsets: Floats

    def values(self, original: Floats) -> Floats:
        """(rows, original parameters) -> (rows, parameters of `circuit`)."""
        if not np.isfinite(original).all():  # Aer would run it
            raise InputError("An angle of the circuit overflows. Shorten the time or lower the rates.")
        return np.asarray((self.slopes @ original.T).T + self.offsets)


def plain_parameters(circuit: QuantumCircuit, original: QuantumCircuit) -> PlainCircuit:
    """Rewrite `circuit`, a translation of `original`. The global phase goes, since Aer binds it one row late."""
    columns = {parameter: column for column, parameter in enumerate(original.parameters)}
    plain = circuit.copy_empty_like()
    plain.global_phase = 0
    angles = ParameterVector("angle", 0)
    known: dict[str, int] = {}
    entries, offsets = [], []
    for instruction in circuit.data:
        if instruction.is_parameterized():
            operation = instruction.operation.to_mutable()
            for position, angle in enumerate(operation.params):
                if not isinstance(angle, ParameterExpression):
                    continue
                row = known.setdefault(str(angle), len(known))
                if row == len(angles):
                    angles.resize(row + 1)
                    offsets.append(float(angle.bind_all(dict.fromkeys(angle.parameters, 0.0))))
                    # float() refuses a slope that still holds a parameter, so nothing but an affine angle passes.
                    entries += [(float(angle.gradient(p)), row, columns[p]) for p in angle.parameters]
                operation.params[position] = angles[row]
            instruction = instruction.replace(operation=operation)
        plain.append(instruction, copy=False)
    slopes, rows, sources = np.array(entries).reshape(-1, 3).T
    matrix = coo_array((slopes, (rows.astype(int), sources.astype(int))), shape=(len(known), len(columns)))
    return PlainCircuit(plain, matrix.tocsr(), np.array(offsets))
