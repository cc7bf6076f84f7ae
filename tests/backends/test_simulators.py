"""One suite over the simulators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from amplearn.backends import get_backend
from amplearn.qcircuits import ControlledWalk, GroverUpdate, HoppingWalk, InputError, Trotter

W = [[3, 1], [1, 1.5]]
UPDATE = GroverUpdate(np.sqrt([0.1, 0.2, 0.3, 0.4]), 1, 0.7, 1.1)


@pytest.fixture(params=["reference", "aer", "aer:statevector", "aer:density-matrix", "aer:mps"])
def backend(request):
    return get_backend(request.param)


def test_results_keep_the_batch_axes(backend):
    result = backend.submit(HoppingWalk(np.broadcast_to(W, (3, 1, 2, 2)), [0, 1])).result()
    assert (result.probabilities.shape, result.valid.shape, result.counts) == ((3, 2, 2), (3, 2), None)
    assert_allclose(result.probabilities[2, 0] * result.valid[2, 0], [0.786373, 0.05127802], atol=0.01)
    assert backend.estimate(UPDATE, 100).qpu_seconds == 0


def test_an_empty_batch_gives_an_empty_result(backend):
    assert backend.run(HoppingWalk(np.ones((0, 2, 3)), 0), shots=5).probabilities.shape == (0, 3)


def test_shots_are_seeded_independent_and_honest(backend):
    problem = HoppingWalk(W, np.zeros(300, int))
    first, again, neighbour = (backend.run(problem, shots=200, seed=seed) for seed in (1, 1, 2))
    assert_array_equal(first.counts, again.counts)
    assert abs(np.corrcoef(first.counts[:, 0], neighbour.counts[:, 0])[0, 1]) < 0.2
    assert (backend.run(problem, shots=200).counts != backend.run(problem, shots=200).counts).any()
    assert first.valid.mean() == pytest.approx(0.8377, abs=0.015)
    assert first.probabilities[:, 0].std() == pytest.approx(first.standard_error[:, 0].mean(), rel=0.15)


def test_a_decision_is_a_valid_shot_or_a_lost_turn(backend):
    problem = ControlledWalk([[2, 1]], np.zeros(3000, int), time=0.3)
    first, second = np.sin(0.6) ** 2 * np.cos(0.3) ** 2, np.sin(0.3) ** 2 * np.cos(0.6) ** 2
    one_shot, unlimited = (np.bincount(backend.decide(problem, shots, 0).choice + 1) / 3000 for shots in (1, None))
    assert_allclose(one_shot, [1 - first - second, first, second], atol=0.03)
    assert_allclose(unlimited, np.array([0, first, second]) / (first + second), atol=0.03)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: get_backend("aerr"), 'Did you mean "aer"'),
        (lambda: get_backend("reference", synthesis=Trotter()), "reference backend.*synthesis"),
        (lambda: get_backend("aer", synthesis=2), r"Trotter\(\.\.\.\) or Compressed"),
        (lambda: get_backend("aer", noise_model=0.1), "NoiseModel"),
        (lambda: get_backend("aer").run(UPDATE, shots=0), "shots must be a whole number"),
        (lambda: get_backend("aer").run(UPDATE, shots=1, seed=-1), "seed must be a whole number"),
        (lambda: get_backend("aer").run(UPDATE.circuit()), "not a QuantumCircuit"),
        (lambda: get_backend("aer:statevector").run(HoppingWalk(W, 0, decay=0.1)), "aer:density-matrix"),
        (lambda: get_backend("aer:statevector").run(HoppingWalk(np.ones((20, 20)), 0)), "40 qubits.*memory.*reference"),
        (lambda: get_backend("aer:density-matrix").run(HoppingWalk(np.ones((8, 8)), 0)), "matrix of 16 qubits"),
        (lambda: get_backend("aer").run(HoppingWalk(np.ones((21, 20)), 0, forward=1)), "40 qubits.*41.*reference"),
    ],
)
def test_refusals(work, message):
    with pytest.raises(InputError, match=message):
        work()


def test_one_shot_of_an_open_walk_is_drawn_from_the_mixture_and_not_one_trajectory():
    result = get_backend("aer").run(HoppingWalk(W, np.zeros(400, int), decay=[1, 1, 1, 1.01]), shots=1, seed=0)
    assert result.check.deviation < 1e-10
    assert result.valid.mean() == pytest.approx(0.8377 * np.exp(-0.4488), abs=0.08)
