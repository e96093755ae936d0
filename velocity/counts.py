"""Spliced and unspliced counts, read a block of cells at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse

from cellgym.data.keys import splicing_layers
from cellgym.data.kinds import Scale, scale_of
from cellgym.data.sampling import shuffled
from cellgym.data.stored import row_blocks
from cellgym.messages import InputError, listing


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

    def __init__(self, adata: AnnData, ambiguous: str = "auto") -> None:
        present = [key for key in adata.layers if key is not None]
        names = splicing_layers(adata)
        if names is None:
            raise InputError(
                "Velocity needs the layers 'spliced' and 'unspliced' (or 'mature' and 'nascent'); "
                f"--loom joins them from another file. Present: {listing(present)}."
            )
        if not adata.n_obs:
            raise InputError("The data has no cells.")
        if ambiguous == "auto":
            ambiguous = "spliced" if "mature" in names and "ambiguous" in present else "ignored"
        if ambiguous != "ignored" and "ambiguous" not in present:
            raise InputError(f"There is no layer 'ambiguous' to count as {ambiguous}.")
        self._parts = [
            [_Layer.of(adata, key) for key in [name, *["ambiguous"] * (ambiguous == role)]]
            for name, role in zip(names, Counts._fields, strict=True)
        ]
        self.shape, self._names = adata.shape, adata.obs_names

    def blocks(self) -> Iterator[tuple[slice, Counts]]:
        for rows in row_blocks(self.shape):
            read = ([layer.counts(rows) for layer in parts] for parts in self._parts)
            yield rows, Counts(*(sum(blocks[1:], blocks[0]) for blocks in read))

    def sample(
        self, size: int, wanted: Iterable[np.ndarray] = (), each: int | None = None
    ) -> Sample:
        """Return ``size`` cells and ``each`` of the ``wanted`` groups, less any empty ones.

        Neither the choice nor its order depends on the order of the file.
        """
        order, chosen = shuffled(self._names), np.zeros(self.shape[0], dtype=bool)
        chosen[order[:size]] = True
        for group in wanted:
            chosen[order[np.isin(order, group)][:each]] = True
        kept = []
        for rows, counts in self.blocks():
            chosen[rows] &= (counts.totals > 0).all(axis=0)
            kept.append(counts.of_cells(chosen[rows]))
        stacked = Counts(*(sparse.vstack(layer, format="csr") for layer in zip(*kept, strict=True)))
        order = order[chosen[order]]
        return Sample(order, stacked.of_cells((chosen.cumsum() - 1)[order]))


class _Layer(NamedTuple):
    name: str
    values: Any
    scale: Scale

    @classmethod
    def of(cls, adata: AnnData, name: str) -> "_Layer":
        values = adata.layers[name]
        values = values.tocsr() if sparse.issparse(values) else values
        return cls(name, values, scale_of(values))

    def counts(self, rows: slice) -> sparse.csr_matrix:
        block = sparse.csr_matrix(self.values[rows].astype(np.float32))
        if not (block.data.min(initial=0) >= 0 and np.isfinite(block.data.max(initial=0))):
            raise InputError(
                f"layers[{self.name!r}] has negative, NaN or infinite values, not counts."
            )
        if self.scale.kind == "log":
            block.data = np.expm1(block.data * np.float32(np.log(self.scale.base)))
        return block
