"""The branching ODE's results as figures. Each ``plot_`` function draws on ``ax``."""

from collections.abc import Iterator
from textwrap import fill
from typing import Any

import matplotlib as mpl
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from cellgym.data.cells import Cells
from cellgym.data.keys import VELOCITY_TIME
from cellgym.messages import InputError, require_choice
from cellgym.report.embedding import PALETTE, cluster_colours
from cellgym.report.style import STYLE
from cellgym.report.velocity import (
    drawn_cells,
    fitted_column,
    gene_values,
    genes_to_draw,
    with_legend,
)

RATES = {"alpha": "transcription α", "beta": "splicing β", "gamma": "degradation γ"}


def plot_transitions(adata: AnnData, ax: Axes) -> None:
    """Draw the trees of cell types, with each edge's probability."""
    cells, record = _results(adata)
    table = record["transitions"]
    parent = dict(zip(table["child"], table["parent"], strict=True))
    places: dict[str, tuple[int, float]] = {}

    def place(name: str, depth: int, row: int) -> int:
        """Put a type level with the middle of its leaves, and return the next free row."""
        first = row
        for child in (child for child in parent if parent[child] == name):
            row = place(child, depth + 1, row)
        row = max(row, first + 1)
        places[name] = depth, -(first + row - 1) / 2
        return row

    rows = 0
    for root in (name for name in record["types"] if name not in parent):
        rows = place(root, 0, rows)
    halo = [withStroke(linewidth=3, foreground="white")]
    for source, target, probability in table.itertuples(index=False):
        arrow = {"arrowstyle": "-|>", "color": "#555555", "shrinkA": 13, "shrinkB": 13}
        ax.annotate(
            "", places[target], places[source], arrowprops=arrow | {"lw": 0.5 + 2 * probability}
        )
        x, y = np.mean([places[source], places[target]], axis=0)
        ax.text(x, y, f"{probability:.2f}", ha="center", va="center", path_effects=halo)
    for name, (x, y) in places.items():
        ax.scatter(x, y, s=420, color=_colour(cells, name), zorder=3)
        ax.annotate(
            fill(name, 16), (x, y), (0, -14), textcoords="offset points", ha="center", va="top"
        )
    depth = max(x for x, _ in places.values())
    ax.set(xlim=(-0.4, depth + 0.4), ylim=(0.3 - rows, 0.5), title="Cell-type transitions")
    ax.set_axis_off()


def plot_branching_fit(adata: AnnData, ax: Axes, gene: str, what: str = "spliced") -> None:
    """Draw "spliced" or "unspliced" moments over time, with each type's fitted curve."""
    require_choice("quantity", what, ["spliced", "unspliced"])
    cells, record = _results(adata)
    rows, time = drawn_cells(cells), cells.numbers(VELOCITY_TIME)
    rows = rows[np.argsort(time[rows])]
    moments = gene_values(cells, f"M{what[0]}", gene)[rows]
    ax.scatter(time[rows], moments, c=cluster_colours(cells)[rows], s=4, alpha=0.3, linewidths=0)
    fit, edge = (
        gene_values(cells, f"velovae_branching_{what}", gene),
        withStroke(linewidth=3.2, foreground="k"),
    )
    for name in record["types"]:
        own = rows[cells.clusters[rows] == name]
        ax.plot(time[own], fit[own], color=_colour(cells, name), linewidth=2, path_effects=[edge])
    ax.set(xlabel="time", ylabel=what)


def plot_type_rates(adata: AnnData, ax: Axes, gene: str, rate: str = "alpha") -> None:
    """Draw a gene's "alpha", "beta" or "gamma" in each type, joined to its parent's."""
    require_choice("rate", rate, RATES)
    cells, record = _results(adata)
    values = adata.varm[f"velovae_type_{rate}"][fitted_column(cells, gene)]
    points = dict(
        zip(record["types"], zip(record["type_starts"], values, strict=True), strict=True)
    )
    for parent, child, _ in record["transitions"].itertuples(index=False):
        ax.plot(*zip(points[parent], points[child], strict=True), color="#999999", linewidth=1)
    colours = [_colour(cells, name) for name in points]
    ax.scatter(record["type_starts"], values, c=colours, s=55, zorder=3)
    ax.set(
        xlabel="type's start", ylabel=RATES[rate], ylim=(-0.05 * values.max(), 1.1 * values.max())
    )


def branching_figures(adata: AnnData, genes: list[str]) -> Iterator[tuple[str, Figure]]:
    cells, record = _results(adata)
    with mpl.rc_context(STYLE):
        leaves = len(record["types"]) - record["transitions"]["parent"].nunique()
        figure = Figure((10, min(1.2 + 0.8 * leaves, 60)))
        plot_transitions(adata, figure.subplots())
        yield "velocity_transitions.png", figure

        genes = genes_to_draw(cells, genes)
        figure = Figure((2.6 * len(genes) + 1.6, 10.5))
        for gene, axes in zip(genes, figure.subplots(5, len(genes), squeeze=False).T, strict=True):
            axes[0].set_title(gene)
            for ax, what in zip(axes[:2], ("unspliced", "spliced"), strict=True):
                plot_branching_fit(adata, ax, gene, what)
            for ax, rate in zip(axes[2:], RATES, strict=True):
                plot_type_rates(adata, ax, gene, rate)
        yield "velocity_branching.png", with_legend(figure, cells)


def _results(adata: AnnData) -> tuple[Cells, dict[str, Any]]:
    record = adata.uns.get("velovae", {})
    if "transitions" not in record:
        raise InputError("There is no tree to draw; run BranchingODE(model).train().annotate().")
    return Cells(adata, cluster_key=record["transitions_key"]), record


def _colour(cells: Cells, name: str) -> np.ndarray:
    return PALETTE[cells.labels.index(name) % len(PALETTE)]
