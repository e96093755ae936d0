"""The scRL paper's comparisons: Tables 1–5 with their pancreas twins A1–A5, and section 3.5.

Its marrow cells come with 12 genes here, so paul15 stands in for them in the tables.
"""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
import pandas as pd

from benchmarks.harness import Harness, print_table
from benchmarks.tissues import TISSUES, peer_fates
from cellgym import fate, pp, tl
from cellgym.data.cells import Cells

METHODS = {"ica": "ICA", "pca": "PCA", "fa": "FA", "diffmap": "Diff", "nmf": "NMF"}
PERCENTILES = (80, 85, 90, 95)
ISLET = {name: [name] for name in ("Alpha", "Beta", "Delta", "Epsilon")}
# The paper's leads in overall score, over METHODS or PERCENTILES. Table 4's are those at the 95th
# percentile, and Table 5's at 8 clusters. Its Table A5 repeats Table 5.
PUBLISHED = {
    "paul15": {
        "1": [0.675, 0.511, 0.261, 0.204, 0.123],
        "2": [0.618, 0.409, 0.278, 0.198, 0.075],
        "3": [0.986, 0.932, 0.735, 0.375],
        "4": [0.614, 0.362, 0.296, 0.228, 0.297],
        "5": [0.535, 0.426, 0.375, 0.091, 0.265],
    },
    "pancreas": {
        "1": [0.789, 0.341, 0.173, 0.347, 0.087],
        "2": [0.765, 0.410, 0.313, 0.420, 0.236],
        "3": [0.848, 0.549, 0.371, 0.287],
        "4": [0.612, 0.173, 0.300, 0.461, 0.238],
        "5": [0.535, 0.426, 0.375, 0.091, 0.265],
    },
}


def measure(harness: Harness) -> None:
    tables = {name: _tables(harness, name) for name in PUBLISHED}
    rows = []
    for number, leads in tables["paul15"].items():
        for i, rival in enumerate(leads.index):
            pairs = [(PUBLISHED[name][number][i], tables[name][number][rival]) for name in tables]
            rows.append(
                [
                    number,
                    f"{leads.name} over {rival}",
                    *(f"{v:+.2f}" for pair in pairs for v in pair),
                ]
            )
    header = ["Table", "Lead", "Marrow, paper", "paul15, ours", "Pancreas, paper", "pancreas, ours"]
    print_table("Overall score", header, rows)
    alignment(harness)


def _tables(harness: Harness, name: str) -> dict[str, pd.Series]:
    adata, root = harness.read(name), TISSUES[name].root
    labels = Cells(adata).clusters.codes
    pp.latent(adata, "pca")

    @cache
    def space(method: str, count: int, genes: int) -> np.ndarray:
        work = adata.copy()
        if method == "diffmap":
            pp.latent(work, "pca", n_genes=genes)
        pp.latent(work, method, count, n_genes=genes, key_added="found")
        return work.obsm["found"]

    def spaces(count: int = 10, genes: int = 2000) -> dict[str, np.ndarray]:
        return {label: space(method, count, genes) for method, label in METHODS.items()}

    def leads(ours: str, settings: Iterable, entrants: Callable, **options: object) -> pd.Series:
        """Average each entrant's metrics over the settings, then take the overall score."""
        scores = [
            pd.DataFrame(
                {k: tl.cluster_scores(v, labels, **options) for k, v in entrants(setting).items()}
            ).T
            for setting in settings
        ]
        mean = sum(scores) / len(scores)
        overall = tl.overall_score(mean[["ASW", "CH", "DB"]] if options else mean)
        return (overall[ours] - overall.drop(ours)).rename(ours)

    def capped(values: np.ndarray, percentile: int) -> np.ndarray:
        return np.minimum(values, np.percentile(values, percentile, axis=0))

    def decisions(genes: int) -> dict[str, np.ndarray]:
        adata.obsm["X_lda"] = space("lda", 10, genes)
        return {"decision": fate(adata, root=root, scores="lda").obsm["cellgym_decision"]}

    def contributions(count: int) -> dict[str, np.ndarray]:
        adata.obsm["X_lda"] = space("lda", 10, 2000)
        pp.kmeans(adata, count, latent="lda")
        first = fate(adata, root=root, scores="lda").obs["cellgym_pseudotime"].idxmin()
        fate(adata, cluster_key="kmeans", root=first, lineages=range(count))
        return {"contribution": adata.obsm["cellgym_contribution"]} | spaces(count)

    sizes = (1000, 2000)
    return {
        "1": leads("LDA", sizes, lambda g: {"LDA": space("lda", 10, g)} | spaces(10, g)),
        "2": leads("LDA", (5, 10, 20), lambda n: {"LDA": space("lda", n, 2000)} | spaces(n, 2000)),
        "3": leads(
            "decision",
            sizes,
            lambda g: (
                decisions(g) | {f"LDA, {p}%": capped(space("lda", 10, g), p) for p in PERCENTILES}
            ),
        ),
        "4": leads(
            "decision",
            sizes,
            lambda g: decisions(g) | {k: capped(v, 95) for k, v in spaces(10, g).items()},
        ),
        "5": leads("contribution", [8], contributions, count=8),
    }


def alignment(harness: Harness) -> None:
    rows = []
    for name, lineages in [("cd34", TISSUES["cd34"].lineages), ("pancreas", ISLET)]:
        adata = fate(harness.read(name), root=TISSUES[name].root, lineages=lineages)
        cells, time = Cells(adata), adata.obs["cellgym_pseudotime"].to_numpy()
        results = {"cellgym": {"time": time, "fate": adata.obsm["cellgym_fate"][:, :-1]}}
        results["cellgym, contribution"] = {
            "time": None,
            "fate": adata.obsm["cellgym_contribution"],
        }
        for method, label in {"palantir": "Palantir", "cellrank": "CellRank", "dpt": "DPT"}.items():
            results[label] = peer_fates(
                harness, f"{method}-{name}", method, [(adata, lineages, time)]
            )[0]
        results["CellRank"]["time"] = None  # it is given DPT's
        for label, found in results.items():
            scores = [
                "" if found[key] is None else f"{score(np.asarray(found[key]), space):.2f}"
                for key in ("time", "fate")
                for score, space in [
                    (tl.manifold_alignment, cells.embedding),
                    (tl.principal_axis_alignment, cells.latent),
                ]
            ]
            rows.append([name, label, *scores])
    header = ["Data", "Method", "Pseudotime, MAS", "PAAC", "Fate, MAS", "PAAC"]
    print_table("Section 3.5", header, rows)
