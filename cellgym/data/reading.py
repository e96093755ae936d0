"""``cellgym.read``: a data set, with whatever other files say about the same cells."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from anndata import AnnData

from cellgym.data.formats import read_file
from cellgym.data.loom_join import join_looms
from cellgym.data.table_join import join_tables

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
    joins = join_tables(adata, _paths(tables), sample_key)
    joins += join_looms(adata, _paths(looms), sample_key)
    if joins:
        table = pd.DataFrame(joins)
        adata.uns["cellgym_joins"] = table.set_axis(table.index.astype(str))
    return adata


def _paths(paths: Paths) -> list[Path]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths or []
    return list(dict.fromkeys(Path(path).expanduser() for path in several))
