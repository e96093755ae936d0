"""Drawing cells at their places in an embedding."""

from textwrap import fill
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.patheffects import withStroke

from cellgym.data.cells import Cells
from cellgym.messages import silenced

MOST_POINTS = 20_000
MOST_LABELS = 40
PALETTE = np.array(mpl.colormaps["tab20"](np.r_[0:20:2, 1:20:2]))


class CellMap:
    """Draws any value of each cell, in one frame for all."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        with silenced():
            points = self.cells.embedding
        # A shuffle keeps the file's last cluster from hiding the rest.
        self.shown = cells.order_of(np.isfinite(points[:, 0]))[:MOST_POINTS]
        self.points = points[self.shown]
        # Far outliers stay out of the frame, or the tissue would shrink to a dot.
        low, high = np.quantile(self.points, [0.01, 0.99], axis=0)
        near = (np.abs(self.points - (low + high) / 2) <= (high - low).max()).all(axis=1)
        low, high = self.points[near].min(axis=0), self.points[near].max(axis=0)
        self.frame = np.array([low, high]) + 0.03 * (high - low).max() * np.array([[-1], [1]])
        self.aspect = float(np.clip((high - low)[1] / (high - low)[0], 0.5, 1.3))

    def scatter(self, ax: Axes, values: np.ndarray, title: str, **style: Any) -> PathCollection:
        size = 1.9 * np.clip(15_000 / len(self.points), 0.6, 25)
        x, y = self.points.T
        drawn = ax.scatter(x, y, c=values[self.shown], s=size, linewidths=0, **style)
        ax.set(xlim=self.frame[:, 0], ylim=self.frame[:, 1], aspect="equal", xticks=[], yticks=[])
        ax.set_frame_on(False)
        ax.set_title(fill(title, 38))
        return drawn

    def clusters(self, ax: Axes, **style: Any) -> None:
        codes = self.cells.clusters.codes
        self.scatter(ax, cluster_colours(self.cells), str(self.cells.keys["cluster_key"]), **style)
        for code, label in enumerate(self.cells.labels[:MOST_LABELS]):
            own = self.points[codes[self.shown] == code]
            if len(own):
                x, y = own[np.abs(own - np.median(own, axis=0)).sum(axis=1).argmin()]
                halo = [withStroke(linewidth=2.5, foreground="white")]
                ax.text(
                    x, y, fill(label, 16), ha="center", va="center", path_effects=halo, clip_on=True
                )


def cluster_colours(cells: Cells) -> np.ndarray:
    """Return each cell's colour: its cluster's, or grey."""
    codes = cells.clusters.codes if cells.keys["cluster_key"] else np.full(cells.adata.n_obs, -1)
    return np.where(codes[:, None] < 0, (0.75, 0.75, 0.75, 1), PALETTE[codes % len(PALETTE)])
