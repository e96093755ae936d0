"""Choosing genes, normalising, and smoothing each cell over its neighbours."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from cellgym.data.dispersion import most_dispersed
from cellgym.data.neighbours import Neighbours, nearest
from cellgym.messages import InputError
from cellgym.velocity.counts import Counts

SHARED_CELLS = 10  # a usable gene has both kinds of RNA in this many cells
FEWEST_GENES = 5
COMPONENTS = 30
NEIGHBOURS = 30


class Normalised(NamedTuple):
    values: np.ndarray  # (unspliced, spliced) × cells × chosen genes
    sizes: np.ndarray  # (unspliced, spliced) × cells: what the counts were divided by


@dataclass(frozen=True)
class Preprocessing:
    """What was learned from the reference cells, so that any other cell is treated the same."""

    genes: np.ndarray  # the names of the chosen genes
    n_source_genes: np.ndarray  # of the data, whose totals give each cell's size
    typical_totals: np.ndarray
    typical_chosen_totals: np.ndarray  # of a normalised cell
    centre: np.ndarray
    axes: np.ndarray  # genes × components
    reference: np.ndarray  # reference cells × components
    reference_sizes: np.ndarray  # reference cells × (unspliced, spliced)

    @classmethod
    def fit(cls, counts: Counts, columns: np.ndarray, names: pd.Index) -> tuple[Self, Normalised]:
        """Return the preprocessing, and these counts as it normalises them."""
        typical = np.median(counts.totals, axis=1)
        values, sizes = _normalised(counts, columns, typical)
        logged = np.log1p(values[1])
        centre = logged.mean(axis=0)
        logged -= centre
        axes = randomized_svd(logged, min(COMPONENTS, *logged.shape), n_iter=5, random_state=0)[2].T
        fitted = cls(
            np.array(distinct(names)[columns], dtype=str),
            np.array(len(names)),
            typical,
            np.median(values.sum(axis=2, dtype=float), axis=1),
            centre,
            axes,
            logged @ axes,
            sizes.T,
        )
        return fitted, Normalised(values, sizes)

    def of_genes(self, order: np.ndarray) -> Self:
        """Return the same, with the genes in another order."""
        return replace(
            self, **{name: getattr(self, name)[order] for name in ("genes", "centre", "axes")}
        )

    def normalise(self, counts: Counts, columns: np.ndarray) -> Normalised:
        if counts.spliced.shape[1] == self.n_source_genes:
            return _normalised(counts, columns, self.typical_totals)
        chosen = Counts(*(layer[:, columns] for layer in counts))
        return _normalised(chosen, np.arange(len(columns)), self.typical_chosen_totals)

    def components(self, normalised: Normalised) -> np.ndarray:
        return (np.log1p(normalised.values[1]) - self.centre) @ self.axes


def distinct(names: pd.Index) -> pd.Index:
    """Number repeated names, as ``var_names_make_unique`` would."""
    return make_index_unique(names.astype(str))


def neighbours_among(reference: np.ndarray, components: np.ndarray) -> Neighbours:
    """Find the reference cells that each cell's moments average. Few cells get fewer."""
    return nearest(reference, components, min(NEIGHBOURS, max(3, len(reference) // 10)))


def choose_genes(counts: Counts, most: int) -> np.ndarray:
    """Return the columns of the most dispersed genes among those with enough of both RNAs."""
    shared = np.ravel((counts.unspliced > 0).multiply(counts.spliced > 0).sum(axis=0))
    varies = [np.ravel((layer.max(axis=0) - layer.min(axis=0)).toarray()) > 0 for layer in counts]
    usable = np.flatnonzero((shared >= SHARED_CELLS) & varies[0] & varies[1])
    if len(usable) < FEWEST_GENES:
        raise InputError(
            f"Only {len(usable)} of {len(shared):,} genes vary and have both spliced and unspliced "
            f"counts in {SHARED_CELLS} cells or more; velocity needs {FEWEST_GENES}."
        )
    if len(usable) <= most:
        return usable
    totals = counts.totals[1]
    spliced = sparse.diags(np.median(totals) / totals) @ counts.spliced[:, usable]
    return usable[most_dispersed(spliced, most)]


def _normalised(counts: Counts, columns: np.ndarray, typical: np.ndarray) -> Normalised:
    sizes = (counts.totals / typical[:, None]).astype(np.float32)
    values = np.stack([layer[:, columns].toarray() for layer in counts])
    values /= np.where(sizes > 0, sizes, 1)[..., None]
    return Normalised(values, sizes)
