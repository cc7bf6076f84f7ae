import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from qiskit.quantum_info import DensityMatrix
from scipy.linalg import expm

from amplearn.backends import get_backend
from amplearn.qcircuits import Compressed, ControlledWalk, GraphWalk, HoppingWalk, InputError, Trotter

RNG = np.random.default_rng(7)
WEIGHTS = RNG.uniform(1, 4, (3, 2, 3))
RING = np.roll(np.eye(4), 1, axis=1) * [1, 2, 3, 1.5]
CLOSED = {
    "hopping": HoppingWalk(WEIGHTS, [0, 1, 1], energy=RNG.normal(size=5)),
    "controlled": ControlledWalk(WEIGHTS, percept_amplitudes=[0.6, 0.8j], energy=[[3, -1, 2]]),
    "complex": GraphWalk(RING * np.exp(0.7j) + RING.T * np.exp(-0.7j), [0, 1, 2], [3, 1]),
    "graph": GraphWalk(RING + RING.T, [0, 1, 2], [3, 1], energy=[1, 0, 2, 0]),
}
OPEN = {
    "hopping": HoppingWalk(WEIGHTS[..., :2], [0, 1, 1], decay=[0.1, 1, 0.4, 2], forward=0.7, backward=[0.1, 0.9]),
    "leaking": HoppingWalk(WEIGHTS[..., :2], [0, 1, 1], decay=[0.1, 1, 0.4, 2]),
    "controlled": ControlledWalk(WEIGHTS, [0, 1, 1], energy=1, decay=[[0.5, 1, 2]]),
    "dephasing": HoppingWalk(WEIGHTS[..., :2], [0, 1, 1], energy=[1, 0, 2, 0], dephasing=[0.1, 1, 0.4, 2]),
    "graph": GraphWalk(RING + RING.T, [0, 1, 2], [3, 1], decay=0.3, hops=RING / 2),
}


def on_aer(problem, synthesis):
    result = get_backend("aer", synthesis=synthesis).run(problem)
    assert result.check.deviation < 1e-10  # against the NumPy product formula
    return result.outcomes.reshape(problem.outcomes().shape)


def convergence(problem, order, steps):
    errors = [np.abs(on_aer(problem, Trotter(order=order, steps=n)) - problem.outcomes()).max() for n in steps]
    return np.log(errors[0] / errors[1]) / np.log(steps[1] / steps[0])


@pytest.mark.parametrize("kind", CLOSED)
@pytest.mark.parametrize(("order", "steps"), [(1, (16, 32)), (2, (8, 16)), (4, (2, 4))])
def test_closed_error_falls_at_its_order(kind, order, steps):
    # In the controlled walk first order differs from second only by phases, which no outcome shows.
    expected = max(order, 2) if kind == "controlled" else order
    assert convergence(CLOSED[kind], order, steps) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("kind", OPEN)
@pytest.mark.parametrize("order", [1, 2, 4])
def test_open_error_falls_at_its_order_up_to_the_second(kind, order):
    assert convergence(OPEN[kind], order, (16, 32)) == pytest.approx(min(order, 2), abs=0.15)


@pytest.mark.parametrize(
    "problem",
    [
        HoppingWalk(WEIGHTS, [0, 1, 1], energy=[1, 0, 2, 0, 1], decay=0.3, forward=WEIGHTS / 4, backward=0.2),
        HoppingWalk(WEIGHTS, [0, 1, 1], decay=[0.1, 1, 0.4, 2, 0]),
        ControlledWalk(WEIGHTS.mT, percept_amplitudes=[0.6, 0, 0.8], energy=1, decay=[0.5, 1]),
        ControlledWalk(np.tile(WEIGHTS, 2), 0, decay=0.5),
    ],
    ids=repr,
)
def test_wide_open_walks_agree_with_their_ancilla_circuits(problem):
    circuit = problem.take(0).circuit(Trotter(steps=1))
    state = DensityMatrix(circuit.remove_final_measurements(inplace=False))
    outcomes = state.probabilities(range(circuit.num_clbits))[[int(bits, 2) for bits in circuit.metadata["outcomes"]]]
    assert_allclose(on_aer(problem, Trotter(steps=1))[0], outcomes, atol=1e-12)


def test_the_circuit_is_the_literal_product_of_exponentials():
    weights, step = np.array([[3, 1], [0.5, 2]]), np.eye(4)
    layer = [(1, 0), (1, 1), (0, 0), (0, 1)]
    for percept, action in layer + layer[::-1]:
        term = np.zeros((4, 4))
        term[percept, 2 + action] = weights[percept, action]
        step = expm(-1j * (term + term.T) * 0.9 / 6) @ step
    expected = np.abs(np.linalg.matrix_power(step, 3)[2:, 1]) ** 2
    assert_allclose(on_aer(HoppingWalk(weights, 1, time=0.9), Trotter(steps=3)), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (3, 1), (3, 2)])
@pytest.mark.parametrize("terms", ["", "energy", "decay", "dephasing backward", "energy decay forward"])
def test_every_short_circuit_is_its_product_formula(shape, terms):
    rng = np.random.default_rng(shape)
    options = {term: rng.random(shape if "ward" in term else sum(shape)) for term in terms.split()}
    problem = HoppingWalk(rng.uniform(1, 4, shape), shape[0] // 2, **options).rows()
    short = [template for template in problem.candidates()[0][1] if template.formula.others]
    assert len(short) >= 4
    for template in short[-4:] if terms else short:
        state = DensityMatrix(template.circuit.assign_parameters(template.values(problem)[0]))
        outcomes = state.probabilities(range(template.measured))[template.patterns(problem)]
        assert_allclose(outcomes, template.predict(problem), atol=1e-12)


def test_the_pruned_circuit_is_the_literal_product_with_no_gate_left_out():
    weights, evolution = np.array([[3, 1], [0.5, 2]]), np.eye(4)
    problem = HoppingWalk(weights, 0)
    formula = problem.plan()[0].template.formula
    for layer, shares in enumerate(zip(formula.shares, formula.others, strict=True)):
        for percept, action in [(1, 0), (1, 1), (0, 0), (0, 1)][:: (-1) ** layer]:
            term = np.zeros((4, 4))
            term[percept, 2 + action] = weights[percept, action] * shares[percept]
            evolution = expm(-1j * (term + term.T) * problem.time) @ evolution
    assert_allclose(on_aer(problem, None), np.abs(evolution[2:, 0]) ** 2, rtol=0, atol=1e-10)


@given(st.integers(0, 2**32), st.sampled_from([HoppingWalk, ControlledWalk]), st.booleans())
def test_default_steps_meet_the_tolerance_at_any_time_weights_and_rates(seed, kind, is_open):
    rng = np.random.default_rng(seed)
    weights, qubits = 100 ** rng.random((2, 2)), 4 if kind is HoppingWalk else 2
    options = {"energy": rng.normal(size=qubits) * 3 * rng.integers(2)}
    if is_open:
        options["decay"] = 10 ** rng.uniform(-2, 1, qubits)
        if kind is HoppingWalk:
            options |= {name: 10 ** rng.uniform(-2, 1, (2, 2)) for name in ("forward", "backward")}
    problem = kind(weights, rng.integers(2), time=10 ** rng.uniform(-1.5, 1.5) / weights.max(), **options)
    exact, result = get_backend("reference").run(problem), get_backend("aer").run(problem)
    assert abs(result.valid - exact.valid) <= 0.01
    assert exact.valid < 1e-6 or np.abs(result.probabilities - exact.probabilities).sum() / 2 <= 0.01


@pytest.mark.parametrize(("weight", "tolerance"), [(600, 0.01), (600, 1e-5), (30_000, 0.01)])
def test_the_policy_is_within_tolerance_when_valid_outcomes_are_rare(weight, tolerance):
    problem = HoppingWalk([[1, 1.2], [weight, 1]], 0)
    result = get_backend("aer", synthesis=Trotter(tolerance=tolerance)).run(problem)
    assert result.valid < 1e-4
    assert_allclose(result.probabilities, problem.exact() / problem.exact().sum(), rtol=0, atol=tolerance)


def test_no_result_depends_on_the_rest_of_its_batch():
    problem = HoppingWalk(WEIGHTS[0, :, :2], [0, 1, 0, 1], time=[0.1, 3, 0.5, 0.5], decay=[[0], [0], [0], [0.3]])
    together = get_backend("aer").run(problem).outcomes
    assert len(problem.plan()) > 2
    assert_allclose([get_backend("aer").run(problem.take(row)).outcomes for row in range(4)], together, atol=1e-14)


def test_past_the_longest_candidate_the_problem_is_refused():
    with pytest.raises(InputError, match=r"Problem 1 of the batch misses the tolerance.*Shorten the time"):
        get_backend("aer").run(HoppingWalk(WEIGHTS[0], 0, time=[1, 1e5]))


@pytest.mark.parametrize("problem", [*CLOSED.values(), *OPEN.values()], ids=repr)
def test_the_compressed_form_is_exact_and_says_what_it_is(problem):
    assert_allclose(on_aer(problem, Compressed()), problem.outcomes(), atol=1e-12)
    assert "classically computed" in problem.take(0).circuit(Compressed()).metadata["label"]
