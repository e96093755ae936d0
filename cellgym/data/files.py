"""Reading input files, and writing outputs so that a failure loses nothing."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import anndata
import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData

from cellgym.data.stored import copy_into, is_large, open_lazily, without_stored
from cellgym.messages import InputError

Built = TypeVar("Built")


def read(path: str | os.PathLike[str]) -> AnnData:
    """Read an .h5ad file or a .zarr folder. Large matrices stay on disk until they are needed."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"There is no file {str(path)!r}.")
    try:
        with warnings.catch_warnings():
            # An old format and repeated names are both handled, so neither needs a warning.
            warnings.simplefilter("ignore")
            store = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
            if is_large(store):
                return open_lazily(store)
            return anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)
    except Exception as error:  # h5py and anndata raise a dozen types for a damaged file
        reason = " ".join(str(error).split())
        kind = "a .zarr folder" if path.is_dir() else "an .h5ad file"
        raise InputError(f"Cannot read {str(path)!r} as {kind}: {reason}") from error


def read_arrays(
    path: Any, kind: str, newest: int, build: Callable[[dict, dict[str, np.ndarray]], Built]
) -> Built:
    """Return ``build(header, arrays)`` for an .npz file whose JSON header gives its format."""
    try:
        with np.load(path) as file:
            arrays = dict(file)
        header = json.loads(str(arrays["header"]))
        if header["format"] <= newest:
            return build(header, arrays)
    except (ValueError, KeyError, EOFError, TypeError, RuntimeError, BadZipFile) as error:
        raise InputError(f"{str(path)!r} is not a saved {kind}, or is damaged.") from error
    raise InputError(f"{str(path)!r} has format {header['format']}; upgrade cellgym to load it.")


def write_h5ad(adata: AnnData, path: Path) -> None:
    """Write ``adata``, including what anndata can read but refuses to write by default."""
    frames = [adata.obs, adata.var] + ([adata.raw.var] if adata.raw is not None else [])
    for frame in frames:
        if "_index" in frame:  # a reserved name, left by converters from Seurat
            frame.rename(columns={"_index": "original_index"}, inplace=True)
    adata, stored = without_stored(adata)
    with anndata.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(path)
    if stored:
        copy_into(path, stored)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table whose text stays text in a spreadsheet."""

    def inert(text: object) -> object:
        formula = isinstance(text, str) and text.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{text}" if formula and pd.isna(pd.to_numeric(text, errors="coerce")) else text

    table = table.rename(columns=inert)
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].map(inert)
    table.to_csv(path, index=False, float_format="%.6g")


@contextmanager
def staged(folder: Path, replaces: Sequence[str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files move into ``folder`` once all are written.

    Earlier files that match the glob patterns in ``replaces``, and were not written again,
    are then deleted, so that two runs never mix.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        yield Path(name)
        earlier = {file for pattern in replaces for file in folder.glob(pattern)}
        written = {folder / file.name: file for file in sorted(Path(name).iterdir())}
        # A rename cannot replace a folder, so earlier ones leave with the temporary folder.
        bin_ = Path(tempfile.mkdtemp(dir=name))
        for target, file in written.items():
            if file.is_dir() and target.exists():
                target.replace(bin_ / target.name)
            file.replace(target)
        for file in earlier - set(written):
            file.replace(bin_ / file.name)
