"""Where the 2-D picture contradicts the neighbours of the latent space."""

import numpy as np
import pandas as pd
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from cellgym.analysis.record import store
from cellgym.analysis.study import Results, Study
from cellgym.data.fields import put_fields
from cellgym.data.neighbours import nearest
from cellgym.messages import InputError

MOST_CELLS = 4000
NEIGHBOURS = 15
FAR_WALK = 0.3  # of the longest walk from the root
UNLIKE = 0.3  # a stranger is further away in latent space than this share of all cells
FLAGGED = 0.25


def distortion(adata: Results) -> pd.DataFrame:
    """Score how far the embedding misplaces the cells of each region, from 0 to 1.

    ``torn`` is the share of a cell's latent neighbours that are a long walk away on the grid, and
    ``mixed`` the share of its neighbours in the picture that are strangers in latent space. The
    score is the larger, averaged over nearby cells; above 0.25, a cell is flagged.

    Writes ``obs["cellgym_distortion"]``. Writes and returns ``uns["cellgym"]["distortion"]``, with
    one row for each cluster.
    """
    study = Study.of(adata)
    land, cells = study.landscape, study.cells
    if not cells.has_latent:
        raise InputError("Checking the embedding needs genes or a latent space to compare it with.")
    rows = study.rows[(~land.grid.stray & np.isfinite(cells.latent).all(axis=1))[study.rows]]
    rows = rows[:MOST_CELLS]
    latent, count = cells.latent[rows], min(NEIGHBOURS, max(2, len(rows) // 20))

    nodes, home = np.unique(land.grid.home[rows], return_inverse=True)
    reach = FAR_WALK * land.distance.max()
    within = np.vstack(
        [
            np.isfinite(csgraph.dijkstra(land.graph, indices=part, limit=reach)[:, nodes])
            for part in np.array_split(nodes, len(nodes) // 200 + 1)
        ]
    )
    torn = 1 - within[home[:, None], home[nearest(latent, latent, count + 1).index[:, 1:]]].mean(
        axis=1
    )

    beside = KDTree(land.grid.cells[rows]).query(land.grid.cells[rows], count + 1)[1][:, 1:]
    some = nearest(latent[:200], latent, 200).distance
    limit = some[:, [int(UNLIKE * some.shape[1])]]
    mixed = (np.linalg.norm(latent[beside] - latent[:, None], axis=2) > limit).mean(axis=1)

    weights = land.projection.weights_of_cells(among=rows)
    both = land.projection.to_cells(weights @ np.column_stack([torn, mixed]))
    score = both.max(axis=1)
    put_fields(study.adata, obs={"cellgym_distortion": score})
    table = pd.DataFrame(both, columns=["torn", "mixed"]).assign(flagged=score > FLAGGED)
    table["cluster"] = cells.clusters if cells.keys["cluster_key"] else "all cells"
    table = table.groupby("cluster", observed=True).mean().reset_index()
    table = table.sort_values("flagged", ascending=False, kind="stable")
    return store(study.adata, "distortion", table, latent=cells.keys["latent"])
