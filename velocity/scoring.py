"""Every metric, for an AnnData that ``VeloVAE`` has annotated."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.data.capture import capture_times
from cellgym.data.cells import Cells
from cellgym.data.flow import embedded_velocity
from cellgym.data.keys import VELOCITY_TIME
from cellgym.data.matrices import dense
from cellgym.velocity import metrics
from cellgym.velocity.counts import Layers
from cellgym.velocity.record import velocity_record
from cellgym.velocity.transitions import Edges, edges_among

STEPS = range(1, 6)
MOST_FIT_ENTRIES = 2_000_000  # the fit is judged on a sample of cells × genes of this size


def scorecard(
    adata: AnnData,
    transitions: Edges,
    *,
    cluster_key: str | None = None,
    embedding: str | None = None,
) -> pd.Series:
    """Score the fit, the time and the velocity, given the known (source, target) transitions."""
    record = velocity_record(adata, needed=True)
    cells = Cells(
        adata, cluster_key=cluster_key or record["cluster_key"] or None, embedding=embedding
    )
    known = edges_among(cells, transitions)
    # In a large data set, only the cells that the model was fitted on are anybody's neighbours.
    graph, scored = adata.obsp["distances"], adata.obs["velovae_fitted"].to_numpy()
    if adata.n_obs > record["max_cells"]:
        scored = scored & (graph.getnnz(axis=0) > 0)
    rows = np.flatnonzero(scored)
    graph, labels = graph[rows][:, rows], np.asarray(cells.clusters)[rows]
    time, velocity = cells.numbers(VELOCITY_TIME)[rows], _layer(adata, "velocity", rows)

    scores = _fit_scores(adata, rows)
    if record["capture_time"]:
        capture = capture_times(adata, record["capture_time"])[rows]
        scores["time correlation"] = metrics.time_correlation(time, capture)
    scores["time accuracy"] = metrics.time_accuracy(time, labels, known)
    scores["velocity consistency"] = metrics.velocity_consistency(velocity, graph)
    scores["in-cluster coherence"] = metrics.in_cluster_coherence(velocity, graph, labels)
    genes = metrics.Boundaries(_layer(adata, "Ms", rows), velocity, graph, labels, known)
    flow = np.nan_to_num(embedded_velocity(cells, rows)[rows])
    picture = replace(genes, position=np.nan_to_num(cells.embedding[rows]), velocity=flow)
    for space, borders in {"genes": genes, "embedding": picture}.items():
        scores[f"CBDir, {space}"] = borders.cbdir()
        by_k = [borders.all_scores(time, k) for k in STEPS]
        names = ("k-CBDir", "generalised CBDir", "Mann-Whitney share", "Mann-Whitney U")
        scores |= {
            f"{name}, {space}": x for name, x in zip(names, np.mean(by_k, axis=0), strict=True)
        }
    return pd.Series(scores, name="score")


def _fit_scores(adata: AnnData, rows: np.ndarray) -> dict[str, float]:
    genes = adata.var[adata.var["velocity_genes"]]
    scores: dict[str, float] = {}
    held_out = adata.obs["velovae_held_out"].to_numpy()[rows]
    for name, part in {"training": rows[~held_out], "held out": rows[held_out]}.items():
        part = part[:: len(part) * len(genes) // MOST_FIT_ENTRIES + 1]
        if not len(part):
            continue
        predicted = np.stack(
            [_layer(adata, f"velovae_{x}", part) for x in ("unspliced", "spliced")]
        )
        if adata.uns["velovae"]["likelihood"] == "poisson":
            ambiguous = adata.uns["velovae"].get("ambiguous", "auto")
            sampled, counts = Layers(adata, ambiguous).sample(0, [part])
            counts = counts.of_cells(pd.Index(sampled).get_indexer(part))
            sizes = counts.totals / adata.uns["velovae"]["typical_totals"][:, None]
            raw = np.stack([x[:, adata.var["velocity_genes"].to_numpy()].toarray() for x in counts])
            means = predicted * sizes[..., None]
            found = *metrics.poisson_errors(raw, means), metrics.poisson_log_likelihood(raw, means)
        else:
            moments = np.stack([_layer(adata, layer, part) for layer in ("Mu", "Ms")])
            sigma = genes[["velovae_sigma_u", "velovae_sigma_s"]].to_numpy().T
            found = (
                metrics.mean_squared_error(moments, predicted),
                metrics.mean_absolute_error(moments, predicted),
                metrics.gaussian_log_likelihood(moments, predicted, sigma),
            )
        names = ("MSE", "MAE", "log-likelihood")
        scores |= {f"{metric}, {name}": x for metric, x in zip(names, found, strict=True)}
    return scores


def _layer(adata: AnnData, name: str, rows: np.ndarray) -> np.ndarray:
    return dense(adata.layers[name][rows][:, adata.var["velocity_genes"].to_numpy()])
