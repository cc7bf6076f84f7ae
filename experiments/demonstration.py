"""Both agent families, learning on circuits beside their classical counterparts."""

from typing import Any

from amplearn.backends import Backend, get_backend
from amplearn.core.checks import Seed, generator
from amplearn.experiments.learning import Learning, learn

_RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "grover": ("iowa", {}),
    "delta": ("iowa", {}),
    "hopping": ("invasion", {"damping": 0.1}),
    "controlled": ("invasion", {"damping": 0.1}),
    "classical": ("invasion", {"damping": 0.1}),
}
TASKS = {agent: task for agent, (task, _) in _RUNS.items()}


def demo(
    *, agents: int = 100, trials: int = 100, backend: str | Backend = "aer", shots: int | None = None, seed: Seed = None
) -> dict[str, Learning]:
    """The Grover and delta learners on the Iowa task, and three projective-simulation agents on the invasion game."""
    shared = int(generator(seed).integers(2**32))

    def work(on: Backend) -> dict[str, Learning]:
        return {
            agent: learn(agent, task, agents=agents, trials=trials, backend=on, shots=shots, seed=shared, **options)
            for agent, (task, options) in _RUNS.items()
        }

    device = get_backend(backend)
    device.rehearse(work)
    return work(device)
