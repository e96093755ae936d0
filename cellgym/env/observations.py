"""What an agent sees at each node."""

from functools import cached_property
from typing import Literal

import numpy as np
from gymnasium import spaces
from scipy.spatial import KDTree

from cellgym.landscape import Landscape

Observation = Literal["latent", "node", "cell"]
BOUND = 10.0  # fixed, so that a saved agent loads on other data of the same width


class Observations:
    """Every possible observation, grouped by node. No two nodes share one.

    Node ``n`` shows one of ``rows[first[n] : first[n] + count[n]]``.
    """

    def __init__(self, landscape: Landscape, kind: Observation) -> None:
        self.kind = kind
        self.node = np.arange(landscape.grid.n_nodes)
        if kind == "node":
            self.rows = self.node
        else:
            states = landscape.states
            centre, spread = states.mean(axis=0), states.std(axis=0)
            if kind == "cell":
                self.node, states = _resident_cells(landscape)
            standard = (states - centre) / np.where(spread > 0, spread, 1)
            self.rows = np.ascontiguousarray(standard.clip(-BOUND, BOUND), dtype=np.float32)
        self.count = np.bincount(self.node)
        self.first = self.count.cumsum() - self.count

    @property
    def random(self) -> bool:
        return self.kind == "cell"

    def space(self) -> spaces.Space:
        if self.kind == "node":
            return spaces.Discrete(len(self.rows))
        return spaces.Box(-BOUND, BOUND, self.rows.shape[1:], np.float32)

    def one_of_each(self, rng: np.random.Generator) -> np.ndarray:
        """Return an observation for each node."""
        return self.rows[self.first + rng.integers(self.count)] if self.random else self.rows

    def node_of(self, observation: np.ndarray) -> np.ndarray:
        """Return the node that shows each observation, or the nearest thing to it."""
        if self.kind == "node":
            return np.asarray(observation)
        return self.node[self._tree.query(observation)[1]]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.rows)


def _resident_cells(landscape: Landscape) -> tuple[np.ndarray, np.ndarray]:
    """List the cells in each node's square; a node with none keeps its mean state."""
    home, latent = landscape.grid.home, landscape.cells.latent
    cells = np.flatnonzero((home >= 0) & np.isfinite(latent).all(axis=1))
    empty = np.setdiff1d(np.arange(landscape.grid.n_nodes), home[cells])
    node = np.concatenate([home[cells], empty])
    states = np.vstack([latent[cells], landscape.states[empty]])
    order = np.lexsort([states[:, 0], node])
    return node[order], states[order]
