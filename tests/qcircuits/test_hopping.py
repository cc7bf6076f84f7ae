import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

from amplearn.backends import get_backend
from amplearn.qcircuits import Compressed, GraphWalk, HoppingWalk, InputError, Trotter
from tests import oracles

W = np.array([[3, 1], [1, 1.5]])


def test_check_values():
    assert HoppingWalk(W, 0).time == pytest.approx(0.44879895, abs=5e-9)
    assert_allclose(HoppingWalk(W, 0).exact(), [0.786373, 0.05127802], atol=5e-9)
    assert_allclose(
        HoppingWalk(W, 0, decay=0.2, forward=0.4, backward=0.1).exact(), [0.61784266, 0.10640171], atol=5e-9
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (3, 2), (4, 4), (100, 100)])
@pytest.mark.parametrize("time", [None, 0.3, 5])
def test_closed_walk_is_the_literal_exponential(shape, time):
    weights = np.random.default_rng(shape).uniform(-1, 3, shape) / max(shape) ** 0.5
    problem = HoppingWalk(weights, np.arange(shape[0])[:4], time=time)
    hamiltonian = np.block([[np.zeros((shape[0],) * 2), weights], [weights.T, np.zeros((shape[1],) * 2)]])
    evolution = expm(-1j * hamiltonian * (time or np.pi / 2 / np.linalg.norm(weights, 2)))
    assert_allclose(problem.exact(), np.abs(evolution[: shape[0], shape[0] :][:4]) ** 2, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (1, 3)])
@pytest.mark.parametrize(
    "terms", ["", "energy", "decay", "forward", "backward", "dephasing", "energy decay dephasing forward backward"]
)
def test_against_qutip(shape, terms):
    rng = np.random.default_rng([*shape, len(terms)])
    sizes = {"energy": sum(shape), "decay": sum(shape), "dephasing": sum(shape), "forward": shape, "backward": shape}
    options = {term: rng.uniform(0, 1.5, sizes[term]) for term in terms.split()}
    weights, percept, time = rng.uniform(1, 5, shape), rng.integers(shape[0]), rng.uniform(0.2, 1.5)
    expected = oracles.hopping_walk(weights, percept, time, **options)
    for copies in (), (1,), (17,):  # one walk, a few and many take different methods
        problem = HoppingWalk(weights, np.full(copies, percept), time=time, **options)
        assert_allclose(problem.exact(), np.broadcast_to(expected, (*copies, shape[1])), rtol=0, atol=1e-8)
    assert_allclose(get_backend("aer").run(problem.take(0)).outcomes[0], expected, atol=0.01)


@pytest.mark.parametrize("terms", ["", "energy", "decay", "dephasing", "energy decay dephasing hops"])
def test_complex_couplings_against_qutip(terms):
    rng = np.random.default_rng(len(terms))
    upper = np.triu(rng.normal(size=(4, 4, 2)) @ [1, 1j], 1)
    couplings = upper + upper.conj().T
    options = {term: rng.random(4) * (term in terms) for term in ("energy", "decay", "dephasing")}
    options["hops"] = rng.random((4, 4)) * (couplings != 0) * ("hops" in terms)
    expected = oracles.graph_walk(couplings, 1, 0.9, **options)[[3, 0]]
    problem = GraphWalk(couplings, np.ones(20, int), [3, 0], time=0.9, **options)
    assert_allclose([problem.exact()[0], problem.take(0).exact()], [expected] * 2, rtol=0, atol=1e-8)
    assert_allclose(get_backend("aer").run(problem.take(0)).outcomes[0], expected, atol=0.01)


@pytest.mark.parametrize("backend", ["reference", "aer", "fake:fez"])
def test_a_flux_through_a_triangle_sets_the_way_round(backend):
    ring = 1j * np.roll(np.eye(3), 1, axis=0)
    problem = GraphWalk([ring + ring.conj().T, ring.conj() + ring.T], 0, [1, 2], time=2 * np.pi / 27**0.5)
    assert_allclose(get_backend(backend).run(problem).probabilities, np.eye(2), atol=0.1)


def test_dephasing_runs_on_a_device():
    problem = HoppingWalk([[1, 2]], 0, dephasing=2)
    expected = oracles.hopping_walk(np.array([[1, 2]]), 0, problem.time, dephasing=2)
    assert_allclose(get_backend("fake:fez").run(problem).probabilities, expected / expected.sum(), atol=0.06)


def test_graph_against_qutip():
    rng = np.random.default_rng(5)
    upper = np.triu(rng.uniform(0, 2, (5, 5)) * (rng.random((5, 5)) < 0.7), 1)
    couplings, energy, decay = upper + upper.T, rng.normal(size=5), rng.random(5)
    hops = rng.random((5, 5)) * (couplings > 0)
    problem = GraphWalk(couplings, 1, [4, 0], time=0.9, energy=energy, decay=decay, hops=hops)
    expected = oracles.graph_walk(couplings, 1, 0.9, energy, decay, hops)[[4, 0]]
    assert_allclose(problem.exact(), expected, rtol=0, atol=1e-8)
    assert_allclose(get_backend("aer").run(problem).outcomes[0], expected, atol=0.01)


@pytest.mark.parametrize("time", [0.3, 4])
def test_a_batch_with_rates_of_its_own_in_each_row(time):
    rng = np.random.default_rng(6)
    weights, forward, backward = rng.uniform(0, 2, (3, 40, 3, 3))
    outcomes = HoppingWalk(weights, 2, time=time, forward=forward, backward=backward).exact()
    assert_allclose(outcomes[7], oracles.hopping_walk(weights[7], 2, time, 0, 0, forward[7], backward[7]), atol=1e-8)


@pytest.mark.parametrize("backend", ["reference", "aer"])
@pytest.mark.parametrize("decay", [45, 400])
@pytest.mark.parametrize("forward", [0, 0.1])
def test_a_strong_decay_leaves_the_policy_as_it_is(backend, decay, forward):
    undecayed = oracles.hopping_walk(W, 0, 0.8, forward=forward)
    result = get_backend(backend).run(HoppingWalk(W, 0, time=0.8, decay=decay, forward=forward))
    tolerance = 1e-8 if backend == "reference" else 0.01
    assert_allclose(result.probabilities, undecayed / undecayed.sum(), atol=tolerance)
    assert result.valid == pytest.approx(undecayed.sum() * np.exp(-decay * 0.8), rel=10 * tolerance, abs=0)


@pytest.mark.parametrize("dephasing", [0, 1e-12])
def test_far_targets_keep_their_relative_accuracy(dephasing):
    steps = np.sqrt(np.arange(1, 15) * np.arange(14, 0, -1))  # a spin of 7, whose populations are binomial
    problem = GraphWalk(np.diag(steps, 1) + np.diag(steps, -1), 0, [13, 14], time=0.05, dephasing=dephasing)
    expected = [14 * np.sin(0.05) ** 26 * np.cos(0.05) ** 2, np.sin(0.05) ** 28]
    assert_allclose(problem.exact(), expected, rtol=1e-6)


@pytest.mark.parametrize("energy", [0, [1, 0, 2, 0]])
def test_a_very_short_time_gives_the_squared_weights(energy):
    for percept in 0, [0]:
        assert_allclose(HoppingWalk(W, percept, time=1e-15, energy=energy).exact().ravel(), [9e-30, 1e-30], rtol=1e-9)


@pytest.mark.parametrize("backend", ["reference", "aer"])
def test_what_rounding_leaves_of_cancelled_amplitudes_is_no_policy(backend):
    diamond = np.array([[0, 1, 1, 0], [1, 0, 0, 1], [1, 0, 0, -1], [0, 1, -1, 0]])
    for problem in GraphWalk(diamond, 0, [3]), HoppingWalk([[3, 4]], 0, time=np.pi / 5):
        assert (
            get_backend(backend, **{} if backend == "reference" else {"synthesis": Compressed()}).run(problem).valid
            == 0
        )


def test_a_hundred_qubits_have_bits_but_no_integer_patterns():
    problem = HoppingWalk(np.random.default_rng(0).uniform(1, 9, (50, 50)), 7).rows()
    (part,) = problem.plan()
    bits = part.template.bits(problem)[0]
    assert (bits.sum(axis=1).tolist(), bits.any(axis=0).sum(), bits.shape) == ([1] * 50, 50, (50, 100))
    with pytest.raises(InputError, match=r"100 qubits.*62"):
        part.template.patterns(problem)


def test_a_large_open_walk_equals_the_small_one_inside_it():
    weights, forward, backward = np.zeros((3, 100, 100))
    weights[:2, :2], forward[:2, :2], backward[:2, :2] = W, 0.4, 0.1
    weights[2:, 2:] = forward[2:, 2:] = 0.01
    outcomes = HoppingWalk(weights, 0, decay=0.2, forward=forward, backward=backward).exact()
    assert_allclose(outcomes, np.pad([0.61784266, 0.10640171], (0, 98)), atol=5e-9)


def test_a_long_time_beside_a_large_weight_stays_accurate():
    rotation = np.array([[0.6, 0.8, 0], [-0.48, 0.36, 0.8], [0.64, -0.48, 0.6]])
    singular = np.array([1e4, 0.02, 0.01])
    expected = (rotation * np.sin(singular * 50) @ rotation.T)[0] ** 2
    assert_allclose(HoppingWalk(rotation * singular @ rotation.T, 0, time=50).exact(), expected, atol=1e-8)


@pytest.mark.parametrize("backend", ["reference", "aer", "aer:density-matrix"])
def test_no_policy_where_no_outcome_can_be_valid(backend):
    result = get_backend(backend).run(HoppingWalk([[[0, 0], [1, 2]], [[0, 0], [0, 0]], W], 0))
    assert np.isnan(result.probabilities).tolist() == [[True, True], [True, True], [False, False]]
    assert (result.valid[:2] < 1e-20).all()


def test_without_weights_the_default_time_is_zero():
    problem = HoppingWalk(np.zeros((2, 2)), 0, forward=1, backward=1)
    assert (problem.time, get_backend("aer").run(problem, shots=5).valid) == (0, 0)


def test_a_large_common_energy_changes_nothing():
    near, far = (HoppingWalk(W, 0, energy=offset + np.arange(4)) for offset in (0, 5e9))
    assert_allclose(get_backend("aer").run(far).outcomes, get_backend("aer").run(near).outcomes, atol=1e-12)


def test_even_decay_changes_only_the_success_rate():
    closed, leaking = (get_backend("reference").run(HoppingWalk(W, 0, time=1, decay=rate)) for rate in (0, 40))
    assert_allclose(leaking.probabilities, closed.probabilities)
    assert leaking.valid == pytest.approx(closed.valid * np.exp(-40), rel=1e-9, abs=0)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_at_a_fixed_time_every_angle_is_affine_in_the_weights(order):
    def angles(weights):
        circuit = HoppingWalk(weights, 1, time=0.4).circuit(Trotter(order=order, steps=2))
        return np.array([gate.params[0] for gate in circuit.data if gate.params])

    first, second = np.random.default_rng(0).uniform(1, 9, (2, 3, 2))
    assert_allclose(angles(0.3 * first + 0.7 * second), 0.3 * angles(first) + 0.7 * angles(second), atol=1e-12)
    assert (angles(first) != angles(second)).all()


@pytest.mark.parametrize(("size", "gates"), [(2, 21), (3, 53), (4, 97), (8, 267)])
def test_default_circuits_are_pruned_and_stay_on_a_line(size, gates):
    rng = np.random.default_rng(size)
    problem = HoppingWalk(100 ** rng.random((200, size, size)), rng.integers(size, size=200))
    assert max(part.template.cz_count for part in problem.plan()) <= gates
    circuit = problem.plan()[-1].template.circuit
    pairs = [[circuit.find_bit(qubit).index for qubit in gate.qubits] for gate in circuit.data if len(gate.qubits) == 2]
    assert {abs(first - second) for first, second in pairs} == {1}
