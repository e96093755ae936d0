"""Log-normalised expression from whichever matrices a file holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cellgym.data.stored import on_disk, row_blocks
from cellgym.messages import InputError, listing, notice, unknown

COUNTS_PER_CELL = 10_000
LARGEST_LOG = 30  # no logged count comes near this
IDENTIFIER = r"(?:ENS[A-Z]*|FBgn|WBGene)?\d+(?:\.\d+)?"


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

    def require_unscaled(self, purpose: str) -> None:
        if self.kind == "scaled":
            raise InputError(
                f"{purpose} needs counts or log expression, but {self.name} has negative values. "
                "Name a layer of counts with layer= (--layer)."
            )

    def logged(self, columns: Any = None, rows: np.ndarray | None = None) -> sparse.csr_matrix:
        """Return these columns and rows, or all, normalised and logged if they are counts."""
        ordered = None if rows is None else np.sort(rows)
        whole = sparse.vstack([block for _, block in self.blocks(columns, ordered)], "csr")
        return whole if rows is None else whole[np.searchsorted(np.sort(rows), rows)]

    def blocks(
        self, columns: Any = None, rows: np.ndarray | None = None
    ) -> Iterator[tuple[slice, sparse.csr_matrix]]:
        """Yield the same a block of cells at a time. ``rows`` must be in order."""
        for block in row_blocks(self.values.shape):
            values = self._by_cell[block]
            if rows is not None:
                first, last = np.searchsorted(rows, [block.start, block.stop])
                values = values[rows[first:last] - block.start]
            yield block, self._log_of(values, columns)

    @cached_property
    def _by_cell(self) -> Any:
        return self.values.tocsr() if sparse.issparse(self.values) else self.values

    def _log_of(self, values: Any, columns: Any) -> sparse.csr_matrix:
        chosen = values if columns is None else values[:, columns]
        result = sparse.csr_matrix(chosen.astype(np.float32))
        if not np.isfinite(result.data).all():  # the kind may have been judged from one block
            raise InputError(f"{self.name} holds NaN or infinite values; replace or drop them.")
        if self.kind == "counts":
            totals = np.asarray(values.sum(axis=1, dtype=np.float64)).ravel()
            factors = (COUNTS_PER_CELL / np.where(totals > 0, totals, 1)).astype(np.float32)
            result.data = np.log1p(result.data * np.repeat(factors, np.diff(result.indptr)))
        result.eliminate_zeros()
        result.sort_indices()
        return result

    def columns_named(self, gene: str, *, any_case: bool) -> np.ndarray:
        """Find a gene by its name, or else in a column of symbols or ids."""
        for names in self._folded_names if any_case else self.names:
            found = names.get_indexer_for([gene.casefold() if any_case else gene])
            if found[0] >= 0:
                return found
        return np.array([], dtype=int)

    @cached_property
    def labels(self) -> pd.Index:
        """What to call each gene: its symbol, unless only another of its names is unique."""
        readable = sorted(
            self.names, key=lambda names: names.str.fullmatch(IDENTIFIER).mean() > 0.5
        )
        labels = readable[0]
        for names in readable[1:]:
            labels = labels.where(~labels.duplicated(keep=False), names)
        return labels

    @cached_property
    def _folded_names(self) -> list[pd.Index]:
        return [names.str.casefold() for names in self.names]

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
        if not among:
            raise InputError("The data has no genes, and this needs them.")
        return next((matrix for matrix in among if matrix.kind != "scaled"), among[0])

    def of(self, genes: list[str], rows: np.ndarray | None = None) -> np.ndarray:
        """Return the log expression of these genes, cells × genes."""
        groups = self._by_matrix(genes)
        count = self.matrices[0].values.shape[0] if rows is None else len(rows)
        result = np.empty((count, len(genes)), dtype=np.float32)
        for matrix, held, columns in groups:
            result[:, held] = matrix.logged(columns, rows).toarray()
        return result

    def averaged(self, genes: list[str], weights: sparse.csr_matrix) -> np.ndarray:
        """Return ``weights @ of(genes)``, with no matrix of cells × genes."""
        result, by_cell = np.zeros((weights.shape[0], len(genes))), weights.tocsc()
        for matrix, held, columns in self._by_matrix(genes):
            parts = (by_cell[:, rows] @ block.toarray() for rows, block in matrix.blocks(columns))
            result[:, held] = sum(parts)
        return result

    def _by_matrix(self, genes: list[str]) -> list[tuple[Matrix, list[int], list[int]]]:
        places, groups = [self.locate(gene) for gene in genes], []
        for matrix in self.matrices:
            if held := [i for i, (source, _) in enumerate(places) if source is matrix]:
                groups.append((matrix, held, [places[i][1] for i in held]))
        return groups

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
