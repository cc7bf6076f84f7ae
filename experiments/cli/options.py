"""The options of every command that runs problems on a backend."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from cyclopts import Parameter, Token, convert

from amplearn.backends import Run, get_backend
from amplearn.backends.registry import traits
from amplearn.core.errors import InputError
from amplearn.core.folder import LEDGER, RunFolder, open_run
from amplearn.qcircuits.synthesis import Compressed, Synthesis, Trotter

_SPENDING = "dry_run", "budget", "instance", "wait"  # they may change when a run is resumed
_DEVICE = "tiles", "initial_layout", "device_noise", "noise_seed", "correct", "decoupling", "twirling", *_SPENDING
_ON_DEVICE = Parameter(group="Device")


def by_commas(kind: Any, tokens: Sequence[Token]) -> Any:
    """Read an option's list of values, which has commas between them."""
    return convert(kind, [token.evolve(value=part) for token in tokens for part in token.value.split(",")])


@Parameter(name="*", group="Backend")
@dataclass(frozen=True, kw_only=True)
class BackendOptions:
    """Where and how to run.

    Parameters
    ----------
    backend
        reference, aer, aer:statevector, aer:density-matrix, aer:mps, fake:NAME, ibm or ibm:NAME.
    shots
        Shots for each circuit. Without it a simulator returns probabilities, and a real device takes 1,024
        or as few as an agent needs.
    order
        Order of the walks' product formula: 1, 2 or 4. By default the cheapest.
    steps
        Trotter steps. By default each circuit takes as many as the tolerance needs, or on a device as many as
        give the least error under its noise.
    tolerance
        Largest Trotter error of a policy, as a total variation. 0.01 by default.
    compressed
        Prepare the walks' outcomes, computed classically, instead of running the walks.
    tiles
        The most problems that a device runs side by side. By default as many as fit on good qubits.
    initial_layout
        A physical qubit for each wire of the circuit, such as 21,22,23,24.
    device_noise
        A fake device's noise. realistic adds idle relaxation and coherent errors to that of the calibration.
    noise_seed
        Draws a fake device's coherent errors.
    correct
        Correct a device's readout errors. The raw values are kept either way.
    decoupling
        Fill idle time with XY4 pulses.
    twirling
        Twirl gates and measurements.
    dry_run
        Show the jobs, shots, gates, expected error and QPU seconds, and send nothing.
    budget
        The most QPU seconds that the run may spend. 60 on IBM's devices.
    instance
        The IBM instance, by name or CRN. A paid one is charged only if it is named here, or --budget is given.
    wait
        Wait for IBM's jobs. With --no-wait, repeat the command later to go on.
    """

    backend: str = "reference"
    shots: int | None = None
    order: int | None = None
    steps: int | None = None
    tolerance: float | None = None
    compressed: Annotated[bool, Parameter(negative="")] = False
    tiles: Annotated[int | None, _ON_DEVICE] = None
    initial_layout: Annotated[Sequence[int] | None, _ON_DEVICE, Parameter(converter=by_commas)] = None
    device_noise: Annotated[Literal["realistic", "calibration"], _ON_DEVICE] = "realistic"
    noise_seed: Annotated[int, _ON_DEVICE] = 0
    correct: Annotated[bool, _ON_DEVICE] = True
    decoupling: Annotated[bool, _ON_DEVICE, Parameter(negative="")] = False
    twirling: Annotated[bool, _ON_DEVICE, Parameter(negative="")] = False
    dry_run: Annotated[bool, _ON_DEVICE, Parameter(negative="")] = False
    budget: Annotated[float | None, _ON_DEVICE] = None
    instance: Annotated[str | None, _ON_DEVICE] = None
    wait: Annotated[bool, _ON_DEVICE] = True

    def _synthesis(self) -> Synthesis | None:
        given = {name: value for name in ("order", "steps", "tolerance") if (value := getattr(self, name)) is not None}
        flags = [*given, "compressed"] if self.compressed else [*given]
        if flags and traits(self.backend).exact:
            raise InputError(f"--{flags[0]} shapes circuits, but the reference runs none. Add --backend aer.")
        if given and self.compressed:
            raise InputError(f"--compressed has no Trotter steps, so leave out --{next(iter(given))}.")
        if self.compressed:
            return Compressed()
        return Trotter(**given) if given else None

    def _device_options(self) -> dict[str, object]:
        """The device flags that were given, under their names in Python."""
        unset = BackendOptions()
        given = {name: value for name in _DEVICE if (value := getattr(self, name)) != getattr(unset, name)}
        if given and not traits(self.backend).is_device:
            name, value = given.popitem()
            flag = ("--no-" if value is False else "--") + name.replace("_", "-")
            raise InputError(
                f"{flag} is for devices, but the backend is {self.backend}. Add --backend fake:fez or ibm."
            )
        return given

    @contextmanager
    def open(
        self, out: Path | None, command: str, settings: Mapping[str, object], seed: int | None
    ) -> Iterator[tuple[RunFolder, Run]]:
        """Open the run's folder and the run itself, whose journal and ledger lie in that folder."""
        options = self._device_options()
        if synthesis := self._synthesis():
            options["synthesis"] = synthesis
        own = {name: value for name, value in asdict(self).items() if name not in _DEVICE or name in options}
        settings = {**settings, **{name: value for name, value in own.items() if name not in _SPENDING}}
        if "device_noise" in options:  # tasks have an option called noise too
            options["noise"] = options.pop("device_noise")
        with open_run(out, command, settings, seed) as folder:
            if traits(self.backend).costs_money:
                options["ledger"] = folder.path / LEDGER
            run = Run.of(get_backend(self.backend, **options), folder.journal)
            run.seeded(folder.seed)
            yield folder, run
            run.finish()


@dataclass(frozen=True, kw_only=True)
class AerByDefault(BackendOptions):  # the help comes from the parent's docstring
    backend: str = "aer"


class _Keywords(TypedDict):
    workers: int | None
    scheduler: str | None


@Parameter(name="*", group="Workers")
@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """Neither option changes a result, so both may differ when a run resumes.

    Parameters
    ----------
    workers
        Processes on this machine. By default, as many cores as the job is worth.
    scheduler
        The address of a Dask scheduler, such as tcp://host:8786.
    """

    workers: int | None = None
    scheduler: str | None = None

    def keywords(self) -> _Keywords:
        """The options as a public function takes them."""
        return {"workers": self.workers, "scheduler": self.scheduler}
