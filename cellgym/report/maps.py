"""``fate``'s results, drawn on the embedding."""

from collections.abc import Iterator
from textwrap import fill
from typing import Any

import matplotlib as mpl
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from cellgym.data.cells import Cells
from cellgym.env.rewards import MODES
from cellgym.messages import silenced
from cellgym.report.style import STYLE

MOST_POINTS = 40_000
TARGETS_PER_PAGE = 5
MOST_LABELS = 40
PANEL_INCHES = 3.6
MEANING = {"decision": "close to where it begins", "contribution": "close to where it ends"}


class Maps:
    """Draws any value of each cell at its place in the embedding that ``fate`` used."""

    def __init__(self, adata: AnnData) -> None:
        self.adata, self.record = adata, adata.uns["cellgym"]
        key, embedding = self.record["cluster_key"] or None, self.record["embedding"]
        self.cells = Cells(adata, cluster_key=key, embedding=embedding)
        with silenced():
            points = self.cells.embedding
        # A shuffle keeps the file's last cluster from hiding the rest.
        placed = np.flatnonzero(np.isfinite(points[:, 0]))
        self.shown = np.random.default_rng(0).permutation(placed)[:MOST_POINTS]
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

    def overview(self) -> Figure:
        """Draw the clusters beside pseudotime."""
        labelled = bool(self.record["cluster_key"])
        figure = Figure((6.2 * (1 + labelled), 5.8 * self.aspect + 0.6))
        axes = figure.subplots(1, 1 + labelled, squeeze=False)[0]
        if labelled:
            self._clusters(axes[0])
        source = self.record["time_key"] or "from " + ", ".join(self.record["root"])
        time = self.adata.obs["cellgym_pseudotime"].to_numpy()
        drawn = self.scatter(axes[-1], time, f"Pseudotime ({source})", vmin=0, vmax=1)
        figure.colorbar(drawn, ax=axes[-1], shrink=0.6)
        return figure

    def intensities(self, columns: range) -> Figure:
        """Draw, for each of these targets, what is rewarded and then both intensities."""
        size = (PANEL_INCHES * len(columns) + 1.2, 3 * (PANEL_INCHES * self.aspect + 0.35))
        figure = Figure(size)
        axes = figure.subplots(3, len(columns), squeeze=False)
        for i, (top, *below) in zip(columns, axes.T, strict=True):
            name = str(self.record["targets"][i])
            rewarded, kind = self._rewarded(name)
            self.scatter(top, rewarded, f"{name}: {kind}", cmap=GREY_TO_BLUE)
            for ax, mode in zip(below, MODES, strict=True):
                values = self.adata.obsm[f"cellgym_{mode}"][:, i]
                self.scatter(ax, values, f"{name}: {mode}", cmap=INTENSITY, vmin=0, vmax=1)
        for row, mode in zip(axes[1:], MODES, strict=True):
            figure.colorbar(row[0].collections[0], ax=row, shrink=0.8, label=MEANING[mode])
        return figure

    def _clusters(self, ax: Axes) -> None:
        codes = self.cells.clusters.codes
        palette = np.array(mpl.colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
        colours = np.where(codes[:, None] < 0, 0.85, palette[codes % len(palette)])
        self.scatter(ax, colours, self.record["cluster_key"])
        for code, label in enumerate(self.cells.labels[:MOST_LABELS]):
            own = self.points[codes[self.shown] == code]
            if len(own):
                x, y = own[np.abs(own - np.median(own, axis=0)).sum(axis=1).argmin()]
                halo = [withStroke(linewidth=2.5, foreground="white")]
                ax.text(
                    x, y, fill(label, 16), ha="center", va="center", path_effects=halo, clip_on=True
                )

    def _rewarded(self, name: str) -> tuple[np.ndarray, str]:
        table = self.record["lineages"]
        labels = table["cluster"][table["lineage"] == name].tolist()
        if labels:
            return self.cells.in_clusters(labels).astype(float), "its cells"
        with silenced():
            return self.cells.expression.of([name])[:, 0], "expression"


GREY_TO_BLUE = mpl.colors.LinearSegmentedColormap.from_list("", ["#dddddd", "#08306b"])
INTENSITY = mpl.colors.LinearSegmentedColormap.from_list(
    "", ["#dddddd", "#fdc86d", "#f0703c", "#b0235f", "#3b0f70"]
)


def fate_figures(adata: AnnData) -> Iterator[tuple[str, Figure]]:
    """Yield each figure of ``fate``'s results with its file name."""
    with mpl.rc_context(STYLE):
        maps = Maps(adata)
        yield "pseudotime.png", maps.overview()
        columns = range(len(maps.record["targets"]))
        for page, first in enumerate(columns[::TARGETS_PER_PAGE], start=1):
            name = "intensities.png" if page == 1 else f"intensities_{page}.png"
            yield name, maps.intensities(columns[first : first + TARGETS_PER_PAGE])
