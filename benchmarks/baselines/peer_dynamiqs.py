"""dynamiqs in the single-excitation subspace, jitted and vmapped, in double precision. Compilation is not timed."""

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np

dq.set_precision("double")
dq.set_progress_meter(False)
METHOD = dq.method.Dopri8(rtol=1e-8, atol=1e-8)


def _walk(n, solve):
    def one(w, percept):
        t = jnp.pi / 2 / jnp.sqrt(jnp.linalg.eigvalsh(w @ w.T)[-1])
        h = jnp.block([[jnp.zeros((n, n)), w], [w.T, jnp.zeros((n, n))]]) * t
        return solve(h + 0j, (jnp.arange(2 * n) == percept)[:, None] + 0j, t)[n:]

    compiled = {}

    def run(w, percept):
        if len(w) not in compiled:
            jax.clear_caches()  # dynamiqs 0.3.7 on JAX 0.10.2 fails when it is traced a second time
            compiled[len(w)] = jax.jit(jax.vmap(one)).lower(w, percept).compile()
        return np.asarray(compiled[len(w)](w, percept))

    return run


def closed(n, steps=None):
    return _walk(
        n,
        lambda h, start, t: (
            abs(dq.sesolve(h, start, jnp.array([0.0, 1.0]), method=METHOD).final_state.to_jax()[:, 0]) ** 2
        ),
    )


def opened(n, steps=None, decay=0.2, forward=0.4, backward=0.1):
    eye = np.eye(2 * n)
    jumps = [
        np.sqrt(r) * np.outer(eye[j], eye[i])
        for p in range(n)
        for a in range(n, 2 * n)
        for r, i, j in ((forward, p, a), (backward, a, p))
    ]

    def solve(h, start, t):
        rho = dq.mesolve(h, [j * jnp.sqrt(t) for j in jumps], start, jnp.array([0.0, 1.0]), method=METHOD).final_state
        return rho.to_jax().diagonal().real * jnp.exp(-decay * t)

    return _walk(n, solve)
