"""Loom files. anndata's reader goes through loompy, which drops letters that are not ASCII."""

import html
from collections.abc import Iterator

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cellgym.data.columns import put_columns
from cellgym.data.stored import BLOCK_ENTRIES
from cellgym.messages import silenced

CELL_NAMES = ("CellID", "obs_names", "cell_id", "cell_names", "Barcode", "barcode", "index")
GENE_NAMES = ("Gene", "var_names", "gene_names", "Accession", "index")


def read_loom(file: h5py.File) -> AnnData:
    n_genes, n_cells = file["matrix"].shape
    (obs, obsm), (var, varm) = (
        _annotations(file[group], count, names)
        for group, count, names in [
            ("col_attrs", n_cells, CELL_NAMES),
            ("row_attrs", n_genes, GENE_NAMES),
        ]
    )
    layers = {name: _by_cell(values) for name, values in file.get("layers", {}).items()}
    adata = AnnData(_by_cell(file["matrix"]), obs[[]], var, obsm=obsm, varm=varm, layers=layers)
    with silenced():
        put_columns(adata, obs)
    return adata


def _annotations(
    group: h5py.Group, count: int, names: tuple[str, ...]
) -> tuple[pd.DataFrame, dict]:
    arrays = {
        key: _text(node) if h5py.check_string_dtype(node.dtype) else node[()]
        for key, node in group.items()
    }
    key = next((key for key in names if key in arrays), None)
    index = pd.Index(map(str, arrays.pop(key) if key else range(count)), dtype=object)
    table = pd.DataFrame({key: values for key, values in arrays.items() if values.ndim == 1}, index)
    return table, {key: values for key, values in arrays.items() if values.ndim > 1}


def _text(node: h5py.Dataset) -> np.ndarray:
    """Versions before 3 hold other letters as XML references."""
    return np.frompyfunc(html.unescape, 1, 1)(node.asstr("utf-8")[()])


def _by_cell(matrix: h5py.Dataset) -> sparse.csr_matrix:
    def blocks() -> Iterator[sparse.csr_matrix]:
        size = max(1, 4 * BLOCK_ENTRIES // max(1, matrix.shape[0]) // 64) * 64  # whole chunks
        for first in range(0, matrix.shape[1], size):
            yield sparse.csr_matrix(matrix[:, first : first + size]).astype(np.float32).T.tocsr()

    return sparse.vstack(list(blocks()), "csr")
