"""`amplearn reproduce`. A study's options and their help are those of its Python function."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from cyclopts import App, Parameter

from amplearn.experiments import studies
from amplearn.experiments.cli.options import BackendOptions, by_commas

reproduce_command = App(
    help="Regenerate a source's figures, and give each of its claims a verdict. Lists take commas: 0.1,0.5."
)

_STUDIES: dict[str, Callable[..., studies.Study]] = {
    "grover-landscape": studies.grover_landscape,
    "ps-invasion": studies.ps_invasion,
    "ps-interaction": studies.ps_interaction,
    "ps-reflecting": studies.ps_reflecting,
    "trotter": studies.trotter_error,
    "gym": studies.gym_comparison,
    "hybrid": studies.hybrid_learning,
}
_SHARED_HELP = """
seed
    The same seed gives the same tables. By default one is drawn and stored.
out
    The folder for the tables, the figures and report.html. By default a new one under runs/.
"""


def _option(parameter: inspect.Parameter) -> inspect.Parameter:
    kind = parameter.annotation
    if not any(get_origin(part) is Sequence for part in (kind, *get_args(kind))):
        return parameter
    return parameter.replace(annotation=Annotated[kind, Parameter(converter=by_commas)])


def _command_for(name: str, study: Callable[..., studies.Study]) -> Callable[..., int]:
    own = {
        option: _option(parameter)
        for option, parameter in inspect.signature(study).parameters.items()
        if option not in ("backend", "shots", "seed", "journal")
    }

    def reproduce(
        *, running: BackendOptions = BackendOptions(), seed: int | None = None, out: Path | None = None, **given: Any
    ) -> int:
        settings = {option: parameter.default for option, parameter in own.items()} | given
        with running.open(out, f"reproduce {name}", settings, seed) as (folder, run):
            return study(**settings, backend=run, shots=running.shots, seed=folder.seed).write(folder)

    *shared, _ = inspect.signature(reproduce).parameters.values()
    vars(reproduce)["__signature__"] = inspect.Signature([*own.values(), *shared])
    reproduce.__annotations__ = {option: own[option].annotation for option in own} | reproduce.__annotations__
    reproduce.__doc__ = (inspect.getdoc(study) or "").partition("\nbackend, shots\n")[0] + _SHARED_HELP
    return reproduce


for _name, _study in _STUDIES.items():
    reproduce_command.command(_command_for(_name, _study), name=_name)
reproduce_command.command(
    "amplearn.experiments.cli.fitting:li2020_command",
    name="li2020",
    help="The model comparison of Li et al. (2020), by their method and by evidence.",
)
