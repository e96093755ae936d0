"""Conversions between dense and sparse matrices."""

from typing import Any

import numpy as np
from scipy import sparse


def dense(values: Any) -> Any:
    """Return a sparse matrix as an array, and anything else as it is."""
    return values.toarray() if sparse.issparse(values) else values


def sparse_rows(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_matrix:
    """Put each row's ``values`` in its ``columns``. The result may share memory with both."""
    starts = np.arange(0, values.size + 1, values.shape[1])
    return sparse.csr_matrix((values.ravel(), columns.ravel(), starts), (len(values), width))


def with_values(matrix: sparse.csr_matrix, values: np.ndarray) -> sparse.csr_matrix:
    """Return other values in the same places. Both share their indices, so sort neither."""
    return sparse.csr_matrix((values, matrix.indices, matrix.indptr), matrix.shape)
