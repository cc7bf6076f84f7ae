"""Wide, long and faint problems on Aer, against closed forms and SciPy's exponential."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

from amplearn.backends import get_backend
from amplearn.experiments import learn
from amplearn.qcircuits import Amplification, ControlledWalk, GraphWalk, HoppingWalk, InputError, Trotter

W = np.array([[3, 1], [1, 1.5]])


def without_jumps(weights, time, energy=0, decay=0):
    """The actions' probabilities from percept 0, under the non-Hermitian Hamiltonian."""
    percepts, actions = weights.shape
    couplings = np.block([[np.zeros((percepts, percepts)), weights], [weights.T, np.zeros((actions, actions))]])
    hamiltonian = couplings + np.eye(percepts + actions) * (energy - 0.5j * decay)
    return np.abs(expm(-1j * time * hamiltonian)[percepts:, 0]) ** 2


@pytest.mark.parametrize("terms", ["closed", "even decay", "uneven decay and energies"])
def test_a_walk_on_more_qubits_than_an_integer_has_bits(terms):
    rng = np.random.default_rng(0)
    weights = rng.uniform(1, 10, (66, 4))
    energy, decay = rng.uniform(0, 20, (2, 70)) if "uneven" in terms else (0, 20 * (terms == "even decay"))
    result = get_backend("aer").run(HoppingWalk(weights, [0, 0], time=0.02, energy=energy, decay=decay))
    expected = without_jumps(weights, 0.02, energy, decay)
    assert_allclose(result.probabilities[1], expected / expected.sum(), atol=0.01)
    assert_allclose(result.valid, expected.sum(), rtol=0.1)
    assert result.check.deviation < 1e-10


def test_a_long_path_transfers_its_excitation_though_aer_drops_the_wave_front():
    """Couplings sqrt(j (N - j)) make a spin of (N - 1) / 2, which a rotation leaves with binomial populations."""
    from scipy.stats import binom

    rungs = np.diag(np.sqrt(np.arange(1, 40) * np.arange(39, 0, -1)), 1)
    result = get_backend("aer").run(GraphWalk(rungs + rungs.T, 0, range(1, 40), time=0.5))
    assert_allclose(result.outcomes[0], binom.pmf(range(1, 40), 39, np.sin(0.5) ** 2), atol=0.01)
    assert result.check.passed


def test_hops_on_a_matrix_product_state_agree_with_the_whole_density_matrix():
    problem = HoppingWalk(np.random.default_rng(1).uniform(1, 10, (2, 3, 3)), [2, 0], decay=4, forward=0.4, backward=2)
    chain, whole = (get_backend(name).run(problem).outcomes for name in ("aer:mps", "aer:density-matrix"))
    assert_allclose(chain, whole, atol=1e-8)


def test_a_controlled_walk_with_a_known_percept_is_linear_in_the_actions():
    weights = np.random.default_rng(2).uniform(0, 1, (3, 2, 200))
    angles = 0.1 * weights[:, 1]
    expected = np.tan(angles) ** 2 * (np.cos(angles) ** 2).prod(axis=1, keepdims=True)
    assert_allclose(get_backend("aer").run(ControlledWalk(weights, 1, time=0.1)).outcomes[:, 0], expected, rtol=1e-10)
    assert get_backend("aer").run(ControlledWalk(weights, 1, energy=0.5, decay=0.3)).check.deviation < 1e-14


def test_the_longest_amplification():
    state = np.sqrt(np.random.default_rng(3).dirichlet(np.ones(64)))
    result = get_backend("aer").run(Amplification(state, np.arange(64) == 5, [10_000, 0]))
    assert_allclose(result.probabilities[:, 5], np.sin(np.array([20_001, 1]) * np.arcsin(state[5])) ** 2, atol=1e-9)


@pytest.mark.parametrize("name", ["aer", "aer:density-matrix"])
@pytest.mark.parametrize("size", [2, 4])
def test_even_decay_leaves_the_policy_however_little_survives(name, size):
    weights, backend = (
        np.random.default_rng(4).uniform(1, 3, (size, size)),
        get_backend(name, synthesis=Trotter(steps=1)),
    )
    plain, faint = (backend.run(HoppingWalk(weights, 0, time=0.3, forward=0.1, decay=rate)) for rate in (0, 130))
    assert_allclose(faint.probabilities, plain.probabilities, atol=1e-6)
    assert_allclose(faint.valid, plain.valid * np.exp(-39), rtol=1e-6)


def test_learners_act_on_faint_outcomes_as_they_do_on_the_reference():
    exact, circuits = (
        learn("hopping", "invasion", agents=4, trials=12, seed=1, decay=45, forward=0.1, backend=name)
        for name in ("reference", "aer")
    )
    assert_allclose(circuits.summary["efficiency"], exact.summary["efficiency"], atol=0.02)
    assert circuits.check.relative_deviation < 1e-6


def test_a_time_too_short_for_a_matrix_product_state_runs_in_full_or_is_refused():
    weights = np.random.default_rng(5).uniform(1, 10, (6, 6))
    policy = get_backend("aer").run(HoppingWalk(weights, 0, time=1e-9)).probabilities
    assert_allclose(policy, weights[0] ** 2 / (weights[0] ** 2).sum(), atol=1e-6)
    for name, wide in ("aer:mps", weights), ("aer", np.ones((20, 20))):
        with pytest.raises(InputError, match=r"Problem 1 .* too faint .* reference"):
            get_backend(name).run(HoppingWalk(wide, 0, time=[0.01, 1e-9]))


@pytest.mark.parametrize("name", ["aer", "aer:density-matrix", "aer:mps"])
def test_rounding_does_not_become_a_policy(name):
    result = get_backend(name).run(HoppingWalk(W * [[0], [1]], 0, time=1))
    assert result.valid == 0
    assert np.isnan(result.probabilities).all()


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (4, {}),
        (3, {"decay": np.arange(6.0)[None], "energy": np.arange(6.0)[None]}),
        (2, {"decay": 0.2, "forward": 0.4, "backward": 0.1}),
        (2, {"dephasing": 0.5}),
    ],
)
def test_a_register_of_rows_gives_what_each_row_gives_alone(size, options):
    """A large register runs only the qubits in play, and is padded to a power of two."""
    rng, backend = np.random.default_rng(6), get_backend("aer", synthesis=Trotter(order=4, steps=1))
    problem = HoppingWalk(rng.uniform(1, 10, (253, size, size)), rng.integers(size, size=253), **options)
    alone = [backend.run(problem.take(row)).outcomes for row in (0, 130, 252)]
    assert_allclose(backend.run(problem).outcomes[[0, 130, 252]], alone, atol=1e-14)


def test_a_target_that_no_gate_touches_is_never_reached():
    path = np.diag([1.0, 2, 1, 2, 1, 0], 1)
    result = get_backend("aer").run(GraphWalk(path + path.T, np.zeros(300, int), [6, 1]))
    assert_allclose(result.probabilities, np.tile([0, 1], (300, 1)), atol=1e-12)
