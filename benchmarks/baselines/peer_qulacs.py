"""Qulacs: a qubit for each clip, second-order Trotter steps, one problem at a time (it has no batches)."""

import numpy as np
from qulacs import DensityMatrix, QuantumCircuit, QuantumState, gate


def grover(actions):
    """Loads the state and applies the two reflections as matrix gates."""
    qubits = list(range(actions.bit_length() - 1))
    state = QuantumState(len(qubits))

    def run(z, action, psi1, psi2):
        oracle = np.where(np.arange(actions) == action[:, None], np.exp(1j * psi1)[:, None], 1)
        diffusion = (1 - np.exp(1j * psi2))[:, None, None] * z[:, :, None] * z.conj()[:, None] - np.eye(actions)
        out = np.empty_like(z)
        for row in range(len(z)):
            state.load(z[row])
            gate.DiagonalMatrix(qubits, oracle[row]).update_quantum_state(state)
            gate.DenseMatrix(qubits, diffusion[row]).update_quantum_state(state)
            out[row] = state.get_vector()
        return abs(out) ** 2

    return run


def _hops(w, percept, steps):
    t = np.pi / 2 / np.sqrt(np.linalg.eigvalsh(w @ w.mT)[:, -1])
    angle = np.take_along_axis(w, (np.arange(w.shape[1]) ^ percept[:, None])[:, :, None], 1).reshape(len(w), -1)
    angle = angle * t[:, None] / 2 / steps
    matrices = np.tile(np.eye(4, dtype=complex), (*angle.shape, 1, 1))
    matrices[..., 1, 1] = matrices[..., 2, 2] = np.cos(angle)
    matrices[..., 1, 2] = matrices[..., 2, 1] = -1j * np.sin(angle)
    return matrices, t


def _step(qubits, gates):
    circuit = QuantumCircuit(qubits)
    for one in gates + gates[::-1]:
        circuit.add_gate(one)
    return circuit


def closed(n, steps):
    state, pairs = QuantumState(2 * n), [[p, n + a] for p in range(n) for a in range(n)]

    def run(w, percept):
        out = np.empty((len(w), n), complex)
        for row, matrices in enumerate(_hops(w, percept, steps)[0]):
            step = _step(2 * n, [gate.DenseMatrix(pair, m) for pair, m in zip(pairs, matrices, strict=False)])
            state.set_computational_basis(1)
            for _ in range(steps):
                step.update_quantum_state(state)
            out[row] = [state.get_amplitude(1 << n + a) for a in range(n)]
        return abs(out) ** 2

    return run


def opened(n, steps, decay=0.2, forward=0.4, backward=0.1):
    state, pairs = DensityMatrix(2 * n), [[p, n + a] for p in range(n) for a in range(n)]

    def kraus(exposure):
        move = np.zeros((4, 4), complex)
        move[2, 1] = np.sqrt(-np.expm1(-exposure))
        return np.diag([1, np.exp(-exposure / 2), 1, 1 + 0j]), move

    def run(w, percept):
        out, (hops, t) = np.empty((len(w), n)), _hops(w, percept, steps)
        for row, matrices in enumerate(hops):
            ways = (1, kraus(forward * t[row] / 2 / steps)), (-1, kraus(backward * t[row] / 2 / steps))
            jumps = [gate.CPTP([gate.DenseMatrix(pair[::way], m) for m in k]) for pair in pairs for way, k in ways]
            step = _step(2 * n, jumps + [gate.DenseMatrix(pair, m) for pair, m in zip(pairs, matrices, strict=False)])
            state.set_computational_basis(1)
            for _ in range(steps):
                step.update_quantum_state(state)
            out[row] = state.get_matrix().diagonal().real[1 << np.arange(n, 2 * n)]
        return out * np.exp(-decay * t)[:, None]

    return run
