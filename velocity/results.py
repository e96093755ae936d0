"""A model's results as AnnData fields, in the form that scVelo and CellRank read."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cellgym import __version__
from cellgym.data.expression import Expression
from cellgym.data.fields import by_slot, drop_fields, put_fields
from cellgym.data.keys import VELOCITY_TIME
from cellgym.data.matrices import sparse_rows
from cellgym.data.neighbours import Neighbours
from cellgym.data.sampling import shuffled
from cellgym.messages import InputError, listing, notice
from cellgym.velocity.counts import Sample
from cellgym.velocity.fitted import Encoded, Fitted
from cellgym.velocity.networks import Posterior
from cellgym.velocity.preprocessing import distinct, neighbours_among
from cellgym.velocity.record import FORMAT

MOST_ENTRIES = 45_000_000  # cells × genes in a layer, unless more genes are asked for
SAMPLED_ENTRIES = 15_000_000  # what is written instead


def shown_genes(fitted: Fitted, adata: AnnData, asked: list[str]) -> np.ndarray:
    """Choose which of the fitted genes the layers hold."""
    if asked:
        found = fitted_genes(fitted, adata, asked)
        if (found < 0).any():
            missing = listing(np.array(asked)[found < 0])
            raise InputError(f"{missing} had too few counts, or varied too little, to be fitted.")
        return np.unique(found)
    count = len(fitted.preprocessing.genes)
    if adata.n_obs * count <= MOST_ENTRIES:
        return np.arange(count)
    shown = np.sort(
        fitted.network.noise.sum(dim=0)
        .argsort()
        .cpu()
        .numpy()[: max(10, SAMPLED_ENTRIES // adata.n_obs)]
    )
    notice(f"With so many cells, the layers hold only the {len(shown)} most dynamic genes.")
    return shown


def fitted_genes(fitted: Fitted, adata: AnnData, names: list[str]) -> np.ndarray:
    """Find genes among those of the model, with -1 for any that it lacks."""
    expression = Expression(adata)
    return pd.Index(fitted.columns_in(adata)).get_indexer([*map(expression.column_in_var, names)])


def predict(adata: AnnData, fitted: Fitted, shown: np.ndarray) -> AnnData:
    cells, layers = _results(adata, fitted.encode(adata), fitted, shown)
    slots = by_slot(cells)
    obs = adata.obs.assign(**slots["obs"])
    return AnnData(obs=obs, var=fitted.gene_table().iloc[shown], obsm=slots["obsm"], layers=layers)


def moments_of(adata: AnnData, sample: Sample, fitted: Fitted) -> np.ndarray:
    """Return (u, s) × the sample's cells × the model's genes."""
    normalised = fitted.preprocessing.normalise(sample.counts, fitted.columns_in(adata))
    components = fitted.preprocessing.components(normalised)
    neighbours = neighbours_among(components, components)
    return np.stack([neighbours.mean(layer) for layer in normalised.values])


def annotate(adata: AnnData, sample: Sample, fitted: Fitted, shown: np.ndarray) -> None:
    encoded, columns = fitted.encode(adata), fitted.columns_in(adata)
    cells, layers = _results(adata, encoded, fitted, shown)
    cells["velovae_held_out"] = distinct(adata.obs_names).isin(fitted.held_out)

    # Moments and the graph are among these cells, which need not be the model's.
    rows, counts = sample
    own, reference = encoded.components[rows], fitted.preprocessing.reference
    same = own.shape == reference.shape and np.allclose(own, reference, atol=1e-3)
    neighbours = encoded.neighbours if same else neighbours_among(own, encoded.components)
    normalised = fitted.preprocessing.normalise(counts, columns)
    for name, values in zip(("Mu", "Ms"), normalised.values, strict=True):
        layers[name] = neighbours.mean(values[:, shown])
        layers[name][~encoded.usable] = 0

    genes = fitted.gene_table().set_axis(columns).reindex(range(adata.n_vars))
    var = {name: values.to_numpy() for name, values in genes.items()}
    var["velocity_genes"] = genes.index.isin(columns[shown])
    keys = {"connectivities_key": "connectivities", "distances_key": "distances"}
    method = {"n_neighbors": neighbours.index.shape[1], "method": "cellgym", "metric": "euclidean"}
    record = {"format_version": FORMAT, "version": __version__, **asdict(fitted.settings)}
    record |= fitted.evidence | {"root": np.array(fitted.evidence["root"], dtype=str)}
    record |= {"direction": fitted.direction.source, "margin": fitted.direction.margin}
    record |= {"typical_totals": fitted.preprocessing.typical_totals, "fit": fitted.digest}
    put_fields(
        adata,
        **by_slot(cells),
        var=var,
        layers={
            name: widened(layers.pop(name), columns[shown], adata.n_vars) for name in list(layers)
        },
        obsp=_graph(
            Neighbours(rows.astype(np.int32)[neighbours.index], neighbours.distance), encoded.usable
        ),
        uns={"neighbors": keys | {"params": method}, "velovae": record},
    )
    _drop_stale(adata, set(var))


def _results(
    adata: AnnData, encoded: Encoded, fitted: Fitted, shown: np.ndarray
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the values of cells, and those of cells × the model's genes."""
    usable, results = encoded.usable, {}
    if not usable.all():
        notice(f"{(~usable).sum():,} cells lack spliced or unspliced counts, and are not fitted.")
    for name, values in encoded.posterior._asdict().items():
        results[f"velovae_{name}"] = values.cpu().numpy().copy()
    sizes = encoded.neighbours.mean(fitted.preprocessing.reference_sizes)
    results["velovae_size"] = sizes[:, 0].copy()
    cell_fields = [*results, "velovae_confidence"]
    order = shuffled(
        adata.obs_names
    )  # so that a cell gets the same random draws wherever it stands
    for block, decoded in fitted.decode(
        Posterior(*(part[order] for part in encoded.posterior)), shown
    ):
        for name, values in decoded.items():
            if name not in results:
                results[name] = np.empty((len(usable), *values.shape[1:]), dtype=np.float32)
            results[name][order[block]] = values
    # Normalising hides a rise or fall that most genes share, but a rate must show it.
    results["velovae_transcription"] *= results["velovae_size"][:, None]
    for name, values in results.items():
        if not np.isfinite(values.sum(dtype=np.float64)):
            raise InputError(f"The model gives NaN for {name!r} on these cells; train it again.")
        values[~usable] = np.nan if name in cell_fields else 0  # one NaN makes scVelo drop a gene
    return {name: results.pop(name) for name in cell_fields} | {"velovae_fitted": usable}, results


def widened(values: np.ndarray, columns: np.ndarray, width: int) -> Any:
    """Give all other genes zeros, in a sparse matrix if a dense one would be large."""
    if len(values) * width <= MOST_ENTRIES:
        dense = np.zeros((len(values), width), dtype=np.float32)
        dense[:, columns] = values
        return dense
    wide = sparse_rows(values, np.tile(columns.astype(np.int32), len(values)), width)
    wide.sort_indices()
    return wide


def _graph(neighbours: Neighbours, usable: np.ndarray) -> dict[str, sparse.csr_matrix]:
    """Every cell has neighbours, as scVelo demands, but an unfitted one is nobody's neighbour."""
    count = len(usable)
    other = neighbours.index != np.arange(count)[:, None]
    distance = np.maximum(neighbours.distance, 1e-6)
    distances = neighbours.matrix(distance * other, count)
    weights = neighbours.matrix(np.exp(-np.square(distance / distance[:, -1:])) * other, count)
    connectivities = weights.maximum((sparse.diags(usable.astype(np.float32)) @ weights).T).tocsr()
    connectivities += sparse.diags((~usable).astype(np.float32))  # CellRank needs a way in
    for matrix in (distances, connectivities):
        matrix.eliminate_zeros()
        matrix.sort_indices()
    return {"distances": distances, "connectivities": connectivities}


def _drop_stale(adata: AnnData, var_fields: set[str]) -> None:
    """Remove what was derived from an earlier velocity, which scVelo would silently reuse."""
    maps = adata.uns.get("cellgym", {})
    uses = [maps.get(key) for key in ("time_key", "root_from", "lineages_from")]
    if maps.get("velocity_weight") or {VELOCITY_TIME, "transitions"} & {*uses}:
        own = {
            slot: [key for key in getattr(adata, slot) if str(key).startswith("cellgym_")]
            for slot in ("obs", "obsm")
        }
        drop_fields(adata, "an earlier velocity", **own, uns=["cellgym"])
    drop_fields(
        adata,
        "an earlier velocity",
        obsm=[key for key in adata.obsm if key.startswith("velocity_")],
        uns=["velocity_graph", "velocity_graph_neg", "velocity_params"],
        layers=[key for key in adata.layers if str(key).startswith("velovae_branching_")],
        varm=[key for key in adata.varm if key.startswith("velovae_type_")],
        var=[key for key in adata.var if str(key).startswith("velovae_") and key not in var_fields],
    )
