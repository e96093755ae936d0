"""Log-normalised expression from whichever matrices a file holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cellgym.data.matrices import dense
from cellgym.data.stored import on_disk, row_blocks
from cellgym.messages import InputError, listing, notice, unknown

COUNTS_PER_CELL = 10_000
LARGEST_LOG = 30  # no logged count comes near this


@dataclass
class Matrix:
    """One cells × genes matrix, and how to bring it to a log scale."""

    name: str
    values: Any
    var: pd.DataFrame

    @cached_property
    def kind(self) -> Literal["counts", "log", "scaled"]:
        values = (
            self.values[next(row_blocks(self.values.shape))]
            if on_disk(self.values)
            else self.values
        )
        entries = values.data if sparse.issparse(values) else np.asarray(values)
        if entries.size == 0:
            return "counts"
        low, high = entries.min(), entries.max()
        if not np.isfinite([low, high]).all():
            raise InputError(f"{self.name} holds NaN or infinite values; replace or drop them.")
        if low < 0:
            return "scaled"
        return "counts" if high > LARGEST_LOG or (entries == np.rint(entries)).all() else "log"

    def logged(self, columns: list[int] | None = None) -> sparse.csr_matrix | np.ndarray:
        """Return a copy of these columns, or of all, normalised and logged if they are counts."""
        if not on_disk(self.values):
            return self.log_of(self.values, columns)
        blocks = [self.log_of(self.values[rows], columns) for rows in row_blocks(self.values.shape)]
        whole = sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)
        if not np.isfinite(whole.sum()):  # its kind was judged from the first block alone
            raise InputError(f"{self.name} holds NaN or infinite values; replace or drop them.")
        return whole

    def log_of(self, values: Any, columns: Any = None) -> sparse.csr_matrix | np.ndarray:
        """Do the same for some of its rows."""
        chosen = values if columns is None else values[:, columns]
        if self.kind != "counts":
            if sparse.issparse(chosen):
                return sparse.csr_matrix(chosen, dtype=np.float32, copy=True)
            return np.array(chosen, dtype=np.float32)
        totals = np.asarray(values.sum(axis=1, dtype=np.float64)).ravel()
        factors = (COUNTS_PER_CELL / np.where(totals > 0, totals, 1)).astype(np.float32)
        counts = sparse.csr_matrix(chosen.astype(np.float32))
        counts.data = np.log1p(counts.data * np.repeat(factors, np.diff(counts.indptr)))
        return counts

    def columns_named(self, gene: str, *, any_case: bool) -> np.ndarray:
        """Find a gene by its name, or else in a column of symbols or ids."""
        for names in self.names:
            found = names.str.casefold() == gene.casefold() if any_case else names == gene
            if found.any():
                return np.flatnonzero(found)
        return np.array([], dtype=int)

    @cached_property
    def names(self) -> list[pd.Index]:
        hints = ("symbol", "name", "id", "gene", "feature", "_index")
        text = self.var.select_dtypes(exclude=["number", "bool"])
        columns = [key for key in text if any(hint in str(key).lower() for hint in hints)]
        # A column such as "feature_types" describes genes; one that names them is mostly unique.
        naming = [text[key] for key in columns if text[key].nunique() > len(text) / 2]
        return [pd.Index(names).astype(str) for names in [self.var.index, *naming]]


class Expression:
    """The genes of an AnnData. Prefers X, but a scaled X gives way to counts or ``.raw``."""

    def __init__(self, adata: AnnData) -> None:
        found = [Matrix("X", adata.X, adata.var)]
        found += [
            Matrix(f"layers[{key!r}]", adata.layers.get(key), adata.var)
            for key in ("counts", *(["spliced"] if adata.X is None else []))
        ]
        if adata.raw is not None:
            found.append(Matrix("raw.X", adata.raw.X, adata.raw.var))
        self.matrices = [m for m in found if m.values is not None and m.values.shape[1] > 0]
        self._places: dict[str, tuple[Matrix, int]] = {}

    def best(self, among: list[Matrix] | None = None) -> Matrix:
        """Return the first matrix that is not scaled, or else the first."""
        among = among or self.matrices
        return next((matrix for matrix in among if matrix.kind != "scaled"), among[0])

    def of(self, genes: list[str]) -> np.ndarray:
        """Return the log expression of these genes, cells × genes."""
        places = [self.locate(gene) for gene in genes]
        result = np.empty((self.matrices[0].values.shape[0], len(genes)), dtype=np.float32)
        for matrix in self.matrices:
            held = [i for i, (source, _) in enumerate(places) if source is matrix]
            if held:
                result[:, held] = dense(matrix.logged([places[i][1] for i in held]))
        return result

    def locate(self, gene: str) -> tuple[Matrix, int]:
        """Return the matrix and column that hold a gene."""
        if gene not in self._places:
            self._places[gene] = self._search(gene)
        return self._places[gene]

    def _search(self, gene: str) -> tuple[Matrix, int]:
        if not self.matrices:
            raise InputError(f"The data has no genes, so {gene!r} cannot be used.")
        for any_case in (False, True):
            holders = [m for m in self.matrices if m.columns_named(gene, any_case=any_case).size]
            if not holders:
                continue
            matrix = self.best(holders)
            columns = matrix.columns_named(gene, any_case=any_case)
            if len(columns) > 1:
                rows = ("/".join(dict.fromkeys(n[c] for n in matrix.names)) for c in columns)
                raise InputError(
                    f"Gene {gene!r} matches columns {columns.tolist()} ({listing(rows)}); "
                    "give a unique id, or call var_names_make_unique()."
                )
            if any_case:
                notice(f"Using gene {matrix.var.index[columns[0]]!r} for {gene!r}.")
            return matrix, int(columns[0])
        known = (name for matrix in self.matrices for names in matrix.names for name in names)
        raise unknown("gene", gene, dict.fromkeys(known))
