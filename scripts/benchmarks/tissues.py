"""The real data sets, and scRL's times on them."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Harness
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
