"""Joining spliced and unspliced counts to the cells and genes of a data set."""

from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cellgym.data.fields import put_fields
from cellgym.data.formats import read_file
from cellgym.data.genes import GeneNames
from cellgym.data.joins import Join, matching_rows, report_join
from cellgym.data.keys import SPLICING_LAYERS
from cellgym.data.stored import on_disk
from cellgym.messages import InputError, listing


def join_looms(adata: AnnData, paths: list[Path], sample_key: str | None) -> list[Join]:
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
        rows, columns = (
            matching_rows(adata, loom.obs, path, sample_key),
            _columns(adata, loom, path),
        )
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
        joins.append(report_join(path, rows, loom.n_obs, (columns >= 0).sum()))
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
