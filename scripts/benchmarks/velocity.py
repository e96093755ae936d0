"""Velocity on the pancreas, beside scVelo, veloVI and the published VeloVAE."""

import runpy
import sys
import warnings
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import anndata
import numpy as np
from anndata import AnnData

from benchmarks.harness import CELLGYM, Harness, in_new_process, print_table, ratio, seconds
from cellgym.messages import silenced
from cellgym.velocity import BranchingODE, VeloVAE
from cellgym.velocity.metrics import mean_squared_error

TRANSITIONS = [("Ngn3 low EP", "Ngn3 high EP"), ("Ngn3 high EP", "Pre-endocrine")]
TRANSITIONS += [("Pre-endocrine", fate) for fate in ("Alpha", "Beta", "Delta", "Epsilon")]
VARIANTS: dict[str, dict[str, Any]] = {
    "cellgym": {},
    "cellgym, full VB": {"full_vb": True},
    "cellgym, Poisson": {"likelihood": "poisson"},
    "cellgym, continuity": {"continuity": 1.0},
    "cellgym, capture times": {"capture_time": "stage"},
}
PEERS = {
    "velovae": "velovae 0.1.2",
    "dynamical": "scVelo, dynamical",
    "steady_state": "scVelo, steady state",
    "velovi": "veloVI",
}


def measure(harness: Harness) -> None:
    data = harness.read("pancreas")
    # The file has no capture times, so that variant is timed with stages made from its labels.
    stages = {"Ductal": 0, "Ngn3 low EP": 0, "Ngn3 high EP": 1, "Pre-endocrine": 1}
    data.obs["stage"] = [stages.get(label, 2) for label in data.obs["clusters"]]
    fits = {name: _fit(data, **variant) for name, variant in VARIANTS.items()}
    ours = fits["cellgym"][0]
    ours[:, ours.var["velocity_genes"]].write_h5ad(harness.out / "moments.h5ad")
    whole = in_new_process(
        *CELLGYM, "velocity", harness.path("pancreas"), "--out", harness.out / "v"
    )

    for method, name in PEERS.items():
        source = harness.out / "moments.h5ad" if method == "velovae" else harness.path("pancreas")
        job = {"method": method, "data": source, "velocity": harness.out / f"{method}.h5ad"}
        result = harness.peer("run_velocity.py", method, job)
        fits[name] = anndata.read_h5ad(job["velocity"]), result["seconds"], result.get("mse", "")

    cbdir = runpy.run_path(str(harness.data.parent / "cbdir.py"))["score"]
    rows = []
    for name, (result, time, error) in fits.items():
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
            scores = cbdir(data, result, "clusters", TRANSITIONS)
        rows.append([name, time, ratio(time, fits["cellgym"][1]), *scores, error])
    header = ["Method", "Seconds", "Ratio", "CBDir, genes", "CBDir, UMAP", "Held-out MSE"]
    print_table("Pancreas", header, rows)
    tree = BranchingODE(VeloVAE(data).train())
    print(f"\nThe branching ODE: {seconds(tree.train, 3):.1f} s")
    print(f"`cellgym velocity`, with start-up and plots: {whole[0]:.1f} s, {whole[1]:.2f} GB")


def _fit(data: AnnData, **variant: Any) -> tuple[AnnData, float, float]:
    adata = data.copy()
    with silenced():
        time = seconds(partial(_annotate, adata, variant), 3)
    part = adata[adata.obs["velovae_held_out"], adata.var["velocity_genes"]].layers
    fit = [part["velovae_unspliced"], part["velovae_spliced"]]
    return adata, time, mean_squared_error(np.array([part["Mu"], part["Ms"]]), np.array(fit))


def _annotate(adata: AnnData, variant: dict[str, Any]) -> None:
    VeloVAE(adata, **variant).train().annotate()
