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


MAX_GATES = 300_000
_GATES_IN_A_JUMP = 2

# Blanes and Moan (2002), J. Comput. Appl. Math. 142:313, method S6: half of a symmetric fourth-order step.
_BLANES_MOAN = (
    0.0792036964311957,
    0.1303114101821663,
    0.22286149586760773,
    -0.36671326904742574,
    0.32464818868970624,
    0.10968847787674973,
)
_SHARES = {1: (1.0,), 2: (0.5, 0.5), 4: _BLANES_MOAN + _BLANES_MOAN[::-1]}
_STEPS = sorted({1, MAX_STEPS} | {factor << power for factor in (2, 3) for power in range(11)})

# Uneven sweeps, tuned on hopping walks at the default time with weights log-uniform on [1, 100].
_TUNED = (
    (0.320, 0.420, 0.260),
    (0.208, 0.300, 0.277, 0.215),
    (0.192, 0.226, 0.187, 0.234, 0.161),
    (0.140, 0.192, 0.167, 0.175, 0.178, 0.148),
)


@dataclass(frozen=True)
class Formula:
    """`steps` equal steps. A step sweeps through the Hamiltonian's terms once for each of its `shares` of the time.

    Within a step the sweeps go forward and back in turn. Jumps come before a first-order step, and otherwise half
    before it and half, in reverse order, after it.
    """

    order: int
    shares: tuple[float, ...]
    steps: int = 1

    @property
    def sweeps(self) -> int:
        """The formula's cost."""
        return self.steps * len(self.shares)

    def __str__(self) -> str:
        if self.shares != _SHARES[self.order]:
            return f"{self.sweeps} tuned sweeps"
        return f"{self.steps} Trotter step{'s' * (self.steps > 1)} of order {self.order}"


def _regular(order: int, steps: list[int]) -> list[Formula]:
    return [Formula(order, _SHARES[order], number) for number in steps]


def ladder(trotter: Trotter, *, terms: int, jumps: int) -> list[Formula]:
    """The formulas that `trotter` allows, cheapest first, for a walk with so many coherent terms and jumps."""

    def gates(formula: Formula) -> int:
        return formula.sweeps * terms + formula.steps * min(formula.order, 2) * jumps * _GATES_IN_A_JUMP

    if trotter.steps is not None:
        formulas = _regular(trotter.order or 2, [trotter.steps])
    elif trotter.order is not None:
        formulas = _regular(trotter.order, _STEPS)
    elif jumps:
        # Fourth order does nothing for the jumps, but pays where the weights are far larger than the rates.
        formulas = sorted(_regular(2, _STEPS) + _regular(4, _STEPS), key=gates)
    else:
        tuned = [Formula(2, shares) for shares in _TUNED]
        formulas = _regular(1, [1]) + _regular(2, [1]) + tuned + _regular(2, [4]) + _regular(4, _STEPS)
    fitting = [formula for formula in formulas if gates(formula) <= MAX_GATES]
    if not fitting:
        raise InputError(f"The circuit would pass {MAX_GATES:,} gates. Take fewer steps, or use the reference backend.")
    return fitting
