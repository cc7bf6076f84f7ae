import dataclasses
import math

import numpy as np
import pytest
from scipy import special

from amplearn.agents.choice import Model, Parameter, get_model, model_names, trial_values
from amplearn.agents.choice.parts import of_chosen, softmax, total
from amplearn.core.errors import InputError
from amplearn.fitting import log_likelihood
from amplearn.fitting.compiler.program import trace
from tests.agents.choice.loops import session

ROWS = session(0)


def model_that_learns(rule, **changes):
    model = Model(
        "mine",
        [Parameter("a", 0, 1), Parameter("b", -2, 2)],
        start=lambda p: {"value": [p.a, 0, 1, -p.b]},
        choose=lambda p, state, completed: softmax(state.value),
        learn=lambda p, state, outcome: {"value": rule(p, state.value, outcome)},
    )
    return dataclasses.replace(model, **changes)


def in_numpy(model, draws):
    chances = trial_values(model, draws, ROWS["deck"] - 1, ROWS["gain"], ROWS["loss"])["p_chosen"]
    return np.log(chances + 1e-20).sum(axis=1)


def everything(p, v, o):
    over_decks = {"axis": -1, "keepdims": True}
    wins = ((o.net > 0) & (v <= p.a)) | ~(o.loss != 0)
    smooth = np.tanh(v) * p.a + special.expit(p.b * o.net) - np.log1p(v**2) + np.expm1(-abs(v)) + np.sin(v) / 4
    rough = np.clip(np.sign(v - 0.123) * np.sqrt(o.gain), -0.6, 0.8) + np.where(wins, np.cos(p.b), np.square(p.a))
    spread = np.max(v, **over_decks) - np.min(v, **over_decks) + np.mean(v, **over_decks) + of_chosen(v, o.chosen)
    return (
        0.2 * smooth + o.chosen * rough + 0.05 * spread * (2 + o.loss) ** -2 + 0.1 * (1 + abs(v)) ** p.a / total(2**v)
    )


def test_every_operation_compiles_to_what_numpy_gives():
    model = model_that_learns(everything)
    draws = model.draw(40, seed=0)
    np.testing.assert_allclose(log_likelihood(model, ROWS, draws), in_numpy(model, draws), rtol=1e-10)


def test_a_model_with_no_state():
    model = model_that_learns(None, start=lambda p: {}, choose=lambda *_: 0.25, learn=lambda *_: {})
    np.testing.assert_allclose(log_likelihood(model, ROWS, [0, 0]), -len(ROWS) * math.log(4))


def test_editing_a_model_changes_its_result():
    settings = {}
    model = model_that_learns(lambda p, v, o: settings["decay"] * v + o.chosen * (o.net > settings["threshold"]))
    draws, seen = model.draw(3, seed=0), set()
    for settings["decay"], settings["threshold"] in [(0.5, 0), (0.6, 0), (0.6, 0.7)]:
        np.testing.assert_allclose(log_likelihood(model, ROWS, draws), in_numpy(model, draws))
        seen.add(in_numpy(model, draws)[0])
    assert len(seen) == 3


def test_what_a_model_needs_and_where_it_can_jump_are_read_off_its_definition():
    programs = {name: trace(get_model(name)) for name in model_names()[:17]}
    assert {name[:3] for name, program in programs.items() if program.needs_gain_and_loss} == {"evl", "vse"}
    exponents = {(name[:3], get_model(name).names[j]) for name in programs for j in programs[name].exponents}
    assert exponents == {("qsl", "alpha"), ("qsp", "alpha"), ("pvl", "alpha"), ("vpp", "alpha"), ("vse", "theta")}


def in_place(p, v, o):
    v += o.net
    return v


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda p, v, o: v if o.net > 0 else -v, "np.where"),
        (lambda p, v, o: v * math.exp(p.a), "math module"),
        (lambda p, v, o: v[0], "of_chosen"),
        (lambda p, v, o: np.arctan(v), "np.arctan"),
        (lambda p, v, o: np.sort(v), "np.sort"),
        (lambda p, v, o: np.sum(v), "keepdims=True"),
        (lambda p, v, o: v.sum(), r"\.sum"),
        (lambda p, v, o: v + np.arange(4), "list of four"),
        (lambda p, v, o: v * p.c, "Choose from: a, b"),
        (in_place, "in place"),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_the_way_out(rule, message):
    with pytest.raises(InputError, match=message):
        log_likelihood(model_that_learns(rule), ROWS, [0, 0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"choose": lambda p, state, completed: np.exp(state.value)}, "sum to 1"),
        ({"start": lambda p: {"value": [0, 1]}}, "list of four"),
        ({"learn": lambda p, state, outcome: state.value}, "dict"),
    ],
)
def test_functions_that_return_the_wrong_thing_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        log_likelihood(model_that_learns(lambda p, v, o: v, **changes), ROWS, [0, 0])
