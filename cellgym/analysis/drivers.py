"""Genes that move early: while a lineage is being chosen, or where it begins."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph
from scipy.special import ndtr

from cellgym.analysis.decisions import find_decision_points
from cellgym.analysis.record import store
from cellgym.analysis.statistics import correlations, matched_p, matched_z, weighted_mean
from cellgym.analysis.study import Results, Study
from cellgym.data.expression import Matrix
from cellgym.data.matrices import with_values
from cellgym.env.rewards import Goal

REACH = 0.1  # of the window around a decision point, as a share of the longest walk
TIMED = 100  # of each lineage's best genes get decision maps
NULL_GENES = 400  # and as many more, of every level of expression
COLUMNS = [
    "lineage",
    "rank",
    "gene",
    "z",
    "p",
    "choice",
    "onset",
    "mean_expression",
    "velocity_gene",
]
COLUMNS += ["agreement", "lead", "lead_p"]


def drivers(adata: Results) -> pd.DataFrame:
    """Rank every gene as an early driver of each lineage.

    A gene can be early in two ways, and each is a correlation at equal pseudotime. ``choice`` is
    with the lineage's probability, in the cells around its decision point. ``onset`` is with its
    decision intensity, in all cells. Each becomes a z-score among the 200 genes nearest in mean
    expression. The larger is ``z`` and gives the rank; ``p`` is the share of those genes that reach
    it. Where velocity was fitted, velocity genes with p ≤ 0.05 come first, as section 3.8
    intersects dynamic and early genes.

    For the best 100, ``agreement`` is the correlation of the gene's and the lineage's decision
    intensities, ``lead`` how far the gene's decision precedes its expression in weighted
    pseudotime, and ``lead_p`` the share of matched genes that lead as far.

    Writes and returns ``uns["cellgym"]["drivers"]``.
    """
    study = Study.of(adata)
    study.require_lineages("Drivers")
    decision, genes = study.stored("decision")[study.rows], study.cells.expression.best()
    table = rank_genes(study, study.logged, decision, study.once(find_decision_points), genes)
    if len(table):
        table = _with_timing(study, table)
    return store(study.adata, "drivers", table.reindex(columns=COLUMNS))


def rank_genes(
    study: Study,
    logged: sparse.csr_matrix,
    decision: np.ndarray,
    points: pd.DataFrame,
    matrix: Matrix,
) -> pd.DataFrame:
    """Rank the genes of ``matrix``, given their expression and the lineages' maps in the rows."""
    labels, dynamic, time = matrix.genes.labels, _velocity_genes(matrix.var), study.time[study.rows]
    logged = with_values(logged, logged.data.astype(float))  # once, and not in every product
    mean, squared = np.ravel(logged.mean(axis=0)), with_values(logged, logged.data**2)
    tables, places = [], points.set_index("lineage")[["x", "y"]]
    for k, name in enumerate(study.lineages):
        onset = _partial_correlation(logged, squared, decision[:, k], time, np.ones(len(time)))
        choice, weights = np.full_like(onset, np.nan), np.ones(len(time))
        if name in places.index:
            weights = _window(study, places.loc[name].to_numpy())
            choice = _partial_correlation(logged, squared, study.fate[study.rows, k], time, weights)
        columns = np.flatnonzero(np.isfinite(onset))
        if not len(columns):
            continue
        nearby = weights.sum() ** 2 / np.square(weights).sum()
        z = np.fmax(_z_scores(choice, mean, nearby), _z_scores(onset, mean, len(time)))[columns]
        p = np.maximum(matched_p(z, mean[columns]), ndtr(-z))
        table = pd.DataFrame({"lineage": name, "column": columns, "gene": labels[columns]})
        table = table.assign(z=z, p=p, choice=choice[columns], onset=onset[columns])
        table["mean_expression"] = mean[columns]
        table["velocity_gene"] = dynamic[columns]
        table = table.iloc[np.lexsort([table["gene"], -z, ~(dynamic[columns] & (p <= 0.05))])]
        tables.append(table.assign(rank=np.arange(len(table)) + 1))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def _window(study: Study, point: np.ndarray) -> np.ndarray:
    """Weigh the cells by their walking distance from a point of the embedding."""
    land, rows = study.landscape, study.rows
    nearest = rows[np.abs(study.cells.embedding[rows] - point).sum(axis=1).argmin()]
    distance = csgraph.dijkstra(land.graph, indices=land.node_near(nearest)) / land.distance.max()
    return land.projection.to_cells(np.exp(-0.5 * (distance / REACH) ** 2), rows).astype(float)


def _partial_correlation(
    genes: sparse.csr_matrix,
    squared: sparse.csr_matrix,
    fate: np.ndarray,
    time: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Correlate each gene with ``fate``, less what a parabola in time explains of either."""
    root = np.sqrt(weights)[:, None]
    basis, triangle = np.linalg.qr(root * np.column_stack([time**0, time, time**2, fate]))
    along = genes.T @ (root * basis * np.sign(np.diag(triangle)))
    total = squared.T @ weights
    variance = total - np.square(along[:, :3]).sum(axis=1)
    varies = variance > 1e-5 * total
    return np.where(varies, along[:, 3] / np.sqrt(np.where(varies, variance, 1)), np.nan)


def _z_scores(values: np.ndarray, expression: np.ndarray, cells: float) -> np.ndarray:
    """To beat like genes is not enough: a correlation must also stand out from zero."""
    known, z = np.isfinite(values), np.full(len(values), np.nan)
    if known.any():
        z[known] = matched_z(values[known], expression[known])
    return np.minimum(z, values * np.sqrt(cells))


def _velocity_genes(var: pd.DataFrame) -> np.ndarray:
    if "velovae_gamma" in var:  # on large data, "velocity_genes" are only those with layers
        return var["velovae_gamma"].notna().to_numpy()
    return var.get("velocity_genes", pd.Series(False, var.index)).eq(True).to_numpy(bool)


def _with_timing(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    best = table["rank"] <= TIMED
    genes = table.drop_duplicates("column").sort_values(["mean_expression", "gene"])
    is_null = np.arange(len(genes)) % -(-len(genes) // NULL_GENES) == 0
    genes = genes[is_null | genes["column"].isin(table["column"][best])]

    levels = study.gene_levels(genes["column"].to_numpy())
    rows = study.rows[:5000]  # plenty for averages of smooth maps
    decision = study.intensities(study.values(Goal.at_levels(levels), "decision"), rows)
    expressed, decided = (
        weighted_mean(study.time[rows], w) for w in (study.intensities(levels, rows), decision)
    )
    lead = np.nan_to_num(expressed - decided)
    lead_p = matched_p(lead, genes["mean_expression"].to_numpy())
    alike = correlations(decision, study.stored("decision")[rows, : len(study.lineages)])

    gene = pd.Index(genes["column"]).get_indexer(table["column"][best])
    lineage = pd.Index(list(study.lineages)).get_indexer(table["lineage"][best])
    timing = {"agreement": alike[gene, lineage], "lead": lead[gene], "lead_p": lead_p[gene]}
    return table.join(pd.DataFrame(timing, table.index[best]))
