"""The only use of Aer's private interface: its C++ simulators, without the Python layer above them.

That layer costs about a millisecond a call and 50 microseconds a problem, which is more than most circuits here take.
`AerStateWrapper` lies under the public `AerStatevector`, and `AerCircuit` under `AerSimulator.run`. Neither checks
that a matrix is unitary, so both also evolve a density matrix that is written as a vector. tests/backends/aer/
test_engine.py holds everything that is assumed of them.
"""

import itertools
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from qiskit_aer.backends.backend_utils import CircuitHeader
from qiskit_aer.backends.controller_wrappers import AerCircuit, AerConfig, AerStateWrapper, aer_controller_execute

from amplearn.core.checks import Complexes, Floats
from amplearn.core.errors import AmplearnError

Gate = tuple[Sequence[int], Complexes]
CX = np.eye(4, dtype=np.complex128)[[0, 3, 2, 1]]  # controlled by its first qubit; Aer has a quicker way to apply it
_THREADED = 2**18  # amplitudes; on fewer, threads only cost
_BUFFERED = 2**14  # matrix entries that wait in Aer's queue


class _Simulators(threading.local):
    """Making a simulator takes longer than a small circuit, so each thread keeps its own."""

    def __init__(self) -> None:
        self.dense = AerStateWrapper()
        self.dense.configure("method", "statevector")
        self.dense.configure("fusion_enable", "false")


_SIMULATORS = _Simulators()


def evolve(states: Complexes, gates: Iterable[Gate]) -> Complexes:
    """Apply gates to a batch of vectors, which Aer holds as one statevector with more qubits for the row's number.

    Parameters
    ----------
    states
        (rows, amplitudes), both powers of two.
    gates
        Each gate's qubits and its matrix: (d, d) if all rows share it, else (rows, d, d), which makes it a
        multiplexer that the row's number controls. With (rows, blocks, d, d), its last qubits select the block.

    Returns
    -------
    The final vectors, (rows, amplitudes).
    """
    width = states.size.bit_length() - 1
    register = list(range(states.shape[1].bit_length() - 1, width))
    aer = _SIMULATORS.dense
    aer.clear()
    aer.configure("parallel_state_update", "1" if states.size < _THREADED else "0")
    aer.initialize_statevector(width, states.ravel(), True)
    waiting = 0
    for qubits, matrix in gates:
        if matrix is CX:
            aer.apply_cx(qubits)
        elif matrix.ndim == 2:
            aer.apply_unitary(qubits, matrix)
        else:
            size = matrix.shape[-1]
            targets = size.bit_length() - 1
            aer.apply_multiplexer([*qubits[targets:], *register], qubits[:targets], matrix.reshape(-1, size, size))
        waiting += matrix.size
        if waiting > _BUFFERED:
            aer.flush()
            waiting = 0
    final: Complexes = aer.move_to_ndarray()  # which runs what is still waiting
    return final.reshape(states.shape)


class MatrixProductState(NamedTuple):
    """Vidal's form: each qubit's matrices for 0 and 1, and the Schmidt values between neighbours."""

    gammas: list[tuple[Complexes, Complexes]]
    lambdas: list[Floats]

    def tensors(self) -> list[Complexes]:
        """Each qubit's (2, left, right) tensor, with the Schmidt values to its right multiplied in."""
        return [np.array(pair) * right for pair, right in zip(self.gammas, [*self.lambdas, np.ones(1)], strict=True)]


def evolve_chains(width: int, circuits: Iterable[Sequence[Iterable[Gate]]]) -> list[list[MatrixProductState]]:
    """Run circuits from |0...0> as matrix product states.

    Whatever its options say, Aer drops Schmidt values under 1e-8, and rescales the state after each gate on two or
    more qubits. So a state is right only up to a positive factor, which gates on one qubit leave as it is.

    Parameters
    ----------
    width
        The number of qubits.
    circuits
        Each circuit as stretches of gates, with (d, d) matrices.

    Returns
    -------
    For each circuit, its state after each stretch.
    """
    config = AerConfig()
    config.method, config.shots, config.n_qubits, config.memory_slots = "matrix_product_state", 1, width, 0
    config.max_memory_mb = -1  # Aer's estimate assumes that every gate doubles the bond
    config.max_parallel_threads = 1
    config.enable_truncation = config.fusion_enable = False
    built, everything = [], list(range(width))
    for stretches in circuits:
        circuit = AerCircuit()
        circuit.set_header(CircuitHeader())
        circuit.num_qubits, circuit.num_memory, circuit.shots = width, 0, 1
        for number, gates in enumerate(stretches):
            for qubits, matrix in gates:
                circuit.unitary(qubits, matrix, -1, None, "")
            circuit.save_state(everything, "save_matrix_product_state", "single", str(number))
        built.append(circuit)
    result = aer_controller_execute().execute(built, {}, config)
    if not result["success"]:
        raise AmplearnError(f"Aer failed: {result['status']}")
    saved = (experiment["data"] for experiment in result["results"])
    return [
        [MatrixProductState(*data[key]) for key in itertools.takewhile(data.__contains__, map(str, itertools.count()))]
        for data in saved
    ]
