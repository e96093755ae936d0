import numpy as np

from cellgym import fate, simulate, tl

FATES = ["Fate A", "Fate B", "Fate C"]


def test_results_are_stable_until_the_embedding_is_nonsense(tissue):
    tissue.obsm["X_noise"] = np.random.default_rng(0).random((900, 2))
    fate(tissue, root="Stem", lineages=FATES, genes="gene13")
    table = tl.stability(tissue, resamples=2, embeddings="noise")
    assert set(table["result"]) == {
        "pseudotime",
        "decision",
        "contribution",
        "fate",
        "decision point",
        "drivers",
    }
    worst = table.groupby(["result", "change"])["value"].min()
    assert 0.95 < worst["decision", "cells"] < 1 and 0.95 < worst["pseudotime", "grid"] < 1
    assert worst["pseudotime", "embedding"] < 0.3


def test_a_picture_that_tears_or_overlays_branches_is_flagged():
    adata = simulate(2000, seed=5)
    true, kind, time = adata.obsm["X_tree"], adata.obs["cell_type"], adata.obs["true_time"]

    def flagged(picture):
        adata.obsm["X_umap"] = picture
        table = tl.distortion(fate(adata, root="Stem", lineages=FATES)).set_index("cluster")
        return table, adata.obs["cellgym_distortion"] > 0.25

    assert flagged(true)[1].mean() < 0.03

    overlaid = true.copy()
    overlaid[kind == "Fate A"] = (
        true[kind == "Fate C"][np.arange((kind == "Fate A").sum()) % 300] + 0.01
    )
    table, _ = flagged(overlaid)
    assert table["flagged"]["Fate A"] > 0.8 > 0.1 > table["flagged"]["Stem"]

    torn, moved = (
        true.copy(),
        ((kind == "Fate B") & (time > 16) & (np.arange(2000) % 2 == 0)).to_numpy(),
    )
    torn[moved] += [0.0, 0] - true[moved].mean(axis=0)  # onto the far end of the stem
    table, flags = flagged(torn)
    assert flags[moved].mean() > 0.8 and table["torn"].idxmax() == "Fate B"
