"""Fit one velocity method with its defaults. Runs in the peers' environment, without cellgym.

python run_velocity.py JOB.json RESULT.json
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import anndata
import matplotlib as mpl
import numpy as np
import scanpy as sc
import scvelo as scv
from scipy import sparse


def with_moments(file: str) -> Any:
    adata = anndata.read_h5ad(file)
    adata.X = adata.X.astype(np.float32)
    for name in ("spliced", "unspliced"):
        adata.layers[name] = adata.layers[name].astype(np.float32)
    scv.pp.filter_genes(adata, min_shared_counts=20)
    scv.pp.normalize_per_cell(adata)
    sc.pp.log1p(adata)
    sc.pp.pca(adata, n_comps=30)
    sc.pp.neighbors(adata, n_neighbors=30, transformer="sklearn")
    scv.pp.moments(adata, n_pcs=None, n_neighbors=None)
    return adata


def steady_state(job: dict[str, Any]) -> tuple[Any, dict[str, float]]:
    adata, start = with_moments(job["data"]), time.perf_counter()
    scv.tl.velocity(adata, mode="deterministic")
    return adata, {"seconds": time.perf_counter() - start}


def dynamical(job: dict[str, Any]) -> tuple[Any, dict[str, float]]:
    adata, start = with_moments(job["data"]), time.perf_counter()
    scv.tl.recover_dynamics(adata, n_jobs=os.cpu_count(), show_progress_bar=False)
    scv.tl.velocity(adata, mode="dynamical")
    return adata, {"seconds": time.perf_counter() - start}


def dynamical_sample(job: dict[str, Any]) -> tuple[Any, dict[str, float]]:
    """Fit a few of the genes that it would choose, and count all of those."""
    adata = with_moments(job["data"])
    scv.tl.velocity(adata, mode="deterministic")
    chosen = adata.var_names[adata.var["velocity_genes"]]
    part = adata[:, np.random.default_rng(0).choice(chosen, job["genes"], replace=False)].copy()
    start = time.perf_counter()
    scv.tl.recover_dynamics(part, var_names="all", n_jobs=os.cpu_count(), show_progress_bar=False)
    return part, {"seconds": time.perf_counter() - start, "chosen": len(chosen)}


def velovi(job: dict[str, Any]) -> tuple[Any, dict[str, float]]:
    import scvi

    scvi.settings.seed = 0
    adata, start = with_moments(job["data"]), time.perf_counter()
    # It is fitted to moments in [0, 1], on the genes that have a steady state.
    adata.var["range"] = np.ptp(adata.layers["Ms"], axis=0)
    for name in ("Ms", "Mu"):
        values = adata.layers[name]
        adata.layers[name] = (values - values.min(axis=0)) / np.ptp(values, axis=0)
    scv.tl.velocity(adata, mode="deterministic")
    adata = adata[:, adata.var["velocity_genes"] & (adata.var["velocity_gamma"] > 0)].copy()
    scvi.external.VELOVI.setup_anndata(adata, spliced_layer="Ms", unspliced_layer="Mu")
    model = scvi.external.VELOVI(adata)
    model.train()
    velocity = model.get_velocity(n_samples=25, velo_statistic="mean", return_numpy=True)
    adata.layers["velocity"] = velocity * adata.var["range"].to_numpy()
    return adata, {"seconds": time.perf_counter() - start}


def velovae(job: dict[str, Any]) -> tuple[Any, dict[str, float]]:
    """Fit cellgym's genes, moments and training cells, so that the errors can be compared."""
    mpl.cbook.mplDeprecation = mpl.MatplotlibDeprecationWarning
    sparse.spmatrix.A = property(sparse.csr_matrix.toarray)
    import torch
    import velovae as peer

    adata = anndata.read_h5ad(job["data"])
    held_out = adata.obs["velovae_held_out"].to_numpy()

    class SameSplit(peer.VAE):
        def _split_train_test(self, _: int) -> None:
            self.train_idx, self.test_idx = np.flatnonzero(~held_out), np.flatnonzero(held_out)

    torch.manual_seed(0)
    np.random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        model = SameSplit(adata, tmax=20, dim_z=5, device="cpu")
        model.train(adata, plot=False, figure_path=folder)
        seconds = time.perf_counter() - start
        model.save_anndata(adata, "vae", folder)
    peer.rna_velocity_vae(adata, "vae")
    adata.layers["velocity"] = adata.layers["vae_velocity"]
    squares = sum((adata.layers[f"M{x}"] - adata.layers[f"vae_{x}hat"]) ** 2 for x in "us")
    return adata, {"seconds": seconds, "mse": float(squares[held_out].mean())}


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    methods = {
        method.__name__: method
        for method in (steady_state, dynamical, dynamical_sample, velovi, velovae)
    }
    adata, result = methods[job["method"]](job)
    if "velocity" in job:
        layers = {"velocity": np.asarray(adata.layers["velocity"], dtype=np.float32)}
        anndata.AnnData(obs=adata.obs[[]], var=adata.var[[]], layers=layers).write(job["velocity"])
    Path(sys.argv[2]).write_text(json.dumps(result))
