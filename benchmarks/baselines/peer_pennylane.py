"""PennyLane under jax.jit(jax.vmap(...)), in double precision. Compilation is not timed."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

jax.config.update("jax_enable_x64", True)


def _compiled(one):
    batched = jax.jit(jax.vmap(one))
    return lambda *columns: np.asarray(batched(*columns))


def grover(actions):
    """Loads the state and applies the two reflections as matrix gates."""
    wires = range(actions.bit_length() - 1)

    @qml.qnode(qml.device("default.qubit", wires=wires), interface="jax")
    def one(z, action, psi1, psi2):
        qml.StatePrep(z, wires)
        qml.DiagonalQubitUnitary(jnp.exp(1j * psi1 * (jnp.arange(actions) == action)), wires)
        qml.QubitUnitary((1 - jnp.exp(1j * psi2)) * jnp.outer(z, z.conj()) - jnp.eye(actions), wires)
        return qml.probs(wires)

    return _compiled(one)


def _walk(n, steps, rates):
    pairs = [(p, n + a) for p in range(n) for a in range(n)]

    def kraus(exposure):
        stay = jnp.eye(4, dtype=complex).at[2, 2].set(jnp.exp(-exposure / 2))
        return [stay, jnp.zeros((4, 4), complex).at[1, 2].set(jnp.sqrt(-jnp.expm1(-exposure)))]

    @qml.qnode(qml.device("default.mixed" if rates else "default.qubit", wires=2 * n), interface="jax")
    def circuit(w, half):
        ways = [(1, kraus(rates[1] * half)), (-1, kraus(rates[2] * half))] if rates else []
        gates = [(qml.QubitChannel, k, pair[::way]) for pair in pairs for way, k in ways]
        gates += [(qml.IsingXY, -2 * half * w[p, a - n], (p, a)) for p, a in pairs]
        qml.X(0)
        for kind, value, wires in (gates + gates[::-1]) * steps:
            kind(value, wires=wires)
        return qml.probs(range(2 * n))

    def one(w, percept):
        t = jnp.pi / 2 / jnp.sqrt(jnp.linalg.eigvalsh(w @ w.T)[-1])
        outcomes = circuit(w[jnp.arange(n) ^ percept], t / 2 / steps)[1 << np.arange(n)[::-1]]
        return outcomes * (jnp.exp(-rates[0] * t) if rates else 1)

    return _compiled(one)


def closed(n, steps):
    return _walk(n, steps, None)


def opened(n, steps, decay=0.2, forward=0.4, backward=0.1):
    return _walk(n, steps, (decay, forward, backward))
