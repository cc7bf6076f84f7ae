"""The parts that choice models and agents are made of.

The last axis of an array runs over actions, of which there may be any number. A number that belongs to a learner
is a scalar or has shape (..., 1). `chosen` is true for the action that was taken. The likelihood engine compiles
these same functions, so they branch with `np.where` and never with `if`.
"""

from functools import singledispatch
from typing import Any, TypeAlias

import numpy as np

# A number, an array, or the tracer that the likelihood engine puts in its place.
Value: TypeAlias = Any


def total(values: Value) -> Value:
    """The sum over actions.

    Parameters
    ----------
    values
        One entry for each action, shape (..., actions).

    Returns
    -------
    numpy.ndarray
        Shape (..., 1).
    """
    return np.sum(values, axis=-1, keepdims=True)


def of_chosen(values: Value, chosen: Value) -> Value:
    """The chosen action's entry.

    Parameters
    ----------
    values
        One entry for each action, shape (..., actions).
    chosen
        True for the action that was taken, shape (..., actions).

    Returns
    -------
    numpy.ndarray
        Shape (..., 1).
    """
    return total(np.where(chosen, values, 0))


@singledispatch
def softmax(values: Value) -> Value:
    """P_j = exp(v_j) / sum_i exp(v_i).

    Parameters
    ----------
    values
        One entry for each action, shape (..., actions).

    Returns
    -------
    numpy.ndarray
        Probabilities, shape (..., actions).
    """
    weights = np.exp(values - np.max(values, axis=-1, keepdims=True))
    return weights / total(weights)


def sharpness(consistency: Value) -> Value:
    """3^c - 1: the inverse temperature of a choice rule that does not change with time.

    Parameters
    ----------
    consistency
        c, shape (..., 1).

    Returns
    -------
    numpy.ndarray
        Shape (..., 1).
    """
    return np.power(3.0, consistency) - 1


def power_utility(net: Value, alpha: Value, gain_weight: Value, loss_weight: Value) -> Value:
    """u = gain_weight x^alpha for x >= 0, else -loss_weight |x|^alpha, with 0^0 = 1.

    Parameters
    ----------
    net, alpha, gain_weight, loss_weight
        The net outcome x and the parameters, each (..., 1).

    Returns
    -------
    numpy.ndarray
        u, shape (..., 1).

    Examples
    --------
    >>> power_utility(np.array([4.0, 0.0, -4.0]), 0.5, 1, 3)
    array([ 2.,  0., -6.])
    """
    return np.where(net >= 0, gain_weight, -loss_weight) * np.power(np.abs(net), alpha)


def delta_rule(values: Value, chosen: Value, utility: Value, rate: Value) -> Value:
    """V_a += rate (u - V_a).

    Parameters
    ----------
    values
        One entry for each action, shape (..., actions).
    chosen
        True for the action that was taken, shape (..., actions).
    utility, rate
        Each (..., 1).

    Returns
    -------
    numpy.ndarray
        The new values, shape (..., actions).
    """
    return np.where(chosen, values + rate * (utility - values), values)


def decay_rule(values: Value, chosen: Value, utility: Value, rate: Value) -> Value:
    """V <- rate V, then V_a += u.

    Parameters
    ----------
    values
        One entry for each action, shape (..., actions).
    chosen
        True for the action that was taken, shape (..., actions).
    utility, rate
        Each (..., 1).

    Returns
    -------
    numpy.ndarray
        The new values, shape (..., actions).
    """
    return rate * values + np.where(chosen, utility, 0)


def grover_angles(utility: Value, eta: Value, b1: Value, b2: Value) -> tuple[Value, Value]:
    """psi1 = pi (u cos(pi eta) + b1) and psi2 = pi (u sin(pi eta) + b2).

    Parameters
    ----------
    utility, eta, b1, b2
        Each (..., 1).

    Returns
    -------
    psi1, psi2 : numpy.ndarray
        In radians, shape (..., 1).
    """
    return np.pi * (utility * np.cos(np.pi * eta) + b1), np.pi * (utility * np.sin(np.pi * eta) + b2)


def grover_update(probabilities: Value, chosen: Value, psi1: Value, psi2: Value) -> Value:
    """The probabilities after one phase oracle and one diffusion.

    With k = 4 sin(psi1/2) sin(psi2/2), s = (psi1 + psi2)/2 and d = (psi1 - psi2)/2, the chosen p_a is multiplied by
    (cos s + k (1 - p_a))^2 + sin^2 s, and the others by (cos d - k p_a)^2 + sin^2 d.

    Parameters
    ----------
    probabilities
        Shape (..., actions).
    chosen
        True for the action that was taken, shape (..., actions).
    psi1, psi2
        The angles in radians, shape (..., 1).

    Returns
    -------
    numpy.ndarray
        Shape (..., actions).

    Examples
    --------
    >>> grover_update(np.array([0.1, 0.2, 0.3, 0.4]), np.arange(4) == 1, 0.7, 1.1)
    array([0.07395095, 0.40839239, 0.22185285, 0.2958038 ])
    """
    sin1, cos1, sin2, cos2 = np.sin(psi1 / 2), np.cos(psi1 / 2), np.sin(psi2 / 2), np.cos(psi2 / 2)
    k = 4 * sin1 * sin2
    own, rest = of_chosen(probabilities, chosen), total(np.where(chosen, 0, probabilities))
    # Expanded, these sums of squares lose digits to cancellation. Without renormalising, the norm drifts away.
    own_factor = (cos1 * cos2 - sin1 * sin2 + k * rest) ** 2 + (sin1 * cos2 + cos1 * sin2) ** 2
    rest_factor = (cos1 * cos2 + sin1 * sin2 - k * own) ** 2 + (sin1 * cos2 - cos1 * sin2) ** 2
    scale = 1 / (own * own_factor + rest * rest_factor)
    return probabilities * (np.where(chosen, own_factor, rest_factor) * scale)


def quantum_persistence(strengths: Value, chosen: Value, net: Value, decay: Value, gain: Value, loss: Value) -> Value:
    """S <- decay S, then S_a += sign(e) (3^|e| - 1), where e is `gain` for x >= 0 and `loss` otherwise.

    Parameters
    ----------
    strengths
        S, shape (..., actions).
    chosen
        True for the action that was taken, shape (..., actions).
    net, decay, gain, loss
        The net outcome x and the parameters, each (..., 1).

    Returns
    -------
    numpy.ndarray
        The new S, shape (..., actions).
    """
    after_gain, after_loss = (np.sign(push) * sharpness(np.abs(push)) for push in (gain, loss))
    return decay_rule(strengths, chosen, np.where(net >= 0, after_gain, after_loss), decay)


def mix_persistence(probabilities: Value, strengths: Value, weight: Value) -> Value:
    """P = weight p + (1 - weight) softmax(S).

    Parameters
    ----------
    probabilities, strengths
        p and S, shape (..., actions).
    weight
        Shape (..., 1).

    Returns
    -------
    numpy.ndarray
        P, shape (..., actions).
    """
    return weight * probabilities + (1 - weight) * softmax(strengths)
