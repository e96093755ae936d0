"""Saved things, written so that a failure loses nothing."""

import csv
import io
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.data.stored import copy_into, row_blocks, without_stored
from cellgym.messages import InputError

Built = TypeVar("Built")


def write_arrays(target: Any, header: dict, arrays: dict[str, Any]) -> None:
    """Write arrays and a JSON header, which gives the format, to a path or an open file."""
    if isinstance(target, Path):
        with staged(target.parent) as folder, (folder / target.name).open("wb") as file:
            return write_arrays(file, header, arrays)
    text = json.dumps(header, default=lambda v: v.item() if hasattr(v, "item") else str(v))
    return np.savez_compressed(target, header=text, **arrays)


def read_arrays(
    path: Any, kind: str, newest: int, build: Callable[[dict, dict[str, np.ndarray]], Built]
) -> Built:
    """Return ``build(header, arrays)`` for an .npz file whose JSON header gives its format."""
    try:
        with np.load(path) as file:
            header = json.loads(str(file["header"]))
            if header["format"] <= newest:
                return build(header, dict(file))
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # zip, zlib, NumPy and torch each have their own
        raise InputError(f"{str(path)!r} is not a saved {kind}, or is damaged.") from error
    raise InputError(f"{str(path)!r} has format {header['format']}; upgrade cellgym to load it.")


def write_h5ad(adata: AnnData, path: Path) -> None:
    """Write ``adata``, including what anndata can read but refuses to write by default."""
    frames = [adata.obs, adata.var] + ([adata.raw.var] if adata.raw is not None else [])
    for frame in frames:
        if "_index" in frame:  # a reserved name, left by converters from Seurat
            frame.rename(columns={"_index": "original_index"}, inplace=True)
    adata.strings_to_categoricals()
    adata, stored = without_stored(adata)
    with _PatientFile(path, "w+") as raw:
        settings = anndata.settings.override(allow_write_nullable_strings=True)
        with settings, h5py.File(raw, "w") as file:
            anndata.io.write_elem(file, "/", adata)
            copy_into(file, stored)
    if raw.failure:
        raise raw.failure


class _PatientFile(io.FileIO):
    """Keeps a failed write to itself, since HDF5 crashes the process after one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while len(rest) and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table whose text stays text in a spreadsheet."""

    def inert(text: object) -> object:
        formula = isinstance(text, str) and text.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{text}" if formula and pd.isna(pd.to_numeric(text, errors="coerce")) else text

    def fields(column: pd.Series) -> list:
        if pd.api.types.is_float_dtype(column):
            text = "%.6g," * len(column) % tuple(column.to_numpy(float, na_value=np.nan).tolist())
            return text.replace("nan", "").split(",")[:-1]
        return [*map(inert, column.astype(object).where(column.notna(), "").tolist())]

    # Several times as quick as pandas, which matters for a million cells.
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(inert, table.columns))
        for rows in row_blocks((len(table), 10 * table.shape[1])):
            writer.writerows(
                zip(*(fields(column) for _, column in table[rows].items()), strict=True)
            )


@contextmanager
def staged(folder: Path, replaces: Sequence[str] = (), prefix: str = ".partial-") -> Iterator[Path]:
    """Yield an empty folder whose files move into ``folder`` once all are written.

    Earlier files that match the glob patterns in ``replaces``, and were not written again,
    are then deleted, so that two runs never mix.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder) as name:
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
