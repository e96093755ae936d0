"""The latent space, embedding and clusters that a file lacks, from scanpy's usual recipe."""

from functools import cached_property

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData

from cellgym.data.expression import Matrix
from cellgym.messages import notice

COMPONENTS = 30
VARIABLE_GENES = 2000


def principal_components(matrix: Matrix, seed: int) -> np.ndarray:
    """Return the leading components of the log expression of the most variable genes."""
    notice(f"Computing principal components from {matrix.name}.")
    work = AnnData(matrix.logged())
    if work.n_vars > VARIABLE_GENES and matrix.kind != "scaled":
        sc.pp.highly_variable_genes(work, n_top_genes=VARIABLE_GENES, subset=True)
    if min(work.shape) <= COMPONENTS:
        return work.to_df().to_numpy()
    sc.pp.pca(work, n_comps=COMPONENTS, random_state=seed)
    return work.obsm["X_pca"]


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
