"""Expert Qiskit: one circuit in Aer's own gates, bare parameters, one Aer call with parameter_binds."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit_aer import AerSimulator
from scipy.linalg import hadamard


def _runner(circuit, measured, method="statevector"):
    circuit.save_probabilities(list(range(measured)))
    aer, parameters = AerSimulator(method=method, max_parallel_threads=1), list(circuit.parameters)

    def run(angles):
        binds = [dict(zip(parameters, angles.T.tolist(), strict=False))]
        result = aer.run(circuit, shots=1, parameter_binds=binds, runtime_parameter_bind_enable=True).result()
        return np.array([r.data.probabilities for r in result.results])

    return run


def grover(actions):
    """The textbook circuit on the whole register: prepare, oracle, unprepare, reflect, prepare. Action relabelled 0."""
    k = actions.bit_length() - 1

    def gray(m):
        return np.arange(2**m) ^ (np.arange(2**m) >> 1)

    x, circuit = ParameterVector("x", 2 * (actions - 1) + 2 * k), QuantumCircuit(k)

    def multiplexer(gate, target, angles):
        m = k - 1 - target
        for i, angle in enumerate(angles):
            yield gate, (angle, target)
            if m:
                yield "cx", (target + 1 + min(((i + 1) & -(i + 1)).bit_length() - 1, m - 1), target)

    def prepare(first):
        return [
            g for m in range(k) for g in multiplexer("ry", k - 1 - m, x[first + 2**m - 1 : first + 2 ** (m + 1) - 1])
        ]

    def reflect(first):
        return [g for m in range(k) for g in multiplexer("rz", k - 1 - m, [x[first + m]] * 2**m)]

    both = 2 * (actions - 1)
    for name, arguments in prepare(0) + reflect(both) + prepare(actions - 1)[::-1] + reflect(both + k) + prepare(0):
        getattr(circuit, name)(*arguments)
    execute, walsh = _runner(circuit, k), [hadamard(2**m)[:, gray(m)] / 2**m for m in range(k)]

    def run(z, action, psi1, psi2):
        labels = np.arange(actions) ^ action[:, None]
        p = np.take_along_axis(abs(z) ** 2, labels, 1)
        halves = [np.sqrt(p.reshape(len(p), 2**m, 2, -1).sum(3)) for m in range(k)]
        ry = np.hstack([2 * np.arctan2(h[..., 1], h[..., 0]) @ w for h, w in zip(halves, walsh, strict=False)])
        rz = [np.repeat(-2 * psi[:, None] / actions, k, 1) for psi in (psi1, psi2)]
        return np.take_along_axis(execute(np.hstack([ry, -ry, *rz])), labels, 1)

    return run


def _shown_first(w, percept):
    t = np.pi / 2 / np.sqrt(np.linalg.eigvalsh(w @ w.mT)[:, -1])
    return np.take_along_axis(w, (np.arange(w.shape[1]) ^ percept[:, None])[:, :, None], 1).reshape(len(w), -1), t


def _walk(n, steps, rates):
    x, circuit = ParameterVector("x", n * n + 2 * bool(rates)), QuantumCircuit(2 * n + bool(rates))
    edges = [(x[p * n + a], p, n + a) for p in range(n) for a in range(n)]
    jumps = [j for _, p, a in edges for j in ((x[-2], p, a), (x[-1], a, p))] if rates else []
    circuit.x(0)
    for angle, i, j in ([(*e,) for e in jumps] + edges + edges[::-1] + jumps[::-1]) * steps:
        jump = rates and angle.index >= n * n
        circuit.rxx(angle, i, 2 * n if jump else j)
        circuit.ryy(angle, i, 2 * n if jump else j)
        if jump:
            circuit.cx(2 * n, j)
            circuit.reset(2 * n)
    execute = _runner(circuit, 2 * n, "density_matrix" if rates else "statevector")

    def run(w, percept):
        flat, t = _shown_first(w, percept)
        half = t[:, None] / 2 / steps
        angles = np.hstack([flat * half, np.arccos(np.exp(-half * rates[1:] / 2))]) if rates else flat * half
        return execute(angles)[:, 1 << np.arange(n, 2 * n)] * (np.exp(-rates[0] * t)[:, None] if rates else 1)

    return run


def closed(n, steps):
    return _walk(n, steps, None)


def opened(n, steps, decay=0.2, forward=0.4, backward=0.1):
    return _walk(n, steps, (decay, forward, backward))
