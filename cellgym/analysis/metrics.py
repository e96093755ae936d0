"""The paper's metrics (Eq 94–101), for any method's output. Cells with NaN are left out."""

import numpy as np
import pandas as pd
from sklearn import metrics as sk

from cellgym.analysis.record import store
from cellgym.analysis.statistics import correlations
from cellgym.analysis.study import Results, Study
from cellgym.data.neighbours import fit_k_means
from cellgym.env.rewards import MODES

SILHOUETTE_CELLS = 3000


def cluster_scores(values: np.ndarray, labels: np.ndarray, count: int | None = None) -> pd.Series:
    """Cluster cells × features with KMeans, into ``count`` groups or as many as there are labels.

    ARI and NMI compare the groups with ``labels``. ASW, CH and DB measure their separation.
    """
    values, codes = (
        np.asarray(values, dtype=float).reshape(len(labels), -1),
        pd.factorize(np.asarray(labels))[0],
    )
    known = np.isfinite(values).all(axis=1) & (codes >= 0)
    values, codes = values[known], codes[known]
    count = min(count or len(np.unique(codes)), len(np.unique(values, axis=0)), len(values) - 1)
    if count < 2:
        return pd.Series(np.nan, ["ARI", "NMI", "ASW", "CH", "DB"])
    groups = fit_k_means(values, count, n_init=4, random_state=0).labels_
    some = np.random.default_rng(0).permutation(len(values))[:SILHOUETTE_CELLS]
    return pd.Series(
        {
            "ARI": sk.adjusted_rand_score(codes, groups),
            "NMI": sk.normalized_mutual_info_score(codes, groups),
            "ASW": sk.silhouette_score(values[some], groups[some]),
            "CH": sk.calinski_harabasz_score(values, groups),
            "DB": sk.davies_bouldin_score(values, groups),
        }
    )


def overall_score(table: pd.DataFrame) -> pd.Series:
    """Average the metrics of methods × metrics, each rescaled from worst to best (Eq 99)."""
    signed = table.assign(DB=-table["DB"]) if "DB" in table else table
    return ((signed - signed.min()) / (signed.max() - signed.min())).mean(axis=1)


def manifold_alignment(values: np.ndarray, embedding: np.ndarray) -> float:
    """Return MAS: the mean absolute correlation of each column with two axes (Eq 100)."""
    values, axes = (
        np.asarray(values, float).reshape(len(embedding), -1),
        np.asarray(embedding)[:, :2],
    )
    known = np.isfinite(np.hstack([values, axes])).all(axis=1)
    return float(np.abs(np.nan_to_num(correlations(values[known], axes[known]))).mean())


def principal_axis_alignment(values: np.ndarray, latent: np.ndarray) -> float:
    """Return PAAC: the same, with the first two principal components of a space (Eq 101)."""
    latent = np.asarray(latent, dtype=float)
    covariance = np.cov(latent[np.isfinite(latent).all(axis=1)].T)
    return manifold_alignment(values, latent @ np.linalg.eigh(covariance)[1][:, ::-1])


def metrics(adata: Results) -> pd.DataFrame:
    """Score the results as the paper does. None of these metrics compares them with true fates.

    Writes and returns ``uns["cellgym"]["metrics"]``.
    """
    study = Study.of(adata)
    cells = study.cells
    rows = study.rows[np.isfinite(cells.latent[study.rows]).all(axis=1)][:SILHOUETTE_CELLS]
    results = {"pseudotime": study.time[rows]} | {m: study.stored(m)[rows] for m in MODES}
    if study.lineages:
        results["fate"] = study.fate[rows, :-1]
    found = {}
    for name, values in results.items():
        found[name] = {
            "MAS": manifold_alignment(values, cells.embedding[rows]),
            "PAAC": principal_axis_alignment(values, cells.latent[rows])
            if cells.has_latent
            else np.nan,
        }
        if name != "pseudotime" and cells.keys["cluster_key"]:
            found[name] |= cluster_scores(values, np.asarray(cells.clusters[rows])).to_dict()
    table = pd.DataFrame.from_dict(found, orient="index")
    if "ARI" in table:
        table["overall"] = overall_score(table.drop(columns=["MAS", "PAAC"]))
    return store(
        study.adata, "metrics", table.reset_index(names="result"), latent=cells.keys["latent"]
    )
