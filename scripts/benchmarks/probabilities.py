"""Pseudotime and fate probabilities beside Palantir and CellRank, and against lineage tracing."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial import KDTree
from scipy.stats import bootstrap, pearsonr, spearmanr

from benchmarks.harness import Harness, print_table, ratio, seconds
from benchmarks.tissues import LARRY, PATIENCE, peer_fates
from cellgym import fate, simulate

FATES = ["Fate A", "Fate B", "Fate C"]
PEERS = {
    "palantir": "Palantir",
    "cellrank": "CellRank",
    "cellrank_clusters": "CellRank, whole clusters terminal",
}
TISSUES = {3000: range(7001, 7006), 100_000: [7006]}


def measure(harness: Harness) -> None:
    against_peers(harness)
    against_clones(harness)


def against_peers(harness: Harness) -> None:
    rows = []
    for cells, seeds in TISSUES.items():
        tissues = [simulate(cells, 300, seed=seed) for seed in seeds]
        ours = []
        for adata in tissues:
            time = seconds(partial(fate, adata, root="Stem", lineages=FATES), 3)
            ours.append(
                [time, *_scores(adata, adata.obs["cellgym_pseudotime"], adata.obsm["cellgym_fate"])]
            )
        results = {"cellgym": ours}
        for method, name in PEERS.items():
            if method == "cellrank_clusters" and "CellRank" not in results:
                continue
            lineages = {leaf: [leaf] for leaf in FATES}
            jobs = [(adata, lineages, adata.obs["true_time"].to_numpy()) for adata in tissues]
            found = peer_fates(harness, f"{method}-{cells}", method, jobs)
            if not found:
                rows.append([f"{cells:,}", name, f"no result in {PATIENCE}", *[""] * 5])
                continue
            results[name] = [
                [r["seconds"], *_scores(a, r["time"], r["fate"])]
                for a, r in zip(tissues, found, strict=True)
            ]
        for name, values in results.items():
            time, *scores = np.mean(values, axis=0)
            rows.append([f"{cells:,}", name, time, ratio(time, np.mean(ours, axis=0)[0]), *scores])
    header = [
        "Cells",
        "Method",
        "Seconds",
        "Ratio",
        "Time, ρ",
        "Brier score",
        "Right fate",
        "Calibration error",
    ]
    print_table("Simulated tissues", header, rows)


def _scores(adata: AnnData, time: Any, probabilities: Any) -> list[float]:
    stated = np.asarray(probabilities)[:, : len(FATES)]
    true = np.eye(len(FATES))[adata.obs["true_lineage"].cat.codes]
    errors = np.bincount((stated.ravel() * 9.999).astype(int), (stated - true).ravel())
    return [
        spearmanr(time, adata.obs["true_time"]).statistic,
        np.square(stated - true).sum(axis=1).mean(),
        np.mean(stated.argmax(axis=1) == true.argmax(axis=1)),
        np.abs(errors).sum() / stated.size,
    ]


def against_clones(harness: Harness) -> None:
    adata = fate(harness.read("larry"), **LARRY)
    scored, place = adata[adata.obs["clonal_neu_vs_mo"].notna()], adata.obsm["X_spring"]
    neutrophil, monocyte = (
        KDTree(place[adata.obs["cell_type"] == name]).query(scored.obsm["X_spring"])[0]
        for name in LARRY["lineages"]
    )
    predictions = pd.DataFrame(
        {
            "fate probability": scored.obsm["cellgym_fate"] @ [1, -1, 0],
            "decision intensity": scored.obsm["cellgym_decision"] @ [1, -1],
            **dict(scored.obs.filter(like="pred_").items()),
            "distance to each lineage's nearest cell": monocyte - neutrophil,
            "the x coordinate": -scored.obsm["X_spring"][:, 0],
        }
    )
    truth, early = scored.obs["clonal_neu_vs_mo"], scored.obs["early"]
    rows = [
        [name, _interval(values[early], truth[early]), _interval(values, truth)]
        for name, values in predictions.items()
    ]
    header = ["Prediction", f"{early.sum()} early cells", f"All {len(truth)} scored cells"]
    print_table("Clonal fate: Pearson's r, with 95% bootstrap intervals", header, rows)


def _interval(x: pd.Series, y: pd.Series) -> str:
    def r(x: np.ndarray, y: np.ndarray, axis: int = -1) -> Any:
        return pearsonr(x, y, axis=axis).statistic

    pair = x.to_numpy(float), y.to_numpy(float)
    low, high = bootstrap(pair, r, paired=True, rng=0).confidence_interval
    return f"{r(*pair):.2f} ({low:.2f} to {high:.2f})"
