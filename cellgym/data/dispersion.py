"""Choosing variable genes, by the rule of Seurat and scanpy, which takes a second to import."""

import numpy as np
import pandas as pd
from scipy import sparse

BINS = 20


def most_dispersed(normalised: sparse.spmatrix, count: int) -> np.ndarray:
    """Return, in order, the columns whose dispersion most exceeds that of like-expressed genes."""
    mean = np.ravel(normalised.mean(axis=0, dtype=float))
    variance = np.ravel(normalised.power(2).mean(axis=0, dtype=float)) - mean**2
    dispersion = pd.Series(np.log(np.maximum(variance / mean, 1e-12)))
    alike = dispersion.groupby(pd.cut(np.log1p(mean), BINS), observed=True)
    # A gene alone in its bin is one of the few most expressed, and is kept.
    excess = ((dispersion - alike.transform("mean")) / alike.transform("std")).fillna(np.inf)
    return np.sort(np.argsort(-excess.to_numpy(), kind="stable")[:count])
