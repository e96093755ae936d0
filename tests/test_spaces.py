"""Latent spaces, batches and rewards without labels."""

import gymnasium as gym
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from cellgym import InputError, fate, pp, simulate
from cellgym.data import layout


def predictable(values, labels):
    return cross_val_score(KNeighborsClassifier(15), values, labels, cv=3).mean()


@pytest.mark.parametrize("method", ["pca", "lda", "ica", "fa", "nmf", "diffmap"])
def test_each_space_keeps_the_types_apart(tissue, method):
    pp.latent(tissue, method, 6)
    assert tissue.obsm[f"X_{method}"].shape == (900, 6)
    assert predictable(tissue.obsm[f"X_{method}"], tissue.obs["cell_type"]) > 0.8


def test_principal_components_are_scanpys(tissue):
    pp.latent(tissue, "pca", 5, key_added="ours")
    sc.pp.normalize_total(tissue, target_sum=1e4)
    sc.pp.log1p(tissue)
    sc.pp.pca(tissue, 5)
    np.testing.assert_allclose(tissue.obsm["ours"], tissue.obsm["X_pca"], atol=2e-3)


def test_cells_beyond_the_landmarks_get_a_place_and_a_cluster(tissue, monkeypatch):
    monkeypatch.setattr(layout, "LANDMARKS", 500)
    truth, tissue.obsm = tissue.obs.pop("cell_type"), {"X_pca": tissue.obsm["X_pca"]}
    fate(tissue, root=tissue.obs["true_time"].idxmin())
    assert predictable(tissue.obsm["X_umap"], truth) > 0.85
    assert adjusted_rand_score(tissue.obs["leiden"], truth) > 0.4


def test_harmony_removes_a_planted_batch_effect():
    adata, rng = simulate(1500, 100, seed=3), np.random.default_rng(0)
    adata.obs["lane"] = lane = rng.integers(2, size=1500)
    factors = np.where(lane[:, None], rng.uniform(0.15, 1, 100), 1)
    adata.X = sparse.csr_matrix(rng.binomial(adata.X.toarray().astype(int), factors))
    del adata.obsm["X_pca"]
    record = fate(adata, root="Stem", batch_key="lane").uns["cellgym"]
    assert (record["latent"], record["embedding"]) == ("X_pca_harmony", "X_umap_harmony")
    assert (
        predictable(adata.obsm["X_pca"], lane)
        > 0.9
        > 0.7
        > predictable(adata.obsm["X_umap_harmony"], lane)
    )
    assert spearmanr(adata.obs["cellgym_pseudotime"], adata.obs["true_time"]).statistic > 0.9
    assert fate(adata, root="Stem").uns["cellgym"]["latent"] == "X_pca"
    assert not [key for key in adata.obsm if "harmony" in key]


def test_rewards_without_labels(tissue):
    tissue.obs = tissue.obs[["true_time"]].copy()
    root = tissue.obs["true_time"].idxmin()
    fate(tissue, root=root, scores=["true_time", "lda:3"])
    assert list(tissue.uns["cellgym"]["targets"]) == ["true_time", "lda_1", "lda_2", "lda_3"]
    peaks = tissue.obsm["cellgym_contribution"].argmax(axis=0)
    assert tissue.obs["true_time"].iloc[peaks[0]] > 16
    assert tissue.obsm["X_lda"][peaks[1:]].argmax(axis=1).tolist() == [0, 1, 2]

    fate(tissue, root=root, cluster_key="kmeans:6")
    assert tissue.obs["kmeans"].nunique() == 6
    assert len(tissue.uns["cellgym"]["targets"]) == 3
    task = gym.make("CellFate-v0", data=tissue, root=root, score="true_time").unwrapped.task
    assert spearmanr(task.goal.gain, task.landscape.time).statistic > 0.95
    with pytest.raises(InputError, match="from 2 to 50, not 'many'"):
        fate(tissue, root=root, latent="lda:many")
