"""The embedding and clusters that a file lacks, from the neighbour graph of a latent space."""

import random
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import eigsh

from cellgym.data.neighbours import Neighbours, fit_k_means, nearest
from cellgym.data.umap import umap_layout
from cellgym.messages import notice

LANDMARKS = 10_000
NEIGHBOURS = 15


class Neighbourhood:
    """The graph of the first cells in ``order``. Any other follows its nearest among them."""

    def __init__(self, latent: np.ndarray, order: np.ndarray, seed: int) -> None:
        self.latent, self.seed = latent, seed
        self.landmarks, self.others = order[:LANDMARKS], order[LANDMARKS:]

    def umap(self) -> np.ndarray:
        notice("Computing a UMAP embedding.")
        return self._for_all(umap_layout(self._weights, self._diffusion_components(2), self.seed))

    def diffusion_map(self, count: int) -> np.ndarray:
        notice("Computing a diffusion map.")
        return self._for_all(self._diffusion_components(count).astype(np.float32))

    def leiden(self) -> pd.Categorical:
        import igraph

        notice("Computing Leiden clusters.")
        edges = sparse.triu(self._weights, 1).tocoo()
        graph = igraph.Graph(edges.shape[0], np.column_stack([edges.row, edges.col]).tolist())
        igraph.set_random_number_generator(random.Random(self.seed))
        found = graph.community_leiden("modularity", edges.data.tolist(), n_iterations=2)
        igraph.set_random_number_generator(random)
        codes = np.full(len(self.latent), -1)
        codes[self.landmarks] = found.membership
        if len(self.others):
            codes[self.others] = codes[self.landmarks][self._leaders.index[:, 0]]
        return _numbered_by_size(codes)

    def k_means(self, count: int) -> pd.Categorical:
        notice(f"Computing {count} KMeans clusters.")
        model = fit_k_means(self.latent[self.landmarks], count, n_init=4, random_state=self.seed)
        codes, rows = np.full(len(self.latent), -1), np.concatenate([self.landmarks, self.others])
        codes[rows] = model.predict(self.latent[rows])
        return _numbered_by_size(codes)

    @cached_property
    def _weights(self) -> sparse.csr_matrix:
        """UMAP's fuzzy union of each cell's neighbours (Eq 79)."""
        points = self.latent[self.landmarks]
        near = nearest(points, points, NEIGHBOURS)
        near = Neighbours(near.index[:, 1:], near.distance[:, 1:])
        beyond = (near.distance - near.distance[:, :1]).astype(float)
        # Each cell's width makes its weights add up to log₂ of the number of neighbours.
        width = beyond.mean(axis=1, keepdims=True) + 1e-12
        for step in 0.5 ** np.arange(-2, 12):
            too_wide = np.exp(-beyond / width).sum(axis=1, keepdims=True) > np.log2(NEIGHBOURS)
            width *= np.exp(np.where(too_wide, -step, step))
        one_way = near.matrix(np.exp(-beyond / width), len(points))
        return (one_way + one_way.T - one_way.multiply(one_way.T)).tocsr()

    def _diffusion_components(self, count: int) -> np.ndarray:
        """Return the leading eigenvectors of Eq 82, but for the stationary one."""
        scale = sparse.diags(np.ravel(self._weights.sum(axis=1)) ** -0.5)
        start = np.random.default_rng(0).random(len(self.landmarks))
        count = min(count + 1, len(start) - 1)
        walk = scale @ self._weights @ scale
        values, vectors = eigsh(
            walk, count, which="LA", v0=start, ncv=min(60, len(start)), tol=1e-5
        )
        return (scale @ vectors * values)[:, -2::-1] * np.sqrt(len(start))

    @cached_property
    def _leaders(self) -> Neighbours:
        return nearest(self.latent[self.landmarks], self.latent[self.others], 5)

    def _for_all(self, values: np.ndarray) -> np.ndarray:
        result = np.full((len(self.latent), values.shape[1]), np.nan, dtype=values.dtype)
        result[self.landmarks] = values
        if len(self.others):  # a mean would leave cells between two islands
            result[self.others] = np.median(values[self._leaders.index], axis=1)
        return result


def _numbered_by_size(codes: np.ndarray) -> pd.Categorical:
    sizes = np.bincount(codes[codes >= 0])
    rank = np.append(np.argsort(np.argsort(-sizes, kind="stable")), -1)
    return pd.Categorical.from_codes(rank[codes], np.arange((sizes > 0).sum()).astype(str))
