"""Independent solutions: literal matrices, and QuTiP on the full qubit space."""

import numpy as np
import qutip as qt

TIGHT = {"atol": 1e-13, "rtol": 1e-12, "nsteps": 10**6}


def random_state(rng, *shape, decades=0):
    state = (rng.normal(size=(*shape, 2)) @ [1, 1j]) * 10 ** (-decades * rng.random(shape))
    return state / np.linalg.norm(state, axis=-1, keepdims=True)


def oracle_matrix(size, action, psi1):
    e = np.eye(size)[action]
    return np.eye(size) - (1 - np.exp(1j * psi1)) * np.outer(e, e)


def diffusion_matrix(state, psi2):
    return (1 - np.exp(1j * psi2)) * np.outer(state, state.conj()) - np.eye(len(state))


def grover_step(state, action, psi1, psi2):
    return diffusion_matrix(state, psi2) @ oracle_matrix(len(state), action, psi1) @ state


def _on(site, operator, dims):
    return qt.tensor([operator if i == site else qt.qeye(d) for i, d in enumerate(dims)])


def _final_populations(hamiltonian, start, time, jumps, dims):
    state = qt.mesolve(hamiltonian, start, [0, time], jumps, options=TIGHT).final_state
    return (np.abs(state.full()) ** 2 if state.isket else state.diag().real).reshape(dims)


def graph_walk(couplings, start, time, energy, decay, hops, dephasing=0):
    """The probability that each clip alone is excited."""
    size = len(couplings)
    dims = [2] * size
    c = [_on(i, qt.destroy(2), dims) for i in range(size)]
    pairs = list(np.ndindex(size, size))
    hamiltonian = sum((couplings[i, j] + energy[i] * (i == j)) * c[i].dag() * c[j] for i, j in pairs)
    jumps = [np.sqrt(hops[i, j]) * c[j].dag() * c[i] for i, j in pairs if hops[i, j]]
    jumps += [np.sqrt(decay[i]) * c[i] for i in range(size) if decay[i]]
    jumps += [np.sqrt(rate) * c[i].dag() * c[i] for i, rate in enumerate(dephasing * np.ones(size)) if rate]
    alone = np.eye(size, dtype=int)
    final = _final_populations(hamiltonian, qt.basis(dims, alone[start].tolist()), time, jumps, dims)
    return final[tuple(alone)]


def hopping_walk(weights, percept, time, energy=0, decay=0, forward=0, backward=0, dephasing=0):
    percepts, actions = weights.shape
    none, ones = (np.zeros((percepts, percepts)), np.zeros((actions, actions))), np.ones(weights.shape)
    couplings = np.block([[none[0], weights], [weights.T, none[1]]])
    hops = np.block([[none[0], forward * ones], [(backward * ones).T, none[1]]])
    each = np.ones(percepts + actions)
    return graph_walk(couplings, percept, time, energy * each, decay * each, hops, dephasing)[percepts:]


def controlled_walk(weights, amplitudes, time, energy=0, decay=0, dephasing=0):
    """The probability of each percept together with each action alone."""
    percepts, actions = weights.shape
    dims = [percepts] + [2] * actions
    c = [_on(1 + a, qt.destroy(2), dims) for a in range(actions)]
    energy, decay = energy * np.ones(actions), decay * np.ones(actions)
    hamiltonian = sum(energy[a] * c[a].dag() * c[a] for a in range(actions))
    for s, a in np.ndindex(percepts, actions):
        hamiltonian += weights[s, a] * _on(0, qt.fock_dm(percepts, s), dims) * (c[a] + c[a].dag())
    start = qt.tensor([qt.Qobj(amplitudes)] + [qt.basis(2, 0)] * actions)
    jumps = [np.sqrt(decay[a]) * c[a] for a in range(actions) if decay[a]]
    jumps += [np.sqrt(rate) * c[a].dag() * c[a] for a, rate in enumerate(dephasing * np.ones(actions)) if rate]
    return _final_populations(hamiltonian, start, time, jumps, dims)[:, *np.eye(actions, dtype=int)]
