"""Where development begins, for users who have not said."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cellgym.data.capture import capture_times
from cellgym.data.cells import Cells
from cellgym.data.keys import VELOCITY_TIME
from cellgym.data.names import Names, as_names
from cellgym.messages import InputError, listing, notice

CAPTURE_KEYS = ("capture_time", "timepoint", "time_point", "day", "hour", "stage")


class Root(NamedTuple):
    names: list[str]
    evidence: str  # "time", "capture time", "marker" or "velocity"; "" if the user named it
    source: str  # the obs column or gene
    transitions: pd.DataFrame | None = None  # velocity's tree of types, where it was consulted


def choose_root(
    cells: Cells,
    root: Names | None = None,
    time_key: str | None = None,
    capture_time: str | None = None,
    marker: str | None = None,
) -> Root:
    """Return the root that was named, or else propose one from the first evidence there is."""
    if names := as_names(root):
        return Root(names, "", "")
    if marker is not None:
        found = Root(
            [_earliest(cells, -cells.expression.of([marker])[:, 0], marker)], "marker", marker
        )
    elif capture_time is not None:
        found = _by_capture(cells, capture_time)
    elif time_key not in (None, VELOCITY_TIME):
        found = Root([_earliest(cells, cells.numbers(time_key), time_key)], "time", time_key)
    elif time_key or VELOCITY_TIME in cells.adata.obs:
        found = _by_velocity(cells)
    elif usual := [
        key for key in cells.adata.obs if str(key).lower() in CAPTURE_KEYS and _orders(cells, key)
    ]:
        found = _by_capture(cells, usual[0])
    else:
        among = f", a cluster among {listing(cells.labels)}" if cells.keys["cluster_key"] else ""
        raise InputError(
            f"Name a root (--root): a cell{among}. fate and cellgym run can also propose one, from "
            "capture times (--capture-time), a marker gene (--root-marker) or velocity."
        )
    notice(f"Starting from {listing(found.names)}, by {found.evidence} ({found.source!r}).")
    return found


def _by_capture(cells: Cells, key: str) -> Root:
    return Root([_earliest(cells, capture_times(cells.adata, key), key)], "capture time", key)


def _orders(cells: Cells, key: str) -> bool:
    try:
        return len(capture_times(cells.adata, key)) > 0
    except InputError:
        return False


def _by_velocity(cells: Cells) -> Root:
    """Take the roots of the transition graph where there is one, or else what is earliest."""
    names, transitions = [], None
    if "velovae_state" in cells.adata.obsm and cells.keys["cluster_key"]:
        from cellgym.velocity.known_tree import known_transitions, roots_of
        from cellgym.velocity.transitions import recorded_roots

        transitions = known_transitions(cells)
        names = as_names(recorded_roots(cells) + roots_of(transitions))
    names = names or [_earliest(cells, cells.numbers(VELOCITY_TIME), VELOCITY_TIME)]
    return Root(names, "velocity", VELOCITY_TIME, transitions)


def _earliest(cells: Cells, lateness: np.ndarray, source: str) -> str:
    """Name the cluster that comes first or, with no clusters, a typical early cell."""
    placed = np.isfinite(cells.embedding[:, 0]) if cells.keys["embedding"] else True
    rank = pd.Series(lateness).where(np.isfinite(lateness) & placed).rank(pct=True)
    if rank.nunique() < 2:
        raise InputError(f"{source!r} is missing or the same for every cell, so it gives no root.")
    if cells.keys["cluster_key"] is not None:
        groups = rank.groupby(cells.clusters, observed=True)
        # By the upper end of an interval, or a cluster of a few cells could come first by chance.
        error = np.sqrt(groups.var(ddof=0) * groups.count() + rank.var()) / groups.count()
        return str((groups.mean() + 2 * error).idxmin())

    from cellgym.data.neighbours import nearest

    rows = cells.order_of(rank.notna().to_numpy() & np.isfinite(cells.embedding[:, 0]))[:20_000]
    around = nearest(cells.embedding[rows], cells.embedding[rows], max(5, len(rows) // 100))
    return str(
        cells.adata.obs_names[rows[rank.to_numpy()[rows][around.index].mean(axis=1).argmin()]]
    )
