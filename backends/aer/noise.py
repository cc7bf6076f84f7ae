"""Make a user's NoiseModel act on a circuit whose probabilities are saved rather than measured."""

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import IGate, get_standard_gate_name_mapping
from qiskit.transpiler import TranspilerError
from qiskit_aer.noise import NoiseModel

from amplearn.backends.aer.simulator import BINDABLE
from amplearn.core.checks import Floats
from amplearn.core.errors import InputError


class Noise:
    """A NoiseModel. Its qubit numbers are those of `problem.circuit()`."""

    def __init__(self, model: object) -> None:
        if not isinstance(model, NoiseModel):
            raise InputError(f"noise_model must be a qiskit_aer.noise.NoiseModel, not a {type(model).__name__}.")
        self.model = model
        errors = model.to_dict()["errors"]
        self._readout = [error for error in errors if error["type"] == "roerror"]
        if any(len(error["probabilities"]) > 2 for error in self._readout):
            raise InputError("Readout errors on several qubits at once are not supported. Give each qubit its own.")
        # (gate, qubits) for each error, with None for all qubits
        self._places = {
            (name, qubits and tuple(qubits))
            for error in errors
            for name in error["operations"]
            for qubits in error.get("gate_qubits", [None])
        }

    def _basis(self) -> list[str]:
        """The model's noisy gates, completed to a universal set. A circuit in any other gates would escape it."""
        standard = get_standard_gate_name_mapping()
        noisy = {name for name in self.model.noise_instructions if name in standard} - {"measure", "reset", "delay"}
        basis = {name for name in noisy if name in BINDABLE or not standard[name].params}
        if not basis & {"cx", "cz", "ecr", "rxx", "ryy", "rzz", "rzx"}:
            basis.add("cx")
        if not basis & {"u", "u3"}:
            basis |= {"rz"} if "rx" in basis else {"rz", "sx"}
        return [*basis, "reset"]

    def translate(self, circuit: QuantumCircuit, measured: int) -> QuantumCircuit:
        """The circuit in the model's gates, with the errors that the model attaches to a measurement."""
        try:
            translated = transpile(circuit, basis_gates=self._basis(), optimization_level=1, seed_transpiler=0)
        except TranspilerError:
            raise InputError(f"No circuit can be built from the noise model's gates, {self._basis()}.") from None
        if "measure" in self.model.noise_instructions:
            for qubit in range(measured):
                translated.append(IGate(label="measure"), [qubit])  # Aer finds a gate's errors by its label
        used = {(g.label or g.name, tuple(translated.find_bit(q).index for q in g.qubits)) for g in translated.data}
        self._require_cover(used)
        return translated

    def _require_cover(self, used: set[tuple[str, tuple[int, ...]]]) -> None:
        """Refuse a model that never acts, or one for a device's couplers, which this unrouted circuit would bypass."""
        clean = {(name, qubits) for name, qubits in used if not {(name, qubits), (name, None)} & self._places}
        if clean == used:
            raise InputError(
                f"The noise model acts on {', '.join(self.model.noise_instructions)}, but on no gate and qubits that "
                "this circuit uses. Attach the noise to gates such as sx, rz and cz, on all qubits."
            )
        local = {name for name, qubits in self._places if qubits and len(qubits) == 2}
        if missed := sorted(place for place in clean if place[0] in local):
            raise InputError(
                f"The noise model has no error for {missed[0][0]} on qubits {missed[0][1]}, which would be noiseless. "
                "For a device's own noise use fake:NAME, which routes the circuit. Or add an error for all qubits."
            )

    def read(self, probabilities: Floats) -> Floats:
        """Apply the readout errors to (rows, 2^qubits) probabilities."""
        rows, qubits = len(probabilities), probabilities.shape[1].bit_length() - 1
        for qubit in range(qubits):
            local = [error for error in self._readout if [qubit] in map(list, error.get("gate_qubits", ()))]
            for error in local or [error for error in self._readout if "gate_qubits" not in error]:
                split = probabilities.reshape(rows, -1, 2, 2**qubit)
                probabilities = np.einsum("rhtl,ts->rhsl", split, error["probabilities"]).reshape(rows, -1)
        return probabilities
