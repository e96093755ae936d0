"""Gaussian-weighted averages from cells to nodes and back (Eq 22–32)."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from cellgym.data.matrices import sparse_rows
from cellgym.landscape.grid import Grid

NEIGHBOURS = 15
CHUNK = 100_000


class Projection:
    """Both directions as sparse matrices, so that many columns cost little more than one."""

    def __init__(self, grid: Grid, order: np.ndarray) -> None:
        self.placed = np.isfinite(grid.cells).all(axis=1)
        self.grid, self.order = grid, order  # which settles ties between cells in one place

        node_tree = KDTree(grid.position)
        points = np.nan_to_num(grid.cells)
        blocks = []
        for start in range(0, len(points), CHUNK):
            distance, node = _nearest(node_tree, points[start : start + CHUNK], NEIGHBOURS)
            weights = _gaussian(distance, distance.var(axis=1, keepdims=True))
            blocks.append(sparse_rows(weights.astype(np.float32), node, grid.n_nodes))
        self._cell_weights = sparse.vstack(blocks, format="csr")
        self.node_weights = self.weights_of_cells()

    def weights_of_cells(
        self, neighbours: int = NEIGHBOURS, among: np.ndarray | None = None
    ) -> sparse.csr_matrix:
        """Weigh, for each node, its nearest cells and all that lie in its square (Eq 28–30).

        The bandwidth is the mean distance to the nearest cells. Eq 29's standard deviation
        leaves about two cells with any weight, so that one odd cell makes a false peak.
        With ``among``, only those rows count, and they are the columns of the result.
        """
        grid = self.grid
        kept = self.order if among is None else among
        kept = kept[grid.home[kept] >= 0]
        tree = KDTree(grid.cells[kept], balanced_tree=False)
        distance, near = _nearest(tree, grid.position, neighbours)
        shape = (grid.n_nodes, len(grid.cells))
        residents = (np.ones(len(kept)), (grid.home[kept], kept))
        weights = sparse_rows(np.ones(near.shape), kept[near], shape[1])
        weights = weights + sparse.csr_matrix(residents, shape)

        node = np.repeat(np.arange(grid.n_nodes), np.diff(weights.indptr))
        squared = ((grid.cells[weights.indices] - grid.position[node]) ** 2).sum(axis=1)
        weights.data = np.exp(-squared / (2 * np.maximum(distance.mean(axis=1), 0.5) ** 2)[node])
        weights.data /= np.bincount(node, weights.data)[node]
        return weights if among is None else weights[:, among]

    def to_nodes(self, values: np.ndarray, weights: sparse.csr_matrix | None = None) -> np.ndarray:
        """Average cell values at each node (Eq 31), passing over cells whose value is missing."""
        weights = self.node_weights if weights is None else weights
        known = np.isfinite(values)
        if known.all():
            return weights @ values
        with np.errstate(invalid="ignore"):
            return (weights @ np.where(known, values, 0)) / (weights @ known.astype(float))

    def to_cells(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Interpolate node values at each cell (Eq 23–26). A cell with no place gets NaN."""
        weights = self._cell_weights if rows is None else self._cell_weights[rows]
        result = weights @ np.asarray(values, dtype=np.float32)
        result[~self.placed if rows is None else ~self.placed[rows]] = np.nan
        return result


def unit_range(values: np.ndarray, of: np.ndarray | None = None) -> np.ndarray:
    """Rescale so that each column, or that of ``of``, spans [0, 1] (Eq 32). Constants give zero."""
    of = values if of is None else of
    low, high = np.nanmin(of, axis=0), np.nanmax(of, axis=0)
    rounding = 1e-6 if values.dtype == np.float32 else 1e-12
    varies = high - low > rounding * np.abs(high)
    return (values - low) / np.where(varies, high - low, np.inf).astype(values.dtype)


def _nearest(tree: KDTree, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    return tree.query(points, range(1, min(count, tree.n) + 1), workers=-1)


def _gaussian(distance: np.ndarray, variance: np.ndarray) -> np.ndarray:
    # Measuring from the nearest keeps one weight at 1; Eq 25 as written underflows.
    weights = np.exp((distance[:, :1] ** 2 - distance**2) / (2 * variance))
    return weights / weights.sum(axis=1, keepdims=True)
