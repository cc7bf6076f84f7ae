"""QuTiP in the single-excitation subspace: dense operators, the dissipator built once, one exponential a problem."""

import numpy as np
import qutip


def _hamiltonians(w):
    n = w.shape[1]
    h = np.zeros((len(w), 2 * n, 2 * n))
    h[:, :n, n:], h[:, n:, :n] = w, w.mT
    return h, np.pi / 2 / np.sqrt(np.linalg.eigvalsh(w @ w.mT)[:, -1])


def closed(n, steps=None):
    def run(w, percept):
        h, t = _hamiltonians(w)
        generators = zip(-1j * h * t[:, None, None], percept, strict=False)
        return abs(np.array([qutip.Qobj(g).expm().full()[n:, p] for g, p in generators])) ** 2

    return run


def opened(n, steps=None, decay=0.2, forward=0.4, backward=0.1):
    ways = [way for p in range(n) for a in range(n, 2 * n) for way in ((forward, p, a), (backward, a, p))]
    dissipator = sum(r * qutip.lindblad_dissipator(qutip.projection(2 * n, j, i)) for r, i, j in ways).to("dense")

    def run(w, percept):
        h, t = _hamiltonians(w)
        out = [
            ((qutip.liouvillian(qutip.Qobj(g)) + dissipator) * s).expm().full()[:: 2 * n + 1, p * (2 * n + 1)]
            for g, s, p in zip(h, t, percept, strict=False)
        ]
        return np.real(out)[:, n:] * np.exp(-decay * t)[:, None]

    return run
