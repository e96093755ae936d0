"""The physical arrow of time: unspliced RNA changes before spliced RNA does."""

import numpy as np
from scipy import sparse

from cellgym.data.neighbours import group_means, k_means

CELLS_PER_GROUP = 15
MOST_GROUPS = 150
GENE_MODULES = 150


class LagTest:
    """Judges orderings of connected cells, pooled in small groups to quieten the counts."""

    def __init__(self, values: np.ndarray, states: np.ndarray, graph: sparse.csr_matrix) -> None:
        self.groups = k_means(states, int(np.clip(len(states) // CELLS_PER_GROUP, 4, MOST_GROUPS)))
        self.pool = pool = group_means(self.groups)
        u, s = (np.asarray(pool @ layer, dtype=float) for layer in values)
        links = (pool @ (graph > 0).astype(np.float32) @ pool.T).toarray()
        links /= links.sum(axis=1, keepdims=True)
        self._links = links @ links

        self._spliced = _standard(s)
        # Noise in s would leave some of its level in the lead, and pass for a lag.
        noise = (pool @ values[1] ** 2 - s**2) / np.maximum(np.bincount(self.groups) - 1, 1)[
            :, None
        ]
        reliability = np.clip(1 - noise.mean(axis=0) / (s.var(axis=0) + 1e-12), 0.3, 1)
        u = _standard(u)
        self._lead = _standard(u - (u * self._spliced).mean(axis=0) / reliability * self._spliced)
        self._weight = reliability - 0.3
        self._modules = k_means(self._spliced.T, GENE_MODULES)

    def votes(self, time: np.ndarray) -> np.ndarray:
        """Correlate each gene's ds/dt with the u that its s does not explain.

        The kinetics make this positive, whatever transcription does. Reversing time negates it.
        """
        time = self.pool @ time
        offset = time - (self._links @ time)[:, None]
        spread = (self._links * offset**2).sum(axis=1, keepdims=True)
        slope = (self._links * offset / (spread + 0.25 * spread.mean() + 1e-12)) @ self._spliced
        unexplained = slope - (slope * self._spliced).mean(axis=0) * self._spliced
        lead = (slope * self._lead).mean(axis=0)
        return self._weight * np.tanh(lead / (unexplained.std(axis=0) + 1e-9))

    def margin(self, votes: np.ndarray, rival: np.ndarray) -> float:
        """Return the lead of some votes over a rival's, in standard errors.

        Genes with one pattern err together, so the error is taken over modules of such genes.
        """
        lead = votes - rival
        deviations = np.bincount(self._modules, lead - lead.mean())
        variance = deviations @ deviations * len(deviations) / max(len(deviations) - 1, 1)
        return float(lead.sum() / np.sqrt(variance)) if variance > 1e-12 else 0.0


def _standard(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    return centred / (centred.std(axis=0) + 1e-9)
