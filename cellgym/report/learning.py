"""What an agent learned, and how fast."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellgym.env.rendering import VALUE_POWER, VALUE_RAMP, draw, draw_values
from cellgym.env.task import Task
from cellgym.report.style import STYLE


def save_agent_picture(
    task: Task, exact: np.ndarray, learned: np.ndarray, path: list[int], file: Path
) -> None:
    """Draw one episode, then the agent's values beside the exact ones."""
    limits = np.quantile(exact[~task.landscape.terminal], [0, 1])
    panels = {
        "One episode, in red\n(green: root, orange: reward, blue: pseudotime)": draw(task, path),
        "Learned values": draw_values(task, learned, limits),
        "Exact values": draw_values(task, exact, limits),
    }
    height, width, _ = panels["Exact values"].shape
    with mpl.rc_context(STYLE):
        figure = Figure((13, 4.3 * min(height / width, 1.4) + 0.4))
        for ax, (title, pixels) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            ax.imshow(pixels)
            ax.set_title(title)
            ax.set_axis_off()
        colours = mpl.colors.LinearSegmentedColormap.from_list("", VALUE_RAMP / 255)
        scale = mpl.cm.ScalarMappable(mpl.colors.PowerNorm(VALUE_POWER, *limits), colours)
        figure.colorbar(scale, ax=ax, shrink=0.7, label="value")
        figure.savefig(file)


def save_learning_curves(bands: dict[str, pd.DataFrame], threshold: float, file: Path) -> None:
    """Draw score against each measure in ``bands``, whose rows hold agent, x, low, mid, high."""
    with mpl.rc_context(STYLE):
        figure = Figure((12, 4.5))
        axes = figure.subplots(1, len(bands), sharey=True)
        for ax, (measure, table) in zip(axes, bands.items(), strict=True):
            for agent, band in table.groupby("agent", sort=False):
                (line,) = ax.plot(band["x"], band["mid"], label=f" {agent}")
                ax.fill_between(
                    band["x"], band["low"], band["high"], color=line.get_color(), alpha=0.2, lw=0
                )
            ax.axhline(threshold, color="grey", linestyle=":", linewidth=1)
            ax.set(xscale="log", xlabel=measure, ylim=(-0.2, 1.08))
            ax.xaxis.set_major_formatter("{x:,.10g}")
            ax.xaxis.set_minor_formatter("")
        axes[0].set_ylabel("score (interquartile mean, 95% interval)")
        figure.legend(
            *axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False
        )
        figure.savefig(file)
