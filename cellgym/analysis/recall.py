"""The costly part of a result's landscape, kept for later analyses while its AnnData lives."""

import weakref
from typing import NamedTuple

import numpy as np

from cellgym.data.cells import Cells
from cellgym.landscape import Landscape
from cellgym.landscape.projection import Projection


class _Kept(NamedTuple):
    size: int
    embedding: np.ndarray
    projection: Projection


_kept: dict[int, _Kept] = {}  # by identity, as an AnnData has no hash


def remember(landscape: Landscape) -> None:
    cells, key = landscape.cells, id(landscape.cells.adata)
    if key not in _kept:
        weakref.finalize(cells.adata, _kept.pop, key)
    _kept[key] = _Kept(landscape.settings["grid"], cells.embedding, landscape.projection)


def recall(cells: Cells, size: int) -> Projection | None:
    """Return the kept projection, unless anything that it was made from has changed."""
    kept = _kept.get(id(cells.adata))
    if kept is None or kept.size != size or not np.array_equal(kept.projection.order, cells.order):
        return None
    same = np.array_equal(kept.embedding, cells.embedding, equal_nan=True)
    return kept.projection if same else None
