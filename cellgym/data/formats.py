"""Any supported file or folder, as an AnnData. What it holds decides the format, not its name."""

import os
import warnings
from pathlib import Path

import anndata
import h5py
import zarr
from anndata import AnnData

from cellgym.data.limits import require_sound_store, require_within
from cellgym.data.loom import read_loom
from cellgym.data.stored import is_large, open_lazily
from cellgym.data.tenx import read_matrix_folder
from cellgym.messages import InputError

SUPPORTED = "cellgym reads .h5ad, .zarr, .loom, 10x .h5 and 10x matrix folders"
REMEDIES = {
    (".rds", ".rdata", ".rda", ".h5seurat"): "Export it from R as .h5ad or as a 10x folder",
    (".csv", ".tsv", ".txt"): "Join a table of labels or coordinates to the data with --table",
    (".gz", ".tar", ".tgz", ".zip"): "Unpack it first",
    (".h5ad", ".h5", ".loom"): "Its content is not HDF5, so it may be a failed download",
}


def read_file(file: str | os.PathLike[str], *, glance: bool = False) -> AnnData:
    """Read one data set. Large matrices stay on disk; at a ``glance``, all that can do."""
    path, name = Path(file).expanduser(), repr(str(file))
    if not path.exists():
        raise InputError(f"There is no file {name}.")
    try:
        with warnings.catch_warnings():
            # An old format and repeated names are both handled, so neither needs a warning.
            warnings.simplefilter("ignore")
            adata = _read(path, name, glance)
    except InputError:
        raise
    except Exception as error:  # the readers raise a dozen types for a damaged file
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"Cannot read {name}, which may be damaged: {reason}") from error
    require_within({"cells": adata.n_obs, "genes": adata.n_vars}, name)
    return adata


def _read(path: Path, name: str, glance: bool) -> AnnData:
    if path.is_dir() and any((path / mark).exists() for mark in (".zgroup", "zarr.json")):
        store = zarr.open_group(path, mode="r")
        require_sound_store(store, sum(file.stat().st_size for file in path.rglob("*")), name)
        return open_lazily(store, glance) if is_large(store, glance) else anndata.read_zarr(path)
    if path.is_dir() or ".mtx" in path.suffixes:
        return read_matrix_folder(path)
    if not path.stat().st_size:
        raise InputError(f"{name} is empty.")
    if not h5py.is_hdf5(path):
        hints = [f" {hint}." for ends, hint in REMEDIES.items() if path.suffix.lower() in ends]
        raise InputError(f"Cannot read {name}: {SUPPORTED}.{''.join(hints)}")

    with h5py.File(path) as file:
        require_sound_store(file, path.stat().st_size, name)
        if "row_attrs" in file:
            return read_loom(file)
        keys, large = set(file), is_large(file, glance)
        is_10x = any(isinstance(part, h5py.Group) and "barcodes" in part for part in file.values())
    if "obs" in keys or "X" in keys:
        return open_lazily(h5py.File(path), glance) if large else anndata.read_h5ad(path)
    if is_10x:
        from scanpy import read_10x_h5

        return read_10x_h5(path)
    raise InputError(f"{name} is HDF5, but of another kind: {SUPPORTED}.")
