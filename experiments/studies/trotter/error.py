"""The error of the hopping walk's circuits against steps, order and device noise."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from amplearn.agents.training import mean_and_error
from amplearn.backends import Backend, CrossCheck, get_backend
from amplearn.core.checks import Floats, Seed, count, generator
from amplearn.core.errors import InputError
from amplearn.core.progress import track
from amplearn.experiments.studies.claims import Claim, Measured, Test
from amplearn.experiments.studies.study import MIN_SAMPLES, Study, distinct, fixed_seed, is_exact, priced
from amplearn.qcircuits import Compressed, HoppingWalk, Trotter
from amplearn.qcircuits.distances import condition, policy_distance
from amplearn.qcircuits.synthesis import Synthesis

MAX_SIZE, MAX_PROBLEMS, MAX_STEPS = 6, 10_000, 256
MAX_NOISY_SIZE = 4
FORMULA = "formula"
ROUNDING = 1e-13  # below this an error says nothing about the formula
_DEEPEST = {1: 16, 2: 8, 4: 2}  # steps that are worth a device's time
_SOURCE = "amplearn's check"

ORDER = Claim(
    "order",
    "The error falls as steps^-order.",
    _SOURCE,
    "the exponent between the two largest numbers of steps, over the order",
    above=0.9,
    below=1.1,
)
STEPS = Claim(
    "more-steps", "More steps give less error.", _SOURCE, "the fall in the mean error at second order", above=0.0
)
TOLERANCE = Claim(
    "tolerance",
    "The default circuit's policy is within 1% of the exact one.",
    _SOURCE,
    "the largest error among the problems",
    below=Trotter().tolerance,
)
BEST = Claim(
    "best-steps",
    "Under noise the default circuit is as good as the best fixed choice of steps.",
    _SOURCE,
    "the default's mean error minus the least among the fixed choices",
    below=0.01,
)
CLAIMS = ORDER, STEPS, TOLERANCE, BEST


class Sample(NamedTuple):
    """Each problem's error, the two-qubit gates of the largest circuit, and the cross-check."""

    errors: Floats
    gates: int
    check: CrossCheck | None = None


Samples = dict[Synthesis | None, Sample]


def _predicted(walk: HoppingWalk, synthesis: Synthesis | None) -> Sample:
    outcomes = np.empty((*walk.shape, walk.actions))
    for part in walk.plan(synthesis):
        outcomes[part.rows] = part.predicted
    return Sample(policy_distance(outcomes, walk.exact()), get_backend("aer", synthesis=synthesis).estimate(walk).gates)


def _measured(
    backend: Backend, walk: HoppingWalk, choices: list[Synthesis | None], shots: int | None, seed: int
) -> Samples:
    rng, samples = generator(seed), {}
    try:
        for choice in track(choices, backend.name):
            backend.synthesis = choice
            result = backend.run(walk, shots, rng)
            errors = np.nan_to_num(policy_distance(result.probabilities, condition(walk.exact())), nan=1.0)
            samples[choice] = Sample(errors, backend.estimate(walk, shots).gates, result.check)
    finally:
        backend.synthesis = None
    return samples


def _fixed(samples: Samples, order: int) -> dict[int, Floats]:
    return {
        choice.steps: sample.errors
        for choice, sample in samples.items()
        if isinstance(choice, Trotter) and choice.steps and choice.order == order and sample.errors.mean() > ROUNDING
    }


def _tests(source: str, samples: Samples) -> Iterator[Test]:
    for order in _DEEPEST:
        for (few, before), (many, after) in list(pairwise(_fixed(samples, order).items()))[-1:]:
            # The logarithm of a ratio of means, with each problem's first-order share in it.
            fall = np.log(before.mean() / after.mean()) + before / before.mean() - after / after.mean()
            yield Test(ORDER, f"the order is {order}", Measured.mean(fall / np.log(many / few) / order), source)
    for (few, before), (many, after) in pairwise(_fixed(samples, 2).items()):
        yield Test(STEPS, f"they go from {few} to {many}", Measured.mean(before - after), source)
    default = samples[None]
    if default.check is not None and not default.check.ideal:
        fixed = (sample.errors for choice, sample in samples.items() if isinstance(choice, Trotter))
        if (best := min(fixed, key=np.sum, default=None)) is not None:
            yield Test(BEST, "the device is noisy", Measured.mean(default.errors - best), source)
    elif default.check is None or not default.check.shot_noise:
        yield Test(TOLERANCE, "there is no noise", Measured(default.errors.max()), source)


def _row(source: str, choice: Synthesis | None, sample: Sample) -> dict[str, object]:
    fixed = choice if isinstance(choice, Trotter) else Trotter()
    circuit = "default" if choice is None else type(choice).__name__.lower()
    row = {"source": source, "circuit": circuit, "order": fixed.order, "steps": fixed.steps, "gates": sample.gates}
    return row | mean_and_error("variation", sample.errors) | {"worst": sample.errors.max()}


def trotter_error(
    *,
    size: int = 2,
    problems: int = 100,
    orders: Sequence[int] = (1, 2, 4),
    step_counts: Sequence[int] = (1, 2, 4, 8, 16, 32),
    device: str = "fake:fez",
    backend: str | Backend = "reference",
    shots: int | None = None,
    seed: Seed = None,
) -> Study:
    """The error of the hopping walk's policy against Trotter steps, order and device noise.

    The weights are log-uniform from 1 to 100. The table errors holds the total variation of the policy, for the NumPy
    product formula and for circuits. Those run up to 16, 8 and 2 steps at first, second and fourth order.

    Parameters
    ----------
    size
        The number of percepts, and of actions.
    problems
        How many random walks.
    orders
        Of the product formula: 1, 2 or 4.
    step_counts
        The numbers of Trotter steps.
    device
        A fake device, or none. The circuits also run on its best qubits, whatever the backend.
    """
    backend = get_backend(backend)
    seed = fixed_seed(backend, seed)
    if backend.synthesis is not None:
        raise InputError("This study sets the steps itself. Give orders and step counts, and no other synthesis.")
    if device != "none" and not str(device).startswith("fake:"):
        raise InputError(f'device must be fake:NAME or none, but is "{device}". Give a real one as the backend.')
    count("size", size, minimum=2, maximum=MAX_SIZE)
    if size > MAX_NOISY_SIZE and device != "none":
        raise InputError(f"Noise on a size above {MAX_NOISY_SIZE} takes hours to simulate. Set device to none.")
    count("problems", problems, minimum=MIN_SAMPLES, maximum=MAX_PROBLEMS)
    counts = sorted(count("steps", steps, maximum=MAX_STEPS) for steps in distinct("step counts", step_counts))
    fixed = {
        Trotter(order=count("order", order), steps=steps): steps <= _DEEPEST.get(order, 0)
        for order, steps in product(distinct("orders", orders), counts)
    }
    rng = generator(seed)
    walk = HoppingWalk(100 ** rng.random((problems, size, size)), rng.integers(size, size=problems))
    circuits: list[Synthesis | None] = [*(choice for choice, shallow in fixed.items() if shallow), None, Compressed()]
    backends = [] if is_exact(backend) else [backend]
    backends += [] if device in ("none", backend.name) else [get_backend(device, tiles=1)]
    sources: dict[str, Samples] = {FORMULA: {choice: _predicted(walk, choice) for choice in [*fixed, None]}}
    sources |= {
        each.name: priced(each, lambda backend: _measured(backend, walk, circuits, shots, seed)) for each in backends
    }
    errors = pd.DataFrame(_row(source, *entry) for source, samples in sources.items() for entry in samples.items())
    return Study.of(
        CLAIMS,
        (test for source in sources.items() for test in _tests(*source)),
        (sample.check for sample in sources.get(backend.name, {}).values()),
        errors=errors.astype({"order": "Int64", "steps": "Int64"}),
    )
