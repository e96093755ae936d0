"""RNA velocity as directions in an embedding."""

import numpy as np
from scipy import sparse

from cellgym.data.cells import Cells
from cellgym.data.matrices import dense
from cellgym.messages import InputError

MOST_CELLS = 20_000
SHARPNESS = 10.0  # scVelo's


def embedded_velocity(cells: Cells, rows: np.ndarray | None = None) -> np.ndarray:
    """Return cells × (x, y), with NaN where unknown. ``rows`` are by default all, or a sample.

    Each cell heads for the neighbours whose expression differs from its own as its velocity does.
    """
    adata, points = cells.adata, cells.embedding
    ready = "velocity_" + str(cells.keys["embedding"]).removeprefix("X_")
    if (
        ready in adata.obsm
        and adata.obsm[ready].shape[1] == 2
        and cells.embedding_columns == [0, 1]
    ):
        return np.asarray(adata.obsm[ready], dtype=float)
    if not ({"velocity", "Ms"} <= set(adata.layers) and "distances" in adata.obsp):
        raise InputError(
            f"There is no velocity: it needs obsm[{ready!r}], or the layers 'velocity' and 'Ms' "
            "with a neighbour graph. Run cellgym velocity, or VeloVAE(adata).train().annotate()."
        )
    genes = np.flatnonzero(adata.var.get("velocity_genes", np.ones(adata.n_vars)))
    moments, velocity = (_finite(adata.layers[name][:, genes]) for name in ("Ms", "velocity"))
    graph, flow = sparse.csr_matrix(adata.obsp["distances"]), np.full(points.shape, np.nan)
    for cell in cells.order[:MOST_CELLS] if rows is None else rows:
        near = graph.indices[graph.indptr[cell] : graph.indptr[cell + 1]]
        heading = points[near] - points[cell]
        length = np.hypot(*heading.T)
        apart, speed = length > 0, np.linalg.norm(velocity[cell])
        if apart.any() and speed > 0:
            change = moments[near[apart]] - moments[cell]
            size = np.sqrt(np.einsum("ng,ng->n", change, change))
            weights = np.exp(SHARPNESS * (change @ velocity[cell]) / (size * speed + 1e-20))
            # Less the mean, or arrows would point to wherever cells are dense.
            weights = weights / weights.sum() - 1 / len(weights)
            flow[cell] = weights / length[apart] @ heading[apart]
    return flow


def _finite(values: np.ndarray | sparse.spmatrix) -> np.ndarray:
    return np.ascontiguousarray(np.nan_to_num(dense(values)), dtype=np.float32)
