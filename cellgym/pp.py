"""Preparation, in scanpy's manner. ``fate`` does the same on request, or where it must."""

from anndata import AnnData

from cellgym.data.cells import Cells
from cellgym.data.fields import put_fields
from cellgym.data.keys import SPACES
from cellgym.messages import require_choice, require_range


def latent(
    adata: AnnData,
    method: str = "lda",
    n_components: int | None = None,
    *,
    n_genes: int = 2000,
    batch_key: str | None = None,
    layer: str | None = None,
    kind: str | None = None,
    key_added: str | None = None,
    seed: int = 0,
) -> None:
    """Compute a latent space of the ``n_genes`` most variable genes.

    Args:
        method: "lda", "pca", "ica", "fa", "nmf" or "diffmap", which is made from any PCA
            that the data has.
        n_components: 30 for PCA, and 10 for the others.
        batch_key: an obs column of batches for Harmony to align.

    Writes ``obsm[key_added]``: by default "X_lda" and so on, or "X_lda_harmony".
    """
    require_choice("method", method, SPACES)
    require_range("n_genes", n_genes, 2, whole=True)
    wanted = f"{method}:{SPACES[method] if n_components is None else n_components}"
    cells = Cells(adata, latent=wanted, batch_key=batch_key, layer=layer, kind=kind, seed=seed)
    cells.keys["latent"] = cells.space(wanted, n_genes=n_genes)
    values = cells.latent
    put_fields(adata, obsm={key_added or str(cells.keys["latent"]): values})


def kmeans(
    adata: AnnData,
    n_clusters: int = 8,
    *,
    latent: str | None = None,
    key_added: str = "kmeans",
    seed: int = 0,
) -> None:
    """Cluster a latent space, and write the labels to ``obs[key_added]``."""
    cells = Cells(adata, cluster_key=f"kmeans:{n_clusters}", latent=latent, seed=seed)
    put_fields(adata, obs={key_added: cells.clusters})
