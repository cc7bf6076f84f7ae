"""Plain batched NumPy, exact to about 1e-12: the limit. No validation, no circuit."""

import numpy as np


def grover(actions):
    def run(z, action, psi1, psi2):
        p = z.real**2 + z.imag**2
        rows, turn = np.arange(len(p)), np.exp(1j * psi1)
        overlap = (1 - np.exp(1j * psi2)) * (1 + (turn - 1) * p[rows, action])
        out = p * (abs(overlap - 1) ** 2)[:, None]
        out[rows, action] = p[rows, action] * abs(overlap - turn) ** 2
        return out

    return run


def closed(n, steps=None):
    def run(w, percept):
        squares, u = np.linalg.eigh(w @ w.mT)
        s = np.sqrt(np.maximum(squares, 1e-300))
        gain = np.sin(s * (np.pi / 2 / s[:, -1:])) / s
        return np.vecmat(np.matvec(u, gain * u[np.arange(len(w)), percept]), w) ** 2

    return run


def opened(n, steps=None, decay=0.2, forward=0.4, backward=0.1):
    """The exponential's series applied to the state. With actions rephased by i, rho is real and symmetric."""
    hops = np.zeros((2 * n, 2 * n))
    hops[:n, n:], hops[n:, :n] = forward, backward
    fading = (hops.sum(1)[:, None] + hops.sum(1)) / 2

    def run(w, percept):
        rows = len(w)
        t = np.pi / 2 / np.sqrt(np.linalg.eigvalsh(w @ w.mT)[:, -1])
        pieces = int(np.ceil((np.pi + 2 * fading.max() * t.max()) / 6))
        dt = t[:, None, None] / pieces
        k = np.zeros((rows, 2 * n, 2 * n))
        k[:, n:, :n], k[:, :n, n:] = w.mT, -w
        k = (k - np.diag(hops.sum(1) / 2)) * dt
        rho = np.zeros_like(k)
        rho[np.arange(rows), percept, percept] = 1
        for _ in range(pieces):
            term = rho.copy()
            for power in range(1, 60):
                arrive = term.reshape(rows, -1)[:, :: 2 * n + 1] @ hops * dt[:, 0]
                term = k @ term
                term = term + term.mT
                term.reshape(rows, -1)[:, :: 2 * n + 1] += arrive
                term /= power
                rho += term
                if power > 16 and not power % 2 and abs(term).max() < 1e-13:
                    break
        return rho.diagonal(axis1=1, axis2=2)[:, n:] * np.exp(-decay * t)[:, None]

    return run
