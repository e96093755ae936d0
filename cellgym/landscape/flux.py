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
TRUNK = 0.15  # of a cluster's cells, if it also covers the way to a lineage
FEWEST_CELLS = 10  # of a terminal cluster that is worth suggesting


def terminal_clusters(landscape: Landscape, fewest: int = FEWEST_CELLS) -> np.ndarray:
    """Return the codes of the clusters that lead to no later one. Unlabelled cells are -1."""
    placed = ~landscape.grid.stray
    codes, home = landscape.cells.clusters.codes[placed], landscape.grid.home[placed]
    lateness = pd.Series(landscape.distance[home]).groupby(codes).quantile(0.75)
    roots = pd.Index(landscape.cells.labels).get_indexer(landscape.settings["root"])
    is_typical = landscape.node_codes[home] == codes
    nodes_of = dict(list(pd.Series(home[is_typical]).groupby(codes[is_typical])))

    found, later = [], np.zeros(landscape.grid.n_nodes, dtype=bool)
    for code in lateness.sort_values(ascending=False, kind="stable").index:
        nodes = np.asarray(nodes_of.get(code, []), dtype=int)
        if len(nodes) < max(1, min(fewest, len(home) / 20)):
            continue
        if (
            np.mean(_detour(landscape, later)[nodes] > ASIDE) >= ENDING
            and code not in roots[roots >= 0]
        ):
            found.append(code)
        later[_entrance(landscape, nodes)] = True
    return np.sort(found).astype(int)


def other_ends(landscape: Landscape, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Say which cells end in none of the lineages (cells × lineages), and which surely do."""
    home, codes = landscape.grid.home, landscape.cells.clusters.codes
    entrances = np.zeros(landscape.grid.n_nodes, dtype=bool)
    for member in members.T:
        nodes = home[member & (home >= 0)]
        typical = nodes[landscape.share(member, "")[nodes] > 0]
        entrances[_entrance(landscape, typical if len(typical) else nodes)] = True
    ending = np.isin(codes, terminal_clusters(landscape, fewest=1)) & ~members.any(axis=1)
    aside = (_detour(landscape, entrances)[home] > ASIDE / 4) | (home < 0)
    # One label may cover an end and the way to a lineage too, as "undifferentiated" often does.
    ahead = csgraph.dijkstra(landscape.graph, indices=np.flatnonzero(entrances), min_only=True)
    on_trunk = ~aside & (ahead[home] > ASIDE * landscape.distance.max())
    wholly = pd.Series(on_trunk).groupby(codes).transform("mean").to_numpy() < TRUNK
    return ending & (aside | wholly), ending & wholly


def _entrance(landscape: Landscape, nodes: np.ndarray) -> np.ndarray:
    """Return the earlier half of some cells' nodes. To lie beyond it is not to be on their way."""
    distance = landscape.distance[nodes]
    return nodes[distance <= np.median(distance)] if len(nodes) else nodes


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
