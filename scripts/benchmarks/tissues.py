"""The real data sets, and what the peers make of them."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from benchmarks.harness import Harness
from cellgym import simulate
from cellgym.data.cells import Cells


class Tissue(NamedTuple):
    root: str
    lineages: dict[str, list[str]]  # the first is the one that agents learn
    gene: str


TISSUES = {
    "paul15": Tissue("Multipotent progenitors", {"Monocytes": ["Monocytes"]}, "Gata1"),
    "cd34": Tissue(
        "HSC_1",
        {
            "erythroid": ["Ery_1", "Ery_2", "Mega"],
            "myeloid": ["Mono_1", "Mono_2", "DCs"],
            "lymphoid": ["CLP"],
        },
        "MPO",
    ),
    "pancreas": Tissue("Ductal", {"Beta": ["Beta"]}, "Gcg"),
}
LARRY: dict[str, Any] = {"root": "root", "lineages": ["Neutrophil", "Monocyte"]}
PATIENCE = 400  # seconds, for a peer of fate probabilities


def peer_fates(
    harness: Harness,
    name: str,
    method: str,
    jobs: list[tuple[AnnData, dict[str, list[str]], np.ndarray]],
) -> list[dict[str, Any]]:
    """Run a peer on each tissue, with its lineages and a lateness that picks the end cells."""
    # From 8,192 cells on, scanpy finds neighbours by another method, which must compile too.
    small = simulate(min(9000, jobs[0][0].n_obs), seed=1)
    leaves = {leaf: [leaf] for leaf in small.obs["true_lineage"].cat.categories}
    files = []
    for adata, lineages, lateness in [(small, leaves, small.obs["true_time"].to_numpy()), *jobs]:
        cells, lineage = Cells(adata), np.full(adata.n_obs, -1)
        for k, labels in enumerate(lineages.values()):
            lineage[cells.in_clusters(labels)] = k
        files.append(harness.out / f"{name}-{len(files)}.npz")
        np.savez(
            files[-1],
            latent=cells.latent,
            early=lateness.argmin(),
            lineage=lineage,
            lateness=lateness,
        )
    job = {"method": method, "warm_up": files[0], "files": files[1:]}
    return harness.peer("run_fates.py", name, job, PATIENCE).get("results", [])


def scrl_times(harness: Harness, name: str) -> dict[str, Any]:
    """Return the seconds of scRL's grid, and a list of them for each of its algorithms."""
    tissue, cells = TISSUES[name], Cells(harness.read(name))
    arrays = harness.out / f"{name}.npz"
    labels = np.array(cells.clusters, dtype=str)
    np.savez(arrays, embedding=cells.embedding, latent=cells.latent, labels=labels)
    targets = list(tissue.lineages.values())
    trainings = [("ActorCritic", targets[0], "Decision"), ("TabularQ", targets[0], "Decision")]
    if name == "cd34":
        trainings += list(product(["ActorCritic"], targets, ["Decision", "Contribution"]))[1:]
        trainings += [("DDQN", targets[0], "Decision")]
    job = {"arrays": arrays, "root": tissue.root, "trainings": trainings}
    result = harness.peer("run_scrl.py", f"scrl-{name}", job)
    for (algorithm, *_), time in zip(trainings, result["trainings"], strict=True):
        result.setdefault(algorithm, []).append(time)
    return result
