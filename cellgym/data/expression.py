"""Log-normalised expression from whichever matrices a file holds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.abc import CSCDataset
from scipy import sparse

from cellgym.data.genes import GeneNames
from cellgym.data.kinds import Kind, Scale, scale_of
from cellgym.data.stored import row_blocks
from cellgym.messages import InputError, listing, notice, require_choice, unknown

COUNTS_PER_CELL = 10_000
COUNT_LAYERS = ("counts", "raw_counts", "count", "umi", "raw")


@dataclass(eq=False)
class Matrix:
    """One cells × genes matrix, and how to bring it to a log scale."""

    name: str
    values: Any
    var: pd.DataFrame
    log_base: float | None = None  # if the file says that it took logarithms
    declared: str | None = None  # the kind, if the user has said

    @cached_property
    def scale(self) -> Scale:
        if self.declared == "counts":
            return Scale("counts")
        judged = scale_of(self.values, self.log_base)
        return (
            Scale("log", self.log_base or math.e)
            if self.declared and judged.kind != "log"
            else judged
        )

    @property
    def kind(self) -> Kind:
        if self.scale.kind is None:
            raise InputError(
                f"{self.name} has small fractions that could be counts or their logarithms. "
                "Say which with kind='counts' or 'log' (--kind); it describes X, or the matrix "
                "that layer= (--layer) names."
            )
        return self.scale.kind

    @cached_property
    def genes(self) -> GeneNames:
        return GeneNames(self.var)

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
            yield block, self._log_of(sparse.csr_matrix(values.astype(np.float32)), columns)

    @cached_property
    def _by_cell(self) -> Any:
        values = self.values.to_memory() if isinstance(self.values, CSCDataset) else self.values
        return values.tocsr() if sparse.issparse(values) else values

    def _log_of(self, values: sparse.csr_matrix, columns: Any) -> sparse.csr_matrix:
        lowest = -np.inf if self.kind != "counts" else 0
        if not (np.isfinite(values.data).all() and values.data.min(initial=0) >= lowest):
            what = "NaN, infinite or negative" if self.kind == "counts" else "NaN or infinite"
            raise InputError(f"{self.name} holds {what} values; replace or drop them.")
        values.sum_duplicates()
        if self.kind == "log":
            values.data *= np.float32(math.log(self.scale.base))
        if self.kind == "log" and self.scale.reversible:  # whatever total they were normalised to
            values.data = np.expm1(values.data)
        result = values if columns is None else values[:, columns]
        if self.kind == "counts" or self.scale.reversible:
            totals = np.ravel(values.sum(axis=1, dtype=np.float64))
            factors = (COUNTS_PER_CELL / np.where(totals > 0, totals, 1)).astype(np.float32)
            result.data = np.log1p(result.data * np.repeat(factors, np.diff(result.indptr)))
        result.eliminate_zeros()
        result.sort_indices()
        return result


class Expression:
    """The genes of an AnnData. Prefers X, but a scaled X gives way to counts or ``.raw``.

    ``layer`` names the only matrix to use: a layer, "X" or "raw". ``kind`` says what the first is.
    """

    def __init__(self, adata: AnnData, layer: str | None = None, kind: str | None = None) -> None:
        require_choice("kind", kind, [None, "counts", "log"])
        found = matrices_of(adata)
        if layer is not None:
            require_choice("layer", layer, found)
        usual = ["X", *(name for name in COUNT_LAYERS if name in adata.layers)]
        usual += ["spliced", "mature"] * ("X" not in found) + ["raw"]
        self.matrices = [
            found[name] for name in dict.fromkeys([layer] if layer else usual) if name in found
        ]
        if self.matrices:
            self.matrices[0].declared = kind
        self.settings = {"layer": layer, "kind": kind}
        self._places: dict[str, tuple[Matrix, int]] = {}

    @property
    def judged(self) -> list[str]:
        """The kind of each matrix that has had to be judged."""
        return [
            f"{m.name}: {m.scale.kind or 'unclear'}" for m in self.matrices if "scale" in vars(m)
        ]

    def best(self, among: list[Matrix] | None = None) -> Matrix:
        """Return the first matrix that is clearly not scaled, or else the first."""
        among = among or self.matrices
        if not among:
            raise InputError("The data has no genes, and this needs them.")
        return next(
            (matrix for matrix in among if matrix.scale.kind in ("counts", "log")), among[0]
        )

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

    def locate(self, gene: str) -> tuple[Matrix, int]:
        """Return the matrix and column that hold a gene."""
        if gene not in self._places:
            self._places[gene] = self._search(gene)
        return self._places[gene]

    def column_in_var(self, gene: str) -> int:
        """Return a gene's column in X and the layers, or -1 if only ``.raw`` has it."""
        matrix, column = self.locate(gene)
        if matrix.name != "raw.X":
            return column
        own = self.matrices[0]
        found = [] if own is matrix else own.genes.find(matrix.genes.labels[column], any_case=False)
        return found[0] if len(found) == 1 else -1

    def _by_matrix(self, genes: list[str]) -> list[tuple[Matrix, list[int], list[int]]]:
        places, groups = [self.locate(gene) for gene in genes], []
        for matrix in self.matrices:
            if held := [i for i, (source, _) in enumerate(places) if source is matrix]:
                groups.append((matrix, held, [places[i][1] for i in held]))
        return groups

    def _search(self, gene: str) -> tuple[Matrix, int]:
        if not self.matrices:
            raise InputError(f"The data has no genes, so {gene!r} cannot be used.")
        for any_case in (False, True):
            holders = [m for m in self.matrices if m.genes.find(gene, any_case=any_case)]
            if not holders:
                continue
            matrix = self.best(holders)
            columns, names = matrix.genes.find(gene, any_case=any_case), matrix.genes.lists
            if len(columns) > 1:
                rows = ("/".join(dict.fromkeys(n[c] for n in names)) for c in columns)
                raise InputError(
                    f"Gene {gene!r} matches columns {columns} ({listing(rows)}); "
                    "give a unique id, or call var_names_make_unique()."
                )
            if any_case:
                notice(f"Using gene {matrix.genes.labels[columns[0]]!r} for {gene!r}.")
            return matrix, columns[0]
        known = (name for matrix in self.matrices for names in matrix.genes.lists for name in names)
        raise unknown("gene", gene, dict.fromkeys(known))


def matrices_of(adata: AnnData) -> dict[str, Matrix]:
    """Return every matrix that has genes, under "X", "raw" or the name of its layer."""
    logged = adata.uns.get("log1p")
    base = float(logged.get("base") or math.e) if isinstance(logged, dict) else None
    found = {"X": Matrix("X", adata.X, adata.var, base)}
    if adata.raw is not None:
        found["raw"] = Matrix("raw.X", adata.raw.X, adata.raw.var, base)
    for key, values in adata.layers.items():
        if key is not None:
            found[key] = Matrix(f"layers[{key!r}]", values, adata.var)
    return {key: m for key, m in found.items() if m.values is not None and m.values.shape[1] > 0}
