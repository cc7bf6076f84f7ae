"""A template in a device's own gates, compiled once and then free to be placed wherever its couplers fit."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import rustworkx
from qiskit import QiskitError, QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import ParameterVector
from qiskit.transpiler import Target, TranspilerError
from qiskit.transpiler.passes.layout.vf2_layout import VF2LayoutStopReason

from amplearn.backends.aer.binding import plain_parameters
from amplearn.backends.device.calibration import Calibration
from amplearn.core.checks import Floats, Integers
from amplearn.core.errors import DeviceError, InputError
from amplearn.qcircuits.template import Template

MAX_GATES = 10_000  # of a template: several times what any device runs without a fault
ROUTING_ATTEMPTS = 4
REROUTED_GATES = 2_000  # past this size the attempts differ little and cost much


@dataclass(frozen=True, eq=False)
class Compiled:
    """An unmeasured circuit on just the qubits that it uses, with one plain parameter for each angle that varies.

    `angles` maps the template's values to those parameters. Bit j is read from qubit `read[j]`. `home` holds the
    device's qubits that the transpiler put it on, where it takes `duration` seconds.
    """

    circuit: QuantumCircuit
    angles: Callable[[Floats], Floats]
    read: list[int]
    home: list[int]
    duration: float

    @property
    def gates(self) -> int:
        """How many gates act on two qubits."""
        return int(self.circuit.num_nonlocal_gates())


def _transpiled(circuit: QuantumCircuit, calibration: Calibration) -> QuantumCircuit:
    best = None
    for seed in range(ROUTING_ATTEMPTS if len(circuit) < REROUTED_GATES else 1):
        passes = generate_preset_pass_manager(3, target=calibration.target, seed_transpiler=seed)
        attempt = passes.run(circuit)
        best = min(best or attempt, attempt, key=QuantumCircuit.num_nonlocal_gates)
        if passes.property_set["VF2Layout_stop_reason"] in (None, VF2LayoutStopReason.SOLUTION_FOUND):
            break
    return best


def compile_circuit(template: Template[Any], calibration: Calibration) -> Compiled:
    """Transpile a template, with its measurements, for the device."""
    target, measured = calibration.target, template.measured
    if template.qubits > target.num_qubits:
        raise InputError(
            f"This problem needs {template.qubits} qubits, but {calibration.name} has {target.num_qubits}. "
            "Choose a larger device or a smaller problem."
        )
    if template.mixed and "reset" not in target:
        raise InputError(
            f"Decay and hops need mid-circuit reset, which {calibration.name} lacks. Choose another device."
        )
    if len(template.circuit) > MAX_GATES:
        raise InputError(
            f"The circuit ({template.label}) passes {MAX_GATES:,} gates, and a device would return only noise. "
            "Take fewer steps or clips, or the compressed form."
        )
    source = QuantumCircuit(template.qubits, measured).compose(template.circuit)
    source.measure(range(measured), range(measured))
    try:
        placed = _transpiled(source, calibration)
    except TranspilerError as error:
        raise InputError(f"This circuit cannot be compiled for {calibration.name}: {error.message}") from None

    steps = [(step, [placed.find_bit(qubit).index for qubit in step.qubits]) for step in placed.data]
    home = sorted({qubit for step, qubits in steps if step.name != "barrier" for qubit in qubits})
    local = {qubit: index for index, qubit in enumerate(home)}
    circuit, read = QuantumCircuit(len(home)), [0] * measured
    for step, qubits in steps:
        used = [local[qubit] for qubit in qubits if qubit in local]
        if step.name == "measure":
            read[placed.find_bit(step.clbits[0]).index] = used[0]
        elif step.name == "barrier":
            circuit.barrier(used)
        else:
            circuit.append(step.operation, used)
    plain = plain_parameters(circuit, template.circuit)
    return Compiled(plain.circuit, plain.values, read, home, _duration(placed, target))


def _duration(circuit: QuantumCircuit, target: Target) -> float:
    try:
        return float(circuit.remove_final_measurements(inplace=False).estimate_duration(target))
    except QiskitError:  # a simulator's target has no durations
        return 0.0


# A tile is good if its loss is at most RATIO times the best tile's, plus MARGIN.
RATIO = 1.25
MARGIN = 0.008
READOUT_WEIGHT = 0.25  # most of the readout error is corrected afterwards
IDLE_SHARE = 0.25  # of the circuit's duration, in which a qubit waits with something to lose
PLACEMENTS = 20_000  # of one connected piece, looked at


def gate_counts(circuit: QuantumCircuit) -> Counter[tuple[str, tuple[int, ...]]]:
    """How often each instruction acts on each tuple of qubits."""
    position = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    return Counter(
        (step.name, tuple(map(position.__getitem__, step.qubits))) for step in circuit.data if step.name != "barrier"
    )


def _placements(
    piece: list[int], links: "rustworkx.PyGraph[Any, Any]", compiled: Compiled, calibration: Calibration
) -> Integers:
    """Ways to put a connected piece of the circuit on the couplers, (ways, piece's qubits)."""
    ways = [[compiled.home[qubit] for qubit in piece]]
    if calibration.couplers is not None:
        pattern = links.subgraph(piece)
        found = rustworkx.vf2_mapping(
            calibration.couplers, pattern, subgraph=True, induced=False, id_order=False, call_limit=100 * PLACEMENTS
        )
        ways += [sorted(way, key=way.__getitem__) for way in map(dict, itertools.islice(found, PLACEMENTS))]
    return np.array(ways)


def find_tiles(compiled: Compiled, calibration: Calibration) -> tuple[Integers, Floats]:
    """Disjoint placements (tiles, circuit's qubits), best first, and each one's loss from gates.

    The best placement that is left is taken greedily. An idle qubit stays between tiles, against crosstalk.
    """
    circuit = compiled.circuit
    gates = gate_counts(circuit)
    links: rustworkx.PyGraph[Any, Any] = rustworkx.PyGraph(multigraph=False)
    links.add_nodes_from(range(circuit.num_qubits))
    links.add_edges_from_no_data([(qubits[0], qubits[1]) for _, qubits in gates if len(qubits) == 2])

    pieces = []
    for piece in sorted(map(sorted, rustworkx.connected_components(links)), key=len, reverse=True):
        ways = _placements(piece, links, compiled, calibration)
        column = dict(zip(piece, ways.T, strict=True))
        gate_loss, readout_loss = np.zeros((2, len(ways)))
        for (name, qubits), times in gates.items():
            if qubits[0] in column:
                gate_loss += times * calibration.loss(name)[tuple(column[qubit] for qubit in qubits)]
        for qubit in column.keys() & compiled.read:
            readout_loss += calibration.loss("measure")[column[qubit]]
        idle_loss = IDLE_SHARE * compiled.duration * calibration.decoherence_rates[ways].sum(axis=1)
        pieces.append((piece, ways, gate_loss, gate_loss + READOUT_WEIGHT * readout_loss + idle_loss))

    free = np.ones(calibration.target.num_qubits, dtype=bool)
    tiles: list[Integers] = []
    losses: list[Floats] = []
    while True:
        tile, loss = np.zeros(circuit.num_qubits, dtype=np.int64), np.zeros(2)
        for piece, ways, gate_loss, score in pieces:
            left = np.where(free[ways].all(axis=1), score, np.inf)
            best = left.argmin()
            tile[piece] = ways[best]
            free[ways[best]] = False
            loss += gate_loss[best], left[best]
        if np.isinf(loss[1]) or (tiles and loss[1] > RATIO * losses[0][1] + MARGIN):
            break
        tiles.append(tile)
        losses.append(loss)
        if calibration.wiring is not None:
            free[[near for qubit in tile for near in calibration.wiring.neighbors(qubit)]] = False
    if not tiles:
        raise InputError(f"{calibration.name} has no working qubits that fit this circuit. Choose another device.")
    return np.array(tiles), np.array(losses)[:, 0]


def tiled_circuit(compiled: Compiled, tiles: Sequence[Sequence[int]], width: int) -> QuantumCircuit:
    """The measured circuit on `width` qubits. Its parameters and its bits run tile by tile."""
    piece, bits = compiled.circuit, len(compiled.read)
    size = piece.num_parameters
    angles = ParameterVector("angle", len(tiles) * size)
    circuit = QuantumCircuit(width, len(tiles) * bits)
    for index, tile in enumerate(tiles):
        circuit.compose(piece.assign_parameters(angles[index * size : (index + 1) * size]), tile, inplace=True)
    circuit.measure([tile[qubit] for tile in tiles for qubit in compiled.read], circuit.clbits)
    return circuit


def require_runnable(circuit: QuantumCircuit, angles: Floats, target: Target) -> None:
    """Refuse what the device would fail on, or worse, run. The IBM client checks none of this."""
    for name, qubits in gate_counts(circuit):
        if not target.instruction_supported(name, qubits):
            raise DeviceError(f"The device has no working {name} on qubits {qubits}, so nothing was sent.")
    if not np.isfinite(angles).all():
        raise DeviceError("An angle of the circuit is NaN or infinite, so nothing was sent.")
