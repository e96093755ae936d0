"""The VeloVAE paper's metrics, on plain arrays.

``observed`` and ``predicted`` are (unspliced, spliced) × cells × genes. Row i of the sparse
``graph`` holds cell i's neighbours. ``transitions`` are (source, target) pairs of ``labels``.
A metric that no cell can inform is NaN.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse, stats

Transitions: TypeAlias = Iterable[tuple[str, str]]
WALKERS = 30
POISSON_DRAWS = 25


def mean_squared_error(observed: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.square(np.subtract(observed, predicted)).sum(axis=0).mean(dtype=float))


def mean_absolute_error(observed: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.abs(np.subtract(observed, predicted)).sum(axis=0).mean(dtype=float))


def poisson_errors(counts: np.ndarray, means: np.ndarray, seed: int = 0) -> tuple[float, float]:
    """Return both errors of the discrete model, averaged over draws from its prediction."""
    rng = np.random.default_rng(seed)
    draws = (rng.poisson(means) for _ in range(POISSON_DRAWS))
    errors = [(mean_squared_error(counts, x), mean_absolute_error(counts, x)) for x in draws]
    squared, absolute = np.mean(errors, axis=0)
    return float(squared), float(absolute)


def gaussian_log_likelihood(
    observed: np.ndarray, predicted: np.ndarray, sigma: np.ndarray
) -> float:
    """Return the mean over cells. ``sigma`` is (unspliced, spliced) × genes."""
    each = stats.norm.logpdf(observed, predicted, np.asarray(sigma)[:, None])
    return float(each.sum(axis=(0, 2)).mean())


def poisson_log_likelihood(counts: np.ndarray, means: np.ndarray) -> float:
    each = np.log(stats.poisson.pmf(counts, np.maximum(means, 0.01)) + 1e-10)
    return float(each.sum(axis=(0, 2)).mean())


def time_correlation(time: np.ndarray, capture_time: np.ndarray) -> float:
    return float(stats.spearmanr(time, capture_time, nan_policy="omit").statistic)


def time_accuracy(time: np.ndarray, labels: np.ndarray, transitions: Transitions) -> float:
    """Return the share of cell pairs in order, averaged over all ancestor and descendant types."""
    shares = []
    for ancestor, descendant in nx.transitive_closure(nx.DiGraph(list(transitions))).edges:
        early, late = np.sort(time[labels == ancestor]), time[labels == descendant]
        if len(early) and len(late):
            shares.append(np.searchsorted(early, late, side="right").mean() / len(early))
    return _mean(shares)


def velocity_consistency(velocity: np.ndarray, graph: sparse.spmatrix) -> float:
    """Return the mean Pearson correlation of each cell's velocity with its neighbours'."""
    centred = velocity - velocity.mean(axis=1, keepdims=True)
    return _mean(_agreement(centred, _links(graph)))


def in_cluster_coherence(velocity: np.ndarray, graph: sparse.spmatrix, labels: np.ndarray) -> float:
    """Return the mean cosine with neighbours of the same type, by cell and then by type."""
    links, codes = _links(graph).tocoo(), pd.factorize(labels)[0]
    links.data *= (codes[links.row] == codes[links.col]) & (codes[links.row] >= 0)
    return _mean(pd.Series(_agreement(velocity, links.tocsr())).groupby(codes).mean())


class MannWhitney(NamedTuple):
    significant: float  # the share of tests with p < 0.05
    statistic: float  # the mean U


@dataclass(frozen=True)
class Boundaries:
    """Velocity at the borders between cell types. ``position`` is in the velocity's space."""

    position: np.ndarray
    velocity: np.ndarray
    graph: sparse.spmatrix
    labels: np.ndarray
    transitions: list[tuple[str, str]]

    def cbdir(self) -> float:
        """Return the mean cosine between velocity and the steps to neighbours of the next type."""
        return _mean(_mean(self._scores(*found, None)) for found in self.targets(1))

    def k_cbdir(self, time: np.ndarray, k: int) -> float:
        """The same for targets k steps away, counting against any that lie earlier in time."""
        return _mean(_mean(self._scores(*found, time)) for found in self.targets(k))

    def generalised_cbdir(self, time: np.ndarray, k: int, seed: int = 0) -> float:
        """Return ``k_cbdir`` less the same score towards the ends of random walks."""
        return _lead(self._against_walks(time, k, seed))

    def mann_whitney(self, time: np.ndarray, k: int, seed: int = 0) -> MannWhitney:
        """Test, for each cell with two targets or more, that they outscore its random walks.

        The p-values are from the normal approximation, corrected for ties and continuity.
        """
        return _mann_whitney(self._against_walks(time, k, seed))

    def all_scores(self, time: np.ndarray, k: int, seed: int = 0) -> tuple[float, ...]:
        """Return ``k_cbdir``, ``generalised_cbdir`` and both of ``mann_whitney``, in one pass."""
        pairs = list(self._against_walks(time, k, seed))
        plain = _mean(_mean(_row_means(own)) for own, _ in pairs)
        return plain, _lead(pairs), *_mann_whitney(pairs)

    def targets(self, k: int) -> Iterator[tuple[np.ndarray, sparse.csr_matrix]]:
        """Yield each transition's border cells, and the target's cells that lie k steps on."""
        links = _links(self.graph)
        for source, target in self.transitions:
            inwards = _links(links @ sparse.diags((self.labels == target).astype(np.float32)))
            cells = np.flatnonzero((self.labels == source) & (inwards.getnnz(axis=1) > 0))
            reached = inwards[cells]
            for _ in range(k - 1):
                reached = _links(reached @ inwards)
            yield cells, reached

    def walks(self, cells: np.ndarray, k: int, seed: int) -> sparse.csr_matrix:
        """Return where k steps of any type lead from each cell. A row may repeat a cell."""
        links, rng = _links(self.graph), np.random.default_rng(seed)
        reached = links[cells]
        for step in range(k):
            reached = _links(reached @ links) if step else reached
            sizes = reached.getnnz(axis=1)
            kept = np.minimum(sizes, WALKERS)
            row, starts = np.repeat(np.arange(len(cells)), kept), np.append(0, kept.cumsum())
            in_turn, drawn = np.arange(len(row)) - starts[row], rng.integers(sizes[row])
            picks = reached.indptr[row] + np.where(sizes[row] < WALKERS, in_turn, drawn)
            reached = sparse.csr_matrix(
                (np.ones(len(row)), reached.indices[picks], starts), reached.shape
            )
        return reached

    def _against_walks(self, time: np.ndarray, k: int, seed: int) -> Iterator[list[np.ndarray]]:
        for cells, reached in self.targets(k):
            sets = reached, self.walks(cells, k, seed)
            yield [self._pair_scores(cells, each, time) for each in sets]

    def _scores(
        self, cells: np.ndarray, reached: sparse.csr_matrix, time: np.ndarray | None
    ) -> np.ndarray:
        return _row_means(self._pair_scores(cells, reached, time))

    def _pair_scores(
        self, cells: np.ndarray, reached: sparse.csr_matrix, time: np.ndarray | None
    ) -> np.ndarray:
        """Return cells × their targets, padded with NaN."""
        sizes = reached.getnnz(axis=1)
        row = np.repeat(np.arange(len(cells)), sizes)
        distinct, column = np.unique(reached.indices, return_inverse=True)
        here, there = (self.position[each].astype(float) for each in (cells, distinct))
        velocity = _unit(self.velocity[cells].astype(float))
        along = (velocity @ there.T)[row, column] - (velocity * here).sum(axis=1)[row]
        squares = np.square(here).sum(axis=1)[row] + np.square(there).sum(axis=1)[column]
        length = np.sqrt(np.maximum(squares - 2 * (here @ there.T)[row, column], 0))
        cosine = along / np.where(length > 1e-6 * np.sqrt(squares), length, np.inf)
        if time is not None:
            cosine = np.where(time[reached.indices] >= time[cells[row]], cosine, -np.abs(cosine))
        padded = np.full((len(cells), sizes.max(initial=0)), np.nan)
        padded[row, np.arange(len(row)) - reached.indptr[row]] = cosine
        return padded


def _lead(pairs: Iterable[list[np.ndarray]]) -> float:
    return _mean(_mean(_row_means(own) - _row_means(chance)) for own, chance in pairs)


def _mann_whitney(pairs: Iterable[list[np.ndarray]]) -> MannWhitney:
    shares, statistics = [], []
    for own, chance in pairs:
        first, second = (np.isfinite(scores).sum(axis=1) for scores in (own, chance))
        tested = (first >= 2) & (second >= 1)
        if tested.any():
            first, second, total = first[tested], second[tested], (first + second)[tested]
            ranks = stats.rankdata(
                np.nan_to_num(np.hstack([own, chance])[tested], nan=np.inf), axis=1
            )
            ranks[ranks > total[:, None]] = np.nan
            u = np.nansum(ranks[:, : own.shape[1]], axis=1) - first * (first + 1) / 2
            variance = first * second * np.nanvar(ranks, axis=1) / (total - 1)
            p = stats.norm.sf((u - first * second / 2 - 0.5) / np.sqrt(variance + 1e-300))
            shares.append((p < 0.05).mean())
            statistics.append(u.mean())
    return MannWhitney(_mean(shares), _mean(statistics))


def _links(graph: sparse.spmatrix) -> sparse.csr_matrix:
    return sparse.csr_matrix(graph != 0, dtype=np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-20)


def _agreement(vectors: np.ndarray, links: sparse.csr_matrix) -> np.ndarray:
    unit, counts = _unit(vectors), np.ravel(links.sum(axis=1))
    return (unit * (links @ unit)).sum(axis=1) / np.where(counts > 0, counts, np.nan)


def _row_means(padded: np.ndarray) -> np.ndarray:
    counts = np.isfinite(padded).sum(axis=1)
    return np.nansum(padded, axis=1) / np.where(counts > 0, counts, np.nan)


def _mean(values: Iterable[float]) -> float:
    return float(pd.Series(list(values), dtype=float).mean())
