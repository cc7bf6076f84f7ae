"""The built-in choice models, and all models by name.

They are qsl and qspp (Li et al. 2020), twelve made of a utility, a learning rule and a choice rule, orl, vse and the
baseline.
"""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter

import numpy as np

from amplearn.agents.choice import parts
from amplearn.agents.choice.model import DECKS, Model, Named, Outcome, Parameter
from amplearn.agents.choice.parts import Value
from amplearn.core.errors import InputError, look_up
from amplearn.core.user_code import run_file

_GROVER = (
    Parameter("eta", -1, 1, period=2, meaning="how an outcome is shared between the two angles of learning"),
    Parameter("alpha", 0, 1, meaning="sensitivity to the size of outcomes"),
    Parameter("gain_weight", 0, 2, meaning="the weight of gains"),
    Parameter("loss_weight", 0, 1, meaning="the weight of losses"),
    Parameter("b1", 0, 1, period=2, meaning="the first angle after a neutral outcome"),
    Parameter("b2", 0, 2, period=2, meaning="the second angle after a neutral outcome"),
)
_QUANTUM_PERSISTENCE = (
    Parameter("persistence_decay", 0, 1, meaning="how long the urge to repeat a choice lasts"),
    Parameter("persistence_gain", -5, 5, narrow=(-2, 2), meaning="the urge to repeat a choice after a gain"),
    Parameter("persistence_loss", -5, 5, narrow=(-2, 2), meaning="the urge to repeat a choice after a loss"),
    Parameter("weight", 0, 1, meaning="reliance on learning rather than on repeating"),
)


def _symmetries(p: Named) -> list[dict[str, Value]]:
    """Predictions stay the same when both angles change sign, and when the two are exchanged."""
    return [
        {"eta": p.eta + 1, "b1": -p.b1, "b2": -p.b2},
        {"eta": 0.5 - p.eta, "b1": p.b2, "b2": p.b1},
        {"eta": 1.5 - p.eta, "b1": -p.b2, "b2": -p.b1},
    ]


def _qsl_start(p: Named) -> dict[str, Value]:
    return {"grover": 1 / DECKS}


def _qsl_choose(p: Named, state: Named, completed: Value) -> Value:
    return state.grover


def _qsl_learn(p: Named, state: Named, outcome: Outcome) -> dict[str, Value]:
    utility = parts.power_utility(outcome.net, p.alpha, p.gain_weight, p.loss_weight)
    psi1, psi2 = parts.grover_angles(utility, p.eta, p.b1, p.b2)
    grover = parts.grover_update(state.grover, outcome.chosen, psi1, psi2)
    return {"grover": grover, "utility": utility, "psi1": psi1, "psi2": psi2}


def _qspp_start(p: Named) -> dict[str, Value]:
    return _qsl_start(p) | {"persistence": 0}


def _qspp_choose(p: Named, state: Named, completed: Value) -> Value:
    return parts.mix_persistence(state.grover, state.persistence, p.weight)


def _qspp_learn(p: Named, state: Named, outcome: Outcome) -> dict[str, Value]:
    persistence = parts.quantum_persistence(
        state.persistence, outcome.chosen, outcome.net, p.persistence_decay, p.persistence_gain, p.persistence_loss
    )
    return _qsl_learn(p, state, outcome) | {"persistence": persistence}


QSL = Model("qsl", _GROVER, start=_qsl_start, choose=_qsl_choose, learn=_qsl_learn, symmetries=_symmetries, rugged=True)
QSPP = Model(
    "qspp",
    _GROVER + _QUANTUM_PERSISTENCE,
    start=_qspp_start,
    choose=_qspp_choose,
    learn=_qspp_learn,
    symmetries=_symmetries,
    rugged=True,
)


_CONSISTENCY = Parameter("consistency", 0, 5, narrow=(0, 2), meaning="how strictly choices follow values")


def _signed(name: str, meaning: str) -> Parameter:
    return Parameter(name, -10, 10, narrow=(-5, 5), meaning=meaning)


_EVL = (Parameter("loss_attention", 0, 1, meaning="attention to losses rather than gains"), _CONSISTENCY)
_PVL = (
    Parameter("alpha", 0, 2, narrow=(0, 1), meaning="sensitivity to the size of outcomes"),
    _CONSISTENCY,
    Parameter("loss_weight", 0, 10, narrow=(0, 5), meaning="the weight of losses"),
)
_PERSISTENCE = (
    Parameter("persistence_decay", 0, 1, meaning="how long the urge to repeat a choice lasts"),
    _signed("persistence_gain", "the urge to repeat a choice after a gain"),
    _signed("persistence_loss", "the urge to repeat a choice after a loss"),
    Parameter("weight", 0, 1, meaning="reliance on learning rather than on repeating"),
)


def _expectancy(p: Named, outcome: Outcome) -> Value:
    return (1 - p.loss_attention) * outcome.gain - p.loss_attention * outcome.loss


def _prospect(p: Named, outcome: Outcome) -> Value:
    return parts.power_utility(outcome.net, p.alpha, 1, p.loss_weight)


def _trial_independent(p: Named, completed: Value) -> Value:
    return parts.sharpness(p.consistency)


def _trial_dependent(p: Named, completed: Value) -> Value:
    return np.power(completed / 10, p.consistency)


_Part = Callable[..., Value]


def _start(p: Named, *, persistent: bool) -> dict[str, Value]:
    return {"value": 0, "persistence": 0} if persistent else {"value": 0}


def _choose(p: Named, state: Named, completed: Value, *, sharpness: _Part, persistent: bool) -> Value:
    values = p.weight * state.value + (1 - p.weight) * state.persistence if persistent else state.value
    return parts.softmax(sharpness(p, completed) * values)


def _learn(
    p: Named, state: Named, outcome: Outcome, *, utility: _Part, rule: _Part, persistent: bool
) -> dict[str, Value]:
    felt = utility(p, outcome)
    changes: dict[str, Value] = {
        "utility": felt,
        "prediction_error": felt - parts.of_chosen(state.value, outcome.chosen),
        "value": rule(state.value, outcome.chosen, felt, p.rate),
    }
    if persistent:
        push = np.where(outcome.net >= 0, p.persistence_gain, p.persistence_loss)
        changes["persistence"] = parts.decay_rule(state.persistence, outcome.chosen, push, p.persistence_decay)
    return changes


COMPOSED = [
    Model(
        f"{family}-{rule_name}-{choice_name}",
        [Parameter("rate", 0, 1, meaning=rate), *parameters, *(_PERSISTENCE if persistent else ())],
        start=partial(_start, persistent=persistent),
        choose=partial(_choose, sharpness=sharpness, persistent=persistent),
        learn=partial(_learn, utility=utility, rule=rule, persistent=persistent),
    )
    for family, parameters, utility, persistent in [
        ("evl", _EVL, _expectancy, False),
        ("pvl", _PVL, _prospect, False),
        ("vpp", _PVL, _prospect, True),
    ]
    for rule_name, rule, rate in [
        ("delta", parts.delta_rule, "how fast a deck's value follows its outcomes"),
        ("decay", parts.decay_rule, "how much of each deck's value is remembered on the next trial"),
    ]
    for choice_name, sharpness in [("tic", _trial_independent), ("tdc", _trial_dependent)]
]


def _orl_start(p: Named) -> dict[str, Value]:
    return {"value": 0, "frequency": 0, "persistence": 0}


def _orl_choose(p: Named, state: Named, completed: Value) -> Value:
    return parts.softmax(state.value + p.frequency_weight * state.frequency + p.persistence_weight * state.persistence)


def _orl_learn(p: Named, state: Named, outcome: Outcome) -> dict[str, Value]:
    chosen, won, sign = outcome.chosen, outcome.net >= 0, np.sign(outcome.net)
    own_rate = np.where(won, p.reward_rate, p.punishment_rate)
    rate = np.where(chosen, own_rate, np.where(won, p.punishment_rate, p.reward_rate))
    return {
        "value": parts.delta_rule(state.value, chosen, outcome.net, own_rate),
        "frequency": state.frequency + rate * (np.where(chosen, sign, -sign / (DECKS - 1)) - state.frequency),
        "persistence": np.where(chosen, 1, state.persistence) * np.power(3.0, -p.K),
        "utility": outcome.net,
        "prediction_error": outcome.net - parts.of_chosen(state.value, chosen),
    }


ORL = Model(
    "orl",
    [
        Parameter("reward_rate", 0, 1, meaning="how fast gains are learnt from"),
        Parameter("punishment_rate", 0, 1, meaning="how fast losses are learnt from"),
        Parameter("K", 0, 5, meaning="how fast the urge to repeat a choice fades"),
        _signed("frequency_weight", "preference for decks that win often"),
        _signed("persistence_weight", "the urge to repeat rather than switch"),
    ],
    start=_orl_start,
    choose=_orl_choose,
    learn=_orl_learn,
)


def _vse_start(p: Named) -> dict[str, Value]:
    return {"exploitation": 0, "exploration": p.bonus}


def _vse_choose(p: Named, state: Named, completed: Value) -> Value:
    return parts.softmax(parts.sharpness(p.consistency) * (state.exploitation + state.exploration))


def _vse_learn(p: Named, state: Named, outcome: Outcome) -> dict[str, Value]:
    utility = np.power(outcome.gain, p.theta) - np.power(outcome.loss, p.theta)
    return {
        "exploitation": parts.decay_rule(state.exploitation, outcome.chosen, utility, p.decay),
        "exploration": np.where(outcome.chosen, 0, state.exploration + p.rate * (p.bonus - state.exploration)),
        "utility": utility,
    }


VSE = Model(
    "vse",
    [
        Parameter("theta", 0, 1, meaning="sensitivity to the size of outcomes"),
        Parameter("decay", 0, 1, meaning="how much of each deck's value is remembered on the next trial"),
        Parameter("rate", 0, 1, meaning="how fast the urge to try a deck returns"),
        _signed("bonus", "the urge to try decks not taken lately"),
        _CONSISTENCY,
    ],
    start=_vse_start,
    choose=_vse_choose,
    learn=_vse_learn,
)


def _baseline_start(p: Named) -> dict[str, Value]:
    not_a = 1 - p.share_a
    c_or_d = not_a * (1 - p.share_b)
    return {"frequency": [p.share_a, not_a * p.share_b, c_or_d * p.share_c, c_or_d * (1 - p.share_c)]}


def _baseline_choose(p: Named, state: Named, completed: Value) -> Value:
    return state.frequency


def _baseline_learn(p: Named, state: Named, outcome: Outcome) -> dict[str, Value]:
    return {}


# Each share is of what the earlier decks left. These three Beta priors make the frequencies Dirichlet(1).
BASELINE = Model(
    "baseline",
    [
        Parameter("share_a", 0, 1, shape=(1, 3), meaning="the share of deck A"),
        Parameter("share_b", 0, 1, shape=(1, 2), meaning="the share of B among B, C and D"),
        Parameter("share_c", 0, 1, meaning="the share of C among C and D"),
    ],
    start=_baseline_start,
    choose=_baseline_choose,
    learn=_baseline_learn,
)


_BUILT_IN = {model.name: model for model in [QSL, QSPP, *COMPOSED, ORL, VSE, BASELINE]}
_MODELS = dict(_BUILT_IN)


def model_names() -> list[str]:
    """The names of the built-in models, then of the registered ones."""
    return list(_MODELS)


def register_model(model: Model) -> Model:
    """Let a model be given by its name from now on.

    Parameters
    ----------
    model
        Its name must not be that of a built-in one.

    Returns
    -------
    Model
        The same model.
    """
    if model.name in _BUILT_IN:
        raise InputError(f'"{model.name}" is the name of a built-in model. Give yours another.')
    _MODELS[model.name] = model
    return model


def get_model(model: str | Model) -> Model:
    """Look up a model.

    Parameters
    ----------
    model
        A name, a model, or "my_models.py:sticky", which runs that file and registers the model in that variable.

    Returns
    -------
    Model

    Examples
    --------
    >>> get_model("evl-delta-tic").with_fixed(rate=0.1)
    Model(evl-delta-tic: rate [0.1, 0.1], loss_attention [0, 1], consistency [0, 5])
    """
    if isinstance(model, Model):
        return model
    path, _, variable = str(model).rpartition(":")
    if not path.endswith(".py"):
        return look_up("model", str(model), _MODELS)
    defined = {name: value for name, value in run_file(path, "a model").items() if isinstance(value, Model)}
    return register_model(look_up(f"model variable in {path}", variable, defined))


def get_models(models: str | Model | Iterable[str | Model] | None) -> list[Model]:
    """Look up several models, whose names must differ.

    Parameters
    ----------
    models
        One or several of what `get_model` takes. None means all that have a name.

    Returns
    -------
    list of Model
    """
    given = [models] if isinstance(models, str | Model) else _MODELS if models is None else models
    found = [get_model(model) for model in given]
    names = [model.name for model in found]
    if not found:
        raise InputError(f"No model was given. Choose from: {', '.join(_MODELS)}.")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'"{repeated[0]}" is given twice. Name a variant with dataclasses.replace(model, name=...).')
    return found


def is_built_in(model: Model) -> bool:
    """Whether `model` is one of amplearn's own, perhaps under other priors."""
    own = _BUILT_IN.get(model.name)
    definition = attrgetter("names", "start", "choose", "learn")
    return own is not None and definition(own) == definition(model)
