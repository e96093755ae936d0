"""A tissue as a rooted, walkable graph: everything that does not depend on the reward."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cellgym.data.cells import Cells
from cellgym.data.flow import embedded_velocity
from cellgym.data.names import Names, as_names
from cellgym.landscape import walks
from cellgym.landscape.bridges import find_bridges, with_bridges
from cellgym.landscape.grid import WALL, build_grid
from cellgym.landscape.projection import Projection, unit_range
from cellgym.messages import InputError, listing, notice, require_range

GRID_SIZES = (5, 400)
STATE_NEIGHBOURS = 10


def require_grid(size: object) -> None:
    require_range("grid", size, *GRID_SIZES, whole=True)


class Landscape:
    """The grid over ``cells``, joined up by bridges and timed from ``root``.

    Attributes, each with one entry for each node:
        neighbour: where each of the eight moves leads, or -1 for a wall.
        root: whether episodes may start here.
        terminal: whether arriving here ends an episode (Eq 41).
        distance: the length of the walk from the root, in lattice steps.
        time: pseudotime in [0, 1].
    """

    def __init__(
        self,
        cells: Cells,
        root: Names,
        *,
        grid: int = 50,
        time_key: str | None = None,
        projection: Projection | None = None,  # of these cells on this grid, if already made
    ) -> None:
        require_grid(grid)
        if time_key is not None:
            cells.numbers(time_key)  # a wrong key fails before an embedding is computed
        names = as_names(root)
        groups = cells.root(names)
        self.cells = cells
        self.settings: dict[str, Any] = {"root": names, "grid": grid, "time_key": time_key}
        self.projection = projection or Projection(build_grid(cells.embedding, grid), cells.order)
        self.grid = self.projection.grid
        self._warn_of_lost_cells()

        piece = walks.patches(self.grid.neighbour, ~self.grid.boundary)
        self.root = np.zeros(self.grid.n_nodes, dtype=bool)
        roots = [
            patch
            for name, rows in zip(names, groups, strict=True)
            for patch in self._root_patches(name, rows, piece)
        ]
        self.root[np.concatenate(roots)] = True

        rooted = np.unique(piece[self.root & ~self.grid.boundary])
        self.bridges = find_bridges(self.grid, piece, rooted, lambda: cells.latent)
        self.neighbour = with_bridges(self.grid, self.bridges)
        self._announce_bridges()

        origins = walks.root_samples(self.grid, self.graph, roots)
        self.origins = np.concatenate(origins)
        self.longest_walk = walks.longest_walk(self.graph, origins)
        self.distance = walks.distance_from_root(self.graph, origins)
        if time_key is None:
            self.time = unit_range(self.distance)
            self._warn_of_a_scattered_root(np.concatenate(groups))
        else:
            self.time = self.rescaled(time_key)
            if (late := self.time[self.root].min()) > 0.5:
                warnings.warn(
                    f"The root begins {late:.0%} of the way through obs[{time_key!r}], which "
                    "rewards follow. Choose another root, or work out the time from this one.",
                    stacklevel=2,
                )

    @cached_property
    def terminal(self) -> np.ndarray:
        return self.grid.boundary & ~self.root

    @cached_property
    def graph(self) -> sparse.csr_matrix:
        """The length of each move."""
        return walks.walk_graph(self.grid, self.terminal, self.bridges)

    @property
    def gamma(self) -> float:
        """The paper's 0.9 for a 50-step tissue, scaled so that grid size leaves values alone."""
        return 0.9 ** (50 / self.longest_walk)

    @cached_property
    def cell_time(self) -> np.ndarray:
        """Each cell's pseudotime in [0, 1]."""
        if self.settings["time_key"] is not None:
            given = self.cells.numbers(self.settings["time_key"])
            return unit_range(np.where(np.isfinite(given) & self.projection.placed, given, np.nan))
        return unit_range(self.projection.to_cells(self.time))

    @cached_property
    def states(self) -> np.ndarray:
        """The weighted mean latent state of each node's cells (Eq 33–34)."""
        weights = self.projection.weights_of_cells(STATE_NEIGHBOURS)
        return self._at_nodes(self.cells.latent, "The latent space", weights)

    @cached_property
    def flow(self) -> np.ndarray:
        """The mean heading of each node's cells under RNA velocity; short where they disagree."""
        velocity = embedded_velocity(self.cells)
        headings = velocity / (np.linalg.norm(velocity, axis=1, keepdims=True) + 1e-12)
        return np.nan_to_num(self.projection.to_nodes(headings))

    @cached_property
    def node_codes(self) -> np.ndarray:
        """The code of the commonest label around each node (Eq 22). Unlabelled cells are -1."""
        weights = self.projection.node_weights.tocoo()
        codes = self.cells.clusters.codes[weights.col].astype(int) + 1
        return np.ravel(sparse.csr_matrix((weights.data, (weights.row, codes))).argmax(axis=1)) - 1

    @cached_property
    def node_labels(self) -> np.ndarray:
        """That label, or "" where there is none."""
        if self.cells.keys["cluster_key"] is None:
            return np.full(self.grid.n_nodes, "", dtype=object)
        return np.array([*self.cells.labels, ""], dtype=object)[self.node_codes]

    @property
    def bridge_names(self) -> list[str]:
        """The clusters that each bridge joins."""
        return [
            f"{self.node_labels[bridge.island]} to {self.node_labels[bridge.mainland]}"
            for bridge in self.bridges
        ]

    def node_near(self, row: int) -> int:
        """Return the node nearest to a cell, boundary nodes aside."""
        if not self.projection.placed[row]:
            name = self.cells.adata.obs_names[row]
            raise InputError(f"Cell {name!r} has no place in the embedding.")
        distance = np.linalg.norm(self.grid.position - self.grid.cells[row], axis=1)
        return int(np.where(self.grid.boundary, np.inf, distance).argmin())

    def rescaled(self, key: str) -> np.ndarray:
        """Return a numeric obs column at each node, rescaled to [0, 1]."""
        return self.levels(self.cells.numbers(key), f"obs[{key!r}]")

    def levels(self, values: np.ndarray, name: str) -> np.ndarray:
        """Return any value of each cell at each node, rescaled to [0, 1]."""
        result = unit_range(self._at_nodes(values, name))
        if not result.any():
            raise InputError(f"{name} does not vary, so it cannot serve as time or reward.")
        return result

    def population(self, member: np.ndarray) -> np.ndarray:
        """Count the members in each node's square."""
        return np.bincount(self.grid.home[member & ~self.grid.stray], minlength=self.grid.n_nodes)

    def share(self, member: np.ndarray, name: str) -> np.ndarray:
        """Return the share of each node's cells that are members, where they are typical.

        Under half of their highest share it is zero, so mislabelled cells make no false peak.
        """
        share = self.projection.to_nodes(member.astype(float))
        highest = share[~self.grid.boundary].max()
        if highest == 0:
            raise InputError(
                f"{name!r} owns no grid node: its {member.sum()} cells lie apart from all others "
                "or have no place in the embedding. Try another embedding or grid= (--grid)."
            )
        return np.where(share >= highest / 2, share, 0)

    def expression(self, genes: list[str]) -> np.ndarray:
        """Return nodes × genes, each gene rescaled to [0, 1] (Eq 31–32)."""
        levels = unit_range(self.cells.expression.averaged(genes, self.projection.node_weights))
        flat = [gene for gene, level in zip(genes, levels.T, strict=True) if not level.any()]
        if flat:
            raise InputError(f"The expression of {listing(flat)} is the same in every cell.")
        return levels

    def _at_nodes(
        self, values: np.ndarray, name: str, weights: sparse.csr_matrix | None = None
    ) -> np.ndarray:
        result = self.projection.to_nodes(values, weights)
        if np.isnan(result).any():
            raise InputError(
                f"{name} is missing for whole regions of the embedding; "
                "fill it in or drop those cells."
            )
        return result

    def _root_patches(self, name: str, rows: np.ndarray, piece: np.ndarray) -> list[np.ndarray]:
        """Return a root's nodes, once for each piece of the grid where it has a real presence."""
        inside = ~self.grid.boundary
        if len(rows) == 1:  # Eq 11
            return [np.array([self.node_near(rows[0])])]

        member = np.zeros(len(self.grid.cells), dtype=bool)
        member[rows] = True
        typical = self.share(member, name) > 0
        patch = walks.patches(self.grid.neighbour, typical & inside)
        mass = np.bincount(patch[patch >= 0], self.projection.node_weights[patch >= 0] @ member)
        core = (patch >= 0) & (mass[patch] >= mass.max() / 4)
        found = []
        for number in np.unique(piece[core]):
            nodes = np.flatnonzero(core & (piece == number))
            around = np.unique(self.grid.neighbour[nodes])
            found.append(np.union1d(nodes, around[typical[around] & self._only_borders(around)]))
        return found

    def _only_borders(self, nodes: np.ndarray) -> np.ndarray:
        """Find boundary nodes that face a wall: opening any other could join two branches."""
        return self.grid.boundary[nodes] & (self.grid.neighbour[nodes] == WALL).any(axis=1)

    def _warn_of_lost_cells(self) -> None:
        placed = self.projection.placed
        if not placed.all():
            warnings.warn(
                f"{(~placed).sum():,} cells have no finite place in the embedding and get NaN.",
                stacklevel=2,
            )
        points = self.cells.embedding
        low, high = points[~self.grid.stray].min(axis=0), points[~self.grid.stray].max(axis=0)
        margin = (high - low).max() / 4
        outliers = ((points < low - margin) | (points > high + margin)).any(axis=1).sum()
        if outliers:
            warnings.warn(
                f"{outliers:,} outliers lie far from all other cells in the embedding. They do "
                "not shape the grid, and take the values of its nearest nodes.",
                stacklevel=2,
            )

    def _warn_of_a_scattered_root(self, rows: np.ndarray) -> None:
        time = pd.Series(self.cell_time)
        earlier = (time.drop(rows).dropna() < time[rows].quantile(0.75)).mean()
        if earlier > 0.4:
            warnings.warn(
                f"The embedding scatters the root: {earlier:.0%} of the other cells come before "
                "its last quarter. Try another embedding, or give a time with time_key= (--time).",
                stacklevel=2,
            )

    def _announce_bridges(self) -> None:
        if self.bridges:
            names = dict.fromkeys(self.bridge_names)
            named = f": {listing(names)}" if self.cells.keys["cluster_key"] else ""
            notice(f"Bridged {len(self.bridges)} island(s) to the most similar cells{named}.")
