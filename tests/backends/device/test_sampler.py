"""Qiskit's own objects as backends."""

import numpy as np
import pytest
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2

from amplearn.backends import get_backend
from amplearn.core.errors import InputError
from amplearn.qcircuits import GroverUpdate
from benchmarks.random_problems import mean_error, updates, walks


@pytest.fixture(scope="module")
def target():
    return FakeFez().target


@pytest.mark.parametrize(
    ("sampler", "problem", "tiles"),
    [
        (StatevectorSampler(seed=np.random.default_rng(0)), updates(5), 3),
        (StatevectorSampler(seed=np.random.default_rng(0)), walks(2), None),
        (SamplerV2(seed=0), walks(2, decay=[0.5, 1, 2, 3]), None),
    ],
)
def test_a_noiseless_sampler_with_a_target_passes_the_cross_check(sampler, problem, tiles, target):
    job = get_backend(sampler, target=target, tiles=tiles).submit(problem)
    result = job.result()
    assert job.done()
    assert result.check.passed
    np.testing.assert_equal(result.probabilities, result.uncorrected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: BackendSamplerV2(backend=FakeManilaV2(), options={"seed_simulator": 0}),
        lambda: Sampler(FakeManilaV2(), {"simulator": {"seed_simulator": 0}}),
    ],
)
def test_a_sampler_with_a_backend_needs_no_target_and_is_corrected(make):
    problem = updates(6)
    result = get_backend(make()).run(problem, 8000)
    assert mean_error(result.probabilities, problem) < min(0.025, mean_error(result.uncorrected, problem))


@pytest.mark.parametrize("make", [lambda: AerSimulator(seed_simulator=0), lambda: GenericBackendV2(4, seed=0)])
def test_other_backends(make):
    problem = updates(3)
    assert mean_error(get_backend(make()).run(problem, 4000, seed=0).probabilities, problem) < 0.03


def test_a_seeded_sampler_does_not_make_learners_act_alike(target):
    uniform = GroverUpdate(np.full((20, 4), 0.5), 0, 0, 0)
    assert len(set(get_backend(StatevectorSampler(seed=1), target=target).decide(uniform, seed=0).choice)) == 4


def test_refusals(target):
    with pytest.raises(InputError, match=r"Give target="):
        get_backend(StatevectorSampler())
    with pytest.raises(InputError, match="StatevectorSampler cannot hold decay"):
        get_backend(StatevectorSampler(), target=target).run(walks(1, forward=1))
    with pytest.raises(InputError, match="not a int"):
        get_backend(3)
    with pytest.raises(InputError, match=r'Unknown device option "tile". Did you mean "tiles"'):
        get_backend("fake:fez", tile=2)
