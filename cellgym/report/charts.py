"""The tables of ``cellgym.tl`` as charts. Each function draws on ``ax``, and returns it."""

from itertools import cycle
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from cellgym.analysis.record import table_of
from cellgym.data.names import Names, as_names
from cellgym.messages import require_choice
from cellgym.report.embedding import PALETTE
from cellgym.report.maps import legend, target_colours
from cellgym.report.style import drawing_on

MOST_ROWS = 25
AXIS = {
    "decision": "decision intensity",
    "contribution": "contribution intensity",
    "expression": "log expression",
    "fate": "fate probability",
}


def plot_commitment(adata: AnnData, *, ax: Axes | None = None) -> Axes:
    """Draw each lineage's probability in the cells bound for it, with its decision point."""
    palette = target_colours(adata)
    chosen = table_of(adata, "decision_points").set_index("lineage")["pseudotime"]
    with drawing_on(ax) as ax:
        lines = {}
        for name, curve in table_of(adata, "commitment").groupby("lineage", sort=False):
            at = np.flatnonzero(curve["pseudotime"] == chosen.get(name)).tolist()
            style: dict[str, Any] = {
                "marker": "*",
                "markevery": at,
                "markersize": 13,
                "markeredgecolor": "black",
            }
            colour = palette[name]
            lines[name] = ax.plot(curve["pseudotime"], curve["probability"], color=colour, **style)[
                0
            ]
        ax.set(xlabel="pseudotime", ylabel="probability, in the cells bound for it", ylim=(0, 1.03))
        ax.set_title("When each lineage is chosen")
        legend(ax, lines)
        return ax


def plot_trends(
    adata: AnnData,
    measure: str = "decision",
    targets: Names | None = None,
    *,
    lineage: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Draw "decision", "contribution" or "expression" along a lineage, or over all cells."""
    table = _where(table_of(adata, "trends"), measure=measure, lineage=lineage)
    curves = {n: _where(table, target=n) for n in as_names(targets) or table["target"].unique()}
    title = f"{measure.capitalize()} along {lineage or 'pseudotime'}"
    palette = target_colours(adata)
    colours = [palette[name] for name in curves] if {*curves} <= {*palette} else PALETTE
    return _bands(curves, colours, title, AXIS[measure], ax)


def plot_conditions(adata: AnnData, measure: str, target: str, *, ax: Axes | None = None) -> Axes:
    """Draw one measure of one target along pseudotime, for each condition."""
    table = _where(table_of(adata, "condition_trends"), measure=measure, target=target)
    curves = dict(list(table.groupby("condition", sort=False)))
    return _bands(curves, PALETTE, f"{target}: {measure}", AXIS.get(measure, measure), ax)


def plot_weighted_pseudotime(adata: AnnData, *, ax: Axes | None = None) -> Axes:
    """Draw each target's mean pseudotime under its two intensities and its reward."""
    table = table_of(adata, "weighted_pseudotime")[:MOST_ROWS]
    with drawing_on(ax) as ax:
        names = {
            "decision": "decision",
            "contribution": "contribution",
            "reward": "cells or expression",
        }
        marks = {
            name: ax.plot(table[column], table.index, marker, linestyle="")[0]
            for (column, name), marker in zip(names.items(), "osd", strict=True)
        }
        _name_rows(ax, table["target"])
        ax.set(xlabel="weighted pseudotime", title="What comes first")
        legend(ax, marks)
        return ax


def plot_drivers(
    adata: AnnData, lineage: str, n_genes: int = 15, *, ax: Axes | None = None
) -> Axes:
    """Draw the z-scores of a lineage's best drivers. Those with p above 0.05 are grey."""
    palette = target_colours(adata)
    best = _where(table_of(adata, "drivers"), lineage=lineage)[:n_genes]
    with drawing_on(ax) as ax:
        colours = np.where(best[["p"]] <= 0.05, palette[lineage], (0.75, 0.75, 0.75, 1))
        ax.barh(range(len(best)), best["z"], color=colours)
        _name_rows(ax, best["gene"])
        ax.set(
            xlabel="z-score among genes of like expression", title=fill(f"Drivers of {lineage}", 45)
        )
        return ax


def plot_agreement(adata: AnnData, *, ax: Axes | None = None) -> Axes:
    """Draw the correlations of lineages' decision maps with those of genes and marker sets."""
    palette = target_colours(adata)
    table = table_of(adata, "agreement")
    lineages = table["lineage"].unique()
    rows = table[: len(table) // max(1, len(lineages))][:MOST_ROWS]
    with drawing_on(ax) as ax:
        marks = {
            name: ax.plot(own["r"][:MOST_ROWS], rows.index, "o", color=palette[name])[0]
            for name, own in table.reset_index(drop=True).groupby("lineage", sort=False)
        }
        _name_rows(ax, rows["target"] + np.where(rows["kind"] == "markers", " markers", ""))
        ax.set(xlabel="Pearson r with each lineage's decision map", xlim=(-1.05, 1.05))
        ax.set_title("Do genes decide where lineages do?")
        legend(ax, marks)
        return ax


def plot_stability(adata: AnnData, *, ax: Axes | None = None) -> Axes:
    """Draw the agreement of every repeat with the original; for decision points, 1 − the shift."""
    table = table_of(adata, "stability")
    row, results = pd.factorize(table["result"])
    value = table["value"].where(table["result"] != "decision point", 1 - table["value"])
    with drawing_on(ax) as ax:
        marks = {
            f"other {change}": ax.plot(
                value[own], row[own] + 0.2 * (i - 1), "o", alpha=0.6, markersize=4
            )[0]
            for i, (change, own) in enumerate(table.groupby("change", sort=False).groups.items())
        }
        _name_rows(ax, results)
        ax.set(xlabel="agreement with the original", title="Stability")
        ax.set_xlim(min(0.5, np.nanmin([*value, 1]) - 0.05), 1.02)
        legend(ax, marks)
        return ax


def _where(table: pd.DataFrame, **wanted: str) -> pd.DataFrame:
    for column, value in wanted.items():
        require_choice(column, str(value), table[column].unique())
        table = table[table[column] == str(value)]
    return table


def _bands(
    curves: dict[str, pd.DataFrame], colours: Any, title: str, axis: str, ax: Axes | None
) -> Axes:
    with drawing_on(ax) as ax:
        lines = {}
        for colour, (name, curve) in zip(cycle(colours), curves.items(), strict=False):
            lines[name] = ax.plot(
                curve["pseudotime"], curve["mean"], ".-", color=colour, markersize=3
            )[0]
            ax.fill_between(
                curve["pseudotime"], curve["low"], curve["high"], color=colour, alpha=0.2, lw=0
            )
        ax.set(xlabel="pseudotime", ylabel=axis, xlim=(0, 1), title=fill(title, 45))
        legend(ax, lines)
        return ax


def _name_rows(ax: Axes, names: pd.Series | pd.Index) -> None:
    ax.set_yticks(range(len(names)), [name[:30] for name in names], parse_math=False)
    ax.set_ylim(max(1, len(names)) - 0.4, -0.6)
