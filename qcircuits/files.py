"""Circuits as pictures and files."""

from pathlib import Path
from typing import TYPE_CHECKING

from qiskit import QuantumCircuit, qasm3, qpy

from amplearn.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AREA = 1200  # gates x qubits; a larger picture takes seconds and shows nothing more


def _require_circuit(circuit: object) -> None:
    if not isinstance(circuit, QuantumCircuit):
        raise InputError(f"This takes a QuantumCircuit, such as problem.circuit(), not a {type(circuit).__name__}.")


def draw(circuit: QuantumCircuit, *, gates: int = 120) -> "Figure":
    """A picture of the circuit. Of a long one it shows at most the first `gates`, and says so."""
    from matplotlib import pyplot

    _require_circuit(circuit)
    shown = circuit.copy_empty_like()
    gates = min(gates, _AREA // circuit.num_qubits)
    for instruction in circuit.data[:gates]:
        shown.append(instruction)
    figure: Figure = shown.draw("mpl", fold=24, scale=0.7, idle_wires=len(circuit) <= gates)
    pyplot.close(figure)  # Qiskit registers it there, where it would stay for good
    cut = f" (the first {gates} of {len(circuit):,} gates)" if len(circuit) > gates else ""
    figure.suptitle(circuit.metadata.get("label", "") + cut, fontsize=10)
    return figure


def export(circuit: QuantumCircuit, path: str | Path) -> None:
    """Write the circuit as OpenQASM 3 (.qasm), QPY (.qpy) or a picture (.png, .pdf, .svg), by the file's ending."""
    _require_circuit(circuit)
    path = Path(path)
    if path.suffix == ".qasm":
        path.write_text(qasm3.dumps(circuit, disable_constants=True), encoding="utf-8")
    elif path.suffix == ".qpy":
        with path.open("wb") as file:
            qpy.dump(circuit, file)
    elif path.suffix in (".png", ".pdf", ".svg"):
        draw(circuit).savefig(path, dpi=200)
    else:
        raise InputError(f"Cannot tell a format from {path.name}. End it in .qasm, .qpy, .png, .pdf or .svg.")
