"""What the studies' figures share."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from amplearn.core.checks import Floats


class Picture(NamedTuple):
    """A figure, the stem of its files, and its caption."""

    name: str
    figure: Figure
    caption: str


def shades(number: int) -> Floats:
    """Colours for the rising values of a setting, (number, 4)."""
    return np.asarray(colormaps["viridis"](np.linspace(0, 0.85, number)))


def lettered(axes: Iterable[Axes], titles: Iterable[str]) -> None:
    """Title panels as (a), (b) and so on."""
    for index, (panel, title) in enumerate(zip(axes, titles, strict=True)):
        panel.set_title(f"({chr(ord('a') + index)}) {title}", loc="left", fontsize="medium")
