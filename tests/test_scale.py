"""What large data sets use, tried on small ones by lowering the thresholds."""

import anndata
import numpy as np
import pytest
from scipy import sparse
from scipy.stats import pearsonr, spearmanr

from cellgym import fate
from cellgym.data import stored
from cellgym.data.cells import Cells
from cellgym.data.files import write_h5ad
from cellgym.data.reading import read
from cellgym.velocity import VeloVAE, fitting, results


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr(stored, "LARGE_BYTES", 0)
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 10_000)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.filterwarnings("ignore:.*zarr")
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("storage", [sparse.csr_matrix, dense])
def test_matrices_on_disk_give_the_same_results(
    tissue, tmp_path, everything_is_large, suffix, storage
):
    tissue.X, tissue.layers["spliced"] = storage(tissue.X), storage(tissue.layers["spliced"])
    tissue.raw = tissue.copy()
    getattr(tissue, f"write_{suffix}")(tmp_path / f"cells.{suffix}")
    lazy = read(tmp_path / f"cells.{suffix}")
    assert all(
        map(
            stored.on_disk,
            [lazy.X, lazy.raw.X, *(lazy.layers[k] for k in ("spliced", "unspliced"))],
        )
    )
    for adata in (tissue, lazy):
        fate(VeloVAE(adata, root="Stem").train(8).annotate(), root="Stem", genes="gene1")
    write_h5ad(lazy, tmp_path / "result.h5ad")
    result = anndata.read_h5ad(tmp_path / "result.h5ad")
    np.testing.assert_array_equal(result.obsm["cellgym_decision"], tissue.obsm["cellgym_decision"])
    for name in ("spliced", "unspliced", "velocity"):
        np.testing.assert_array_equal(dense(result.layers[name]), dense(tissue.layers[name]))
    for matrix in (result.X, result.raw.X):
        np.testing.assert_array_equal(dense(matrix), dense(tissue.X))


def test_components_of_a_matrix_on_disk(tissue, tmp_path, everything_is_large):
    del tissue.obsm["X_pca"]
    tissue.write_h5ad(tmp_path / "cells.h5ad")
    np.testing.assert_allclose(
        Cells(tmp_path / "cells.h5ad").latent[:, :5], Cells(tissue).latent[:, :5], atol=1e-2
    )


def test_with_many_cells_the_layers_hold_few_genes(tissue, monkeypatch):
    model = VeloVAE(tissue, root="Stem", max_cells=400).train(20)
    whole = model.annotate().layers["velocity"]
    monkeypatch.setattr(results, "MOST_ENTRIES", 20_000)
    monkeypatch.setattr(results, "SAMPLED_ENTRIES", 12 * tissue.n_obs)
    for genes, count in ((None, 12), (["gene7", "gene2"], 2)):
        kept = model.annotate(genes).var["velocity_genes"].to_numpy()
        assert kept.sum() == count
        np.testing.assert_allclose(tissue.layers["velocity"].toarray(), whole * kept, atol=1e-4)
    assert spearmanr(tissue.obs["velovae_time"], tissue.obs["true_time"]).statistic > 0.9


@pytest.mark.parametrize("checks", [1, 4])  # within each stage
def test_a_killed_fit_resumes_to_the_same_bytes(tissue, tmp_path, monkeypatch, caplog, checks):
    def velocity(**options):
        return VeloVAE(tissue, root="Stem").train(160, **options).annotate().layers["velocity"]

    expected, keep, calls = velocity(), fitting.Checkpoint.keep, []

    def keep_then_die(*arguments):
        keep(*arguments)
        calls.append(1)
        if len(calls) == checks:
            raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(fitting.Checkpoint, "keep", keep_then_die)
    with pytest.raises(KeyboardInterrupt):
        velocity(checkpoint=tmp_path / "fit.pt")
    left = (tmp_path / "fit.pt").read_bytes()
    assert velocity(checkpoint=tmp_path / "fit.pt").tobytes() == expected.tobytes()
    assert "Resuming" in caplog.text and len(calls) == 8
    assert not (tmp_path / "fit.pt").exists()

    (tmp_path / "fit.pt").write_bytes(left)
    velocity(checkpoint=tmp_path / "fit.pt", batch_size=50)
    assert "Starting afresh" in caplog.text


def test_two_ray_workers_match_one_process(tissue, private_ray):
    def velocity(steps=100, **options):
        return VeloVAE(tissue, root="Stem").train(steps, **options).annotate().layers["velocity"]

    alone, shared, untrained = velocity(), velocity(ray_address="local", workers=2), velocity(4)
    assert pearsonr(alone.ravel(), shared.ravel()).statistic > 0.995
    assert np.abs(shared - alone).mean() < np.abs(untrained - alone).mean() / 4
