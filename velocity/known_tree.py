"""The tree of cell types that a result holds or implies, with its roots and leaves."""

import pandas as pd

from cellgym.data.cells import Cells
from cellgym.data.digests import digest_of_rows
from cellgym.messages import notice
from cellgym.velocity.record import velocity_record
from cellgym.velocity.transitions import transition_graph


def known_transitions(cells: Cells) -> pd.DataFrame:
    """Return the transitions stored for these very labels, or else work them out."""
    record = velocity_record(cells.adata)
    if "transitions" in record:
        if record["transitions_labels"] == digest_of_labels(cells):
            return record["transitions"]
        notice("The stored transitions are of other cells or labels, so they are not used.")
    return transition_graph(cells.adata, cells.keys["cluster_key"])


def digest_of_labels(cells: Cells) -> str:
    return digest_of_rows(pd.Series(cells.clusters, cells.adata.obs_names), named=True)


def roots_of(transitions: pd.DataFrame) -> list[str]:
    children = set(transitions["child"])
    return [name for name in dict.fromkeys(transitions["parent"]) if name not in children]


def leaves_of(transitions: pd.DataFrame) -> list[str]:
    parents = set(transitions["parent"])
    return [name for name in transitions["child"] if name not in parents]
