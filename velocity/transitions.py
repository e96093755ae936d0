"""Which cell type comes from which, judged by each cell's predecessors."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from cellgym.data.cells import Cells, Data
from cellgym.data.keys import VELOCITY_TIME
from cellgym.data.names import as_names
from cellgym.data.neighbours import nearest
from cellgym.messages import InputError, listing
from cellgym.velocity.record import velocity_record

Edges: TypeAlias = Iterable[tuple[str, str]]

MOST_CELLS = 20_000
MOST_TYPES = 300
PREDECESSORS = 5
EARLIEST, LATEST = 0.05, 0.01  # how long before a cell they are, in lengths of the tissue
LATE_START = 0.25  # of the tissue's length: a lineage that begins after this has an ancestor
BACKWARDS = 7.0  # the extra cost, in nats, of a parent that is, on the whole, later than its child


def transition_graph(
    data: Data,
    cluster_key: str | None = None,
    *,
    fixed: Edges = (),
    forbidden: Edges = (),
    partitions: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Return the likeliest trees of cell types, as rows of ``parent``, ``child``, ``probability``.

    The data needs velocity results. ``probability`` is the parent's share of the child's
    predecessors of other types.

    Args:
        fixed: (parent, child) pairs that must be edges.
        forbidden: pairs that must not be.
        partitions: each type's lineage, by any names. Each lineage gets its own root. By default,
            types share one if their cells are connected in state.
    """
    cells = Cells(data, cluster_key=cluster_key)
    if "velovae_state" not in cells.adata.obsm or VELOCITY_TIME not in cells.adata.obs:
        raise InputError("Transitions need velocity; run VeloVAE(adata).train().annotate().")
    if cells.keys["cluster_key"] is None:
        raise InputError("Transitions need cell types; name their column (--clusters).")
    fixed, forbidden = edges_among(cells, fixed), edges_among(cells, forbidden)
    time, labels = cells.numbers(VELOCITY_TIME), cells.clusters
    rows = cells.order_of(np.isfinite(time) & (labels.codes >= 0))
    labels = labels[rows].remove_unused_categories()
    if len(labels.categories) > MOST_TYPES:
        raise InputError(f"Transitions take at most {MOST_TYPES} cell types.")
    if absent := {name for edge in fixed for name in edge} - set(labels.categories):
        raise InputError(f"No cell of {listing(absent)} is fitted, so it can have no edge.")
    # Every type keeps some cells, however rare.
    quota = np.maximum(50, np.bincount(labels.codes) * MOST_CELLS / len(rows))[labels.codes]
    kept = pd.Series(rows).groupby(labels.codes).cumcount().to_numpy() + 1 <= quota
    rows, labels = rows[kept], labels[kept]
    time, state = time[rows], np.asarray(cells.adata.obsm["velovae_state"])[rows]

    names = list(labels.categories)
    share = pd.DataFrame(_predecessor_shares(time, state, labels.codes), names, names)
    typical = pd.Series(time).groupby(labels, observed=True).median()
    lineage = _connected(time, state, labels) if partitions is None else _given(partitions, names)
    cost = _costs(share, time, state, labels.codes)
    edges = _best_trees(cost, typical, lineage, recorded_roots(cells), fixed, forbidden)
    table = pd.DataFrame(edges, columns=["parent", "child"], dtype=object)
    table["probability"] = np.array([share.loc[child, parent] for parent, child in edges], float)
    return table.set_axis(table.index.astype(str))


def recorded_roots(cells: Cells) -> list[str]:
    """Return the root clusters that velocity was given, if they still come early."""
    record = velocity_record(cells.adata)
    if record.get("cluster_key") != cells.keys["cluster_key"]:
        return []
    time = pd.Series(cells.numbers(VELOCITY_TIME))
    starts = time.groupby(cells.clusters, observed=True).min()
    early = starts.index[starts <= time.min() + LATE_START * (time.max() - time.min())]
    return [str(name) for name in record["root"] if name in early]


def edges_among(cells: Cells, edges: Edges) -> list[tuple[str, str]]:
    """Check that each edge joins two different clusters."""
    pairs = []
    for edge in edges:
        names = as_names(edge)
        if len(names) != 2:
            raise InputError(f"An edge is a parent and a different child, not {edge!r}.")
        cells.in_clusters(names)
        pairs.append((names[0], names[1]))
    return pairs


def _predecessor_shares(time: np.ndarray, state: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return children × parents. The nearest cells in state are sought within a window of time."""
    span, order = np.ptp(np.quantile(time, [0.01, 0.99])), np.argsort(time, kind="stable")
    time, state, codes = time[order], state[order], codes[order]
    first, last = (np.searchsorted(time, time - lag * span) for lag in (EARLIEST, LATEST))
    counts, squares = np.zeros((codes.max() + 1,) * 2), np.square(state).sum(axis=1)
    for rows in np.array_split(np.arange(len(time)), len(time) // 256 + 1):
        window = np.arange(first[rows[0]], last[rows[-1]])
        if len(window):
            inside = (window >= first[rows, None]) & (window < last[rows, None])
            distance = np.where(inside, squares[window] - 2 * state[rows] @ state[window].T, np.inf)
            near = distance.argpartition(min(PREDECESSORS, len(window)) - 1)[:, :PREDECESSORS]
            found = np.take_along_axis(inside, near, axis=1)
            np.add.at(counts, (codes[rows, None], codes[window[near]]), found)
    np.fill_diagonal(counts, 0)
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def _costs(
    share: pd.DataFrame, time: np.ndarray, state: np.ndarray, codes: np.ndarray
) -> pd.DataFrame:
    """Return children × parents: how unlikely each edge is, in nats."""
    # Where no cell has a predecessor of another type, the nearest end of one decides.
    rank = pd.Series(time).groupby(codes).rank(pct=True).to_numpy()
    earliest = pd.Series(rank).groupby(codes).transform("min").to_numpy()
    begins, ends = (
        pd.DataFrame(state[part]).groupby(codes[part]).mean()
        for part in (rank <= np.maximum(earliest, 0.2), rank > 0.8)
    )
    # Siblings look alike where they part, but only a parent is mostly there before its child.
    starts = pd.Series(time).groupby(codes).quantile(0.1).to_numpy()
    before = pd.DataFrame(time[:, None] < starts).groupby(codes).mean().to_numpy().T
    return -np.log((share + 1e-3) * (before + 1e-2)) + 1e-3 * cdist(begins, ends)


def _connected(time: np.ndarray, state: np.ndarray, labels: pd.Categorical) -> dict[str, str]:
    # States are smoothed, so they clump; it takes many neighbours to reach across the clumps.
    near = nearest(state, state, min(60, max(5, len(state) // 10)))
    piece = csgraph.connected_components(near.matrix(np.ones(near.index.shape), len(state)))[1]
    starts = pd.Series(time).groupby(piece).min().sort_values()
    for number in starts.index[starts > time.min() + LATE_START * np.ptp(time)]:
        own, earlier = piece == number, np.flatnonzero(time < starts[number])
        closest = nearest(state[earlier], state[own], 1)
        piece[own] = piece[earlier[closest.index[closest.distance.argmin(), 0]]]
    return pd.crosstab(labels, piece).idxmax(axis=1).astype(str).to_dict()


def _given(partitions: Mapping[str, str], names: list[str]) -> dict[str, str]:
    lineage = {as_names(name)[0]: str(part) for name, part in partitions.items()}
    if missing := [name for name in names if name not in lineage]:
        raise InputError(
            f"partitions must name a lineage for every type, but not {listing(missing)}."
        )
    return lineage


def _best_trees(
    cost: pd.DataFrame,
    typical: pd.Series,
    lineage: dict[str, str],
    roots: list[str],
    fixed: list[tuple[str, str]],
    forbidden: list[tuple[str, str]],
) -> list[tuple[str, str]]:
    """Find the maximum arborescence below a common origin, which only roots may descend from."""
    parent_of = {child: parent for parent, child in fixed}
    if set(fixed) & set(forbidden) or (fixed and not nx.is_branching(nx.DiGraph(fixed))):
        raise InputError("Fixed edges must give each type one parent, form no loop and be allowed.")
    names, origin = list(typical.sort_values(kind="stable").index), ()
    graph = nx.DiGraph()
    for child in names:
        if child in parent_of:
            graph.add_edge(parent_of[child], child, cost=0.0)
            continue
        kin = [name for name in names if lineage[name] == lineage[child]]
        free = [name for name in kin if name not in parent_of]
        is_root = child in ([name for name in free if name in roots] or free[:1])
        # A type becomes a root only if it is its lineage's first, or has no parent left.
        graph.add_edge(origin, child, cost=0.0 if is_root else 1e6)
        for parent in kin:
            if parent != child and not is_root and (parent, child) not in forbidden:
                late = typical[parent] >= typical[child]
                graph.add_edge(parent, child, cost=cost.loc[child, parent] + BACKWARDS * late)
    tree = nx.minimum_spanning_arborescence(graph, "cost")
    edges = nx.bfs_edges(tree, origin, sort_neighbors=partial(sorted, key=typical.get))
    return [edge for edge in edges if edge[0] != origin]
