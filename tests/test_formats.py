"""Files as tools write them, and files that went wrong."""

import gzip
import shlex
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import real_path, save_loom, small_tissue
from scipy.io import mmwrite

from cellgym import InputError, read

AS_SAVED = [
    "tenx_v3.h5",
    "tenx_v3_mtx",
    "old_format_pbmc68k.h5ad",
    "scvelo_dentategyrus_100_preprocessed.h5ad",
    "seurat_pbmc_small.h5ad",
    "linnarsson_drg_20.loom",
]


def write_10x(folder, adata, prefix="", genes="features", ending=".gz"):
    folder.mkdir(exist_ok=True, parents=True)
    opener = gzip.open if ending else open
    with opener(folder / f"{prefix}matrix.mtx{ending}", "wb") as file:
        mmwrite(file, adata.X.T.astype(int))
    kind = "\tGene Expression" * (genes == "features")
    rows = {
        genes: [f"ID{name}\t{name}{kind}" for name in adata.var_names],
        "barcodes": adata.obs_names,
    }
    for name, lines in rows.items():
        with opener(folder / f"{prefix}{name}.tsv{ending}", "wt") as file:
            file.writelines(f"{line}\n" for line in lines)


def write_10x_h5(path, adata):
    with h5py.File(path, "w") as file:
        for part in ("data", "indices", "indptr"):
            file[f"matrix/{part}"] = getattr(adata.X, part).astype("i4")
        file["matrix/shape"], file["matrix/barcodes"] = (
            adata.shape[::-1],
            adata.obs_names.to_numpy("S"),
        )
        for part in ("id", "name", "genome"):
            file[f"matrix/features/{part}"] = adata.var_names.to_numpy("S")
        file["matrix/features/feature_type"] = np.full(adata.n_vars, b"Gene Expression")


WRITERS = {
    "cells.h5ad": lambda path, adata: adata.write_h5ad(path),
    "misnamed.h5": lambda path, adata: adata.write_h5ad(path, compression="gzip"),
    "cells.zarr": lambda path, adata: adata.write_zarr(path),
    "cells.loom": save_loom,
    "10x.h5": write_10x_h5,
    "v3": write_10x,
    "v3 unzipped": lambda path, adata: write_10x(path, adata, ending=""),
    "v2": lambda path, adata: write_10x(path / "hg19", adata, genes="genes", ending=""),
    "GEO": lambda path, adata: write_10x(path, adata, "GSM1_day.2_", "genes"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_cells(name, tissue, tmp_path):
    WRITERS[name](tmp_path / name, tissue)
    found = read(tmp_path / name)
    assert (found.X != tissue.X).nnz == 0
    assert (list(found.obs_names), list(found.var_names)) == (
        list(tissue.obs_names),
        list(tissue.var_names),
    )


def test_a_geo_folder_of_several_samples(tissue, tmp_path):
    write_10x(tmp_path, tissue[:500], "GSM1_wt_")
    write_10x(tmp_path, tissue[400:], "GSM2_ko_")
    found = read(tmp_path)
    assert found.obs["sample"].value_counts().to_dict() == {"GSM1_wt": 500, "GSM2_ko": 500}
    assert found.obs_names.is_unique and (found.X[500:] != tissue.X[400:]).nnz == 0
    assert read(tmp_path / "GSM2_ko_matrix.mtx.gz").n_obs == 500
    write_10x(tmp_path / "solo" / "raw", tissue)
    write_10x(tmp_path / "solo" / "filtered", tissue[:50])
    with pytest.raises(InputError, match="Name one of the matrices"):
        read(tmp_path / "solo")
    (tmp_path / "GSM1_wt_barcodes.tsv.gz").unlink()
    with pytest.raises(InputError, match=r"needs 'GSM1_wt_barcodes\.tsv'"):
        read(tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cells.h5ad", "cells.loom", "10x.h5", "v3", "cells.zarr"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_gets_one_line(name, kept, tissue, command, tmp_path):
    WRITERS[name](path := tmp_path / name, tissue)
    file = (
        max(path.rglob("*"), key=lambda f: f.is_file() and f.stat().st_size)
        if path.is_dir()
        else path
    )
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert name in command("run", path, "--root", "Stem", "--out", tmp_path / "out", fails=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.rds", "Export it from R"),
        ("a.csv", "--table"),
        ("a.h5ad", "not HDF5"),
        ("a.png", "reads .h5ad"),
    ],
)
def test_a_file_of_the_wrong_type(name, message, command, tmp_path):
    (tmp_path / name).write_text("<html>Not found</html>")
    assert message in command("inspect", tmp_path / name, fails=True)
    with h5py.File(tmp_path / name, "w") as file:
        file["weights"] = [1]
    assert "another kind" in command("inspect", tmp_path / name, fails=True)


@pytest.mark.filterwarnings("ignore")
def test_a_zarr_folder_that_lost_a_chunk(tissue, tmp_path):
    tissue.write_zarr(tmp_path / "cells.zarr")
    max((tmp_path / "cells.zarr/X/data").rglob("[0-9]"), key=Path.is_file).unlink()
    with pytest.raises(InputError, match="part of 'X' is missing"):
        read(tmp_path / "cells.zarr")


def enormous_sparse(file):
    file["X"].attrs["shape"] = 2**40, 60


def enormous_dense(file):
    del file["X"]
    file.create_dataset("X", (1_000_000, 30_000), "f4", chunks=(100, 100))


def enormous_annotation(file):
    file["uns"].create_dataset("notes", (10**10,), "f8", chunks=(1000,))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_a_small_file_that_declares_an_enormous_shape_is_refused_within_2_gb(tmp_path):
    files = []
    for inflate in (enormous_sparse, enormous_dense, enormous_annotation):
        files.append(tmp_path / f"{inflate.__name__}.h5ad")
        small_tissue()[:50].copy().write_h5ad(files[-1])
        with h5py.File(files[-1], "a") as file:
            inflate(file)
    for sizes in ("60 2000000000 1", "60 900 5000000000"):
        files.append(tmp_path / f"{len(files)}.mtx")
        files[-1].write_text(f"%%MatrixMarket matrix coordinate integer general\n{sizes}\n1 1 1\n")
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
import cellgym
for file in sys.argv[1:]:
    try:
        cellgym.read(file)
    except cellgym.InputError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True)
    assert ["limit" in line for line in done.stdout.splitlines()] == [True] * 5, done


def test_inspect_says_what_it_found(tissue, command, tmp_path):
    tissue.obsm["X_tree"][tissue.obs["cell_type"] == "Fate A"] += [6, 0]
    tissue.obsm["X_tree"][:2] = np.nan
    tissue.layers["logged"] = tissue.X.log1p()
    tissue.obs["cell_type"] = tissue.obs["cell_type"].cat.rename_categories({"Stem": "stem; $(x)"})
    tissue.write_h5ad(file := tmp_path / "my cells.h5ad")
    printed = command("inspect", file)
    for fact in [
        "900 cells × 60 genes",
        "X: counts",
        "layers['logged']: log",
        "'X_pca': 20 columns",
    ]:
        assert fact in printed
    for fact in [
        "'cell_type': 5 labels",
        "mostly 'Fate A'",
        "2 cells have no place",
        "cellgym velocity",
    ]:
        assert fact in printed
    words = shlex.split(printed.split("Next\n")[1].splitlines()[0])
    assert (words[2], words[words.index("--root") + 1]) == (str(file), "stem; $(x)")


@pytest.mark.parametrize("name", AS_SAVED)
def test_files_as_other_tools_saved_them_run_as_inspect_suggests(
    name, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    printed = command("inspect", real_path(f"as_saved/{name}"))
    command(*shlex.split(printed.split("Next\n")[1].splitlines()[0])[1:])
    assert np.isfinite(read("results/result.h5ad").obsm["cellgym_decision"]).all()
    if "cellgym velocity" not in printed:
        assert "'unspliced'" in command(
            "velocity", real_path(f"as_saved/{name}"), "--out", "v", fails=True
        )
