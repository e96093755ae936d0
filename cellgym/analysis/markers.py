"""Each lineage's markers, and whether they decide where the lineage does (section 3.7)."""

import numpy as np
import pandas as pd

from cellgym.analysis.record import store
from cellgym.analysis.statistics import correlations, weighted_mean
from cellgym.analysis.study import Results, Study
from cellgym.env.rewards import Goal
from cellgym.messages import require_range

DETECTED = 0.25


def markers(adata: Results, n_genes: int = 10) -> pd.DataFrame:
    """List genes found in at least 25% of a lineage's cells and under 25% of the others.

    The ``n_genes`` with the greatest log₂ fold change are kept.

    Writes and returns ``uns["cellgym"]["markers"]``.
    """
    require_range("n_genes", n_genes, 1, whole=True)
    study = Study.of(adata)
    table = study.once(_markers, n_genes).drop(columns="column")
    return store(study.adata, "markers", table, n_genes=n_genes)


def agreement(adata: Results, n_genes: int = 10) -> pd.DataFrame:
    """Correlate each lineage's decision intensity with those of marker sets and mapped genes.

    A marker set is rewarded by its genes' mean. Its ``kind`` is "markers", and its ``target`` the
    lineage that it marks. Data with only scaled expression has none.

    Writes and returns ``uns["cellgym"]["agreement"]``.
    """
    require_range("n_genes", n_genes, 1, whole=True)
    study = Study.of(adata)
    study.require_lineages("Agreements")
    decision, count = study.stored("decision")[study.rows], len(study.lineages)
    others = [("gene", name) for name in study.genes] + [("score", name) for name in study.scores]
    maps = [decision[:, count:]]
    if has_counts(study):
        for name, genes in study.once(_markers, n_genes).groupby("lineage", sort=False)["column"]:
            level = study.gene_levels(genes.to_numpy()).mean(axis=1, keepdims=True)
            maps.append(
                study.intensities(study.values(Goal.at_levels(level), "decision"), study.rows)
            )
            others.append(("markers", name))
    r = correlations(decision[:, :count], np.hstack(maps))
    pairs = [(lineage, *other) for lineage in study.lineages for other in others]
    table = pd.DataFrame(pairs, columns=["lineage", "kind", "target"]).assign(r=r.ravel())
    return store(study.adata, "agreement", table, n_genes=n_genes)


def has_counts(study: Study) -> bool:
    expression = study.cells.expression
    return bool(expression.matrices) and expression.best().kind != "scaled"


def _markers(study: Study, n_genes: int) -> pd.DataFrame:
    study.require_lineages("Markers")
    matrix = study.cells.expression.best()
    matrix.require_unscaled("The 25% rule")
    own = study.members[study.rows].astype(np.float32)
    groups = np.hstack([own, 1 - own])
    inside, outside = np.hsplit(weighted_mean(study.logged.sign().T, groups), 2)
    high, low = np.hsplit(np.expm1(weighted_mean(study.logged.T, groups)) + 1e-9, 2)
    column, lineage = np.nonzero((inside >= DETECTED) & (outside < DETECTED))
    table = pd.DataFrame(
        {
            "lineage": lineage,
            "gene": matrix.genes.labels[column],
            "log2_fold_change": np.log2(high / low)[column, lineage],
            "detected_inside": inside[column, lineage],
            "detected_outside": outside[column, lineage],
            "column": column,
        }
    )
    table = table.sort_values(
        ["lineage", "log2_fold_change", "gene"], ascending=[True, False, True]
    )
    table = table.groupby("lineage").head(n_genes)
    return table.assign(lineage=np.array(list(study.lineages), dtype=object)[table["lineage"]])
