"""``fate``'s results, drawn on the embedding."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cellgym.analysis.record import OTHER, cells_of, lineages_of, record_of, table_of
from cellgym.data.names import as_names
from cellgym.env.rewards import MODES
from cellgym.messages import InputError, require_choice, silenced
from cellgym.report.embedding import PALETTE, CellMap
from cellgym.report.style import STYLE, drawing_on

TARGETS_PER_PAGE = 5
PANEL_INCHES = 3.6
GREY_TO_BLUE = mpl.colors.LinearSegmentedColormap.from_list("", ["#dddddd", "#08306b"])
INTENSITY = mpl.colors.LinearSegmentedColormap.from_list(
    "", ["#dddddd", "#fdc86d", "#f0703c", "#b0235f", "#3b0f70"]
)


class Layer(NamedTuple):
    meaning: str
    colours: Any
    in_unit_range: bool


LAYERS = {
    "pseudotime": Layer("distance from the root", mpl.colormaps["viridis"], True),
    "fate": Layer("probability of ending here", GREY_TO_BLUE, True),
    "decision": Layer("close to where it begins", INTENSITY, True),
    "contribution": Layer("close to where it ends", INTENSITY, True),
    "reward": Layer("what is rewarded", GREY_TO_BLUE, False),
    "expression": Layer("log expression", GREY_TO_BLUE, False),
    "entropy": Layer("how undecided a cell is", mpl.colormaps["viridis"], False),
    "distortion": Layer("how far the picture misleads", INTENSITY, True),
}


class Maps(CellMap):
    """The maps of one result, on the embedding that it used."""

    def __init__(self, adata: AnnData) -> None:
        self.adata, self.record = adata, record_of(adata)
        self.targets, self.lineages = as_names(self.record["targets"]), lineages_of(self.record)
        super().__init__(cells_of(adata))

    def values(self, what: str, target: str = "") -> np.ndarray:
        """Return one of ``LAYERS`` for every cell."""
        require_choice("map", what, ["clusters", *LAYERS])
        if what in ("reward", *MODES):
            require_choice("target", target, self.targets)
        if what == "reward" and target in self.lineages:
            return self.cells.in_clusters(self.lineages[target]).astype(float)
        if what == "reward" and target not in self.record["genes"]:
            return self.cells.scores(as_names(self.record["scores"]))[target].to_numpy()
        if what in ("reward", "expression"):
            with silenced():
                return self.cells.expression.of([target])[:, 0]
        key = f"cellgym_{what}"
        if key in self.adata.obs:
            return self.adata.obs[key].to_numpy()
        if key not in self.adata.obsm:
            maker = "tl.distortion" if what == "distortion" else "fate"
            raise InputError(f"The results have no {what}; run cellgym.{maker} first.")
        names = [*self.lineages, OTHER] if what == "fate" else self.targets
        require_choice("lineage", target, names)
        return self.adata.obsm[key][:, names.index(target)]

    def draw(self, ax: Axes, what: str, target: str = "", title: str = "") -> Any:
        values = self.values(what, target)
        limits = {"vmin": 0, "vmax": 1} if LAYERS[what].in_unit_range else {}
        title = title or (f"{target}: {what}" if target else what.capitalize())
        return self.scatter(ax, values, title, cmap=LAYERS[what].colours, **limits)

    def backdrop(self, ax: Axes, title: str) -> None:
        self.scatter(ax, np.full((self.adata.n_obs, 3), 0.85), title)

    def overview(self) -> Figure:
        """Draw the clusters beside pseudotime."""
        labelled = bool(self.record["cluster_key"])
        figure = Figure((6.2 * (1 + labelled), 5.8 * self.aspect + 0.6))
        axes = figure.subplots(1, 1 + labelled, squeeze=False)[0]
        if labelled:
            self.clusters(axes[0])
        source = self.record["time_key"] or "from " + ", ".join(self.record["root"])
        drawn = self.draw(axes[-1], "pseudotime", title=f"Pseudotime ({source})")
        figure.colorbar(drawn, ax=axes[-1], shrink=0.6)
        return figure

    def intensities(self, targets: list[str]) -> Figure:
        """Draw, for each of these targets, what is rewarded and then both intensities."""
        size = (PANEL_INCHES * len(targets) + 1.2, 3 * (PANEL_INCHES * self.aspect + 0.35))
        figure = Figure(size)
        axes = figure.subplots(3, len(targets), squeeze=False)
        for name, column in zip(targets, axes.T, strict=True):
            for ax, what in zip(column, ("reward", *MODES), strict=True):
                self.draw(ax, what, name)
        for row, mode in zip(axes[1:], MODES, strict=True):
            figure.colorbar(row[0].collections[0], ax=row, shrink=0.8, label=LAYERS[mode].meaning)
        return figure


def _maps_of(data: AnnData | Maps) -> Maps:
    return data if isinstance(data, Maps) else Maps(data)


def plot_map(
    adata: AnnData | Maps, what: str = "pseudotime", target: str = "", *, ax: Axes | None = None
) -> Axes:
    """Draw "clusters", "pseudotime", "entropy" or "distortion" on the embedding; or, of a target,
    its "fate", "decision", "contribution" or "reward"; or any gene's "expression"."""
    maps = _maps_of(adata)
    with drawing_on(ax) as ax:
        if what == "clusters":
            maps.clusters(ax)
        else:
            drawn = maps.draw(ax, what, str(target))
            ax.figure.colorbar(drawn, ax=ax, shrink=0.6, label=LAYERS[what].meaning)
        return ax


def plot_decision_points(adata: AnnData | Maps, *, ax: Axes | None = None) -> Axes:
    """Mark where each lineage is chosen. Cells are tinted by their fate probabilities."""
    maps = _maps_of(adata)
    palette, points = target_colours(maps.adata), table_of(maps.adata, "decision_points")
    colours = np.array([palette[name] for name in maps.lineages] + [(0.6,) * 4])
    with drawing_on(ax) as ax:
        tints = np.nan_to_num(maps.adata.obsm["cellgym_fate"] @ colours[:, :3])
        maps.scatter(ax, (0.45 + 0.55 * tints).clip(0, 1), "Where each lineage is chosen")
        style: dict[str, Any] = {
            "marker": "*",
            "markersize": 17,
            "markeredgecolor": "black",
            "linestyle": "",
        }
        marks = {
            name: ax.plot(x, y, color=palette[name], **style)[0]
            for name, x, y in points[["lineage", "x", "y"]].to_numpy()
        }
        legend(ax, marks)
        return ax


def plot_trajectories(adata: AnnData | Maps, *, ax: Axes | None = None) -> Axes:
    """Draw the walks, each with a dot where it stops."""
    maps, lines = _maps_of(adata), {}
    palette, walks = target_colours(maps.adata), table_of(maps.adata, "trajectories")
    with drawing_on(ax) as ax:
        maps.backdrop(ax, "Trajectories")
        for (_, name), walk in walks.groupby(["trajectory", "target"]):
            style: dict[str, Any] = {
                "color": palette[name],
                "marker": "o",
                "markevery": [-1],
            }
            lines[name] = ax.plot(walk["x"], walk["y"], linewidth=1.3, alpha=0.8, **style)[0]
        legend(ax, lines)
        return ax


def target_colours(adata: AnnData) -> dict[str, np.ndarray]:
    """Give a lineage the colour of its first cluster, and other targets the colours that follow."""
    record = record_of(adata)
    labels, lineages = cells_of(adata).labels if record["cluster_key"] else [], lineages_of(record)
    numbers: dict[str, int] = {}
    for i, name in enumerate(as_names(record["targets"]), start=len(labels) - len(lineages)):
        first = lineages.get(name, [""])[0]
        own = labels.index(first) if first in labels else i
        numbers[name] = max(*numbers.values(), len(labels)) + 1 if own in numbers.values() else own
    return {name: PALETTE[number % len(PALETTE)] for name, number in numbers.items()}


def legend(ax: Axes, handles: dict[str, Any]) -> None:
    if handles:
        shown = dict(list(handles.items())[:14])
        names = [name if len(name) <= 26 else name[:25] + "…" for name in shown]
        place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        box = ax.legend(shown.values(), ["."] * len(names), frameon=False, **place)
        for text, name in zip(box.get_texts(), names, strict=True):
            text.set_text(name)  # given directly, one that starts with "_" may be hidden


def fate_figures(adata: AnnData) -> Iterator[tuple[str, Figure]]:
    """Yield each figure of ``fate``'s results with its file name."""
    with mpl.rc_context(STYLE):
        maps = Maps(adata)
        yield "pseudotime.png", maps.overview()
        for page, first in enumerate(range(0, len(maps.targets), TARGETS_PER_PAGE), start=1):
            name = "intensities.png" if page == 1 else f"intensities_{page}.png"
            yield name, maps.intensities(maps.targets[first : first + TARGETS_PER_PAGE])
