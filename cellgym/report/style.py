"""The look of every figure."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes

STYLE: Any = {
    "figure.constrained_layout.use": True,
    "figure.dpi": 110,
    "font.size": 9,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a label with dollar signs is not a formula
}


@contextmanager
def drawing_on(ax: Axes | None) -> Iterator[Axes]:
    """Yield these axes, or those of a new pyplot figure, with labels kept as plain text."""
    with mpl.rc_context(STYLE):
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        ax.title.set_parse_math(False)
        yield ax
