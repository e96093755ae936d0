"""The lattice nodes that cover an embedding (Eq 1–10)."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from cellgym.messages import InputError

# Eq 35–36 as (x, y): right, then anticlockwise.
MOVES = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])
N_ACTIONS = len(MOVES)
WALL = -1

SAMPLE = 10_000  # density is judged on this many cells, so that it means the same at any size
NEIGHBOURS = 5
SPARSEST = 3.0
EIGHT_CONNECTED = np.ones((3, 3), dtype=bool)


@dataclass(frozen=True)
class Grid:
    """Nodes on a square lattice. Every length is in lattice steps."""

    position: np.ndarray  # nodes × (x, y), whole numbers
    neighbour: np.ndarray  # nodes × actions: a node, or WALL
    boundary: np.ndarray  # nodes: in the ring around those that cover cells
    sparsity: np.ndarray  # nodes: how far apart cells lie, relative to the typical cell's
    cells: np.ndarray  # cells × (x, y); NaN for a cell with no place
    home: np.ndarray  # cells: the node whose square holds it, or -1 for a stray

    @property
    def n_nodes(self) -> int:
        return len(self.position)

    @property
    def stray(self) -> np.ndarray:
        """Which cells are too isolated to shape the grid, or have no place."""
        return self.home < 0


def build_grid(embedding: np.ndarray, size: int) -> Grid:
    """Cover the cells with a lattice that has ``size`` nodes along their longer side."""
    placed = np.isfinite(embedding).all(axis=1)
    sample = _even_sample(embedding[placed])
    tree = KDTree(sample)
    own_radius = tree.query(sample, [NEIGHBOURS + 1])[0][:, 0]
    reach = np.quantile(own_radius, 0.75)
    extent = np.ptp(np.quantile(sample, [0.025, 0.975], axis=0), axis=0).max()
    limit = max(3 * reach, 0.04 * extent)

    stray = ~placed
    stray[placed] = tree.query(embedding[placed], [NEIGHBOURS + 1], workers=-1)[0][:, 0] > limit
    cells, spacing = _lattice_units(embedding, ~stray, size, widest_gap=3 * limit)
    margin = int(np.ceil(reach / spacing)) + 2
    cells += margin
    sample = _even_sample(cells[~stray])

    # Larger gaps than the limit are real; smaller ones are accidents of sampling.
    squares = tuple(np.rint(cells[~stray]).astype(int).T)
    covered = np.zeros(np.max(squares, axis=1) + margin + 1, dtype=bool)
    covered[squares] = True
    covered[tuple(np.rint(_lines_between(sample, limit / spacing)).astype(int).T)] = True
    covered = _fill_pinholes(covered, radius=reach / spacing, area=(limit / spacing) ** 2)

    # A speck with fewer cells than make up a neighbourhood is no island.
    piece, _ = ndimage.label(covered, EIGHT_CONNECTED)
    population = np.bincount(piece[squares], minlength=piece.max() + 1)
    fewest = NEIGHBOURS * max(1, placed.sum() / SAMPLE)
    covered = (population >= min(fewest, population.max()))[piece]

    # The boundary lies outside the cells, so that the thinnest branch is still walkable.
    mask = ndimage.binary_dilation(covered, EIGHT_CONNECTED)
    position = np.argwhere(mask)
    node_at = np.full(mask.shape, WALL, dtype=np.int32)
    node_at[mask] = np.arange(len(position))
    around = position[:, None] + MOVES
    home = np.full(len(cells), -1)
    home[~stray] = np.where(covered[squares], node_at[squares], -1)
    radius = KDTree(sample).query(position, [min(3 * NEIGHBOURS, len(sample))])[0][:, 0]
    sparsity = np.clip(radius / np.median(radius[home[home >= 0]]), 1, SPARSEST)
    neighbour = node_at[around[..., 0], around[..., 1]]
    return Grid(position, neighbour, ~covered[mask], sparsity, cells, home)


def _even_sample(points: np.ndarray) -> np.ndarray:
    """Pick distinct points in a way that does not depend on their order."""
    # As np.unique, which sorts complex numbers slowly unless they are nearly in order.
    ordered = np.sort((points[:, 0] + 1j * points[:, 1])[points[:, 0].argsort()], kind="stable")
    distinct = np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))
    if len(distinct) <= NEIGHBOURS:
        raise InputError(f"The embedding has only {len(distinct)} distinct points.")
    chosen = distinct[np.linspace(0, len(distinct) - 1, min(SAMPLE, len(distinct))).astype(int)]
    return np.column_stack([chosen.real, chosen.imag])


def _lattice_units(
    embedding: np.ndarray, kept: np.ndarray, size: int, widest_gap: float
) -> tuple[np.ndarray, float]:
    """Rescale to lattice steps. Wide empty bands shrink, so far islands cost no resolution."""
    axes = [np.unique(column) for column in embedding[kept].T]
    gaps = [np.diff(axis) for axis in axes]
    spacing = max(gap[gap <= widest_gap].sum() for gap in gaps) / (size - 1)
    shrunk = [np.append(0, np.minimum(gap, widest_gap + 4 * spacing).cumsum()) for gap in gaps]
    columns = [np.interp(*parts) for parts in zip(embedding.T, axes, shrunk, strict=True)]
    return np.column_stack(columns) / spacing, spacing


def _lines_between(sample: np.ndarray, longest: float) -> np.ndarray:
    """Draw lines between neighbouring cells, which keeps a sparse branch in one piece."""
    distance, other = KDTree(sample).query(sample, range(2, NEIGHBOURS + 2))
    rows, columns = np.nonzero((distance > 1) & (distance <= longest))
    begin, end = sample[rows], sample[other[rows, columns]]
    fractions = np.linspace(0, 1, int(distance[rows, columns].max(initial=0)) + 2)
    return (begin + fractions[:, None, None] * (end - begin)).reshape(-1, 2)


def _fill_pinholes(covered: np.ndarray, radius: float, area: float) -> np.ndarray:
    """Close notches narrower than ``radius`` and holes smaller than ``area``."""
    grown = ndimage.distance_transform_edt(~covered) <= radius
    covered = covered | (ndimage.distance_transform_edt(grown) > radius)
    hole, _ = ndimage.label(~covered)
    return covered | ((np.bincount(hole.ravel()) <= area)[hole] & (hole != hole[0, 0]))
