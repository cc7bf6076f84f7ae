"""Agents and tasks by name, and the way from a flat set of options to both."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from amplearn.agents.base import Agent, Random
from amplearn.agents.delta import Delta
from amplearn.agents.grover import Grover, PersistentGrover
from amplearn.agents.projective.classical import Classical, Reflecting
from amplearn.agents.projective.walks import Controlled, Hopping
from amplearn.agents.tasks.bandit import Bandit
from amplearn.agents.tasks.base import Task
from amplearn.agents.tasks.grid import Grid
from amplearn.agents.tasks.gym import GymTask
from amplearn.agents.tasks.invasion import Invasion
from amplearn.agents.tasks.iowa import Iowa
from amplearn.core.checks import option_names, option_values
from amplearn.core.errors import InputError, look_up
from amplearn.core.user_code import run_file

AGENTS: dict[str, type[Agent]] = {
    "grover": Grover,
    "qspp": PersistentGrover,
    "delta": Delta,
    "classical": Classical,
    "hopping": Hopping,
    "controlled": Controlled,
    "reflecting": Reflecting,
    "random": Random,
}
TASKS: dict[str, type[Task]] = {"iowa": Iowa, "bandit": Bandit, "invasion": Invasion, "grid": Grid, "gym:ID": GymTask}

_Part = TypeVar("_Part", Agent, Task)


def _from_file(path: str, name: str, base: type[_Part]) -> type[_Part]:
    found = run_file(path, name).items()
    classes = {key: value for key, value in found if isinstance(value, type) and issubclass(value, base)}
    return look_up(f"{base.__name__} in {path}:", name, {k: v for k, v in classes.items() if not inspect.isabstract(v)})


def _class_and_options(given: str | _Part, base: Any, known: Mapping[str, type[_Part]]) -> tuple[type[_Part], Any]:
    kind = base.__name__.lower()
    if isinstance(given, base):
        return type(given), option_values(given)
    if not isinstance(given, str):
        raise InputError(f"The {kind} must be a name or an instance of {base.__name__}, but is {given!r}.")
    if given.startswith("gym:"):
        return look_up(kind, "gym:ID", known), {"env": given.removeprefix("gym:")}
    path, _, name = given.rpartition(":")
    return _from_file(path, name, base) if path.endswith(".py") else look_up(kind, given, known), {}


def name_of(given: str | Agent | Task) -> str:
    """The name under which an agent or a task is registered, or else that of its class."""
    if isinstance(given, str):
        return given
    if isinstance(given, GymTask) and isinstance(given.env, str):
        return f"gym:{given.env}"
    names = (name for name, kind in (AGENTS | TASKS).items() if kind is type(given) is not GymTask)
    return next(names, type(given).__name__)


def options_of(agent: str | Agent, task: str | Task) -> list[str]:
    """The names of all options that the pair takes."""
    parts = _class_and_options(agent, Agent, AGENTS), _class_and_options(task, Task, TASKS)
    return [name for kind, _ in parts for name in option_names(kind)]


def configure(agent: str | Agent, task: str | Task, **options: Any) -> tuple[Agent, Task]:
    """A fresh agent and a fresh task, from names or instances. Each option goes to the one that has it.

    The name "my_file.py:Thing" runs that file, and takes its class `Thing`.

    >>> agent, task = configure("hopping", "invasion", damping=0.1, size=4)
    >>> agent.damping, task.size
    (0.1, 4)
    """
    agent_class, agent_options = _class_and_options(agent, Agent, AGENTS)
    task_class, task_options = _class_and_options(task, Task, TASKS)
    owners = dict.fromkeys(option_names(agent_class), agent_options)
    for name in option_names(task_class):
        if name in owners and name in options:
            raise InputError(f"The agent and the task both have an option {name}. Set it when you make them.")
        owners[name] = task_options
    for name, value in options.items():
        look_up(f"option of {name_of(agent)} or {name_of(task)}:", name, owners)[name] = value
    return agent_class(**agent_options), task_class(**task_options)
