"""Pseudotime and fate probabilities from Palantir, CellRank or DPT, in the peers' environment.

python run_fates.py JOB.json RESULT.json

The job's file holds a latent space, the row of an early cell, each cell's lineage (or -1), and how
late each cell is, which picks the terminal cells.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scanpy as sc

TERMINAL_CELLS = 30  # CellRank's default


def latest(job: Any, count: int | None) -> list[np.ndarray]:
    order = np.argsort(-job["lateness"])
    return [order[job["lineage"][order] == k][:count] for k in range(job["lineage"].max() + 1)]


def dpt(job: Any) -> tuple[anndata.AnnData, None]:
    adata = anndata.AnnData(job["latent"], uns={"iroot": int(job["early"])})
    sc.pp.neighbors(adata, n_neighbors=30, use_rep="X")
    sc.tl.diffmap(adata)
    sc.tl.dpt(adata)
    adata.obs["time"] = adata.obs["dpt_pseudotime"]
    return adata, None


def palantir(job: Any) -> tuple[anndata.AnnData, np.ndarray]:
    import palantir

    adata = anndata.AnnData(job["latent"], obsm={"X_pca": job["latent"]})
    palantir.utils.run_diffusion_maps(adata)
    palantir.utils.determine_multiscale_space(adata)
    ends = [str(rows[0]) for rows in latest(job, 1)]
    found = palantir.core.run_palantir(
        adata, str(job["early"]), terminal_states=ends, use_early_cell_as_start=True
    )
    adata.obs["time"] = found.pseudotime
    return adata, found.branch_probs.loc[adata.obs_names, ends].to_numpy()


def cellrank(job: Any, count: int | None = TERMINAL_CELLS) -> tuple[anndata.AnnData, np.ndarray]:
    import cellrank as cr

    adata, _ = dpt(job)
    kernel = cr.kernels.PseudotimeKernel(adata, "time")
    estimator = cr.estimators.GPCCA(kernel.compute_transition_matrix(show_progress_bar=False))
    ends = {f"fate{k}": adata.obs_names[rows] for k, rows in enumerate(latest(job, count))}
    states = pd.concat([pd.Series(name, cells) for name, cells in ends.items()])
    estimator.set_terminal_states(states.reindex(adata.obs_names).astype("category"))
    try:
        estimator.compute_fate_probabilities(use_petsc=False, show_progress_bar=False)
    except ValueError:  # its default solver did not converge, and it advises this one
        estimator.compute_fate_probabilities(solver="direct", use_petsc=False)
    return adata, estimator.fate_probabilities[list(ends)].X


def cellrank_clusters(job: Any) -> tuple[anndata.AnnData, np.ndarray]:
    """Whole lineages are terminal, so that CellRank knows the labels that cellgym does."""
    return cellrank(job, None)


def main(job_file: str, result_file: str) -> None:
    job = json.loads(Path(job_file).read_text())
    method, results = globals()[job["method"]], []
    method(dict(np.load(job["warm_up"])))  # imports and compilation are not timed
    for file in job["files"]:
        arrays = dict(np.load(file))
        start = time.perf_counter()
        adata, fate = method(arrays)
        results.append(
            {
                "seconds": time.perf_counter() - start,
                "time": adata.obs["time"].tolist(),
                "fate": None if fate is None else np.asarray(fate).tolist(),
            }
        )
    Path(result_file).write_text(json.dumps({"results": results}))


if __name__ == "__main__":
    main(*sys.argv[1:])
