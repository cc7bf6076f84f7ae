"""The controlled walk's circuit: the actions' qubits, then the percept register, then an ancilla for decay.

A known percept selects its row of weights classically, and needs no register. A superposed one is loaded without its
phases, which no outcome can show.
"""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from amplearn.core.checks import Floats, Integers
from amplearn.qcircuits.gates import (
    jump,
    jump_angle,
    load,
    load_angles,
    multiplex,
    multiplex_angles,
    pad,
    qubits_for,
    slices,
)
from amplearn.qcircuits.hopping.product import product_populations
from amplearn.qcircuits.synthesis import Formula, Trotter, ladder
from amplearn.qcircuits.template import Template


@dataclass(frozen=True)
class ControlledTemplate(Template[Any]):
    formula: Formula
    percepts: int
    actions: int
    energy: bool
    decay: bool

    @classmethod
    def ladder(cls, trotter: Trotter, percepts: int, actions: int, energy: bool, decay: bool) -> list[Self]:
        """This walk's templates, cheapest first. Without energy and decay all terms commute, and one step is exact."""
        trotter = trotter if energy or decay else Trotter(order=1, steps=1)
        formulas = ladder(trotter, terms=percepts * actions, jumps=actions * decay)
        return [cls(formula, percepts, actions, energy, decay) for formula in formulas]

    @property
    def label(self) -> str:
        return f"controlled walk, {self.formula if self.energy or self.decay else 'exact'}"

    @property
    def measured(self) -> int:
        return self.actions + qubits_for(self.percepts)

    @property
    def mixed(self) -> bool:
        return self.decay

    @property
    def product(self) -> bool:
        return self.percepts == 1

    def build(self) -> QuantumCircuit:
        circuit = QuantumCircuit(self.qubits)
        register = range(self.actions, self.measured)
        load(circuit, register, iter(ParameterVector("percept", 2 ** len(register))))
        layers, names = _layers(self)
        vectors = {layer: ParameterVector(name, self.actions << len(register)) for layer, name in names.items()}
        for position, layer in enumerate(layers):
            angles = iter(vectors[layer])
            for action in range(self.actions):
                if layer[0] == "drive":
                    multiplex(circuit, "x", register, action, angles, fresh=position == 0)
                elif layer[0] == "energy":
                    circuit.rz(next(angles), action)
                else:
                    jump(circuit, next(angles), action)
        return circuit

    def angles(self, problem: Any) -> dict[str, Floats]:
        drives = multiplex_angles(pad(problem.drives().mT)).reshape(len(problem.time), -1)
        rates = {"drive": 2 * drives, "energy": -problem.energy, "decay": problem.decay}
        angles = {"percept": load_angles(np.abs(problem.percept_amplitudes) ** 2)} if problem.superposed else {}
        for (kind, share), name in _layers(self)[1].items():
            exposure = rates[kind] * share * problem.time[:, None]
            angles[name] = jump_angle(exposure) if kind == "decay" else exposure
        return angles

    def patterns(self, problem: Any) -> Integers:
        bits = (np.arange(self.percepts)[:, None] << self.actions | 1 << np.arange(self.actions)).ravel()
        return np.broadcast_to(bits, (*problem.shape, len(bits)))

    def predict(self, problem: Any) -> Floats:
        return problem.outcomes_by(lambda clips: product_populations(self.formula, clips, [(0, 1)], [(1, 0)]))


@functools.lru_cache(maxsize=256)
def _layers(template: ControlledTemplate) -> tuple[list[tuple[str, float]], dict[tuple[str, float], str]]:
    """The (kind, share) layers in order, and a parameter name for each distinct one."""
    pieces = slices(template.formula, ["energy"] * template.energy + ["drive"], ["decay"] * template.decay)
    layers = [(piece.term, piece.share) for piece in pieces]
    layers = layers[[kind for kind, _ in layers].index("drive") :]  # until then nothing is excited
    return layers, {layer: f"{layer[0]}{number}" for number, layer in enumerate(dict.fromkeys(layers))}
