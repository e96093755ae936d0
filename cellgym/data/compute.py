"""The latent space, embedding and clusters that a file lacks, from scanpy's usual recipe."""

from functools import cached_property

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from scipy import sparse

from cellgym.data.expression import Matrix
from cellgym.data.stored import on_disk, row_blocks
from cellgym.messages import notice

COMPONENTS = 30
VARIABLE_GENES = 2000
SAMPLED_CELLS = 30_000  # that choose the axes, where the matrix is on disk


def principal_components(matrix: Matrix, seed: int) -> np.ndarray:
    """Return the leading components of the log expression of the most variable genes."""
    notice(f"Computing principal components from {matrix.name}.")
    values, n_cells = matrix.values, matrix.values.shape[0]
    blocks = list(row_blocks(values.shape))
    if on_disk(values):
        stride = n_cells // SAMPLED_CELLS + 1
        sample = [sparse.csr_matrix(matrix.log_of(values[rows][::stride])) for rows in blocks]
        work = AnnData(sparse.vstack(sample, "csr"))
    else:
        work = AnnData(matrix.logged())
    if work.n_vars > VARIABLE_GENES and matrix.kind != "scaled":
        sc.pp.highly_variable_genes(work, n_top_genes=VARIABLE_GENES, subset=True)
    columns = work.var_names.astype(int).tolist()
    if min(work.shape) <= COMPONENTS:
        return AnnData(matrix.logged(columns)).to_df().to_numpy()
    sc.pp.pca(work, n_comps=COMPONENTS, random_state=seed)
    if not on_disk(values):
        return work.obsm["X_pca"]
    axes = work.varm["PCs"].astype(np.float32)
    centre = np.ravel(work.X.mean(axis=0)) @ axes
    return np.vstack([matrix.log_of(values[rows], columns) @ axes - centre for rows in blocks])


class Neighbourhood:
    """The neighbour graph of a latent space, built once for both of its uses."""

    def __init__(self, latent: np.ndarray, seed: int) -> None:
        self.latent = latent
        self.seed = seed

    @cached_property
    def graph(self) -> AnnData:
        notice(f"Finding the neighbours of {len(self.latent):,} cells.")
        work = AnnData(self.latent)
        sc.pp.neighbors(work, use_rep="X", random_state=self.seed)
        return work

    def umap(self) -> np.ndarray:
        graph = self.graph
        notice("Computing a UMAP embedding.")
        sc.tl.umap(graph, random_state=self.seed)
        return graph.obsm["X_umap"]

    def leiden(self) -> pd.Categorical:
        graph = self.graph
        notice("Computing Leiden clusters.")
        sc.tl.leiden(graph, flavor="igraph", n_iterations=2, random_state=self.seed)
        return graph.obs["leiden"].array
