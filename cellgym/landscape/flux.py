"""Which cells end a branch, and how the walks from the root divide among them."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from cellgym.landscape.landscape import Landscape

# Lengths are shares of the longest walk.
BACKTRACK = 0.02  # the reach of a walk against the flow
ASIDE = 0.1  # a detour of this length leaves the way
ENDING = 0.1  # the share of a terminal cluster's cells that are on the way to nothing later
FEWEST_CELLS = 10


def terminal_clusters(landscape: Landscape) -> np.ndarray:
    """Return the codes of the clusters that lead to no later one. Unlabelled cells are -1."""
    codes = landscape.cells.clusters.codes[~landscape.grid.stray].astype(int)
    home = landscape.grid.home[~landscape.grid.stray]
    counts = sparse.csr_matrix(
        (np.ones(len(home)), (codes + 1, home)), (codes.max() + 2, landscape.grid.n_nodes)
    )
    local = landscape.projection.node_weights @ sparse.csr_matrix(
        (np.ones(len(home)), (np.flatnonzero(~landscape.grid.stray), codes + 1)),
        (len(landscape.grid.cells), counts.shape[0]),
    )
    owner = np.where(landscape.grid.boundary, -2, np.ravel(local.argmax(axis=1)) - 1)
    lateness = pd.Series(landscape.distance[home]).groupby(codes).quantile(0.75)
    roots = pd.Index(landscape.cells.labels).get_indexer(landscape.settings["root"])

    found, later = [], np.zeros(len(owner), dtype=bool)
    for code in lateness.sort_values(ascending=False, kind="stable").index:
        own = counts[code + 1].toarray()[0] * (owner == code)
        if own.sum() < min(FEWEST_CELLS, len(home) / 20):
            continue
        ending = own @ (_detour(landscape, later) > ASIDE) / own.sum()
        if ending >= ENDING and code not in roots[roots >= 0]:
            found.append(code)
        later |= owner == code
    return np.sort(found).astype(int)


def other_ends(landscape: Landscape, members: np.ndarray) -> np.ndarray:
    """Count, at each node, the cells that end in none of the lineages (cells × lineages)."""
    named = members.any(axis=1)
    ending = np.isin(landscape.cells.clusters.codes, terminal_clusters(landscape))
    lineages = np.any([landscape.share(member, "") > 0 for member in members.T], axis=0)
    # One label may cover an end and the way to a lineage too, as "undifferentiated" often does.
    aside = _detour(landscape, lineages & ~landscape.grid.boundary) > ASIDE / 4
    return landscape.population(ending & ~named) * aside


def destinations(landscape: Landscape, ends: np.ndarray) -> np.ndarray:
    """Return the share of the walks through each node that arrive at each kind of end.

    ``ends`` is nodes × kinds, and counts cells. Each is reached by one random walk from the root,
    and long walks are unlikely: a Schrödinger bridge. With G the Green's function of such walks,
    the flow through n to j is G(root, n) G(n, j) / G(root, j), so two linear solves suffice.
    """
    conductance = landscape.graph.maximum(landscape.graph.T).power(-2.0)
    loss = 2 / (BACKTRACK * landscape.longest_walk) ** 2
    system = sparse.diags(np.ravel(conductance.sum(axis=1)) + loss) - conductance
    # With no pivoting there is no subtraction of like terms, so tiny values keep their digits.
    green = splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve
    from_root = green(np.bincount(landscape.origins, minlength=len(ends)).astype(float))
    flow = green(ends / from_root[:, None])
    flow[flow.sum(axis=1) == 0, -1] = 1  # an island with a root of its own, and no end
    return flow / flow.sum(axis=1, keepdims=True)


def _detour(landscape: Landscape, goals: np.ndarray) -> np.ndarray:
    """Return how much longer the walk from the root to any goal gets by visiting each node."""
    distance, nodes = landscape.distance, np.flatnonzero(goals)
    # An extra node leads to each goal, with a head start for those that are far from the root.
    entries = (distance.max() + 1 - distance[nodes], (np.zeros_like(nodes), nodes))
    graph = sparse.vstack([landscape.graph, sparse.csr_matrix(entries, (1, len(goals)))], "csr")
    graph.resize(len(goals) + 1, len(goals) + 1)
    onwards = csgraph.dijkstra(graph, indices=len(goals))[:-1] - distance.max() - 1
    return (distance + onwards) / distance.max()
