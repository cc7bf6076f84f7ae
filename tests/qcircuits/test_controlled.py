import numpy as np
import pytest
from numpy.testing import assert_allclose

from amplearn.backends import get_backend
from amplearn.qcircuits import ControlledWalk
from tests import oracles

W = np.array([[3, 1], [1, 1.5]])


def test_check_values():
    assert_allclose(ControlledWalk(W, 0).exact(), [0.7678863, 0.00147244], atol=5e-9)
    assert_allclose(ControlledWalk(W, 0, time=0.5, decay=0.3, energy=1).exact(), [0.72433848, 0.01759224], atol=5e-9)


def test_default_times():
    assert ControlledWalk(W, 1, energy=2).time == pytest.approx(np.pi / 2 / np.sqrt(1 + 1.5**2 + 1))
    assert ControlledWalk(W, percept_amplitudes=[0, 1]).time == pytest.approx(np.pi / 2 / np.sqrt(10))


@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (5, 2)])
@pytest.mark.parametrize("terms", ["", "energy", "decay", "dephasing", "energy decay dephasing"])
def test_known_and_superposed_percepts_against_qutip(shape, terms):
    rng = np.random.default_rng([*shape, len(terms)])
    options = {term: rng.uniform(0, 1.5, shape[1]) for term in terms.split()}
    weights, amplitudes = rng.uniform(1, 5, shape), oracles.random_state(rng, shape[0])
    known = oracles.controlled_walk(weights, np.eye(shape[0])[1], 0.4, **options)[1]
    assert_allclose(ControlledWalk(weights, 1, time=0.4, **options).exact(), known, rtol=0, atol=1e-8)

    problem = ControlledWalk(weights, percept_amplitudes=amplitudes, time=0.4, **options)
    joint = oracles.controlled_walk(weights, amplitudes, 0.4, **options)
    exact = get_backend("reference").run(problem)
    assert_allclose(exact.outcomes, joint, rtol=0, atol=1e-8)
    assert_allclose(exact.probabilities, joint.sum(axis=0) / joint.sum(), atol=1e-7)
    assert_allclose(get_backend("aer").run(problem).joint, joint / joint.sum(), atol=0.01 if terms else 1e-8)


def test_an_action_that_is_certain_leaves_the_others_none():
    outcomes = ControlledWalk([[1, 0.5, 0]], 0, time=np.pi / 2).exact()
    assert_allclose(outcomes, [0.5, 0, 0], atol=1e-15)


def test_two_actions_that_are_certain_leave_no_policy():
    assert not ControlledWalk([[1, 1, 0.3]], 0, time=np.pi / 2).exact().any()


@pytest.mark.parametrize("backend", ["reference", "aer"])
def test_a_hundred_actions_that_are_each_often_excited_still_have_a_policy(backend):
    weights = np.linspace(0.6, 1.1, 100)
    result = get_backend(backend).run(ControlledWalk([weights], 0, time=1))
    assert result.valid < 1e-30
    assert_allclose(result.probabilities, np.tan(weights) ** 2 / np.sum(np.tan(weights) ** 2), rtol=1e-9)


def test_a_known_percept_needs_no_two_qubit_gate():
    assert ControlledWalk(np.arange(1, 16).reshape(5, 3), 4, energy=1).circuit().num_nonlocal_gates() == 0
