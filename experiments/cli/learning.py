"""What `learn` and `sweep` share on the command line: any option of an agent or a task is a flag of its own name."""

import dataclasses
import json
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import docstring_parser
from cyclopts import App, Parameter

from amplearn.agents.plans import Plan
from amplearn.agents.registry import AGENTS, TASKS
from amplearn.core.checks import option_names
from amplearn.core.errors import InputError, look_up
from amplearn.core.report import Report
from amplearn.experiments.cli.options import AerByDefault, BackendOptions, WorkerOptions
from amplearn.experiments.demonstration import demo
from amplearn.experiments.learning import learn, random_baseline
from amplearn.experiments.reports.demo import report_demo
from amplearn.experiments.reports.learning import report_learning
from amplearn.experiments.reports.sweep import report_sweep
from amplearn.experiments.sweeping import sweep

OptionText = Annotated[str, Parameter(allow_leading_hyphen=True, name="OPTION", group="Agent and task")]


@Parameter(name="*", group="Agent and task")
@dataclass(frozen=True, kw_only=True)
class LearningOptions:
    """Who learns what, and for how long.

    Parameters
    ----------
    agent
        One of the agents listed below, or FILE.py:CLASS for your own.
    task
        One of the tasks listed below, or FILE.py:CLASS.
    agents
        The number of independent learners.
    trials
        How many trials to run. By default 100, in a task without episodes.
    episodes
        Or run until every learner has completed this many episodes. By default 100, in a task that has them.
    """

    agent: str = "hopping"
    task: str = "invasion"
    agents: int = 100
    trials: int | None = None
    episodes: int | None = None

    def settings(self, options: Mapping[str, str]) -> dict[str, Any]:
        """These and the agent's and the task's options, as `learn` takes them."""
        return dataclasses.asdict(self) | {keyword(name): read_value(text) for name, text in options.items()}


def keyword(flag: str) -> str:
    """The Python name of an option."""
    return flag.replace("-", "_")


def split_values(text: str) -> list[str]:
    """Split at the commas outside brackets.

    >>> split_values("1,[2,3],sqrt")
    ['1', '[2,3]', 'sqrt']
    """
    parts, depth, start = [], 0, 0
    for place, character in enumerate(text):
        depth += (character in "[{") - (character in "]}")
        if character == "," and depth == 0:
            parts.append(text[start:place].strip())
            start = place + 1
    return [*parts, text[start:].strip()]


def read_value(text: str) -> Any:
    """A number, JSON, a list of values with commas between them, or else the text itself.

    >>> [read_value(text) for text in ("3", ".5", "first-peak", "0.8,0.4", '{"is_slippery": false}')]
    [3, 0.5, 'first-peak', [0.8, 0.4], {'is_slippery': False}]
    """
    if len(parts := split_values(text)) > 1:
        return [read_value(part) for part in parts]
    for read in json.loads, float:
        with suppress(ValueError, RecursionError):
            return read(text)
    return text


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def overview() -> str:
    """The agents and tasks with their options, as Markdown for the end of the help."""
    lines = []
    for heading, known in ("Agents", AGENTS), ("Tasks", TASKS):
        lines += [f"\n**{heading}**\n"]
        lines += [f"- `{name}` {' '.join(map(_flag, option_names(kind)))}" for name, kind in known.items()]
    return "\n".join([*lines, "\n`amplearn learn --describe NAME` explains the options of an agent or a task."])


def describe_options(name: str) -> str:
    """What an agent or a task is, and each of its options with its default."""
    kind = look_up("agent or task", "gym:ID" if name.startswith("gym") else name, AGENTS | TASKS)
    docs = [docstring_parser.parse_from_object(parent) for parent in reversed(kind.__mro__[:-1])]
    meanings = {parameter.arg_name: parameter.description or "" for doc in docs for parameter in doc.params}
    lines = [(docs[-1].description or "").strip(), ""]
    for field in dataclasses.fields(kind):
        default = "" if field.default in (None, (), dataclasses.MISSING) else f"  [default: {field.default}]"
        meaning = textwrap.fill(meanings.get(field.name, ""), 100, initial_indent=" " * 4, subsequent_indent=" " * 4)
        lines += [_flag(field.name) + default, meaning]
    return "\n".join(lines)


learn_command = App(help_epilogue=overview())


@learn_command.default
def _learn(
    *,
    learning: LearningOptions = LearningOptions(),
    running: BackendOptions = BackendOptions(),
    seed: int | None = None,
    out: Path | None = None,
    describe: Annotated[str | None, Parameter(group="Agent and task")] = None,
    **options: OptionText,
) -> int:
    """Train an ensemble of agents on a task, and report its learning curves.

    Parameters
    ----------
    seed
        The same seed gives the same tables. By default one is drawn and stored.
    out
        The folder for curve.csv and report.html. By default a new one under runs/.
    describe
        Explain this agent or task and its options, and run nothing.
    options
        Any option of the agent or the task, such as --damping 0.1 or --means 0.8,0.4.
    """
    if describe is not None:
        print(describe_options(describe))
        return 0
    settings = learning.settings(options)
    plan = Plan.of(**settings)
    with running.open(out, "learn", plan.settings(), seed) as (run, backend):
        result = learn(**settings, backend=backend, shots=running.shots, seed=run.seed)
        report = Report(run, f"The {learning.agent} agent on the {learning.task} task")
        status = report_learning(report, result, backend, random_baseline(result, run.seed))
        report.write()
    return status


sweep_command = App(help_epilogue=overview())


def _grid(vary: list[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for text in vary:
        name, _, values = text.partition("=")
        if not name or not values:
            raise InputError(f'--vary takes a name and its values, such as damping=0.01,0.1, but got "{text}".')
        grid.setdefault(keyword(name), []).extend(map(read_value, split_values(values)))
    return grid


@sweep_command.default
def _sweep(
    *,
    vary: Annotated[list[str] | None, Parameter(group="Sweep")] = None,
    seeds: Annotated[int, Parameter(group="Sweep")] = 1,
    table: Annotated[Literal["summary", "curve", "episodes", "learners"], Parameter(group="Sweep")] = "summary",
    learning: LearningOptions = LearningOptions(),
    running: BackendOptions = BackendOptions(),
    workers: WorkerOptions = WorkerOptions(),
    seed: int | None = None,
    out: Path | None = None,
    **options: OptionText,
) -> int:
    """Train over a grid of settings and seeds, and gather one table.

    Parameters
    ----------
    vary
        NAME=VALUE,VALUE, such as damping=0.01,0.1 or agent=classical,hopping. Repeat it for each setting to vary.
        A value that is a list goes in brackets.
    seeds
        How many seeds each setting runs with.
    table
        What sweep.csv holds for each run: its late means, or a row for each trial, episode or learner.
    seed
        The first seed. By default one is drawn and stored.
    out
        The folder for sweep.csv and report.html. By default a new one under runs/.
    options
        Any option of the agents or the tasks that stays the same, such as --size 4.
    """
    grid = _grid(vary or [])
    fixed = learning.settings(options) | {"shots": running.shots}
    defaults = LearningOptions().settings({}) | {"shots": None}
    fixed = {name: value for name, value in fixed.items() if name not in grid or (name, value) not in defaults.items()}
    with running.open(out, "sweep", fixed | {"vary": grid, "seeds": seeds, "table": table}, seed) as (run, backend):
        arguments: dict[str, Any] = {"journal": run.path / "journal.sqlite", **workers.keywords(), **fixed}
        rows = sweep(grid, seeds=seeds, seed=run.seed, table=table, backend=backend, **arguments)
        report = Report(run, f"A sweep over {', '.join(grid) or 'seeds'}")
        status = report_sweep(report, rows, list(grid))
        report.write()
    return status


def demo_command(
    *,
    agents: int = 100,
    trials: int = 100,
    running: AerByDefault = AerByDefault(),
    seed: int | None = None,
    out: Path | None = None,
) -> int:
    """Train the Grover learner and both quantum walks as circuits, and check each against the exact reference.

    Parameters
    ----------
    agents
        Independent learners of each kind.
    trials
        Trials for each learner.
    seed
        The same seed gives the same tables. By default one is drawn and stored.
    out
        The run's folder. By default a new one under runs/.
    """
    with running.open(out, "demo", {"agents": agents, "trials": trials}, seed) as (run, backend):
        runs = demo(agents=agents, trials=trials, backend=backend, shots=running.shots, seed=run.seed)
        report = Report(run, "Quantum agents learning as circuits")
        status = report_demo(report, runs, backend)
        report.write()
    return status
