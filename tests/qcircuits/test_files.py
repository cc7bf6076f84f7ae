import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit import qasm3, qpy, transpile
from qiskit.quantum_info import DensityMatrix

from amplearn.qcircuits import ControlledWalk, GraphWalk, GroverUpdate, HoppingWalk, InputError, draw, export

W = [[3, 1], [1, 1.5]]
PROBLEMS = [
    GroverUpdate(np.sqrt([0.1, 0.2, 0.3, 0.15, 0.25]), 3, 0.7, 1.1),
    HoppingWalk(W, 0),
    HoppingWalk(W, 1, decay=0.2, forward=0.4),
    GraphWalk([[0, 1j, 1], [-1j, 0, 2], [1, 2, 0]], 0, [2, 1], dephasing=0.5),
    ControlledWalk(W, percept_amplitudes=[0.6, 0.8], energy=1),
]


def load(path):
    if path.suffix == ".qasm":
        return qasm3.loads(path.read_text())
    with path.open("rb") as file:
        return qpy.load(file)[0]


@pytest.mark.parametrize("problem", PROBLEMS, ids=repr)
@pytest.mark.parametrize("name", ["circuit.qasm", "circuit.qpy"])
def test_an_exported_circuit_solves_its_problem_without_amplearn(problem, name, tmp_path):
    circuit = problem.circuit()
    export(circuit, tmp_path / name)
    loaded = load(tmp_path / name)
    assert loaded.count_ops()["measure"] == circuit.num_clbits
    state = DensityMatrix(loaded.remove_final_measurements(inplace=False))
    if name.endswith("qasm"):
        key = dict(re.findall(r"// ([01]+) = (.*)", (tmp_path / name).read_text()))
    else:
        key = loaded.metadata["key"]
    found = np.zeros(problem.outcome_shape)
    for bits, meaning in key.items():
        found[*map(int, re.findall(r"\d+", meaning))] = state.probabilities(range(circuit.num_clbits))[int(bits, 2)]
    assert_allclose(found.ravel(), problem.outcomes(), atol=0.01)


def texts(circuit):
    figure = draw(circuit)
    return [text.get_text().replace("\N{NO-BREAK SPACE}", " ") for text in (*figure.axes[0].texts, *figure.texts)]


def test_a_picture_names_wires_sections_and_bits():
    circuit = HoppingWalk(W, 1).circuit(percepts=["red", "green"], actions=["stop", "go"])
    shown = texts(circuit)
    assert {"green (shown)  q0", "stop  q1", "go  q2", "red  q3", "preparation", "layer 1", "layer 3"} <= set(shown)
    assert "0001 = stop    0010 = go" in shown[-1]
    assert {"preparation", "oracle", "diffusion"} <= set(texts(PROBLEMS[0].circuit()))


def test_a_transpiled_circuit_keeps_its_key_but_not_the_names_of_its_wires():
    placed = transpile(PROBLEMS[0].circuit(), basis_gates=["cz", "rz", "sx"], coupling_map=[[0, 2], [2, 1]])
    shown = texts(placed)
    assert "000 = action 3" in shown[-1]
    assert not [text for text in shown if "oracle" in text or "action bit" in text]


def test_names_stay_text(tmp_path):
    circuit = ControlledWalk(W, 0).circuit(actions=["a\nreset q[0];", r"$\frac{$"])
    export(circuit, tmp_path / "named.qasm")
    export(circuit, tmp_path / "named.svg")
    assert "reset" not in load(tmp_path / "named.qasm").count_ops()


def test_pictures_and_unknown_endings(tmp_path):
    export(HoppingWalk(W, 0, time=20).circuit(), tmp_path / "long.svg")
    assert "the first 120 of" in (tmp_path / "long.svg").read_text()
    with pytest.raises(InputError, match=r"\.qasm, \.qpy"):
        export(PROBLEMS[0].circuit(), tmp_path / "circuit.doc")
