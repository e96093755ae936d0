"""A model's results as AnnData fields, in the form that scVelo and CellRank read."""

from dataclasses import asdict
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from cellgym import __version__
from cellgym.data.fields import by_slot, put_fields
from cellgym.messages import InputError, listing, notice
from cellgym.velocity.counts import Layers
from cellgym.velocity.fitted import FORMAT, Encoded, Fitted
from cellgym.velocity.neighbours import Neighbours
from cellgym.velocity.preprocessing import neighbours_among

MOST_DENSE_ENTRIES = 30_000_000  # past this, a layer that is mostly unfitted genes is sparse


def predict(adata: AnnData, fitted: Fitted) -> AnnData:
    cells, layers = _results(fitted.encode(adata), fitted)
    slots = by_slot(cells)
    obs = adata.obs.assign(**slots["obs"])
    return AnnData(obs=obs, var=fitted.gene_table(), obsm=slots["obsm"], layers=layers)


def annotate(adata: AnnData, fitted: Fitted) -> None:
    encoded, columns = fitted.encode(adata), fitted.columns_in(adata)
    cells, layers = _results(encoded, fitted)
    cells["velovae_held_out"] = adata.obs_names.isin(fitted.held_out)

    # Moments and the graph are among these cells, which need not be the model's.
    rows, counts = Layers(adata).sample(fitted.settings.max_cells)
    own, reference = encoded.components[rows], fitted.preprocessing.reference
    same = own.shape == reference.shape and np.allclose(own, reference, atol=1e-3)
    neighbours = encoded.neighbours if same else neighbours_among(own, encoded.components)
    for name, values in zip(
        ("Mu", "Ms"), fitted.preprocessing.normalise(counts, columns).values, strict=True
    ):
        layers[name] = neighbours.mean(values)
        layers[name][~encoded.usable] = 0

    genes = fitted.gene_table().set_axis(columns).reindex(range(adata.n_vars))
    var = {name: values.to_numpy() for name, values in genes.items()}
    var["velocity_genes"] = genes["velovae_beta"].notna().to_numpy()
    keys = {"connectivities_key": "connectivities", "distances_key": "distances"}
    method = {"n_neighbors": neighbours.index.shape[1], "method": "cellgym", "metric": "euclidean"}
    record = {"format_version": FORMAT, "version": __version__, **asdict(fitted.settings)}
    record |= fitted.evidence | {"root": np.array(fitted.evidence["root"], dtype=str)}
    record |= {"direction": fitted.direction.source, "margin": fitted.direction.margin}
    put_fields(
        adata,
        **by_slot(cells),
        var=var,
        layers={name: _widened(layers.pop(name), columns, adata.n_vars) for name in list(layers)},
        obsp=_graph(Neighbours(rows[neighbours.index], neighbours.distance), encoded.usable),
        uns={"neighbors": keys | {"params": method}, "velovae": record},
    )
    _drop_stale(adata, set(var))


def _results(encoded: Encoded, fitted: Fitted) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the values of cells, and those of cells × the model's genes."""
    usable, results = encoded.usable, {}
    if not usable.all():
        notice(f"{(~usable).sum():,} cells lack spliced or unspliced counts, and are not fitted.")
    for name, values in encoded.posterior._asdict().items():
        results[f"velovae_{name}"] = values.cpu().numpy().copy()
    results["velovae_size"] = encoded.neighbours.mean(fitted.preprocessing.reference_sizes)[
        :, 0
    ].copy()
    cell_fields = [*results, "velovae_confidence"]
    for block, decoded in fitted.decode(encoded.posterior):
        for name, values in decoded.items():
            if name not in results:
                results[name] = np.empty((len(usable), *values.shape[1:]), dtype=np.float32)
            results[name][block] = values
    for name, values in results.items():
        if not np.isfinite(values.sum(dtype=np.float64)):
            raise InputError(f"The model gives NaN for {name!r} on these cells; train it again.")
        values[~usable] = np.nan if name in cell_fields else 0  # one NaN makes scVelo drop a gene
    return {name: results.pop(name) for name in cell_fields} | {"velovae_fitted": usable}, results


def _widened(values: np.ndarray, columns: np.ndarray, width: int) -> Any:
    """Give the genes that are not fitted zeros."""
    if len(values) * width <= MOST_DENSE_ENTRIES or len(columns) > width / 2:
        wide = np.zeros((len(values), width), dtype=np.float32)
        wide[:, columns] = values
        return wide
    narrow = sparse.csr_matrix(values)
    return sparse.csr_matrix(
        (narrow.data, columns[narrow.indices], narrow.indptr), (len(values), width)
    )


def _graph(neighbours: Neighbours, usable: np.ndarray) -> dict[str, sparse.csr_matrix]:
    """Every cell has neighbours, as scVelo demands, but none leads to a cell that is not fitted."""
    count = len(usable)
    other = neighbours.index != np.arange(count)[:, None]
    distance = np.maximum(neighbours.distance, 1e-6)
    distances = neighbours.matrix(distance * other, count)
    weights = neighbours.matrix(np.exp(-np.square(distance / distance[:, -1:])) * other, count)
    connectivities = weights.maximum((sparse.diags(usable.astype(np.float32)) @ weights).T).tocsr()
    for matrix in (distances, connectivities):
        matrix.eliminate_zeros()
        matrix.sort_indices()
    return {"distances": distances, "connectivities": connectivities}


def _drop_stale(adata: AnnData, var_fields: set[str]) -> None:
    """Remove what was derived from an earlier velocity, which scVelo would silently reuse."""
    stale: list[tuple[Any, str]] = [
        (adata.obsm, k) for k in adata.obsm if k.startswith("velocity_")
    ]
    derived = ("velocity_graph", "velocity_graph_neg", "velocity_params")
    stale += [(adata.uns, key) for key in derived if key in adata.uns]
    if stale:
        notice(f"Removing {listing(key for _, key in stale)}, made from an earlier velocity.")
    stale += [(adata.var, k) for k in adata.var if k.startswith("velovae_") and k not in var_fields]
    for slot, key in stale:
        del slot[key]
