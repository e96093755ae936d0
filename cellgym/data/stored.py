"""Large matrices that stay in their file, and are read and copied a block at a time."""

from collections.abc import Iterator
from typing import Any

import h5py
import zarr
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from anndata.io import read_elem, sparse_dataset
from scipy import sparse

LARGE_BYTES = 500_000_000  # of X, layers and raw together
BLOCK_ENTRIES = 8_000_000
ARRAYS = (h5py.Dataset, zarr.Array)


def on_disk(matrix: Any) -> bool:
    return isinstance(matrix, (CSRDataset, CSCDataset, *ARRAYS))


def row_blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    size = max(256, BLOCK_ENTRIES // max(1, min(shape[1], 4000)))  # wide matrices are sparser
    return (slice(start, min(start + size, shape[0])) for start in range(0, shape[0], size))


def is_large(store: Any, glance: bool = False) -> bool:
    """Say whether an open .h5ad or .zarr is worth leaving on disk. Old formats cannot be."""
    sizes = (_bytes(store[key]) for key in ("X", "layers", "raw") if key in store)
    return store.attrs.get("encoding-type") == "anndata" and (glance or sum(sizes) > LARGE_BYTES)


def open_lazily(store: Any, glance: bool = False) -> AnnData:
    """Read all but X, the layers and raw.X, which keep the store open."""

    def annotations(group: Any) -> dict[str, Any]:
        found = {key: read_elem(group[key]) for key in group if key not in ("X", "layers", "raw")}
        return found | ({"X": _matrix(group["X"], glance)} if "X" in group else {})

    layers = store.get("layers", {})
    has_raw = "raw" in store and not isinstance(store["raw"], ARRAYS)
    return AnnData(
        **annotations(store),
        layers={key: _matrix(layers[key], glance) for key in layers},
        raw=annotations(store["raw"]) if has_raw else None,
    )


def without_stored(adata: AnnData) -> tuple[AnnData, dict[str, Any]]:
    """Return ``adata`` with empty stand-ins for its matrices on disk, and those by their paths."""
    stored = {}

    def stand_in(path: str, matrix: Any) -> Any:
        if not on_disk(matrix):
            return matrix
        stored[path] = matrix
        return sparse.csr_matrix(matrix.shape, dtype="float32")

    x, raw = stand_in("X", adata.X), adata.raw
    layers = {k: stand_in(f"layers/{k}", v) for k, v in adata.layers.items() if k is not None}
    raw_parts = (
        None
        if raw is None
        else {"X": stand_in("raw/X", raw.X), "var": raw.var, "varm": dict(raw.varm)}
    )
    if not stored:
        return adata, stored
    slots = {slot: dict(getattr(adata, slot)) for slot in ("obsm", "varm", "obsp", "varp", "uns")}
    return AnnData(x, adata.obs, adata.var, layers=layers, raw=raw_parts, **slots), stored


def copy_into(file: h5py.File, stored: dict[str, Any]) -> None:
    """Replace the stand-ins in an .h5ad file."""
    for name, matrix in stored.items():
        del file[name]
        _copy(matrix if isinstance(matrix, ARRAYS) else matrix.group, file, name)


def _matrix(node: Any, glance: bool) -> Any:
    if isinstance(node, ARRAYS):
        return node
    # Reading by cell from a matrix stored by gene would read all of it for every block.
    by_cell = node.attrs["encoding-type"] == "csr_matrix"
    return sparse_dataset(node) if by_cell or glance else read_elem(node)


def _bytes(node: Any) -> int:
    return node.nbytes if isinstance(node, ARRAYS) else sum(_bytes(node[key]) for key in node)


def _copy(node: Any, parent: h5py.Group, name: str) -> None:
    if isinstance(node, h5py.HLObject):
        parent.copy(node, name)  # keeps any compression, without undoing it
        return
    if isinstance(node, zarr.Array):
        copy = parent.create_dataset(name, node.shape, node.dtype)
        size = max(1, BLOCK_ENTRIES * node.shape[0] // max(1, node.size))
        for start in range(0, node.shape[0], size):
            copy[start : start + size] = node[start : start + size]
    else:
        copy = parent.create_group(name)
        for key in node:
            _copy(node[key], copy, key)
    copy.attrs.update(node.attrs)
