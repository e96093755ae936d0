"""Weighted summaries and tests that several analyses share."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse, special

MATCHED_GENES = 200
FEWEST_IN_A_BIN = 5


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average ``values`` under each column of ``weights``. A column of zeros gives NaN."""
    with np.errstate(invalid="ignore"):
        return values @ weights / weights.sum(axis=0, dtype=float)


def correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return Pearson's r between each column of ``a`` and each of ``b``; NaN for a constant."""
    a, b = (values - values.mean(axis=0, dtype=float) for values in (a, b))
    with np.errstate(invalid="ignore"):
        return a.T @ b / np.outer(np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0))


def binned(time: np.ndarray, values: np.ndarray, weights: np.ndarray, bins: int) -> pd.DataFrame:
    """Return each column's weighted mean in each bin of time, with a 95% interval over cells."""
    gaps = np.isnan(values)
    if gaps.any():  # each column then has its own cells
        tables = (
            binned(time[known], values[known][:, [i]], weights[known], bins).assign(column=i)
            for i, known in enumerate(~gaps.T)
        )
        return pd.concat(tables, ignore_index=True)
    slot = np.minimum(time * bins, bins - 1).astype(int)
    share = sparse.csr_matrix(
        (weights.astype(float), (slot, np.arange(len(slot)))), (bins, len(slot))
    )
    total = np.ravel(share.sum(axis=1))
    kept = np.flatnonzero(total >= FEWEST_IN_A_BIN)
    share = sparse.diags(1 / total[kept]) @ share[kept]
    cells = 1 / np.ravel(share.power(2).sum(axis=1))[:, None]  # Kish's effective number
    mean = share @ values
    error = np.sqrt(np.maximum(share @ np.square(values, dtype=float) - mean**2, 0) / (cells - 1))
    margin = special.stdtrit(cells - 1, 0.975) * error
    return pd.DataFrame(
        {
            "column": np.repeat(np.arange(values.shape[1]), len(kept)),
            "pseudotime": np.tile((kept + 0.5) / bins, values.shape[1]),
            "mean": mean.T.ravel(),
            "low": (mean - margin).T.ravel(),
            "high": (mean + margin).T.ravel(),
        }
    )


def matched_z(values: np.ndarray, expression: np.ndarray) -> np.ndarray:
    """Return each gene's robust z-score among the genes nearest to it in mean expression."""
    groups, own = _matched(values, expression)
    centre = np.median(groups, axis=1)
    spread = 1.4826 * np.median(np.abs(groups - centre[:, None]), axis=1)
    # Genes that are hardly detected all score near zero, and a trifle would stand out among them.
    return (values - centre[own]) / np.maximum(spread[own], np.median(spread) + 1e-9)


def matched_p(values: np.ndarray, expression: np.ndarray) -> np.ndarray:
    """Return the share of those genes, itself included, that reach each gene's value."""
    groups, own = _matched(values, expression)
    return (groups[own] >= values[:, None]).mean(axis=1)


def _matched(values: np.ndarray, expression: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return overlapping groups of values, and each gene's group. Ten genes in a row share one."""
    order = np.lexsort([values, expression.astype(np.float32)])
    width = min(MATCHED_GENES, len(order))
    first = np.clip(np.argsort(order) // 10 * 10 + 5 - width // 2, 0, len(order) - width)
    starts, own = np.unique(first, return_inverse=True)
    return sliding_window_view(values[order], width)[starts], own
