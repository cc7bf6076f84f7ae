"""Fake devices: gate counts, errors under noise, and agreement with Aer's own model of the whole device."""

import numpy as np
import pytest
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2

from amplearn.backends import get_backend
from amplearn.backends.device import emulator, fake
from amplearn.core import BudgetError
from amplearn.core.errors import InputError
from amplearn.qcircuits import Compressed, GraphWalk, HoppingWalk, Trotter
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


def test_a_decision_takes_hardwares_shots_and_loses_its_turns():
    """Percept 0 is hardly coupled, so nearly all its valid shots come from noise, and 1,024 often hold none."""
    backend, rows = get_backend("fake:fez", tiles=1), 3000
    problem = HoppingWalk(np.tile([[1, 1.2], [600, 1]], (rows, 1, 1)), 0)
    result, valid = backend.decide(problem, seed=0), backend.run(problem.take(0)).uncorrected_outcomes.sum()
    lost = (1 - valid) ** 1024
    assert result.shots == backend.estimate_all([problem]).shots == 1024
    assert (result.choice < 0).sum() > 10
    assert (result.choice < 0).mean() == pytest.approx(lost, abs=4 * np.sqrt(lost * (1 - lost) / rows))
    np.testing.assert_equal(result.choice < 0, result.counts.sum(axis=1) == 0)


def test_an_ordinary_decision_takes_few_shots_and_follows_the_raw_policy():
    backend, rows = get_backend("fake:fez", tiles=1), 6000
    problem = HoppingWalk(np.tile([[3, 1], [1, 1.5]], (rows, 1, 1)), 0)
    result, raw = backend.decide(problem, seed=0), backend.run(problem.take(0)).uncorrected
    assert result.shots < 12
    assert (result.choice < 0).mean() < 0.003
    assert (result.choice == 1).mean() == pytest.approx(raw[1], abs=4 * np.sqrt(raw[1] / rows))


def test_the_noise_seed_is_another_device_and_calibration_noise_has_none():
    problem = updates(60)

    def error(**options):
        return mean_error(get_backend("fake:fez", **options).run(problem, seed=7).probabilities, problem)

    plain, realistic = error(noise="calibration"), error()
    assert plain == error(noise="calibration", noise_seed=1)
    assert realistic == error(noise_seed=0) != error(noise_seed=1)
    assert realistic > 2 * plain
    assert plain < error(twirling=True) < realistic / 2


def test_a_wide_walk_is_cut_to_a_matrix_product_operator_with_little_loss(monkeypatch):
    problem, options = walks(2, 4), {"synthesis": Trotter(steps=1), "tiles": 2}
    exact = get_backend("fake:fez", **options).run(problem)
    monkeypatch.setattr(emulator, "MAX_EXACT_QUBITS", 0)
    monkeypatch.setattr(emulator, "MAX_EXACT_BITS", 0)
    monkeypatch.setattr(fake, "_emulator", fake._emulator.__wrapped__)
    backend = get_backend("fake:fez", **options)
    cut, sampled = backend.run(problem), backend.run(problem, 10**6, seed=0)
    assert 0 < np.abs(cut.uncorrected_outcomes - exact.uncorrected_outcomes).max() < 2e-4
    np.testing.assert_allclose(cut.outcomes, exact.outcomes, atol=3e-4)
    assert (np.abs(sampled.probabilities - exact.probabilities) < 4 * sampled.standard_error + 1e-3).all()


def test_sixteen_qubits_decide():
    problem = HoppingWalk(np.ones((8, 8)) + 99 * np.eye(8), 3)
    result = get_backend("fake:fez", synthesis=Trotter(order=1, steps=1)).decide(problem, 500, seed=0)
    assert result.counts.argmax() == 3
    assert 50 < result.counts.sum() < 400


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
        ("fake:fez", walks(1, 32), None, "the limit is 62"),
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


@pytest.mark.parametrize(("options", "message"), [({"noise": "real"}, "realistic"), ({"noise_seed": -1}, "0 or more")])
def test_bad_noise_options(options, message):
    with pytest.raises(InputError, match=message):
        get_backend("fake:fez", **options)


def test_hours_of_simulation_are_refused_but_priced():
    backend, problem = get_backend("fake:fez", synthesis=Trotter(steps=2)), HoppingWalk(np.ones((4000, 8, 8)), 0)
    with pytest.raises(InputError, match="hours, but the limit for one call is 1"):
        backend.run(problem)
    assert backend.estimate(problem).gates > 400


@pytest.mark.parametrize(
    ("problem", "without"),
    [
        (HoppingWalk([[1, 2], [2, 1]], 0, time=1.5, dephasing=3), HoppingWalk([[1, 2], [2, 1]], 0, time=1.5)),
        (
            GraphWalk([[0, 1j, -1j], [-1j, 0, 1j], [1j, -1j, 0]], 0, [1, 2], time=1),
            GraphWalk(1 - np.eye(3), 0, [1, 2], time=1),
        ),
    ],
)
def test_dephasing_and_complex_couplings_show_through_the_noise(problem, without):
    policy = get_backend("fake:fez", tiles=1).run(problem).probabilities
    assert mean_error(policy, problem) < min(0.08, mean_error(policy, without) / 2)
