"""Made-up sessions, and the choice models as plain loops written from their equations."""

import math

import numpy as np
import pandas as pd


def session(seed, trials=60, subject="1"):
    """Sticky choices, with outcomes that repeat, outcomes that do not, and net outcomes of zero."""
    rng = np.random.default_rng(seed)
    decks = np.repeat(rng.integers(1, 5, trials), rng.integers(1, 4, trials))[:trials]
    losses = np.where(rng.random(trials) < 0.3, rng.integers(1, 300, trials), rng.choice([0, 0, 0, 50, 1250], trials))
    table = {"trial": np.arange(trials) + 1, "deck": decks, "gain": np.where(decks < 3, 100, 50), "loss": losses}
    return pd.DataFrame({"subject": subject} | table)


def _log_softmax(values, deck):
    top = max(values)
    return math.log(math.exp(values[deck] - top) / sum(math.exp(value - top) for value in values) + 1e-20)


def _rows(trials):
    return zip(trials["deck"] - 1, trials["gain"] / 100, trials["loss"] / 100, strict=True)


def orl(trials, reward_rate, punishment_rate, k, frequency_weight, persistence_weight):
    value, frequency, habit, total = [0.0] * 4, [0.0] * 4, [0.0] * 4, 0.0
    for deck, gain, loss in _rows(trials):
        drive = [value[j] + frequency_weight * frequency[j] + persistence_weight * habit[j] for j in range(4)]
        total += _log_softmax(drive, deck)
        x = gain - loss
        sign = (x > 0) - (x < 0)
        own, other = (reward_rate, punishment_rate) if x >= 0 else (punishment_rate, reward_rate)
        value[deck] += own * (x - value[deck])
        for j in range(4):
            frequency[j] += own * (sign - frequency[j]) if j == deck else other * (-sign / 3 - frequency[j])
        habit[deck] = 1
        habit = [strength / 3**k for strength in habit]
    return total


def vse(trials, theta, decay, rate, bonus, consistency):
    exploit, explore, total = [0.0] * 4, [bonus] * 4, 0.0
    for deck, gain, loss in _rows(trials):
        total += _log_softmax([(3**consistency - 1) * (exploit[j] + explore[j]) for j in range(4)], deck)
        exploit = [decay * value for value in exploit]
        exploit[deck] += gain**theta - loss**theta
        explore = [0 if j == deck else explore[j] + rate * (bonus - explore[j]) for j in range(4)]
    return total


def qsl(trials, eta, alpha, gain_weight, loss_weight, b1, b2):
    """With complex amplitudes and literal matrices."""
    z, total = np.full(4, 0.5, dtype=complex), 0.0
    for deck, gain, loss in _rows(trials):
        total += math.log(abs(z[deck]) ** 2 + 1e-20)
        x = gain - loss
        u = gain_weight * x**alpha if x >= 0 else -loss_weight * (-x) ** alpha
        psi1, psi2 = math.pi * (u * math.cos(math.pi * eta) + b1), math.pi * (u * math.sin(math.pi * eta) + b2)
        oracle = np.diag(np.where(np.arange(4) == deck, np.exp(1j * psi1), 1))
        z = ((1 - np.exp(1j * psi2)) * np.outer(z, z.conj()) - np.eye(4)) @ oracle @ z
        z /= np.linalg.norm(z)
    return total


def composed(name, trials, **p):
    """The twelve models named UTILITY-LEARNING-CHOICE."""
    family, learning, choice = name.split("-")
    value, habit, total = [0.0] * 4, [0.0] * 4, 0.0
    for completed, (deck, gain, loss) in enumerate(_rows(trials)):
        sharpness = 3 ** p["consistency"] - 1 if choice == "tic" else (completed / 10) ** p["consistency"]
        weight = p.get("weight", 1)
        total += _log_softmax([sharpness * (weight * value[j] + (1 - weight) * habit[j]) for j in range(4)], deck)
        x = gain - loss
        if family == "evl":
            u = (1 - p["loss_attention"]) * gain - p["loss_attention"] * loss
        else:
            u = x ** p["alpha"] if x >= 0 else -p["loss_weight"] * (-x) ** p["alpha"]
        if learning == "delta":
            value[deck] += p["rate"] * (u - value[deck])
        else:
            value = [p["rate"] * each for each in value]
            value[deck] += u
        if family == "vpp":
            habit = [p["persistence_decay"] * each for each in habit]
            habit[deck] += p["persistence_gain"] if x >= 0 else p["persistence_loss"]
    return total
