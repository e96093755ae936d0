"""The look of every figure."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLE: Any = {
    "figure.constrained_layout.use": True,
    "figure.dpi": 110,
    "font.size": 9,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a label with dollar signs is not a formula
}


def save_png(figure: Figure, target: Any) -> None:
    """Save quickly: left to itself, ``savefig`` would draw once more, only to lay out."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with mpl.rc_context({"figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
        figure.savefig(target, format="png", pil_kwargs={"compress_level": 3})


@contextmanager
def drawing_on(ax: Axes | None) -> Iterator[Axes]:
    """Yield these axes, or those of a new pyplot figure, with labels kept as plain text."""
    with mpl.rc_context(STYLE):
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        ax.title.set_parse_math(False)
        yield ax
