"""Fake devices: gate counts, errors under noise, and agreement with Aer's own model of the whole device."""

import numpy as np
import pytest
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2

from amplearn.backends import get_backend
from amplearn.core import BudgetError
from amplearn.core.errors import InputError
from amplearn.qcircuits import Compressed, HoppingWalk, Trotter
from benchmarks.random_problems import mean_error, updates, walks


@pytest.mark.parametrize(("actions", "most"), [(4, 2), (8, 12), (16, 23)])
def test_cz_of_grover_updates(actions, most):
    assert 0 < get_backend("fake:fez").estimate(updates(1, actions)).gates <= most


@pytest.mark.parametrize(("size", "most"), [(2, 37), (3, 97), (4, 181)])
def test_cz_of_hopping_walks_within_one_percent(size, most):
    assert 0 < get_backend("fake:fez", synthesis=Trotter(tolerance=0.01)).estimate(walks(500, size)).gates <= most


@pytest.mark.parametrize(
    ("problem", "options", "most"),
    [
        (updates(320), {}, 0.0045),
        (walks(40), {"tiles": 3}, 0.06),
        (walks(6, 4), {"tiles": 2}, 0.09),
        (walks(100), {"tiles": 3, "synthesis": Compressed()}, 0.01),
        (walks(30, 4), {"tiles": 3, "synthesis": Compressed()}, 0.01),
    ],
)
def test_mean_error_without_shot_noise(problem, options, most):
    result = get_backend("fake:fez", noise="calibration", **options).run(problem)
    error = mean_error(result.probabilities, problem)
    assert 0.0005 < error < min(most, mean_error(result.uncorrected, problem))
    assert result.check.policy_error == pytest.approx(error)
    assert error / 3 < result.check.device.expected_error or "synthesis" in options


def test_the_chosen_steps_beat_too_few_and_too_many():
    problem = walks(40, seed=1)
    chosen, *fixed = (
        mean_error(get_backend("fake:fez", tiles=1, synthesis=synthesis).run(problem).probabilities, problem)
        for synthesis in (None, Trotter(steps=1), Trotter(steps=2), Trotter(steps=4))
    )
    assert chosen < min(fixed)


def test_each_tile_has_the_noise_that_aer_gives_the_whole_device():
    device, problem = FakeGuadalupeV2(), updates(2)
    backend = get_backend(device, noise="calibration")
    request = backend.backend.request(problem, None)
    [job] = backend.planner.jobs([request])
    [(circuit, [angles])], [block] = backend.planner.pubs([request], job), job.blocks
    measured = [step.qubits[0] for step in circuit.data if step.name == "measure"]
    bound = circuit.assign_parameters(angles).remove_final_measurements(inplace=False)
    bound.save_probabilities(measured)
    simulator = AerSimulator(method="density_matrix", noise_model=NoiseModel.from_backend(device))
    both = simulator.run(bound).result().data()["probabilities"].reshape(4, 4)
    expected = np.take_along_axis(np.array([both.sum(axis=0), both.sum(axis=1)]), np.array(block.patterns), 1)
    np.testing.assert_allclose(backend.run(problem).probabilities, expected, atol=1e-10)
    assert np.abs(problem.exact() - expected).max() > 0.003


def test_shots_are_seeded_and_batch_axes_kept():
    problem = HoppingWalk(np.random.default_rng(0).uniform(1, 5, (2, 3, 2, 2)), 0)
    backend = get_backend("fake:fez", tiles=2)
    first, again, other = (backend.decide(problem, 50, seed) for seed in (1, 1, 2))
    assert (first.counts.shape, first.choice.shape, first.standard_error.shape) == ((2, 3, 2), (2, 3), (2, 3, 2))
    np.testing.assert_equal(first.counts, again.counts)
    assert (first.counts != other.counts).any()


def test_a_budget_that_is_given_holds_on_a_fake_too():
    backend = get_backend("fake:fez", budget=3)
    backend.run(updates(1))
    with pytest.raises(BudgetError):
        backend.run(updates(1))


@pytest.mark.parametrize(
    ("name", "problem", "shots", "message"),
    [
        ("fake:lagos", walks(1, 4), None, "needs 8 qubits, but fake_lagos has 7"),
        ("fake:miami", walks(1, forward=1), None, "mid-circuit reset, which fake_miami lacks"),
        ("fake:kyoto", updates(1), None, "no working coupler"),
        ("fake:fez", updates(1), 10**7 + 1, "the limit is 10,000,000"),
        ("fake:fez", "walk", None, "runs a problem"),
    ],
)
def test_refusals(name, problem, shots, message):
    with pytest.raises(InputError, match=message):
        get_backend(name).run(problem, shots)


def test_a_circuit_too_long_for_any_device_is_refused_before_compiling():
    with pytest.raises(InputError, match="passes 10,000 gates"):
        get_backend("fake:fez", synthesis=Trotter(steps=2048)).estimate(walks(1))


def test_an_empty_batch():
    assert get_backend("fake:fez").run(updates(0), 10).probabilities.shape == (0, 4)
