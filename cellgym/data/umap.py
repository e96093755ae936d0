"""UMAP's layout of a weighted graph (Eq 80–81), with every cell moved at once.

umap-learn compiles for a minute on first use, and moves one edge at a time.
"""

import numpy as np
from scipy import sparse

A, B = 0.583, 1.334  # Eq 80 for scanpy's least distance of 0.5
REPULSION = 5.0  # umap-learn's negative samples for each edge
STRANGERS = 12  # that stand for all other cells, in one epoch
EPOCHS = 250


def umap_layout(weights: sparse.csr_matrix, start: np.ndarray, seed: int) -> np.ndarray:
    """Return cells × 2. The cells must come in a random order."""
    count, rng = len(start), np.random.default_rng(seed)
    edges = sparse.triu(weights, 1).tocoo()
    ends = np.concatenate([edges.row, edges.col]), np.tile(np.arange(edges.nnz), 2)
    degree = np.ravel(weights.sum(axis=1))
    signed = np.concatenate([-edges.data, edges.data]) / degree[ends[0]]
    pull_on_ends = sparse.csr_matrix((signed, ends), (count, edges.nnz), dtype=np.complex64)

    place = (start * 10 / np.ptp(start, axis=0) + rng.normal(0, 0.05, start.shape)) @ [1, 1j]
    place, momentum = place.astype(np.complex64), np.zeros(count, dtype=np.complex64)
    for done in (np.arange(EPOCHS) / EPOCHS).tolist():
        along = place[edges.row] - place[edges.col]
        squared = along.real**2 + along.imag**2 + 1e-6
        power = A * squared**B
        pull = pull_on_ends @ (along * (4 * B * power / (squared * (1 + power))))

        twice = np.concatenate([place, place])
        away = place - np.stack([twice[i : i + count] for i in rng.integers(1, count, STRANGERS)])
        squared = away.real**2 + away.imag**2
        push = (away * (2 * B / ((squared + 0.1) * (1 + A * squared**B)))).mean(axis=0)
        # Repulsion sets in slowly, or the dense start would burst and tear thin branches.
        momentum = 0.9 * momentum + 0.3 * (1 - done) * (pull + REPULSION * min(1, 2 * done) * push)
        place += momentum
    return np.column_stack([place.real, place.imag])
