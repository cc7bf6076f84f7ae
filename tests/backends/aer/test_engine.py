"""Everything that amplearn assumes of Aer's private interface. A new Aer that breaks one of these needs engine.py."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qiskit.quantum_info import Operator, Statevector, random_unitary

from amplearn.backends.aer.engine import evolve, evolve_chains

FLIP = np.array([[0, 1], [1, 0j]])


def applied(state, gates):
    return reduce(lambda s, gate: s.evolve(Operator(gate[1]), gate[0]), gates, Statevector(state)).data


def vector(state):
    """A matrix product state written out, with qubit 0 as the lowest bit."""
    return reduce(lambda left, tensor: (left @ tensor).reshape(-1, tensor.shape[2]), state.tensors(), np.ones((1, 1)))[
        :, 0
    ]


def test_each_row_takes_its_own_matrices_unitary_or_not_and_the_input_is_kept():
    rng = np.random.default_rng(0)

    def draw(*shape):
        return rng.normal(size=(*shape, 2)) @ [1, 1j]

    states = draw(4, 32)
    before = states.copy()
    gates = [([2], draw(4, 2, 2)), ([3, 0], draw(4, 4).T), ([4, 1], draw(4, 4, 4)), ([0, 4, 1, 3], draw(4, 16, 16))]
    expected = [
        applied(state, [(qubits, matrix if matrix.ndim == 2 else matrix[row]) for qubits, matrix in gates])
        for row, state in enumerate(states)
    ]
    assert_allclose(evolve(states, gates), expected, rtol=1e-12)
    assert_allclose(states, before, rtol=0)


def test_a_chain_is_saved_in_the_order_of_its_qubits_and_only_wider_gates_rescale_it():
    unitary = [([1], FLIP), *((q, random_unitary(2 ** len(q), seed=len(q)).data) for q in ([4, 1], [0, 3, 1, 2]))]
    lossy = [([3], np.diag([1, 0.5 + 0j]))]
    ((first, second, third),) = evolve_chains(5, [[unitary, lossy, unitary]])
    start = np.eye(32)[0]
    assert_allclose(vector(first), applied(start, unitary), atol=1e-9)
    assert_allclose(vector(second), applied(start, unitary + lossy), atol=1e-9)
    found, expected = vector(third), applied(start, unitary + lossy + unitary)
    assert_allclose(found / np.linalg.norm(found), expected / np.linalg.norm(expected), atol=1e-9)


def test_an_interrupted_run_leaves_nothing_behind_and_earlier_results_stay():
    def interrupted():
        yield [0], FLIP
        raise KeyboardInterrupt

    start = np.eye(4, dtype=complex)[:1]
    earlier = evolve(start, [([1], FLIP)])
    with pytest.raises(KeyboardInterrupt):
        evolve(start, interrupted())
    assert_allclose(evolve(start, []), start)
    assert_allclose(earlier, [[0, 0, 1, 0]])
