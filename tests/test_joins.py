"""Tables and looms, joined by barcode."""

import anndata
import numpy as np
import pandas as pd
import pytest
from conftest import save_loom, small_tissue
from hypothesis import given
from hypothesis import strategies as st

from cellgym import InputError, read
from cellgym.data.barcodes import match_cells

BARCODES = pd.Index(
    ["".join(row) for row in np.random.default_rng(0).choice(list("ACGT"), (900, 16))]
)
LABELS = ["T cell", "B, naïve", "NK/ILC", "1.10", "1.1"] * 4


def cells(count=20):
    adata = small_tissue()[:count]
    return anndata.AnnData(
        adata.X.copy(), pd.DataFrame(index=BARCODES[:count] + "-1"), adata.var[[]]
    )


def table():
    columns = {"Barcode": BARCODES[:20] + "-1", "Cell type": LABELS}
    return pd.DataFrame(
        columns | {"UMAP-1": np.arange(20) / 8 - 1, "UMAP-2": np.arange(20) * 1.125}
    )


def saved(**options):
    return table().to_csv(**{"index": False} | options)


AS_PEOPLE_SAVE = {
    "clean": saved(),
    "tabs": saved(sep="\t"),
    "semicolons and decimal commas": saved(sep=";", decimal=","),
    "bars": saved(sep="|"),
    "byte-order mark and CRLF": "\ufeff" + saved(lineterminator="\r\n"),
    "CR": saved(lineterminator="\r"),
    "all quoted": saved(quoting=1),
    "blank rows": "\n" + saved().replace("\n", "\n,,,\n\n"),
    "stray spaces": saved(sep="\t").replace("\t", " \t ").replace("\n", " \n"),
    "spaces before quotes": saved(quoting=1).replace('","', '", "'),
    "a title": "sep=;\nMy cells;;;\n" + saved(sep=";"),
    "a title with commas": "Exported by Ann, 2024\n# R, v4\n" + saved(),
    "a trailing separator": saved().replace("\n", ",\n"),
    "R's write.csv": saved(quoting=2).replace('"Barcode"', '""'),
    "R's write.table": saved(quoting=2, sep=" ").replace('"Barcode" ', ""),
    "numbered rows": saved(index=True),
    "other order, a repeat": table()
    .iloc[[3, *range(19, -1, -1)], [2, 1, 0, 3]]
    .to_csv(index=False),
    "Seurat's prefix": saved()
    .replace("-1,", ",")
    .replace("UMAP,", "UMAP-1,")
    .replace("\n", "\npbmc_")[:-5],
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE)
def test_a_table_gives_the_clean_result(form, tmp_path):
    (tmp_path / "labels.csv").write_bytes(AS_PEOPLE_SAVE[form].encode())
    adata = read(cells(), tables=tmp_path / "labels.csv")
    assert adata.obs.to_dict("list") == {"Cell type": LABELS}
    np.testing.assert_array_equal(adata.obsm["X_umap"], table()[["UMAP-1", "UMAP-2"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved().encode("utf-16"), "not UTF-8"),
        (saved().encode("cp1252"), "not UTF-8"),
        (saved(header=False).encode(), "needs a header row"),
        (saved().replace('"', "").encode(), "Line 3 .* does not fit"),
        (saved().replace("T cell", '"T cell', 1).encode(), "stray quote"),
        (b"", "no rows"),
        (b"bc,l\nNA,NA\nNA,NA\n", "needs a column of barcodes"),
        (f"bc;n\n{BARCODES[0]};900\n{BARCODES[1]};2.293\n".encode(), "'2.293' could be decimal"),
        (saved().replace("1.125", "far").encode(), "must be numbers, not 'far'"),
        (b"Barcode,type\nTTTTTTTTTTTT-1,x\n", f"has '{BARCODES[0]}-1'.* file 'TTTTTTTTTTTT-1'"),
        ((saved() + f"{BARCODES[0]}-1,other,0,0\n").encode(), f"1 barcodes .*'{BARCODES[0]}'"),
    ],
    ids=range(11),
)
def test_an_unclear_table_names_the_cause(content, message, tmp_path):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(cells(), tables=tmp_path / "labels.csv")


def test_a_table_for_each_sample_and_cells_in_neither(tmp_path, caplog):
    table()[:8].to_csv(tmp_path / "a.csv", index=False)
    table()[8:18].to_csv(tmp_path / "b.csv", index=False)
    adata = read(cells(), tables=[tmp_path / "a.csv", tmp_path / "b.csv"])
    assert adata.obs["Cell type"].dropna().tolist() == LABELS[:18]
    assert np.isnan(adata.obsm["X_umap"][:, 0]).tolist() == [False] * 18 + [True] * 2
    assert adata.uns["cellgym_joins"]["cells"].tolist() == [8, 10]
    assert "Matched 10 of 20 cells" in caplog.text


DECORATIONS = st.sampled_from(["{b}", "{b}-1", "{s}_{b}-1", "{s}:{b}x", "{b}-1_{s}", "{b}-{s}"])


@given(DECORATIONS, DECORATIONS, st.integers(0, 99), st.booleans())
def test_barcodes_match_however_they_are_decorated(ours, theirs, seed, dna):
    rng, names = np.random.default_rng(seed), BARCODES if dna else small_tissue().obs_names
    here, there = rng.permutation(60)[:45], rng.permutation(60)[:50]
    left, right = (
        pd.Index([form.format(b=b, s="mouse") for b in names[rows]])
        for form, rows in [(ours, here), (theirs, there)]
    )
    np.testing.assert_array_equal(match_cells(left, right, "it"), pd.Index(there).get_indexer(here))


def test_a_barcode_that_another_sample_has_by_chance_is_not_joined():
    ours = (BARCODES[:100] + "-1").append(BARCODES[97:200] + "-2")
    rows = match_cells(ours, BARCODES[97:200] + "-1", "it")
    assert rows.tolist() == [-1] * 100 + list(range(103))


def write_loom(path, rows, names):
    part = small_tissue()[rows].copy()[:, np.arange(60)[::-1]].copy()
    part.obs, part.obsm = pd.DataFrame(index=names), {}
    part.var = pd.DataFrame({"Accession": "ID" + part.var_names}, part.var_names)
    save_loom(path, part)
    return path


def test_a_loom_joins_by_barcode_and_gene(tmp_path, command):
    rows = np.random.default_rng(0).permutation(900)[:880]
    loom = write_loom(tmp_path / "v.loom", rows, "possorted:" + BARCODES[rows] + "x")
    adata = cells(900)
    adata.obs["type"], adata.obsm["X_umap"] = (
        small_tissue().obs["cell_type"].array,
        small_tissue().obsm["X_tree"],
    )
    adata.write_h5ad(tmp_path / "cells.h5ad")
    options = ["--loom", loom, "--clusters", "type", "--root", "Stem", "--steps", 8]
    command("velocity", tmp_path / "cells.h5ad", *options, "--out", tmp_path / "out")
    result = read(tmp_path / "out" / "result.h5ad")
    assert (result.layers["unspliced"][rows] != small_tissue().layers["unspliced"][rows]).nnz == 0
    assert set(np.flatnonzero(result.obs["velovae_fitted"])) == set(rows)
    assert result.uns["cellgym_joins"].to_numpy().tolist() == [["v.loom", 880, 60]]


@pytest.mark.filterwarnings("ignore:Observation names")
def test_barcodes_shared_between_samples_join_within_them(tmp_path):
    adata, shared = cells(200), BARCODES[:100]
    adata.obs_names, adata.obs["animal"] = shared.append(shared), np.repeat(["wt", "ko"], 100)
    looms = [
        write_loom(tmp_path / f"{name}.loom", rows, f"{name}:" + shared + "x")
        for name, rows in [("ko", slice(100, 200)), ("wt", slice(100))]
    ]
    with pytest.raises(InputError, match=f"100 barcodes .*'{shared[0]}'.*--sample"):
        read(adata, looms=looms)
    for loom in looms:
        read(adata, looms=loom, sample_key="animal")
    assert (adata.layers["spliced"] != small_tissue().layers["spliced"][:200]).nnz == 0


@pytest.mark.parametrize("name", ["ko.csv", "ko_1.csv", "ko/labels.csv"])
def test_one_samples_table_goes_to_that_sample_whatever_its_suffix(name, tmp_path):
    adata, file = cells(40), tmp_path / name
    adata.obs_names = (BARCODES[:20] + "-1").append(BARCODES[:20] + "-2")
    adata.obs["animal"] = np.repeat(["ctrl", "ko"], 20)
    file.parent.mkdir(exist_ok=True)
    file.write_text(saved())
    with pytest.raises(InputError, match="could be any of several cells"):
        read(adata, tables=file)
    labelled = read(adata, tables=file, sample_key="animal").obs["Cell type"].notna()
    assert labelled.tolist() == [False] * 20 + [True] * 20


@pytest.mark.parametrize(
    ("ours", "theirs"), [("LPS_1h_S{}", "PAM_6h_S{}"), ("cell_{}", "{}"), ("{}", "{}")]
)
def test_wells_of_another_plate_and_row_numbers_do_not_match(ours, theirs):
    with pytest.raises(InputError, match="do not match"):
        match_cells(
            pd.Index(map(ours.format, range(96))), pd.Index(map(theirs.format, range(1, 97))), "it"
        )


def test_coordinates_are_told_from_other_columns(tmp_path):
    xy = table().drop(columns="Cell type").set_axis(["Barcode", "x", "y"], axis=1)
    xy.to_csv(tmp_path / "one.csv", index=False)
    xy.assign(x=-xy["x"]).to_csv(tmp_path / "two.csv", index=False)
    more = dict.fromkeys(
        ["NPC1", "NPC2", "n.x", "n.y", "umapcca_1", "umapcca_2"], xy["x"].replace(-1, np.inf)
    )
    table()[["Barcode"]].assign(**more, kind="T;CD4").to_csv(tmp_path / "three.csv", index=False)
    adata = read(cells(), tables=sorted(tmp_path.glob("*.csv")))
    assert set(adata.obsm) == {"X_one", "X_two", "X_umapcca"}
    assert list(adata.obs) == ["NPC1", "NPC2", "n.x", "n.y", "kind"]
    assert (adata.obsm["X_one"][0, 0], adata.obsm["X_two"][0, 0], adata.obs["kind"].iloc[0]) == (
        -1,
        1,
        "T;CD4",
    )
