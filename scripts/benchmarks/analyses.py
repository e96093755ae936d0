"""Decision points, drivers and conditions against simulated truth and known biology."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from benchmarks.harness import Harness, print_table
from cellgym import fate, simulate, tl

BRANCHING = {"Fate A": 6, "Fate B": 12, "Fate C": 12}  # in a tissue that lasts 18
BLOOD = ["Erythrocyte", "Megakaryocytes", "Monocytes", "Neutrophils", "Basophils"]
mapped = partial(fate, root="Stem", lineages=list(BRANCHING))


def measure(harness: Harness) -> None:
    rows = [
        [name, result] for name, result in (choices() | knock_outs() | biology(harness)).items()
    ]
    print_table("Analyses", ["Check", "Result"], rows)


def choices() -> dict[str, str]:
    leads, hits = [], []
    for seed in range(7101, 7111):
        adata = mapped(simulate(3000, 450, seed=seed))
        for name, cell in tl.decision_points(adata)[["lineage", "cell"]].to_numpy():
            leads.append(BRANCHING[name] - adata.obs["true_time"][cell])
        for name, genes in tl.drivers(adata).groupby("lineage")["gene"]:
            top = adata.var.loc[genes[:10]]
            hits.append(((top["role"] == "driver") & (top["cell_type"] == name)).sum())
    return {
        "decision points' lead, in true time": f"{min(leads):.1f} to {max(leads):.1f}",
        "true drivers among the top 10": f"{np.mean(hits):.1f}; at worst {min(hits)}",
    }


def knock_outs() -> dict[str, str]:
    results = {}
    for effect, runs in [("expression", 30), ("cells", 30), ("nothing", 200)]:
        tables = []
        for seed in range(7200, 7200 + runs):
            adata, gene = _experiment(seed, effect)
            table = tl.conditions(mapped(adata, genes=gene), "genotype", "animal")
            target = gene if effect == "expression" else "Fate B"
            tables.append(
                table.assign(aimed=(table["target"] == target) & (table["measure"] == "decision"))
            )
        tests = pd.concat(tables)
        found = tests["p"] < 0.05
        results[f"knock-out of {effect}: decision intensity differs, p < 0.05"] = (
            f"{found[tests['aimed']].sum()} of {runs}"
        )
    return results | {
        f"the same over all {len(tests):,} tests with no effect": f"{found.mean():.1%}"
    }


def _experiment(seed: int, effect: str) -> tuple[AnnData, str]:
    """Three animals a side, of unequal sizes. The knock-out loses 70% of a gene or a lineage."""
    adata, rng = simulate(3000, 60, seed=seed), np.random.default_rng([seed, 1])
    adata.obs["animal"] = animal = rng.choice(6, adata.n_obs, p=rng.dirichlet([20] * 6))
    adata.obs["genotype"] = np.where(animal < 3, "KO", "WT")
    gene = adata.var.query("role == 'driver' and cell_type == 'Fate B'").index[0]
    if effect == "expression":
        counts, column = adata.X.toarray(), adata.var_names.get_loc(gene)
        counts[animal < 3, column] = rng.binomial(counts[animal < 3, column].astype(int), 0.3)
        adata.X = sparse.csr_matrix(counts)
    lost = (animal < 3) & (adata.obs["cell_type"] == "Fate B") & (rng.random(adata.n_obs) < 0.7)
    return adata[~lost].copy() if effect == "cells" else adata, gene


def biology(harness: Harness) -> dict[str, str]:
    paul15, root = harness.read("paul15"), "Multipotent progenitors"
    ranks = tl.drivers(fate(paul15, root=root, lineages=BLOOD)).set_index(["lineage", "gene"])[
        "rank"
    ]
    known = [("Erythrocyte", "Klf1"), ("Erythrocyte", "Gata1"), ("Monocytes", "Irf8")]
    results = {
        f"paul15: rank of {gene} for {name}": f"{ranks[name, gene]} of {len(ranks[name]):,}"
        for name, gene in known
    }
    times = tl.weighted_pseudotime(
        fate(harness.read("cd34"), root="HSC_1", genes=["GATA1", "IRF8"])
    )
    for gene, decision, expression in times[["target", "decision", "reward"]].to_numpy():
        results[f"cd34: weighted pseudotime of {gene}'s decision, and expression"] = (
            f"{decision:.2f}, {expression:.2f}"
        )
    for name, start in [("paul15", root), ("pancreas", "Ductal")]:
        targets = fate(harness.read(name), root=start).uns["cellgym"]["targets"]
        results[f"{name}: suggested terminal states"] = ", ".join(targets)
    return results
