"""The kinds of Metropolis move. A search or a sampler lists those it wants in a plan, and each step picks one."""

from typing import NamedTuple

REDRAW = 0  # new values from the prior
ODDS = 1  # add size x the difference of two other chains, in log-odds: it follows ridges and nears bounds
STEP = 2  # add uniform noise of up to size x the range, and reject what leaves the bounds
CLIPPED = 3  # the same, stopping at the bounds: it reaches them, but samples no posterior

GROUP = 32  # chains that make the same kind of move together, as the threads of a GPU should


class Move(NamedTuple):
    """A move changes one free parameter, and each other one with probability `share`. Its size is log-uniform."""

    kind: int
    share: float
    smallest: float = 1.0
    largest: float = 1.0


FROM_PRIOR = (Move(REDRAW, 1),)


def whole_groups(chains: float) -> int:
    """The nearest number of chains that fills whole groups."""
    return GROUP * max(1, round(chains / GROUP))
