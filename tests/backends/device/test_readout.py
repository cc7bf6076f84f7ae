import functools

import numpy as np
import pytest

from amplearn.backends.device.results import Readings, correct, first_valid, post_select

FLIPS = np.array([[0.02, 0.10], [0.05, 0.01], [0.08, 0.12]])
CONFUSION = functools.reduce(np.kron, [[[1 - up, down], [up, 1 - down]] for up, down in FLIPS[::-1]])
TRUE = np.array([0.2, 0.3, 0.15, 0.05, 0.1, 0.1, 0.05, 0.05])
VALID = np.array([[1, 4, 2]])


def test_correction_undoes_the_confusion_matrix():
    read = (CONFUSION @ TRUE)[None]
    np.testing.assert_allclose(correct(Readings.dense(read), VALID, FLIPS[None], 3)[0], TRUE[VALID])


@pytest.mark.parametrize("shots", [6, 2000])
def test_single_shots_and_their_histogram_give_the_same(shots):
    drawn = np.random.default_rng(0).choice(8, (1, shots), p=CONFUSION @ TRUE)
    shares = np.bincount(drawn[0], minlength=8)[None] / shots
    readings = Readings.of_shots(drawn, 3)
    np.testing.assert_allclose(post_select(readings, VALID), shares[0, VALID])
    np.testing.assert_allclose(*(correct(r, VALID, FLIPS[None], 3) for r in (readings, Readings.dense(shares))))


def test_the_error_bars_match_the_spread_of_repeats():
    shares = np.random.default_rng(0).multinomial(2000, CONFUSION @ TRUE, 3000) / 2000
    outcomes, variance = correct(Readings.dense(shares), VALID.repeat(3000, 0), np.tile(FLIPS, (3000, 1, 1)), 3)
    spread = (outcomes / outcomes.sum(axis=1, keepdims=True)).std(axis=0)
    np.testing.assert_allclose(np.sqrt(variance.mean(axis=0) / 2000), spread, rtol=0.05)


def test_corrected_chances_are_never_negative():
    assert np.linalg.inv(CONFUSION)[3, 1] < 0
    outcomes, _ = correct(Readings.dense(np.eye(8)[[1]]), np.array([[1, 3]]), FLIPS[None], 2)
    np.testing.assert_allclose(outcomes, [[1, 0]], atol=1e-12)


def test_the_first_valid_shot():
    shots = np.array([[0, 7, 4, 1], [2, 1, 1, 1], [0, 3, 5, 6]])
    assert first_valid(shots, VALID.repeat(3, 0)).tolist() == [1, 2, -1]
