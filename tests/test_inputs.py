"""AnnData as users bring it gives the clean result, or an error that names the cause."""

from functools import cache

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from conftest import points, save_loom, small_tissue, strip
from scipy import sparse
from scipy.stats import spearmanr

from cellgym import InputError, fate, simulate, tl
from cellgym.data.expression import Expression
from cellgym.data.files import write_h5ad
from cellgym.env import make_task

TASK = {"root": "Stem", "lineages": ["Fate A", "Fate B"], "genes": ["gene13"], "grid": 25}


def bare():
    """Counts and an embedding, so that everything else depends on reading the counts."""
    adata = small_tissue().copy()
    del adata.obsm["X_pca"], adata.layers["spliced"], adata.layers["unspliced"]
    return adata


def results(adata, **options):
    adata = fate(adata, **TASK | options)
    matrices = [adata.obsm[f"cellgym_{key}"] for key in ("decision", "contribution", "fate")]
    values = np.column_stack([adata.obs["cellgym_pseudotime"], *matrices])
    return pd.DataFrame(values, adata.obs_names)


@cache
def clean():
    return results(bare())


def assert_same(found, expected=None):
    expected = clean() if expected is None else expected
    np.testing.assert_allclose(found.loc[expected.index], expected, atol=2e-3)


def logged(adata, total=None, base=None):
    sc.pp.normalize_total(adata, target_sum=total)
    adata.X.data = np.log1p(adata.X.data) / np.log(base or np.e)


def scaled_with_counts(adata):
    adata.layers["counts"] = adata.X.copy()
    adata.X = sc.pp.scale(adata.X.toarray())


def scaled_with_raw(adata):
    logged(adata, 1e4)
    adata.raw = adata.copy()
    adata.X = sc.pp.scale(adata.X.toarray())


def gene_only_in_raw(adata):
    adata.raw = adata.copy()
    adata.obsm["X_pca"] = fate(bare(), **TASK).obsm["X_pca"]
    return adata[:, adata.var_names != "gene13"].copy()


def numbered_genes(adata):
    adata.var = pd.DataFrame({"_index": adata.var_names}, np.arange(adata.n_vars).astype(str))


def with_ids(adata):
    ids = [f"ENSG{i:011}" for i in range(adata.n_vars)]
    adata.var = pd.DataFrame({"feature_name": adata.var_names}, ids)


def repeated_name(adata):
    adata.var["gene_ids"] = [f"id{i}" for i in range(adata.n_vars)]
    adata.var_names = ["twin", "twin", *adata.var_names[2:]]


def unused_category(adata):
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.add_categories("Gone")


def shuffled(adata):
    rng = np.random.default_rng(0)
    return adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()


def x_as(convert):
    return lambda adata: setattr(adata, "X", convert(adata.X))


def picture_as(convert, key="X_tree"):
    return lambda adata: adata.obsm.update({key: convert(adata.obsm.pop("X_tree"))})


SAME = {
    "scaled, with counts": scaled_with_counts,
    "scaled, with raw": scaled_with_raw,
    "logged": logged,
    "log2 of CPM": lambda adata: logged(adata, 1e6, 2),
    "logged, not normalised": x_as(lambda x: x.log1p()),
    "log2, not normalised": x_as(lambda x: x.log1p() / np.log(2)),
    "normalised, not logged": lambda adata: sc.pp.normalize_total(adata, target_sum=1),
    "gene only in raw": gene_only_in_raw,
    "numbered genes": numbered_genes,
    "fractional counts": x_as(lambda x: x * 0.137),
    "int16": x_as(lambda x: (x * 100).astype(np.int16)),
    "uint16, dense": x_as(lambda x: (x * 100).toarray().astype(np.uint16)),
    "float64": x_as(lambda x: x.astype(float)),
    "float16": x_as(lambda x: x.toarray().astype(np.float16)),
    "CSC": x_as(sparse.csc_matrix),
    "csr_array": x_as(sparse.csr_array),
    "ids with symbols": with_ids,
    "repeated gene name": repeated_name,
    "upper case": lambda adata: setattr(adata, "var_names", adata.var_names.str.upper()),
    "unused category": unused_category,
    "labels as text": lambda adata: setattr(adata, "obs", adata.obs.astype(str)),
    "other order": shuffled,
    "DataFrame": picture_as(lambda xy: pd.DataFrame(xy, small_tissue().obs_names, ["a", "b"])),
    "a constant first column": picture_as(lambda xy: np.c_[np.ones(900), xy, xy[::-1, 0]]),
    "other key": picture_as(np.array, "UMAP"),
    "unusual key": picture_as(np.array, "my_layout"),
    "small units": picture_as(lambda xy: xy.astype(float) * 1e-9),
    "large, shifted units": picture_as(lambda xy: xy.astype(float) * 1e6 + 1e9),
    "view": lambda adata: adata[:, :],
}


@pytest.mark.filterwarnings("ignore:Variable names")
@pytest.mark.parametrize("change", SAME)
def test_the_same_result_and_untouched_input(change, tmp_path):
    adata = bare()
    changed = SAME[change](adata)
    adata = adata if changed is None else changed
    before, names = sparse.csr_matrix(adata.X.astype(float)), adata.obs_names.copy()
    assert_same(results(adata))
    assert (sparse.csr_matrix(adata.X.astype(float)) != before).nnz == 0
    write_h5ad(adata, tmp_path / "result.h5ad")
    assert anndata.read_h5ad(tmp_path / "result.h5ad").obs_names.equals(names)


@pytest.mark.filterwarnings("ignore:Variable names")
@pytest.mark.parametrize("change", ["scaled, with raw", "numbered genes", "CSC"])
def test_a_sample_of_them_through_the_command(change, command, tmp_path):
    adata = bare()
    SAME[change](adata)
    write_h5ad(adata, tmp_path / "cells.h5ad")
    task = ["--root", "Stem", "--lineage", "Fate A", "--lineage", "Fate B", "--gene", "gene13"]
    command("run", tmp_path / "cells.h5ad", *task, "--grid", 25, "--out", tmp_path / "out")
    found = pd.read_csv(tmp_path / "out" / "cells.csv")
    np.testing.assert_allclose(
        found[["decision_gene13", "fate_Fate A"]], clean()[[3, 7]], atol=2e-3
    )


def test_what_is_computed_and_analysed_ignores_order_and_storage():
    first, second = bare(), shuffled(bare())
    second.X = second.X.toarray().astype(np.int32)
    tables = []
    for adata in (first, second):
        del adata.obsm["X_tree"], adata.obs["cell_type"]
        tables.append(tl.analyse(fate(adata, root=first.obs["true_time"].idxmin(), grid=25)))
    np.testing.assert_allclose(
        second[first.obs_names].obsm["X_umap"], first.obsm["X_umap"], atol=1e-4
    )
    for name, table in tables[0].items():
        pd.testing.assert_frame_equal(tables[1][name], table, atol=2e-3)


def test_scaled_alone_maps_but_gives_no_topics():
    adata = bare()
    scaled_with_raw(adata)
    del adata.raw
    assert spearmanr(results(adata)[3], clean()[3]).statistic > 0.999
    with pytest.raises(InputError, match=r"X has negative values.*--layer"):
        fate(adata, root="Stem", scores="lda")


@pytest.mark.parametrize("kind", ["counts", "log"])
def test_a_matrix_of_unclear_kind_must_be_declared(kind):
    adata = bare()
    adata.X.data = np.minimum(adata.X.data, 25) * np.random.default_rng(0).uniform(
        0.6, 1, adata.X.nnz
    )
    with pytest.raises(InputError, match=r"^X has small fractions.*--kind"):
        results(adata)
    results(adata, kind=kind)
    assert list(adata.uns["cellgym"]["matrices"]) == [f"X: {kind}"]
    adata.layers["mine"] = small_tissue().X
    del adata.obsm["X_pca"]
    assert_same(results(adata, layer="mine"))


def test_each_matrix_is_judged_alone_even_with_few_of_its_genes():
    adata = bare()
    adata.layers["counts"] = adata.X.copy()
    logged(adata, 1e4, 2)
    some = adata[:, :20].copy()
    assert [matrix.kind for matrix in Expression(some).matrices] == ["log", "counts"]
    np.testing.assert_allclose(*(Expression(a).of(["gene3"]) for a in (some, bare())), atol=1e-4)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_empty_cells_harm_nobody(storage):
    adata, counts = bare(), bare().X.toarray()
    counts[:5] = 0
    adata.X = storage(counts)
    assert results(adata).notna().all(axis=None)
    adata.obsm = {}
    with pytest.warns(UserWarning, match="^5 cells have no finite place"):
        found = results(adata)
    assert found[0].isna().tolist() == [True] * 5 + [False] * 895


@pytest.mark.filterwarnings("ignore:Variable names")
def test_gene_names(caplog):
    adata = bare()
    with_ids(adata)
    assert_same(results(adata, genes="ENSG00000000013"))
    assert tl.drivers(adata)["gene"].str.startswith("gene").all()
    adata = bare()
    repeated_name(adata)
    with pytest.raises(InputError, match=r"columns \[0, 1\] \('twin/id0', 'twin/id1'\)"):
        results(adata, genes="twin")
    with pytest.raises(InputError, match=r"'gen13'\. Closest: 'gene13'"):
        results(adata, genes="gen13")
    adata.var_names = ["GENE13", *adata.var_names[1:]]
    assert_same(results(adata))
    with pytest.raises(InputError, match="'GENE13/id0', 'gene13/id13'"):
        results(adata, genes="Gene13")
    results(bare(), genes="Gene13")
    assert "Using gene 'gene13' for 'Gene13'" in caplog.text


@pytest.mark.parametrize("kind", [int, float, str])
def test_numbered_labels(kind):
    adata = bare()
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.codes.astype(kind)
    assert_same(results(adata, root="0", lineages=[1, 3.0]))


def test_unlabelled_cells_get_scores_but_form_no_cluster():
    adata = bare()
    adata.obs.loc[adata.obs_names[::10], "cell_type"] = np.nan
    assert results(adata).notna().all(axis=None)
    assert list(fate(adata, root="Stem").uns["cellgym"]["targets"]) == [
        "Fate A",
        "Fate B",
        "Fate C",
    ]
    with pytest.raises(InputError, match="label 'nan'"):
        results(adata, lineages="nan")


def test_an_empty_or_unknown_label_is_named():
    adata = bare()
    unused_category(adata)
    with pytest.raises(InputError, match=r"'Gone' is empty.*'Stem', 'Fate A'"):
        results(adata, lineages="Gone")
    with pytest.raises(InputError, match=r"'Stern'.*'Stem', 'Fate A'"):
        results(adata, root="Stern")
    by_cell = results(adata, root=adata.obs["true_time"].idxmin())
    assert spearmanr(by_cell[0], clean()[0]).statistic > 0.99


@pytest.mark.parametrize("suffix", ["h5ad", "loom"])
def test_slashes_commas_and_other_alphabets(suffix, command, tmp_path):
    adata, names = bare(), {"Stem": "幹", "Fate A": "α/β, γ", "Fate B": "α_β, γ"}
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(names)
    file = tmp_path / f"cells.{suffix}"
    save_loom(file, adata) if suffix == "loom" else adata.write_h5ad(file)
    lineages = ["--lineage", "α/β, γ", "--lineage", "α_β, γ"]
    command("run", file, "--root", "幹", *lineages, "--grid", 25, "--out", tmp_path / "out")
    result = anndata.read_h5ad(tmp_path / "out" / "result.h5ad")
    assert list(result.uns["cellgym"]["targets"]) == ["α/β, γ", "α_β, γ"]
    np.testing.assert_allclose(result.obsm["cellgym_decision"], clean()[[1, 2]], atol=2e-3)


@pytest.mark.filterwarnings("ignore:1 outliers")
def test_a_cluster_of_one_cell():
    adata = strip()
    adata.obs["cell_type"] = ["lone", *adata.obs["cell_type"][1:]]
    peak = fate(adata, root="early", lineages="lone").obsm["cellgym_decision"].argmax()
    assert np.linalg.norm(adata.obsm["X_umap"][peak] - adata.obsm["X_umap"][0]) < 0.5
    adata.obsm["X_umap"][0] = 50, 50
    with pytest.raises(InputError, match=r"'lone' owns no grid node: its 1 cells.*--grid"):
        fate(adata, root="early", lineages="lone")


def test_columns_of_an_embedding_can_be_chosen(caplog):
    adata = bare()
    adata.obsm["X_tree"] = np.c_[adata.obsm["X_tree"][::-1, 0], adata.obsm["X_tree"]]
    results(adata)
    assert "Using columns 0 and 1" in caplog.text
    assert_same(results(adata, embedding="tree:1,2"))
    assert tl.stability(adata, resamples=1, grids=[])["value"][0] > 0.99
    adata.obsm = {"this": adata.obsm["X_tree"], "that": adata.obsm["X_tree"]}
    with pytest.raises(InputError, match="among 'this', 'that'"):
        results(adata)


@pytest.mark.parametrize("time_key", [None, "true_time"])
def test_cells_with_no_place_are_as_if_absent(time_key):
    adata = bare()
    lost = adata.obs["true_time"].rank().gt(880) | (np.arange(900) < 20)
    expected = results(adata[~lost].copy(), time_key=time_key)
    adata.obsm["X_tree"][lost, 0] = np.resize([np.nan, np.inf], lost.sum())
    with pytest.warns(UserWarning, match=f"^{lost.sum()} cells have no finite place"):
        found = results(adata, time_key=time_key)
    assert found[lost].isna().all(axis=None)
    assert_same(found, expected)
    adata.obsm["X_tree"][:] = np.nan
    with pytest.raises(InputError, match="'X_tree'"):
        results(adata)


def test_distant_outliers_cost_no_resolution():
    adata = bare()
    adata.obsm["X_tree"][:3] = [[500, 0], [0, -900], [1e6, 1e6]]
    with pytest.warns(UserWarning, match="^3 outliers"):
        assert spearmanr(results(adata)[0][3:], clean()[0][3:]).statistic > 0.999


def test_an_island_is_bridged_and_named(caplog):
    adata = bare()
    adata.obsm["X_tree"][adata.obs["cell_type"] == "Fate A"] += [6, 0]
    time, on_the_way = results(adata)[0], adata.obs["cell_type"].isin(["Stem", "Fate A"])
    assert spearmanr(time[on_the_way], adata.obs["true_time"][on_the_way]).statistic > 0.97
    assert "'Fate A to Stem'" in caplog.text


def test_identical_cells_get_identical_results():
    adata = anndata.concat([bare()] * 3, index_unique="-")
    found = results(adata).to_numpy().reshape(3, 900, -1)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[1:], found[:-1], atol=1e-5)


def test_units_of_time_and_state_do_not_matter(tissue):
    expected = results(tissue.copy(), time_key="true_time")
    tissue.obs["true_time"] = tissue.obs["true_time"] + 1.7e9
    tissue.obsm["X_pca"] = tissue.obsm["X_pca"] * 1e-6
    assert_same(results(tissue, time_key="true_time"), expected)


def test_a_time_against_the_root_is_reported(tissue):
    tissue.obs["backwards"] = -tissue.obs["true_time"]
    with pytest.warns(UserWarning, match=r"root begins \d+% of the way"):
        results(tissue, time_key="backwards")


def test_a_view_spares_its_parent(tissue):
    view = tissue[:800]
    fate(view, **TASK)
    assert "cellgym_fate" in view.obsm and "cellgym" not in tissue.uns
    second = view[:, :]
    tl.trends(second)
    assert "trends" in second.uns["cellgym"] and "trends" not in view.uns["cellgym"]


@pytest.mark.parametrize("storage", [sparse.csr_matrix, sparse.csc_matrix, lambda x: x.toarray()])
def test_a_backed_file_is_untouched(storage, tmp_path):
    adata, file = bare(), tmp_path / "cells.h5ad"
    adata.X = storage(adata.X)
    adata.write_h5ad(file)
    before, backed = file.read_bytes(), anndata.read_h5ad(file, backed="r")
    assert_same(results(backed))
    assert len(tl.drivers(backed)) and file.read_bytes() == before


def test_an_old_file_saves_in_the_current_format(tmp_path):
    adata = bare()
    logged(adata)
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        file["X"] = adata.X.toarray()
        cells = [adata.obs_names.to_numpy("S"), adata.obs["cell_type"].cat.codes]
        file["obs"] = np.rec.fromarrays(cells, names="index,cell_type")
        file["var"] = np.rec.fromarrays([adata.var_names.to_numpy("S")], names="index")
        file["obsm"] = np.array([(xy,) for xy in adata.obsm["X_tree"]], [("X_umap", "f4", 2)])
        file["uns/cell_type_categories"] = adata.obs["cell_type"].cat.categories.to_numpy("S")
        file["uns/neighbors/distances"] = np.eye(900, dtype="f4")
        file.create_group("uns/log1p")
    assert_same(results(tmp_path / "old.h5ad"))
    write_h5ad(fate(tmp_path / "old.h5ad", **TASK), tmp_path / "new.h5ad")
    with h5py.File(tmp_path / "new.h5ad") as file:
        assert file.attrs["encoding-type"] == "anndata" and "distances" in file["obsp"]


def test_memory_grows_with_the_cells_not_with_their_square():
    import tracemalloc

    peaks = []
    for count in (25_000, 100_000):
        adata = simulate(count, 10)
        tracemalloc.start()
        fate(adata, root="Stem", genes="gene1", lineages="Fate A")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < min(4.4 * peaks[0], 100_000 * 2000)


def test_limits_are_named(tissue):
    with pytest.raises(InputError, match="grid must be a whole number from 5 to 400"):
        make_task(grid=401)
    with pytest.raises(InputError, match="30,001 targets; the limit is 30,000"):
        fate(tissue, root="Stem", genes=range(30_001))
    with pytest.raises(InputError, match="grid² × targets; the limit is 200,000,000"):
        fate(tissue, root="Stem", genes=range(2000), grid=400)
    with pytest.raises(InputError, match="10,001 labels; the limit"):
        fate(points(np.zeros((10_001, 2)), range(10_001)), root=0)
