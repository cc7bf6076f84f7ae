"""Choice models stepped through trials in NumPy: trial-wise values of given choices, and free simulation."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from amplearn.agents.choice.catalogue import get_model
from amplearn.agents.choice.model import DECKS, PAYOFF_SCALE, Model, Names, Outcome
from amplearn.agents.choice.parts import Value
from amplearn.core.checks import Floats, Integers, Seed, count, generator, indices, reals
from amplearn.core.errors import InputError


class _Learners:
    """The state of a batch of learners, each with its own parameters."""

    def __init__(self, model: Model, parameters: Floats, shape: tuple[int, ...]) -> None:
        self._model, self._p, self._shape = model, model.named(parameters), shape
        self.state = {name: self._for_each_deck(value) for name, value in model.start(self._p).items()}

    def _for_each_deck(self, value: Value) -> Floats:
        if isinstance(value, list):
            value = np.stack([self._for_each_deck(entry)[..., 0] for entry in value], axis=-1)
        return np.broadcast_to(np.asarray(value, dtype=float), (*self._shape, DECKS))

    def probabilities(self, completed: int) -> Floats:
        return self._for_each_deck(self._model.choose(self._p, Names("state", self.state), float(completed)))

    def learn(self, decks: Integers, gains: Floats, losses: Floats) -> dict[str, Floats]:
        """Take in one trial, and return what the model reports of it: (...,), or (..., 4) if it differs by deck."""
        gains, losses = gains[..., None], losses[..., None]
        chosen = decks[..., None] == np.arange(DECKS)
        outcome = Outcome(chosen, gains / PAYOFF_SCALE, losses / PAYOFF_SCALE, (gains - losses) / PAYOFF_SCALE)
        reported = {}
        for name, value in self._model.learn(self._p, Names("state", dict(self.state)), outcome).items():
            spread = self._for_each_deck(value)
            if name in self.state:
                self.state[name] = spread
            else:
                reported[name] = spread if np.shape(value)[-1:] == (DECKS,) else spread[..., 0]
        return reported


def _batch_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(f"These shapes must broadcast together: {listed}.") from None


def trial_values(
    model: str | Model, parameters: Any, decks: ArrayLike, gains: ArrayLike, losses: ArrayLike
) -> dict[str, Floats]:
    """What a model computes on each of a person's trials.

    Parameters
    ----------
    model
        A model, or its name.
    parameters
        An array (..., k), or a mapping or table by name.
    decks
        The choices, 0 to 3, shape (..., trials).
    gains, losses
        In the task's money and 0 or more, shape (..., trials).

    Returns
    -------
    dict of numpy.ndarray
        Each is (..., trials), or (..., trials, 4) if it differs by deck. `p_chosen`, `entropy` (nats),
        `probabilities` and the model's state are from before the choice. The rest, such as `utility`, is what the
        outcome then caused.

    Examples
    --------
    >>> trial_values("qsl", [0.1, 0.5, 0.05, 0.15, 0, 0.5], [2, 2], [50, 50], [0, 0])["p_chosen"].round(3)
    array([0.25 , 0.291])
    """
    model = get_model(model)
    values = model.array(parameters)
    session = indices("decks", decks, DECKS), reals("gains", gains, minimum=0), reals("losses", losses, minimum=0)
    full = _batch_shape(decks=session[0].shape, gains=session[1].shape, losses=session[2].shape)
    trials = count("The number of trials", full[-1] if full else 0)
    shape = _batch_shape(parameters=values.shape[:-1], sessions=full[:-1])
    taken = np.broadcast_to(session[0], (*shape, trials))
    won, lost = (np.broadcast_to(array, taken.shape) for array in session[1:])

    learners = _Learners(model, values, shape)
    history = defaultdict(list)
    for trial in range(trials):
        before = {"probabilities": learners.probabilities(trial), **learners.state}
        caused = learners.learn(taken[..., trial], won[..., trial], lost[..., trial])
        for name, value in (before | caused).items():
            history[name].append(value)
    series = {name: np.stack(steps, axis=len(shape)) for name, steps in history.items()}
    p = series["probabilities"]
    entropy = 0.0 - np.sum(p * np.log(np.where(p > 0, p, 1)), axis=-1)
    return {"p_chosen": np.take_along_axis(p, taken[..., None], axis=-1)[..., 0], "entropy": entropy, **series}


def simulate(
    model: str | Model, parameters: Any, gains: ArrayLike, losses: ArrayLike, *, trials: int, seed: Seed = None
) -> tuple[Integers, Floats, Floats]:
    """Let a model play the task.

    Parameters
    ----------
    model
        A model, or its name.
    parameters
        An array (..., k), or a mapping or table by name.
    gains, losses
        Shape (..., 4, cards): entry [deck, m] is the m-th card taken from that deck. A deck with no card left cannot
        be chosen.
    trials
        The length of each session.
    seed
        A seed or a generator.

    Returns
    -------
    decks, gains, losses : numpy.ndarray
        What each learner chose (0 to 3) and met, shape (..., trials).
    """
    model = get_model(model)
    values = model.array(parameters)
    payoffs = reals("gains", gains, minimum=0), reals("losses", losses, minimum=0)
    full = _batch_shape(gains=payoffs[0].shape, losses=payoffs[1].shape)
    if full[-2:-1] != (DECKS,):
        raise InputError(f"The payoffs have shape {full}, but must be (..., {DECKS}, cards).")
    cards = full[-1]
    if count("trials", trials) > DECKS * cards:
        raise InputError(f"{trials} trials need more than the {DECKS * cards} cards given. Deal more cards.")
    shape = _batch_shape(parameters=values.shape[:-1], payoffs=full[:-2])
    gain_cards, loss_cards = (np.broadcast_to(array, (*shape, DECKS, cards)) for array in payoffs)

    rng, learners, who = generator(seed), _Learners(model, values, shape), np.indices(shape, sparse=True)
    drawn = np.zeros((*shape, DECKS), dtype=np.int64)
    history = []
    for trial in range(trials):
        probabilities = learners.probabilities(trial)
        if not (probabilities >= 0).all():
            raise InputError(f"{model.name} gives no probabilities at these parameters. Keep them within its bounds.")
        # The tiny term spreads the choice evenly when the model wants only decks that are empty.
        cumulative = np.cumsum(np.where(drawn < cards, probabilities + 1e-300, 0), axis=-1)
        deck = np.asarray(np.argmax(cumulative > rng.random((*shape, 1)) * cumulative[..., -1:], axis=-1))
        card = (*who, deck, drawn[(*who, deck)])
        history.append((deck, np.asarray(gain_cards[card]), np.asarray(loss_cards[card])))
        learners.learn(*history[-1])
        drawn[(*who, deck)] += 1
    decks, won, lost = (np.stack(series, axis=-1) for series in zip(*history, strict=True))
    return decks, won, lost
