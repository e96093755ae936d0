"""Walkable links from islands to the cells that they resemble (in place of Eq 16–19)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from cellgym.landscape.grid import MOVES, WALL, Grid

PAIRS = 15  # the closest pairs of cells vote on where a bridge stands
CELLS_SEARCHED = 20_000


@dataclass(frozen=True)
class Bridge:
    """A move that leads from one node to a distant one, and back."""

    mainland: int
    island: int
    length: float  # in pseudotime: the width of the gap around the island


def find_bridges(
    grid: Grid,
    piece: np.ndarray,
    rooted: np.ndarray,
    latent: Callable[[], np.ndarray],
) -> list[Bridge]:
    """Join every piece of the grid to a rooted one, closest in latent space first.

    Nearness in a UMAP or t-SNE picture says little about islands, so it is not used.
    ``piece`` numbers the connected nodes; ``latent`` is called only if there is an island.
    """
    islands = [int(i) for i in np.setdiff1d(piece[piece >= 0], rooted)]
    if not islands:
        return []
    states, home = latent(), grid.home
    usable = ~grid.stray & np.isfinite(states).all(axis=1)
    if len(np.unique(piece[home[usable]])) < len(islands) + len(rooted):
        states, usable = grid.cells, ~grid.stray  # some island has no latent state at all
    members = {
        int(i): _thinned(np.flatnonzero(usable & (piece[home] == i)), grid.cells)
        for i in np.unique(piece[piece >= 0])
    }

    # Prim's algorithm: each island remembers its best link to what is joined so far.
    best: dict[int, tuple[float, np.ndarray]] = {}
    bridges = []
    newly_joined = np.concatenate([members[i] for i in rooted])
    while islands:
        tree = KDTree(states[newly_joined])
        for island in islands:
            distance, match = tree.query(states[members[island]], workers=-1)
            pairs = np.argsort(distance, kind="stable")[: min(PAIRS, len(distance) // 4 + 1)]
            ends = np.column_stack([home[newly_joined[match[pairs]]], home[members[island][pairs]]])
            if island not in best or distance[pairs].mean() < best[island][0]:
                best[island] = distance[pairs].mean(), _most_central(ends, grid.position)
        island = min(islands, key=lambda i: best[i][0])
        islands.remove(island)
        shore = KDTree(grid.position[(piece >= 0) & (piece != island)])
        gap = shore.query(grid.position[piece == island])[0].min()
        bridges.append(Bridge(int(best[island][1][0]), int(best[island][1][1]), float(gap)))
        newly_joined = members[island]
    return bridges


def with_bridges(grid: Grid, bridges: list[Bridge]) -> np.ndarray:
    """Return ``grid.neighbour`` with one move at each end of each bridge led across it."""
    neighbour = grid.neighbour.copy()
    for bridge in bridges:
        for here, there in ((bridge.mainland, bridge.island), (bridge.island, bridge.mainland)):
            node, action = _spare_move(grid, neighbour, here, there)
            neighbour[node, action] = there
    return neighbour


def _spare_move(grid: Grid, neighbour: np.ndarray, here: int, there: int) -> tuple[int, int]:
    """Find the move nearest ``here``, and best aimed at ``there``, that no walk depends on."""
    inside = ~grid.boundary
    frontier, seen = [here], {here}
    for node in frontier:
        heading = MOVES @ (grid.position[there] - grid.position[node]) / np.hypot(*MOVES.T)
        reachable = [n for n in neighbour[node] if n != WALL and inside[n]]
        for action in np.argsort(-heading, kind="stable"):
            target = grid.neighbour[node, action]
            has_detour = any(target in neighbour[n] for n in reachable if n != target)
            if neighbour[node, action] == target and has_detour:
                return node, int(action)
        frontier += [n for n in reachable if n not in seen]
        seen.update(reachable)
    # A lone node: give up a move to the boundary, which ends an episode anyway.
    exits = (neighbour[here] == grid.neighbour[here]) & grid.boundary[grid.neighbour[here]]
    return here, int(exits.argmax())


def _most_central(ends: np.ndarray, position: np.ndarray) -> np.ndarray:
    places = position[ends].reshape(len(ends), 4)
    total = np.linalg.norm(places[:, None] - places, axis=2).sum(axis=1)
    return ends[total.argmin()]


def _thinned(rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
    ordered = rows[np.lexsort(cells[rows].T)]
    return ordered[:: len(rows) // CELLS_SEARCHED + 1]
