"""Write a user's NoiseModel into a circuit, so that every error in it acts, or refuse it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Gate, Instruction
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import SuperOp
from qiskit.transpiler import TranspilerError
from qiskit_aer.noise import NoiseModel

from amplearn.core.checks import Complexes, Floats
from amplearn.core.errors import InputError

_READOUT = "readout"


class Place(NamedTuple):
    """Where an error acts: after a gate, on some `qubits`, or on any if they are None."""

    gate: str
    qubits: tuple[int, ...] | None

    def __str__(self) -> str:
        return self.gate if self.qubits is None else f"{self.gate} on qubits {self.qubits}"


class Noise:
    """A copy of a `qiskit_aer.noise.NoiseModel`'s errors, as superoperators.

    Qubit numbers are those of `problem.circuit()`. As in Aer, an error on named qubits replaces one on all qubits.
    """

    def __init__(self, model: object) -> None:
        if not isinstance(model, NoiseModel):
            raise InputError(f"noise_model must be a qiskit_aer.noise.NoiseModel, not a {type(model).__name__}.")
        if model._custom_noise_passes:
            raise InputError(
                "The noise model relaxes idle qubits during delays, as one from NoiseModel.from_backend does, but "
                "these circuits are neither routed nor scheduled. For a device's own noise use fake:NAME."
            )
        self._errors = dict(_errors(model))
        standard = get_standard_gate_name_mapping()
        self._gates = {gate: standard[gate] for gate, _ in self._errors if isinstance(standard.get(gate), Gate)}

    def __bool__(self) -> bool:
        return bool(self._errors)

    def errors(self) -> dict[str, Complexes]:
        """Each error's superoperator, by the words for its place."""
        return {str(place): error for place, error in self._errors.items()}

    def _basis(self, circuit: QuantumCircuit) -> list[str]:
        """The model's noisy gates, completed to a universal set. A circuit in any other gates would escape it."""
        pairs = sorted(name for name, gate in self._gates.items() if gate.num_qubits == 2)
        unnamed = sorted({gate.name for gate in circuit.data if len(gate.qubits) == 2} - {*pairs, "barrier"})
        entangling = [name for name in pairs if name not in ("swap", "xx_plus_yy", "xx_minus_yy")]
        if unnamed and any(not self._alike(entangling[0], other) for other in entangling[1:]):
            raise InputError(
                f"The noise model has different errors for {' and '.join(entangling)}, and the circuit's "
                f"{' and '.join(unnamed)} could be built from either. Keep the error of one two-qubit gate, or give "
                "them all the same."
            )
        basis = set(self._gates) | ({"cx", "cz"} if not entangling else set())
        if not basis & {"u", "u3"}:
            basis |= {"rz"} if "rx" in basis else {"rz", "sx"}
        return [*sorted(basis), "reset"]

    def _alike(self, first: str, second: str) -> bool:
        one, other = (
            {qubits: error.tobytes() for (gate, qubits), error in self._errors.items() if gate == name}
            for name in (first, second)
        )
        return one == other

    def _translated(self, circuit: QuantumCircuit) -> QuantumCircuit:
        """The circuit in the model's gates. A gate that the model names stays, with fences against the optimiser."""
        if not self._gates:
            return circuit
        fenced = circuit.copy_empty_like()
        for gate in circuit.data:
            fence = gate.name in self._gates
            if fence:
                fenced.barrier(gate.qubits)
            fenced._append(gate)
            if fence:
                fenced.barrier(gate.qubits)
        basis = self._basis(circuit)
        try:
            return transpile(fenced, basis_gates=basis, optimization_level=1, seed_transpiler=0)
        except TranspilerError:
            raise InputError(f"No circuit can be built from the noise model's gates, {', '.join(basis)}.") from None

    def added(self, circuit: QuantumCircuit, places: set[Place]) -> QuantumCircuit:
        """`circuit` in the model's gates, each followed by its error. Every gate's place is added to `places`."""
        translated = self._translated(circuit)
        noisy = translated.copy_empty_like()
        for gate in translated.data:
            if not gate.is_directive():
                noisy._append(gate)
                self._add_error(noisy, gate.name, tuple(translated.find_bit(q).index for q in gate.qubits), places)
        return noisy

    def measurement(self, qubits: int, places: set[Place]) -> QuantumCircuit:
        """The errors of measuring and reading the first `qubits`, whose places are added to `places`."""
        noisy = QuantumCircuit(qubits)
        for qubit in range(qubits):
            for stage in "measure", _READOUT:
                self._add_error(noisy, stage, (qubit,), places)
        return noisy

    def _add_error(self, circuit: QuantumCircuit, gate: str, qubits: tuple[int, ...], places: set[Place]) -> None:
        places.add(place := Place(gate, qubits))
        if (stated := self._stated(place)) is None:
            return
        error = self._errors[stated]
        if len(error) != 4 ** len(qubits):
            raise InputError(
                f"The noise model's error for {stated} is on {len(error).bit_length() // 2} qubit(s), but {gate} acts "
                f"on {len(qubits)}. Give it an error of that size."
            )
        circuit.append(Instruction("superop", len(qubits), 0, [error]), qubits, copy=False)

    def _stated(self, place: Place) -> Place | None:
        return next((key for key in (place, Place(place.gate, None)) if key in self._errors), None)

    def require_acting(self, places: set[Place]) -> None:
        """Refuse unless every error acts at one of `places`. One error that is stated for several needs only one."""
        stated = {place: self._stated(place) for place in places}
        local = {gate for gate, qubits in self._errors if qubits and len(qubits) == 2}
        if missed := sorted(place for place, key in stated.items() if key is None and place.gate in local):
            raise InputError(
                f"The noise model has no error for {missed[0]}, which would be noiseless. For a device's own noise "
                "use fake:NAME, which routes the circuit. Or add an error for all qubits."
            )
        acting = {self._errors[key].tobytes() for key in stated.values() if key is not None}
        if idle := [str(place) for place, error in self._errors.items() if error.tobytes() not in acting]:
            gates = sorted({place.gate for place in places} - {_READOUT})
            qubits = max(qubit for place in places for qubit in place.qubits or ())
            raise InputError(
                f"The noise model's error for {_listed(idle)} would never act: in the model's gates this circuit has "
                f"only {', '.join(gates)}, on qubits 0 to {qubits}. Remove the error, or attach it to those gates."
            )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")


def _errors(model: NoiseModel) -> Iterator[tuple[Place, Complexes]]:
    """A model has no public way to give its errors back as channels."""
    for gate, error in model._default_quantum_errors.items():
        yield Place(gate, None), SuperOp(error.to_quantumchannel()).data
    for gate, errors in model._local_quantum_errors.items():
        for qubits, error in errors.items():
            yield Place(gate, tuple(qubits)), SuperOp(error.to_quantumchannel()).data
    if model._default_readout_error is not None:
        yield Place(_READOUT, None), _misreading(model._default_readout_error.probabilities)
    for qubits, error in model._local_readout_errors.items():
        yield Place(_READOUT, tuple(qubits)), _misreading(error.probabilities)


def _misreading(assignment: Floats) -> Complexes:
    """The channel that turns a qubit's true value i into the value j that is read, with `assignment[i, j]`."""
    if len(assignment) > 2:
        raise InputError("Readout errors on several qubits at once are not supported. Give each qubit its own.")
    channel = np.zeros((4, 4), dtype=np.complex128)
    channel[::3, ::3] = np.transpose(assignment)
    return channel
