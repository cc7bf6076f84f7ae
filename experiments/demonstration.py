"""Both agent families, learning on circuits beside their classical counterparts."""

from typing import Any

from amplearn.agents.driver import train_all
from amplearn.agents.plans import Plan
from amplearn.backends import Backend
from amplearn.core.checks import Seed, generator
from amplearn.experiments.learning import Learning

_RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "grover": ("iowa", {}),
    "delta": ("iowa", {}),
    "hopping": ("invasion", {"damping": 0.1}),
    "controlled": ("invasion", {"damping": 0.1}),
    "classical": ("invasion", {"damping": 0.1}),
}
TASKS = {agent: task for agent, (task, _) in _RUNS.items()}


def demo(
    *,
    agents: int = 100,
    trials: int = 100,
    backend: str | Backend = "aer",
    shots: int | None = None,
    seed: Seed = None,
    look_ahead: bool = True,
) -> dict[str, Learning]:
    """The Grover and delta learners on the Iowa task, and three projective-simulation agents on the invasion game."""
    shared = int(generator(seed).integers(2**32))
    plans = [
        Plan.of(agent, task, agents=agents, trials=trials, shots=shots, seed=shared, **options)
        for agent, (task, options) in _RUNS.items()
    ]
    trained = train_all(plans, backend, look_ahead=look_ahead)
    return {agent: Learning(**vars(training)) for agent, training in zip(_RUNS, trained, strict=True)}
