"""Run a parameterized circuit on Aer for a batch of angles, and return probabilities."""

from collections.abc import Iterator, Sequence

import numpy as np
import psutil
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_aer.library import SaveProbabilities
from qiskit_aer.noise import NoiseModel

from amplearn.backends.aer.binding import plain_parameters
from amplearn.core.checks import Floats
from amplearn.core.errors import AmplearnError, InputError

# Aer leaves cp, crx, cry, crz and mcp unbound, and reports success.
BINDABLE = frozenset({"rx", "ry", "rz", "p", "u", "u1", "u2", "u3", "rxx", "ryy", "rzz", "rzx"})
MAX_QUBITS = {"statevector": 28, "density_matrix": 14}
_ROWS, _NUMBERS = 1000, 4_000_000  # in one call


def require_memory(qubits: int, method: str) -> None:
    """Refuse a circuit whose state would not fit, with room for the probabilities."""
    size = 16 * 2 ** (qubits if method == "statevector" else 2 * qubits)
    if qubits > MAX_QUBITS[method] or 3 * size > psutil.virtual_memory().total:
        raise InputError(
            f"A {method.replace('_', ' ')} of {qubits} qubits takes {size / 2**30:,.0f} GiB, too much for memory. "
            "Use the reference backend, or fewer clips."
        )


def simulator(method: str, qubits: int, noise_model: NoiseModel | None = None) -> AerSimulator:
    """Aer, set up for circuits of this width."""
    return AerSimulator(
        method=method,
        noise_model=noise_model,
        max_parallel_threads=int(qubits <= MAX_QUBITS[method] // 2),  # on a small state, threads only cost
        zero_threshold=0.0,
        **({"fusion_threshold": 1, "fusion_max_qubit": 2} if method == "density_matrix" else {}),
    )


def execute(aer: AerSimulator, circuits: list[QuantumCircuit], **options: object) -> Floats:
    """The probabilities that the circuits save, a row for each circuit or set of angles."""
    result = aer.run(circuits, shots=1, **options).result()
    if not result.success:
        raise AmplearnError(f"Aer failed: {result.status}")
    return np.maximum([experiment.data.probabilities for experiment in result.results], 0)


class Simulation:
    """A circuit made ready for Aer once, and then run for any number of rows.

    `circuit` holds only gates that Aer knows, and is a translation of `original`, whose parameters the rows give.
    The qubits `measured` are read, the first as the lowest bit. Readout errors are not applied.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        original: QuantumCircuit,
        measured: Sequence[int],
        method: str,
        noise_model: NoiseModel | None = None,
    ) -> None:
        require_memory(circuit.num_qubits, method)
        unbindable = {gate.name for gate in circuit.data if gate.is_parameterized()} - BINDABLE
        if unbindable:
            raise InputError(f"Aer cannot bind the angles of {', '.join(sorted(unbindable))}. Use other basis gates.")
        self._plain = plain_parameters(circuit, original)
        self._plain.circuit.append(SaveProbabilities(len(measured)), measured)
        self._rows = int(np.clip(_NUMBERS // max(2 ** len(measured), len(circuit)), 1, _ROWS))
        self._simulator = simulator(method, circuit.num_qubits, noise_model)

    def chunks(self, values: Floats) -> Iterator[tuple[slice, Floats]]:
        """Some rows at a time, with their (rows, 2^measured) probabilities."""
        circuit = self._plain.circuit
        for first in range(0, len(values), self._rows):
            rows = slice(first, first + self._rows)
            angles = self._plain.values(values[rows])
            binds = dict(zip(circuit.parameters, angles.T.tolist(), strict=True))
            yield rows, execute(self._simulator, [circuit], parameter_binds=[binds], runtime_parameter_bind_enable=True)

    def probabilities(self, values: Floats) -> Floats:
        """(rows, parameters) -> (rows, 2^measured)."""
        return np.concatenate([chances for _, chances in self.chunks(values)])
