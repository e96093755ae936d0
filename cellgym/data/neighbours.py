"""Nearest neighbours and k-means."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from cellgym.data.matrices import sparse_rows


class Neighbours(NamedTuple):
    """Cells × neighbours, nearest first."""

    index: np.ndarray  # type: ignore[assignment]
    distance: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average the neighbours' rows of ``values``."""
        import torch  # not at the top: the transition graph, and so the env, must not load it

        index, table = torch.from_numpy(self.index), torch.from_numpy(np.ascontiguousarray(values))
        return torch.nn.functional.embedding_bag(index, table, mode="mean").numpy()

    def matrix(self, entries: np.ndarray, width: int) -> sparse.csr_matrix:
        return sparse_rows(entries, self.index, width).copy()


def nearest(among: np.ndarray, points: np.ndarray, count: int) -> Neighbours:
    search = NearestNeighbors(n_neighbors=min(count, len(among)), algorithm="brute").fit(among)
    distance, index = search.kneighbors(points)
    return Neighbours(index.astype(np.int32), distance.astype(np.float32))


def fit_k_means(points: np.ndarray, count: int, **settings: Any) -> KMeans:
    """Repeated points may leave fewer groups than ``count``."""
    # Several threads would add up in an order that changes from run to run.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return KMeans(min(count, len(points)), **settings).fit(points)


def k_means(points: np.ndarray, count: int) -> np.ndarray:
    """Number each point's group, quickly, from 0 with no gaps."""
    groups = fit_k_means(points, count, n_init=1, max_iter=20, random_state=0)
    return np.unique(groups.labels_, return_inverse=True)[1]


def group_means(groups: np.ndarray) -> sparse.csr_matrix:
    """Return the groups × members matrix that averages each group."""
    weights = (1 / np.bincount(groups)[groups]).astype(np.float32)
    return sparse.csr_matrix((weights, (groups, np.arange(len(groups)))))
