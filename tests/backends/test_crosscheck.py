"""The cross-check must catch each planted fault, and let honest shots pass."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from amplearn.backends import CrossCheck, MismatchError, get_backend
from amplearn.backends.aer import backend as aer
from amplearn.backends.aer.binding import Angles
from amplearn.backends.base import sample
from amplearn.backends.crosscheck import FALSE_ALARM_RATE
from amplearn.qcircuits import GroverUpdate, HoppingWalk, Trotter, template
from amplearn.qcircuits.grover.circuit import UpdateTemplate
from amplearn.qcircuits.hopping import circuit as hopping

UPDATE = GroverUpdate(np.sqrt([0.1, 0.2, 0.3, 0.4]), 1, 0.7, 1.1)
WALK = HoppingWalk([[3, 1], [1, 1.5]], 0)
OPEN_WALK = HoppingWalk([[3, 1], [1, 1.5]], 0, decay=0.2, forward=0.4, backward=0.1)


def after(owner, name, change):
    original = getattr(owner, name)
    return owner, name, lambda *arguments: change(original(*arguments))


def flip_one_edge(clips):
    couplings = clips.couplings.copy()
    couplings[:, 0, 2] *= -1
    return clips._replace(couplings=couplings)


def reverse_bits(circuit):
    return circuit.reverse_bits()


def unbind(of):
    """As Aer does with a gate that it cannot bind: the angle stays at 0."""
    return lambda angles, values: of(angles, values * (np.arange(values.shape[1]) != 2))


def drop_decay(clips):
    return clips._replace(decay=0 * clips.decay)


def candidates_without(change, candidates=hopping.LineTemplate.candidates):
    """The walk's templates, made with a term missing."""
    return hopping.LineTemplate, "candidates", lambda *given: [replace(t, **change(t)) for t in candidates(*given)]


FAULTS = {
    "dropped hop channel": (OPEN_WALK, candidates_without(lambda template: {"hops": template.hops[1::2]})),
    "flipped psi1": (UPDATE, after(UpdateTemplate, "angles", lambda angles: angles | {"psi1": -angles["psi1"]})),
    "one edge's sign": (WALK, after(hopping.LineTemplate, "_clips", flip_one_edge)),
    "swapped bit order": (UPDATE, after(UpdateTemplate, "build", reverse_bits)),
    "swapped bit order in a walk": (WALK, after(hopping.LineTemplate, "build", reverse_bits)),
    "unbound angle": (UPDATE, (Angles, "of", unbind(Angles.of))),
    "dropped decay": (OPEN_WALK, after(hopping.LineTemplate, "_clips", drop_decay)),
    "swapped hop directions": (OPEN_WALK, after(hopping.LineTemplate, "_clips", lambda c: c._replace(hops=c.hops.mT))),
}


@pytest.fixture(params=FAULTS)
def faulty(request, monkeypatch):
    """A problem whose circuit has the fault."""
    problem, patch = FAULTS[request.param]
    assert get_backend("aer").run(problem).check.passed
    monkeypatch.setattr(*patch)
    caches = template._built, aer._simulation
    for cache in caches:
        cache.cache_clear()
    yield problem
    for cache in caches:
        cache.cache_clear()


@pytest.mark.parametrize(("name", "shots"), [("aer", None), ("aer", 10), ("aer:mps", None)])
def test_a_fault_withholds_the_result_and_is_not_booked_as_trotter_error(faulty, name, shots):
    with pytest.raises(MismatchError, match="FAILED") as caught:
        get_backend(name).run(faulty, shots)
    assert caught.value.check.other_error > 0.02 > caught.value.check.trotter_error


def test_a_fault_fails_the_check_command(faulty, amplearn):
    status, printed, _ = amplearn("check", "--problems", 2, "--seed", 0, "--out", "run")
    assert status == 1
    assert "Cross-check FAILED" in printed


@pytest.mark.parametrize(("rows", "shots"), [(1, 5000), (8000, 1)])
def test_counts_alone_show_the_fault_even_at_one_shot_a_circuit(faulty, rows, shots):
    (part,) = faulty.plan()
    wrong = np.repeat(aer._simulation(part.template, "density_matrix", None).outcomes(faulty.rows()), rows, axis=0)
    right = np.repeat(part.predicted, rows, axis=0)
    assert CrossCheck.of(right, right, ideal=True, counts=sample(wrong, shots, 0), shots=shots).failed


@pytest.mark.parametrize(("rows", "shots", "calls"), [(1, 1000, 1), (20, 1, 2), (5, 30, 2)])
def test_honest_shots_pass_at_the_stated_rate(rows, shots, calls):
    rng, runs = np.random.default_rng(shots), 500

    def honest():
        outcomes = rng.dirichlet([1, 0.3, 0.02, 1], rows)[:, :3]
        return CrossCheck.of(outcomes, outcomes, ideal=True, counts=sample(outcomes, shots, rng), shots=shots)

    p_values = np.array([CrossCheck.merge(honest() for _ in range(calls)).p_value for _ in range(runs)])
    for rate in FALSE_ALARM_RATE, 0.05, 0.3:
        assert (p_values < rate).sum() <= binom.ppf(0.99, runs, rate)
    assert p_values.min() < 0.3


def test_the_error_is_split_into_trotter_error_shot_noise_and_the_rest():
    problem = HoppingWalk(WALK.weights, np.zeros(2000, int))
    coarse = get_backend("aer", synthesis=Trotter(order=1, steps=1)).run(problem).check
    assert coarse.passed
    assert coarse.total_error == pytest.approx(coarse.trotter_error)
    assert coarse.trotter_error > 0.03
    sampled = get_backend("aer", synthesis=Trotter(tolerance=1e-5)).run(problem, shots=50, seed=0).check
    assert sampled.total_error == pytest.approx(sampled.shot_noise, rel=0.05)
    assert max(coarse.other_error, sampled.other_error) < 1e-12


@pytest.mark.parametrize("simulated", [[0, 0], [1e-17, 3e-17]])
def test_a_wrong_policy_fails_however_faint_its_outcomes(simulated):
    right = np.array([[3e-17, 1e-17]])
    check = CrossCheck.of(right, right, ideal=True, simulated=np.array([simulated]))
    honest = CrossCheck.of(right, right, ideal=True, simulated=right * (1 + 1e-7))
    assert (check.failed, honest.failed, CrossCheck.merge([honest, check, honest]).failed) == (True, False, True)
    assert "of a policy" in check.summary()


def test_the_errors_are_those_of_a_table_worked_by_hand():
    exact, predicted = np.array([[0.5, 0.5], [0.1, 0.3]]), np.array([[0.6, 0.4], [0.1, 0.3]])
    check = CrossCheck.of(exact, predicted, ideal=False, simulated=np.array([[0.6, 0.4], [0.3, 0.3]]))
    errors = check.trotter_error, check.other_error, check.total_error, check.policy_error, check.worst_trotter_error
    assert errors == pytest.approx((0.05, 0.1, 0.15, 0.175, 0.1))
    assert (check.deviation, check.relative_deviation) == pytest.approx((0.2, 0.5))


def test_a_nan_fails_the_whole_run():
    right = np.array([[0.5, 0.5]])
    checks = [CrossCheck.of(right, right, ideal=True, simulated=right * factor) for factor in (1, np.nan, 1)]
    assert CrossCheck.merge(checks).failed
