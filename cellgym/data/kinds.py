"""Whether a matrix holds counts, their logarithms or scaled values, judged from some cells."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from anndata.abc import CSCDataset
from scipy import sparse

from cellgym.data.stored import on_disk, row_blocks

Kind = Literal["counts", "log", "scaled"]

LARGEST_LOG = 30  # no logged count comes near this
JUDGED_CELLS = 300
BASES = (math.e, 2, 10)


class Scale(NamedTuple):
    kind: Kind | None  # None if the values do not tell
    base: float = math.e  # of the logarithm
    reversible: bool = False  # whether undoing it gives each cell's counts, up to a common factor


def scale_of(values: Any, base: float | None = None) -> Scale:
    """Judge a matrix. ``base`` is that of a logarithm which the file says was taken."""
    if isinstance(values, CSCDataset):
        values = values[:, np.arange(0, values.shape[1], values.shape[1] // JUDGED_CELLS + 1)]
    elif on_disk(values):
        values = values[next(row_blocks(values.shape))]
    entries = values.data if sparse.issparse(values) else np.asarray(values)
    if not entries.size or (entries.dtype.kind in "iub" and entries.min() >= 0):
        return Scale("counts")
    if np.nanmin(entries) < 0:
        return Scale("scaled")
    if np.nanmax(entries) > LARGEST_LOG:
        return Scale("counts")

    values = values.tocsr() if sparse.issparse(values) else np.asarray(values)
    cells = sparse.csr_matrix(values[:: values.shape[0] // JUDGED_CELLS + 1].astype(float))
    cells.eliminate_zeros()
    cells = cells[cells.getnnz(axis=1) > 0]
    whole = cells.data == np.rint(cells.data)
    if whole.all():
        return Scale("counts")

    readings = {Scale("counts"): cells}
    readings |= {
        Scale("log", b): (cells * math.log(b)).expm1() for b in ([base] if base else BASES)
    }
    for scale, counts in readings.items():
        totals = np.ravel(counts.sum(axis=1))
        is_raw = np.abs(counts.data - np.rint(counts.data)).max() < 0.01 and counts.data.min() > 0.5
        if is_raw or (len(totals) > 1 and np.ptp(totals) < 2e-3 * totals.mean()):
            return scale._replace(reversible=True)
    misfits = {scale: _off_the_lattice(counts) for scale, counts in readings.items()}
    best = min(misfits, key=misfits.__getitem__)
    if misfits[best] < 0.02:
        return best
    # Tools that share out ambiguous reads still leave many counts whole.
    return Scale("log", base) if base else Scale("counts" if whole.mean() > 0.2 else None)


def _off_the_lattice(counts: sparse.csr_matrix) -> float:
    """However a cell was normalised, its small counts are whole multiples of its smallest."""
    smallest = np.minimum.reduceat(counts.data, counts.indptr[:-1])
    multiples = counts.data / np.repeat(smallest, np.diff(counts.indptr))
    multiples = multiples[(multiples > 1.001) & (multiples < 20)]
    return np.median(np.abs(multiples - np.rint(multiples))) if len(multiples) >= 20 else np.inf
