"""Velocity results as figures. Each ``plot_`` function draws an annotated AnnData on ``ax``."""

from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from cellgym.data.cells import Cells
from cellgym.data.flow import embedded_velocity
from cellgym.data.keys import VELOCITY_TIME
from cellgym.data.matrices import dense
from cellgym.messages import InputError, listing, notice, require_choice, silenced
from cellgym.report.embedding import PALETTE, CellMap, cluster_colours
from cellgym.report.style import STYLE
from cellgym.velocity.record import velocity_record

STREAM_BINS = 60
GENES_DRAWN, MOST_GENES = 5, 12
CELLS_DRAWN = 4000  # in a gene's panels, and in three dimensions
MAPS = {
    "time": (VELOCITY_TIME, "Time", "viridis"),
    "time uncertainty": ("velovae_time_std", "Time: standard deviation", "magma_r"),
    "state uncertainty": ("velovae_state_std", "State: mean standard deviation", "magma_r"),
    "confidence": ("velovae_confidence", "Velocity: agreement between draws", "magma"),
}


def plot_stream(data: AnnData | Cells, ax: Axes) -> None:
    """Draw streamlines over the clusters."""
    cells = _cells(data)
    drawing, velocity = CellMap(cells), embedded_velocity(cells)
    if cells.keys["cluster_key"]:
        drawing.clusters(ax, alpha=0.45)
    else:
        drawing.scatter(ax, cells.numbers(VELOCITY_TIME), "", alpha=0.45)
    ax.set_title("RNA velocity")

    known = np.isfinite(velocity + cells.embedding).all(axis=1)
    step = np.ptp(drawing.frame, axis=0).max() / STREAM_BINS
    edges = [np.arange(low, high + step, step) for low, high in drawing.frame.T]
    mass, right, up = (
        gaussian_filter(np.histogramdd(cells.embedding[known], edges, weights=w)[0].T, 1.2)
        for w in (None, *velocity[known].T)
    )
    mass[mass < 0.12 * np.quantile(mass[mass > 0], 0.9)] = np.nan
    speed = np.nan_to_num(np.hypot(right, up) / mass)
    width = 0.3 + 1.4 * np.minimum(speed / np.quantile(speed[speed > 0], 0.9), 1)
    x, y = (edge[:-1] + step / 2 for edge in edges)
    ax.streamplot(x, y, right / mass, up / mass, density=1.8, color="#222222", linewidth=width)


def plot_map(data: AnnData | Cells, ax: Axes, what: str = "time") -> None:
    """Draw "time", "time uncertainty", "state uncertainty" or "confidence" on the embedding."""
    require_choice("map", what, MAPS)
    cells, (key, title, colours) = _cells(data), MAPS[what]
    values = cells.adata.obsm[key].mean(axis=1) if key in cells.adata.obsm else cells.numbers(key)
    low, high = np.nanquantile(values, [0.01, 0.99])
    drawn = CellMap(cells).scatter(ax, values, title, cmap=colours, vmin=low, vmax=high)
    ax.figure.colorbar(drawn, ax=ax, shrink=0.6)


def plot_time_3d(data: AnnData | Cells, ax: Any) -> None:
    """Draw the embedding with time as height, on axes with ``projection="3d"``."""
    cells = _cells(data)
    rows, time = CellMap(cells).shown[:CELLS_DRAWN], cells.numbers(VELOCITY_TIME)
    colours = cluster_colours(cells) if cells.keys["cluster_key"] else time
    ax.scatter(*cells.embedding[rows].T, time[rows], c=colours[rows], s=6, linewidths=0)
    ax.set(xticks=[], yticks=[], zlabel="time", title="Time over the embedding")
    ax.view_init(elev=18, azim=-75)


def plot_phase(data: AnnData | Cells, ax: Axes, gene: str) -> None:
    """Draw a gene's unspliced against its spliced moments, with the line of zero velocity."""
    cells = _cells(data)
    spliced, unspliced = (gene_values(cells, layer, gene) for layer in ("Ms", "Mu"))
    rows, var = drawn_cells(cells), cells.adata.var.iloc[fitted_column(cells, gene)]
    ax.scatter(spliced[rows], unspliced[rows], c=cluster_colours(cells)[rows], s=5, linewidths=0)
    slope = var["velovae_gamma"] / var["velovae_beta"] * var["velovae_scaling"]
    ax.axline((0, 0), slope=slope, color="#222222", linestyle="--", linewidth=1)
    ax.set(title=gene, xlabel="spliced", ylabel="unspliced")


def plot_gene_fit(data: AnnData | Cells, ax: Axes, gene: str, what: str = "spliced") -> None:
    """Draw "spliced" or "unspliced" moments over time, with the fit in black; or "velocity"."""
    layers = {"spliced": "Ms", "unspliced": "Mu", "velocity": "velocity"}
    require_choice("quantity", what, layers)
    cells = _cells(data)
    rows, values = drawn_cells(cells), gene_values(cells, layers[what], gene)
    time = cells.numbers(VELOCITY_TIME)[rows]
    ax.scatter(time, values[rows], c=cluster_colours(cells)[rows], s=5, linewidths=0)
    if what == "velocity":
        ax.axhline(0, color="#222222", linewidth=0.6)
    else:
        fit = gene_values(cells, f"velovae_{what}", gene)[rows]
        ax.scatter(time, fit, c="#222222", s=0.6, alpha=0.5, linewidths=0)
    ax.set(xlabel="time", ylabel=what)


def velocity_figures(cells: Cells, genes: list[str]) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with its file name. With no genes named, the most dynamic are drawn."""
    with mpl.rc_context(STYLE):
        aspect = CellMap(cells).aspect
        figure = Figure((10, 10 * aspect + 0.4))
        plot_stream(cells, figure.subplots())
        yield "velocity_stream.png", figure

        figure = Figure((12, 10.4 * aspect + 0.8))
        for ax, what in zip(figure.subplots(2, 2).flat, MAPS, strict=True):
            plot_map(cells, ax, what)
        yield "velocity_time.png", figure

        figure = Figure((8.5, 6.5))
        plot_time_3d(cells, figure.add_subplot(projection="3d"))
        yield "velocity_3d.png", with_legend(figure, cells)

        genes = genes_to_draw(cells, genes)
        figure = Figure((2.6 * len(genes) + 1.6, 9))
        columns = figure.subplots(4, len(genes), squeeze=False).T
        for gene, (top, *below) in zip(genes, columns, strict=True):
            plot_phase(cells, top, gene)
            for ax, what in zip(below, ("unspliced", "spliced", "velocity"), strict=True):
                plot_gene_fit(cells, ax, gene, what)
        yield "velocity_genes.png", with_legend(figure, cells)


def _cells(data: AnnData | Cells) -> Cells:
    adata = data.adata if isinstance(data, Cells) else data
    key = velocity_record(adata, needed=True)["cluster_key"] or None
    return data if isinstance(data, Cells) else Cells(data, cluster_key=key)


def drawn_cells(cells: Cells) -> np.ndarray:
    return cells.order_of(cells.adata.obs["velovae_fitted"].to_numpy())[:CELLS_DRAWN]


def fitted_column(cells: Cells, gene: str) -> int:
    with silenced():
        column = cells.expression.column_in_var(gene)
    if column < 0 or not cells.adata.var["velocity_genes"].iloc[column]:
        raise InputError(f"{gene!r} is not among the fitted genes.")
    return column


def gene_values(cells: Cells, layer: str, gene: str) -> np.ndarray:
    values = cells.adata.layers[layer][:, [fitted_column(cells, gene)]]
    return np.ravel(dense(values))


def genes_to_draw(cells: Cells, genes: list[str]) -> list[str]:
    kept = []
    for gene in genes:
        try:
            fitted_column(cells, gene)
            kept.append(gene)
        except InputError as error:
            notice(f"{error} It is not drawn.")
    if kept[MOST_GENES:]:
        notice(f"Only {MOST_GENES} genes fit in the figure, so not {listing(kept[MOST_GENES:])}.")
    return kept[:MOST_GENES] or _most_dynamic(cells)


def _most_dynamic(cells: Cells) -> list[str]:
    """Find the genes whose unspliced counts vary most against their noise."""
    adata = cells.adata
    sample = adata.layers["Mu"][drawn_cells(cells)[:1000]]
    spread = dense(sample).std(axis=0)
    signal = pd.Series(spread / adata.var["velovae_sigma_u"].to_numpy(), adata.var_names)
    return list(signal[~signal.index.duplicated(keep=False)].dropna().nlargest(GENES_DRAWN).index)


def with_legend(figure: Figure, cells: Cells) -> Figure:
    if cells.keys["cluster_key"] and len(cells.labels) <= len(PALETTE):
        marks = [mpl.patches.Patch(color=colour) for colour in PALETTE[: len(cells.labels)]]
        figure.legend(marks, cells.labels, loc="outside right center", frameon=False)
    return figure
