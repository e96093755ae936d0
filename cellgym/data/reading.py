"""``cellgym.read``: a data set, with whatever other files say about the same cells."""

import os
from collections.abc import Iterable
from itertools import chain, product
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cellgym.data.barcodes import SEQUENCE, match_cells
from cellgym.data.columns import PLAIN_AXIS, put_columns
from cellgym.data.fields import put_fields
from cellgym.data.formats import read_file
from cellgym.data.genes import GeneNames
from cellgym.data.keys import SPLICING_LAYERS
from cellgym.data.stored import on_disk
from cellgym.data.tables import read_table
from cellgym.messages import InputError, listing, notice, unknown

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


def read(
    data: str | os.PathLike[str] | AnnData,
    *,
    tables: Paths = None,
    looms: Paths = None,
    sample_key: str | None = None,
) -> AnnData:
    """Read an .h5ad, .zarr, .loom or 10x .h5 file, or a 10x folder, and join others by barcode.

    Args:
        data: a path, or an AnnData to join the other files to.
        tables: CSV or TSV files of labels or coordinates. Cells that they lack get NaN.
        looms: files of spliced and unspliced counts. Cells that they lack keep any they had.
        sample_key: the obs column that tells cells apart where samples share barcodes.

    ``uns["cellgym_joins"]`` records how many cells and genes each file matched.
    """
    adata = data if isinstance(data, AnnData) else read_file(data)
    joins = _join_tables(adata, _paths(tables), sample_key)
    joins += _join_looms(adata, _paths(looms), sample_key)
    if joins:
        table = pd.DataFrame(joins, columns=["file", "cells", "genes"])
        adata.uns["cellgym_joins"] = table.set_axis(table.index.astype(str))
    return adata


def _paths(paths: Paths) -> list[Path]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths or []
    return list(dict.fromkeys(Path(path).expanduser() for path in several))


def _join_tables(adata: AnnData, paths: list[Path], sample_key: str | None) -> list[tuple]:
    joins: list[tuple] = []
    joined: dict[str, pd.DataFrame] = {}  # by the name that coordinates with none would get
    for path in paths:
        table = read_table(path)
        key = _barcode_column(table, adata.obs_names, path)
        table = table[table[key].notna()].set_index(key)
        # The samples may be just what this table brings; if not, it must not replace them.
        rows = _rows(
            adata, table, path, None if sample_key in set(table) - set(adata.obs) else sample_key
        )
        table = table.drop(columns=[sample_key] if sample_key in adata.obs else [], errors="ignore")
        found = table.reset_index(drop=True).reindex(rows).reset_index(drop=True)
        name = "".join(c if c.isalnum() else "_" for c in path.name.split(".")[0])
        for earlier, other in joined.items():
            both = found.columns.intersection(other.columns)
            if len(both) and not (found[both].notna() & other[both].notna()).any(axis=None):
                name, found = (
                    earlier,
                    other.where(other.notna(), found).join(found.drop(columns=both)),
                )
                break  # one table for each sample
            differ = (found[both] != other[both]).any() & ~both.str.fullmatch(PLAIN_AXIS)
            if differ.any():
                raise InputError(
                    f"{str(path)!r} and an earlier table disagree in {listing(both[differ])}."
                )
        else:
            name += "_" * (name in joined)
        joined[name] = found
        joins.append(_report(path, rows, len(table)))
    for name, columns in joined.items():
        put_columns(adata, columns, name)
    return joins


def _barcode_column(table: pd.DataFrame, cells: pd.Index, path: Path) -> str:
    def likeness(column: str) -> tuple[bool, bool, bool, bool]:
        values = table[column].dropna().astype(str)
        is_text = not values[:100].str.fullmatch(r"[-+\d.,eE]+").all()
        is_sequence, exact = values[:100].str.contains(SEQUENCE).any(), values.isin(cells).any()
        return exact and is_text, is_sequence, exact, is_text and values.nunique() > len(values) / 2

    key = max(table.columns, key=likeness)
    if key in cells or SEQUENCE.search(key):
        raise InputError(f"{str(path)!r} needs a header row, but it starts with the cell {key!r}.")
    return key


def _rows(adata: AnnData, obs: pd.DataFrame, path: Path, sample_key: str | None) -> np.ndarray:
    if sample_key is not None and sample_key not in adata.obs:
        raise unknown("sample key", sample_key, adata.obs.columns)
    ours = None if sample_key is None else adata.obs[sample_key]
    folder = path.parent.name if ours is not None and path.parent.name in set(ours) else ""
    theirs = obs[sample_key] if sample_key in obs else pd.Series(f"{path.stem}|{folder}", obs.index)
    return match_cells(adata.obs_names, obs.index, repr(str(path)), ours, theirs)


def _join_looms(adata: AnnData, paths: list[Path], sample_key: str | None) -> list[tuple]:
    joins, taken = [], np.zeros(adata.n_obs, dtype=bool)
    layers: dict[str, sparse.csr_matrix] = {}
    for path in paths:
        loom = read_file(path)
        names = [name for name in (*chain(*SPLICING_LAYERS), "ambiguous") if name in loom.layers]
        if not names:
            present = listing(key for key in loom.layers if key is not None)
            raise InputError(
                f"{str(path)!r} has no 'spliced' and 'unspliced' layers. Present: {present}."
            )
        rows, columns = _rows(adata, loom.obs, path, sample_key), _columns(adata, loom, path)
        if (twice := taken & (rows >= 0)).any():
            raise InputError(
                f"{twice.sum():,} cells, such as {listing(adata.obs_names[twice][:3])}, match both "
                f"{str(path)!r} and an earlier loom. "
                "Name the obs column of samples with sample_key= (--sample)."
            )
        taken |= rows >= 0
        for name in names:
            part = (
                _selector(rows, loom.n_obs)
                @ _in_memory(loom.layers[name])
                @ _selector(columns, loom.n_vars).T
            )
            layers[name] = layers[name] + part if name in layers else part
        joins.append(_report(path, rows, loom.n_obs, (columns >= 0).sum()))
    for name in set(layers) & set(adata.layers):  # cells of other looms keep their counts
        others = np.where(taken, -1, np.arange(adata.n_obs))
        layers[name] += _selector(others, adata.n_obs) @ _in_memory(adata.layers[name])
    put_fields(adata, layers={name: counts.sorted_indices() for name, counts in layers.items()})
    return joins


def _columns(adata: AnnData, loom: AnnData, path: Path) -> np.ndarray:
    """Match genes by whichever ids or symbols match most. A name that repeats matches nothing."""

    def plain(names: pd.Index) -> pd.Index:
        return names.str.replace(r"^(ENS[A-Z]*\d+)\.\d+$", r"\1", regex=True)

    best = np.full(adata.n_vars, -1)
    for ours, theirs in product(
        map(plain, GeneNames(adata.var).lists), map(plain, GeneNames(loom.var).lists)
    ):
        once = np.flatnonzero(~theirs.duplicated(keep=False))
        found = np.append(once, -1)[theirs[once].get_indexer(ours)]
        found[ours.duplicated(keep=False)] = -1
        best = (
            np.arange(len(ours))
            if ours.equals(theirs)
            else max(best, found, key=lambda f: (f >= 0).sum())
        )
    if (best < 0).all():
        raise InputError(
            f"No gene of {str(path)!r} matches the data's. The data has "
            f"{listing(adata.var_names[:3])}, and that file {listing(loom.var_names[:3])}."
        )
    return best


def _in_memory(counts: Any) -> sparse.csr_matrix:
    return sparse.csr_matrix(counts[:] if on_disk(counts) else counts)


def _selector(chosen: np.ndarray, width: int) -> sparse.csr_matrix:
    rows = np.flatnonzero(chosen >= 0)
    entries = np.ones(len(rows), dtype=np.float32), (rows, chosen[rows])
    return sparse.csr_matrix(entries, (len(chosen), width))


def _report(path: Path, rows: np.ndarray, offered: int, genes: int = 0) -> tuple[str, int, int]:
    count, also = int((rows >= 0).sum()), f", and {genes:,} genes" if genes else ""
    notice(f"Matched {count:,} of {len(rows):,} cells to the {offered:,} in {path.name!r}{also}.")
    return path.name, count, int(genes)
