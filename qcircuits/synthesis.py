"""How a walk becomes gates. The problem says what; one of these says how."""

from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from amplearn.core.checks import count
from amplearn.core.errors import InputError

MAX_STEPS = 4096


@dataclass(frozen=True)
class Trotter:
    """A product formula of `order` 1, 2 or 4, repeated `steps` times.

    Without `steps`, each problem takes the cheapest formula that keeps both its policy and its unconditioned
    outcomes within `tolerance` (total variation) of the exact ones. Without `order` that search spans all orders,
    and given steps are second order. Decay and incoherent hops cannot run backwards in time, so they are always
    split at first or second order.
    """

    _: KW_ONLY
    order: int | None = None
    steps: int | None = None
    tolerance: float = 0.01

    def __post_init__(self) -> None:
        if self.order not in (None, 1, 2, 4):
            raise InputError(f"order must be 1, 2 or 4, but is {self.order}.")
        if self.steps is not None:
            count("steps", self.steps, maximum=MAX_STEPS)
        if not 0 < self.tolerance < 1:
            raise InputError(f"tolerance is a total variation between 0 and 1, but is {self.tolerance}.")
        if self.steps is not None and self.tolerance != Trotter.tolerance:
            raise InputError("The tolerance chooses the steps, so give either steps or a tolerance.")


@dataclass(frozen=True)
class Compressed:
    """Prepare a walk's outcome, computed classically, with the fewest gates. The circuit does not do the walk."""


Synthesis: TypeAlias = Trotter | Compressed


def check_synthesis(synthesis: object) -> None:
    """Refuse anything but a synthesis or None."""
    if not isinstance(synthesis, Trotter | Compressed | None):
        raise InputError(f"synthesis must be Trotter(...) or Compressed(), not {synthesis!r}.")
