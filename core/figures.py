"""The look that all figures share. Figures are built without pyplot, so no global state changes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"


def panels(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (4.2, 3.1), **shared: Any
) -> tuple[Figure, NDArray[Any]]:
    """A figure and its axes in reading order, each `size` inches."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **shared).ravel()
    for panel in axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def band(axes: Axes, x: ArrayLike, mean: ArrayLike, error: ArrayLike, **style: Any) -> None:
    """Draw a curve with its 95% band, from its standard `error`."""
    centre, reach = np.asarray(mean), 1.96 * np.asarray(error)
    (line,) = axes.plot(x, centre, **style)
    axes.fill_between(np.asarray(x), centre - reach, centre + reach, color=line.get_color(), alpha=0.2, linewidth=0)


def literal(text: object) -> str:
    """A user's text as a label, so that matplotlib does not read `$` as mathematics."""
    return str(text).replace("$", r"\$")
