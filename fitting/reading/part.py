"""One file's trials, as they stand before the questions that only the whole data set can settle."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from amplearn.core.checks import Floats, Integers


@dataclass
class Part:
    """Arrays with an entry for each trial. Decks are as `as_deck` gives them, and losses keep their sign."""

    name: str
    row: Integers
    deck: Integers
    gain: Floats
    loss: Floats
    trial: Integers | None = None
    subject: NDArray[Any] | None = None
    group: NDArray[Any] | None = None
    session: NDArray[Any] | None = None
    # Where there are no trial numbers: a count that rises wherever another session may start.
    stretch: Integers | None = None
    net_only: bool = False
    sheet: str | None = None
