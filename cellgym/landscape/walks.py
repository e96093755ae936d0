"""Shortest walks over the nodes: which are connected, and how far from the root (Eq 11–21)."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from cellgym.landscape.bridges import Bridge
from cellgym.landscape.grid import MOVES, WALL, Grid

ROOT_SAMPLES = 10


def walk_graph(grid: Grid, terminal: np.ndarray, bridges: Sequence[Bridge]) -> sparse.csr_matrix:
    """Return the moves as a directed graph. A walk may end on a terminal node but not cross one.

    Sparse ground counts as longer, so that a trail of a few cells is no short cut.
    """
    node, action = np.nonzero((grid.neighbour != WALL) & ~terminal[:, None])
    other = grid.neighbour[node, action]
    steps = np.hypot(*MOVES.T)[action] * (grid.sparsity[node] + grid.sparsity[other]) / 2
    across = np.array([astuple(bridge) for bridge in bridges]).reshape(-1, 3)
    edges = [np.column_stack([node, other, steps]), across, across[:, [1, 0, 2]]]
    here, there, length = np.vstack(edges).T
    return sparse.csr_matrix((length, (here.astype(int), there.astype(int))), (grid.n_nodes,) * 2)


def patches(neighbour: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Number the connected patches of the nodes in ``among``. Other nodes get -1."""
    node, action = np.nonzero((neighbour != WALL) & among[neighbour] & among[:, None])
    links = (np.ones(len(node)), (node, neighbour[node, action]))
    _, patch = csgraph.connected_components(sparse.csr_matrix(links, (len(among),) * 2))
    return np.where(among, patch, -1)


def root_samples(grid: Grid, graph: sparse.csr_matrix, roots: list[np.ndarray]) -> list[np.ndarray]:
    """Spread each root's samples over its part that is furthest from the rest of the tissue.

    Eq 12 draws them at random along the boundary, which starts time in the middle of a long root.
    """
    rest = ~grid.boundary
    rest[np.concatenate(roots)] = False
    patch = patches(grid.neighbour, rest)
    size = np.bincount(patch[rest], minlength=1)
    # Small patches are other labels mixed into the root, not ways out of it.
    exits = np.flatnonzero(rest)[size[patch[rest]] >= size.max() / 10]
    depth = np.nan_to_num(csgraph.dijkstra(graph, indices=exits, min_only=True), posinf=0)

    samples = []
    for nodes in roots:
        inner = nodes[~grid.boundary[nodes]]
        deep = inner[depth[inner] >= 0.8 * depth[inner].max()]
        offset = grid.position[deep] - grid.position[deep].mean(axis=0)
        around = deep[np.argsort(np.arctan2(offset[:, 1], offset[:, 0]), kind="stable")]
        count = min(ROOT_SAMPLES, len(deep))
        samples.append(around[((np.arange(count) + 0.5) * len(deep) / count).astype(int)])
    return samples


def distance_from_root(graph: sparse.csr_matrix, origins: list[np.ndarray]) -> np.ndarray:
    """Average Dijkstra distances over each root's samples (Eq 14–15); the nearest root counts."""
    means = [csgraph.dijkstra(graph, indices=samples).mean(axis=0) for samples in origins]
    return np.min([mean - mean.min() for mean in means], axis=0)


def longest_walk(graph: sparse.csr_matrix, origins: list[np.ndarray]) -> int:
    """Count the steps from the root to the node that is furthest from it."""
    steps = [csgraph.dijkstra(graph, indices=samples, unweighted=True) for samples in origins]
    return int(np.ceil(np.min([each.mean(axis=0) for each in steps], axis=0).max()))
