"""``fate``'s results, drawn on the embedding."""

from collections.abc import Iterator

import matplotlib as mpl
import numpy as np
from anndata import AnnData
from matplotlib.figure import Figure

from cellgym.data.cells import Cells
from cellgym.env.rewards import MODES
from cellgym.messages import silenced
from cellgym.report.embedding import CellMap
from cellgym.report.style import STYLE

TARGETS_PER_PAGE = 5
PANEL_INCHES = 3.6
MEANING = {"decision": "close to where it begins", "contribution": "close to where it ends"}


class Maps(CellMap):
    """The figures of one result, on the embedding that it used."""

    def __init__(self, adata: AnnData) -> None:
        self.adata, self.record = adata, adata.uns["cellgym"]
        key, embedding = self.record["cluster_key"] or None, self.record["embedding"]
        super().__init__(Cells(adata, cluster_key=key, embedding=embedding))

    def overview(self) -> Figure:
        """Draw the clusters beside pseudotime."""
        labelled = bool(self.record["cluster_key"])
        figure = Figure((6.2 * (1 + labelled), 5.8 * self.aspect + 0.6))
        axes = figure.subplots(1, 1 + labelled, squeeze=False)[0]
        if labelled:
            self.clusters(axes[0])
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
