"""Latent spaces of the most variable genes (Eq 75–93), and their correction for batches."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from cellgym.data.dispersion import most_dispersed
from cellgym.data.expression import Matrix
from cellgym.data.matrices import dense
from cellgym.data.sampling import shuffled
from cellgym.messages import InputError, notice

VARIABLE_GENES = 2000
SAMPLED_CELLS = 30_000  # that fit the model
TOPIC_CELLS = 5000
TOPIC_COUNTS = 1000  # for each cell, so that counts and their logged form give the same topics


def latent_space(
    matrix: Matrix,
    method: str,
    count: int,
    order: np.ndarray,
    seed: int,
    n_genes: int = VARIABLE_GENES,
) -> np.ndarray:
    """Fit "pca", "ica", "fa", "nmf" or "lda" to the first cells in ``order``, and place all."""
    if method in ("lda", "nmf"):
        matrix.require_unscaled(method.upper())
    notice(f"Computing {count} components of {matrix.name} by {method.upper()}.")
    sample = matrix.logged(rows=order[: TOPIC_CELLS if method == "lda" else SAMPLED_CELLS])
    sample = sample[sample.getnnz(axis=1) > 0]
    columns = _variable_genes(sample, matrix, n_genes)
    if min(sample.shape[0], len(columns)) <= count:
        if method == "pca":  # so few genes need no reducing
            return matrix.logged(np.sort(columns)).toarray()
        raise InputError(
            f"{count} components need more cells and varying genes than that, but there are "
            f"{sample.shape[0]} and {len(columns)}. Ask for fewer, as in '{method}:2'."
        )

    def prepared(logged: sparse.csr_matrix) -> Any:
        logged.sort_indices()  # or the file's order of genes would show in the rounding
        if method == "lda":
            return normalize(logged.expm1(), "l1") * TOPIC_COUNTS
        return dense(logged) if method in ("ica", "fa") else logged

    model = _model(method, count, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # any iterate is a usable space
        warnings.filterwarnings("ignore", "There are some small singular")  # of unused axes
        model.fit(prepared(sample[:, columns]))
        placed = np.full((matrix.values.shape[0], count), np.nan, dtype=np.float32)
        for rows, block in matrix.blocks():
            placed[rows] = model.transform(prepared(block[:, columns]))
            placed[rows][block.getnnz(axis=1) == 0] = np.nan  # an empty droplet has no state
    return placed


def harmony(
    latent: np.ndarray, batches: pd.Categorical, order: np.ndarray, seed: int
) -> np.ndarray:
    """Return the latent space with the batches aligned (Korsunsky et al. 2019)."""
    from harmonypy import run_harmony

    notice(f"Aligning {len(batches.categories)} batches with Harmony.")
    labels = {"batch": batches.codes[order]}
    clusters = int(np.clip(len(order) // 30, 2, 100))
    aligned = run_harmony(
        latent[order].T, labels, "batch", nclust=clusters, verbose=False, random_state=seed % 2**31
    )
    result = np.full_like(latent, np.nan)
    result[order] = aligned.Z_corr
    return result


def _model(method: str, count: int, seed: int) -> Any:
    models: dict[str, tuple[Any, dict[str, Any]]] = {
        "pca": (decomposition.PCA, {"svd_solver": "arpack"}),
        "ica": (decomposition.FastICA, {"whiten_solver": "eigh"}),
        "fa": (decomposition.FactorAnalysis, {"max_iter": 30}),
        "nmf": (decomposition.NMF, {"init": "nndsvda"}),
        "lda": (
            decomposition.LatentDirichletAllocation,
            {"learning_method": "online", "max_iter": 5, "mean_change_tol": 0.1},
        ),
    }
    kind, settings = models[method]
    return kind(count, random_state=seed, **settings)


def _variable_genes(sample: sparse.csr_matrix, matrix: Matrix, count: int) -> np.ndarray:
    """Return columns, in an order that depends on the genes' names alone."""
    columns = shuffled(matrix.genes.labels)
    if not sample.nnz:
        raise InputError(f"{matrix.name} is zero in every cell.")
    varies = np.ravel((sample.max(axis=0) - sample.min(axis=0)).toarray()) > 0
    columns = columns[varies[columns]]
    if not len(columns):
        raise InputError(f"No gene of {matrix.name} varies, so there is nothing to map.")
    if len(columns) <= count or matrix.kind == "scaled":
        return columns
    return columns[most_dispersed(sample[:, columns].expm1(), count)]
