"""Spliced and unspliced counts, read a block of cells at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse

from cellgym.data.stored import row_blocks
from cellgym.messages import InputError, listing

# The layers that add up to the unspliced and to the spliced counts, as each tool names them.
NAMINGS = [(["unspliced"], ["spliced"]), (["nascent"], ["mature", "ambiguous"])]


class Counts(NamedTuple):
    """Cells × genes."""

    unspliced: sparse.csr_matrix
    spliced: sparse.csr_matrix

    @property
    def totals(self) -> np.ndarray:
        """2 × cells."""
        return np.array([np.ravel(layer.sum(axis=1, dtype=np.float64)) for layer in self])

    def of_cells(self, rows: np.ndarray) -> "Counts":
        return Counts(*(layer[rows] for layer in self))


class Sample(NamedTuple):
    rows: np.ndarray
    counts: Counts


class Layers:
    """The two layers of an AnnData, whether they are in memory or on disk."""

    def __init__(self, adata: AnnData) -> None:
        present = [key for key in adata.layers if key is not None]
        names = next((pair for pair in NAMINGS if {pair[0][0], pair[1][0]} <= {*present}), None)
        if names is None:
            raise InputError(
                "Velocity needs the layers 'spliced' and 'unspliced' (or 'mature' and 'nascent'). "
                f"Present: {listing(present)}."
            )
        if not adata.n_obs:
            raise InputError("The data has no cells.")
        self._parts = [{key: adata.layers[key] for key in keys if key in present} for keys in names]
        for parts in self._parts:
            for key, values in parts.items():
                if sparse.issparse(values):
                    parts[key] = values.tocsr()
        self.shape = adata.shape

    def blocks(self) -> Iterator[tuple[slice, Counts]]:
        for rows in row_blocks(self.shape):
            yield rows, Counts(*(self._read(parts, rows) for parts in self._parts))

    def sample(self, size: int, wanted: Iterable[np.ndarray] = ()) -> Sample:
        """Return the rows and counts of ``size`` cells and the ``wanted``, less any empty ones."""
        chosen = np.random.default_rng(0).permutation(self.shape[0]) < size
        for extra in wanted:
            chosen[extra] = True
        kept = []
        for rows, counts in self.blocks():
            chosen[rows] &= (counts.totals > 0).all(axis=0)
            kept.append(counts.of_cells(chosen[rows]))
        stacked = (sparse.vstack(layer, format="csr") for layer in zip(*kept, strict=True))
        return Sample(np.flatnonzero(chosen), Counts(*stacked))

    @staticmethod
    def _read(parts: dict, rows: slice) -> sparse.csr_matrix:
        blocks = []
        for key, values in parts.items():
            block = sparse.csr_matrix(values[rows].astype(np.float32))
            if not (block.data.min(initial=0) >= 0 and np.isfinite(block.data.max(initial=0))):
                raise InputError(
                    f"layers[{key!r}] has negative, NaN or infinite values; velocity needs counts."
                )
            blocks.append(block)
        return sum(blocks[1:], blocks[0])
