"""Choice models by name."""

import runpy
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from amplearn.agents.choice.classical import BASELINE, COMPOSED, ORL, VSE
from amplearn.agents.choice.model import Model
from amplearn.agents.choice.quantum import QSL, QSPP
from amplearn.core.errors import InputError, look_up

_BUILT_IN = {model.name: model for model in [QSL, QSPP, *COMPOSED, ORL, VSE, BASELINE]}
_MODELS = dict(_BUILT_IN)


def model_names() -> list[str]:
    """The names of the built-in models, then of the registered ones."""
    return list(_MODELS)


def register_model(model: Model) -> Model:
    """Let `model` be given by its name from now on, and return it."""
    if model.name in _BUILT_IN:
        raise InputError(f'"{model.name}" is the name of a built-in model. Give yours another.')
    _MODELS[model.name] = model
    return model


def get_model(model: str | Model) -> Model:
    """The model of that name. "my_models.py:sticky" runs that file, and registers the model in its variable `sticky`.

    >>> get_model("evl-delta-tic").with_fixed(rate=0.1)
    Model(evl-delta-tic: rate [0.1, 0.1], loss_attention [0, 1], consistency [0, 5])
    """
    if isinstance(model, Model):
        return model
    path, _, variable = str(model).rpartition(":")
    if not path.endswith(".py"):
        return look_up("model", str(model), _MODELS)
    if not Path(path).is_file():
        raise InputError(f"There is no file {path} to take a model from.")
    defined = {name: value for name, value in runpy.run_path(path).items() if isinstance(value, Model)}
    return register_model(look_up(f"model variable in {path}", variable, defined))


def get_models(models: str | Model | Iterable[str | Model] | None) -> list[Model]:
    """One or several models, with distinct names. None means all that have a name."""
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
