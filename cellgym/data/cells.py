"""One reading of a user's AnnData, shared by the environment, the analyses and the commands."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cellgym.data import keys as k
from cellgym.data.expression import Expression
from cellgym.data.formats import read_file
from cellgym.data.limits import require_within
from cellgym.data.names import Names, as_names, label_text
from cellgym.data.sampling import shuffled
from cellgym.messages import InputError, listing, notice, unknown

if TYPE_CHECKING:
    from cellgym.data.layout import Neighbourhood

Data: TypeAlias = "str | os.PathLike[str] | AnnData | Unowned"

K_MEANS = 8
FEWEST_CELLS = 10


class Unowned:
    """A reference to an AnnData that survives ``deepcopy`` uncopied, as env specs need."""

    def __init__(self, adata: AnnData) -> None:
        self.adata = adata

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def open_data(data: Data) -> AnnData:
    """Return the AnnData that ``data`` is, holds or names."""
    if isinstance(data, Unowned):
        return data.adata
    if isinstance(data, AnnData):
        if data.isbacked and data.is_view:
            raise InputError(
                "A view of a backed file can hold no results; call .to_memory() on it."
            )
        return data
    if isinstance(data, str | os.PathLike):
        return read_file(data)
    raise InputError(f"data must be an AnnData or a path, not a {type(data).__name__}.")


class Cells:
    """The embedding, latent space, clusters and genes of an AnnData, which it never alters.

    Each is looked for under the key given, then under the usual keys, and is computed only if
    it is both missing and needed. ``keys`` records the choices; ``computed`` holds what was made.
    """

    def __init__(
        self,
        data: Data,
        *,
        cluster_key: str | None = None,
        embedding: str | None = None,
        latent: str | None = None,
        batch_key: str | None = None,
        layer: str | None = None,
        kind: str | None = None,
        seed: int = 0,
    ) -> None:
        self.adata = adata = open_data(data)
        require_within({"cells": adata.n_obs, "genes": adata.n_vars}, "The data")
        if adata.n_obs < FEWEST_CELLS:
            raise InputError(f"The data has {adata.n_obs} cells; {FEWEST_CELLS} are needed.")
        self.seed = seed
        self.expression = Expression(adata, layer, kind)
        self.computed: dict[str, Any] = {}
        self.embedding_columns: list[int] = []

        # What an earlier run aligned belongs to that run's batch key, so it is not found unasked.
        earlier = as_names(adata.uns.get("cellgym", {}).get("computed"))
        self.aligned_earlier = [key for key in earlier if key.endswith("_harmony")]
        spaces = set(adata.obsm) - set(self.aligned_earlier)

        if cluster_key is None:
            cluster_key = k.usual_key(adata.obs.columns, k.CLUSTER_KEYS)
        elif cluster_key not in adata.obs and k.method_and_count(str(cluster_key))[0] != "kmeans":
            raise unknown("cluster key", cluster_key, adata.obs.columns)
        # With batches to align, a picture or space that is in the file would bring them with it.
        if embedding is not None:
            embedding, self.embedding_columns = k.key_and_columns(adata, embedding)
        elif batch_key is None:
            embedding = k.usual_key(adata.obsm, k.EMBEDDINGS)
        if latent is None:
            latent = k.usual_key(spaces, k.UNCORRECTED_LATENTS if batch_key else k.LATENTS)
        elif k.method_and_count(latent)[0] not in k.SPACES:
            latent = k.obsm_key(adata, "latent space", latent, k.SPACES)
        self.keys = {"cluster_key": cluster_key, "embedding": embedding, "latent": latent}
        self._batches = None if batch_key is None else self._batches_in(batch_key)

    @cached_property
    def order(self) -> np.ndarray:
        """All rows, in a random order that is the same however the file orders them."""
        return shuffled(self.adata.obs_names)

    def order_of(self, chosen: np.ndarray) -> np.ndarray:
        """Return, in that order, the rows where ``chosen`` is true."""
        return self.order[chosen[self.order]]

    @cached_property
    def embedding(self) -> np.ndarray:
        """Two coordinates for each cell. A cell with no place has NaN."""
        key = self.keys["embedding"] or (
            self._batches is None and k.only_flat_key(self.adata, self.aligned_earlier)
        )
        if not key:
            if not self.has_latent:
                raise InputError(
                    "The data has no genes to compute an embedding from; name one with "
                    f"embedding= (--embedding). Available: {listing(self.adata.obsm)}."
                )
            key = "X_umap" if self._batches is None else "X_umap_harmony"
            self.computed[key] = self._neighbourhood.umap()
        self.keys["embedding"] = key
        values = self._obsm(key, self.embedding_columns)
        finite = values[np.isfinite(values[:, :2]).all(axis=1)]
        if len(finite) < FEWEST_CELLS:
            raise InputError(f"obsm[{key!r}] places only {len(finite)} cells; the rest are NaN.")
        columns = np.flatnonzero(np.ptp(finite, axis=0) > 0)
        if values.shape[1] > 2 and k.plain(key) == "diffmap" and "diffmap_evals" in self.adata.uns:
            columns = columns[columns > 0]  # scanpy's first component is the stationary state
        if len(columns) < 2:
            raise InputError(f"obsm[{key!r}] needs two columns that vary, to be an embedding.")
        if values.shape[1] > 2:
            first, second = columns[:2]
            notice(
                f"Using columns {first} and {second} of {key!r}; '{key}:{first},{second}' chooses."
            )
        self.embedding_columns = self.embedding_columns or columns[:2].tolist()
        xy = values[:, columns[:2]]
        xy[~np.isfinite(xy).all(axis=1)] = np.nan
        return xy

    @cached_property
    def latent(self) -> np.ndarray:
        """Each cell's state. With no latent space and no genes, the embedding stands in."""
        if not self.has_latent:
            embedding = self.embedding
            self.keys["latent"] = self.keys["embedding"]
            return embedding
        key = self.space(self.keys["latent"] or "pca")
        values = self._obsm(key, dtype=np.float32)
        if self._batches is not None:
            from cellgym.data.spaces import harmony

            values = harmony(values, self._batches, self._known(values), self.seed)
            key = f"{key}_harmony"
            self.computed[key] = values
        self.keys["latent"] = key
        return values

    @property
    def has_latent(self) -> bool:
        """Whether there is, or can be, a latent space that is more than the embedding."""
        key = self.keys["latent"]
        if key is None:
            return bool(self.expression.matrices)
        return key != self.keys["embedding"] or self._obsm(key).shape[1] > 2

    def space(self, name: str, **settings: Any) -> str:
        """Return the obsm key that a name means. "lda" is computed if absent, "lda:5" always."""
        method, count = k.method_and_count(name)
        if name in self.computed:
            return name
        if name in self.adata.obsm or method not in k.SPACES:
            return k.obsm_key(self.adata, "latent space", name, k.SPACES)
        key, present = f"X_{method}", k.usual_key(self.adata.obsm, [method])
        if key in self.computed and count in (None, self.computed[key].shape[1]):
            return key
        if count is None and present:
            return present
        count = count or k.SPACES[method]
        if method == "diffmap":
            self.computed[key] = self._graph_of(
                self._obsm(self.space("pca", **settings))
            ).diffusion_map(count)
        else:
            from cellgym.data.spaces import latent_space

            matrix, rows = self.expression.best(), self._known(np.empty((self.adata.n_obs, 0)))
            self.computed[key] = latent_space(matrix, method, count, rows, self.seed, **settings)
        return key

    @cached_property
    def clusters(self) -> pd.Categorical:
        """Each cell's label as text, with no unused categories. Unlabelled cells have NaN."""
        key = self.keys["cluster_key"] or "leiden"
        if key in self.adata.obs:
            return self.labels_of(key)
        method, count = k.method_and_count(key)
        if method == "leiden":
            self.computed[method] = self._neighbourhood.leiden()
        else:
            self.computed[method] = self._neighbourhood.k_means(count or K_MEANS)
        self.keys["cluster_key"] = method
        return self.computed[method]

    @property
    def labels(self) -> list[str]:
        return list(self.clusters.categories)

    def labels_of(self, key: str) -> pd.Categorical:
        """Read any obs column as labels."""
        if key not in self.adata.obs:
            raise unknown("obs column", key, self.adata.obs.columns)
        labels = pd.Categorical(self.adata.obs[key]).remove_unused_categories()
        require_within({"labels": len(labels.categories)}, f"obs[{key!r}]")
        codes, names = pd.factorize(pd.Index([label_text(name) for name in labels.categories]))
        return pd.Categorical.from_codes(np.append(codes, -1)[labels.codes], names)

    def in_clusters(self, labels: list[str]) -> np.ndarray:
        """Say which cells carry any of these labels."""
        for label in labels:
            if label not in self.clusters.categories:
                key = self.keys["cluster_key"]
                declared = getattr(getattr(self.adata.obs.get(key), "cat", None), "categories", [])
                if label in as_names(declared):
                    raise InputError(
                        f"{label!r} is empty. Labels with cells: {listing(self.labels)}."
                    )
                raise unknown(f"{key!r} label", label, self.labels)
        return self.clusters.isin(labels)

    def check_names(self, labels: list[str], genes: list[str]) -> None:
        """Refuse a wrong label or gene now, before any work."""
        if labels:
            self.in_clusters(labels)
        for gene in genes:
            self.expression.locate(gene)

    def root(self, names: Names | None) -> list[np.ndarray]:
        """Return the row numbers of each root, which is a cluster or one cell."""
        groups = []
        for name in as_names(names):
            is_label = self.keys["cluster_key"] is not None and name in self.labels
            if not is_label and name in self.adata.obs_names:
                groups.append(np.array([self.row_of(name)]))
            else:
                groups.append(np.flatnonzero(self.in_clusters([name])))
        if not groups:
            raise InputError(f"Name a root: a cell, or a cluster among {listing(self.labels)}.")
        return groups

    def row_of(self, cell: str) -> int:
        """Return the row of the one cell with this name."""
        names = self.adata.obs_names
        rows = names.get_indexer_for([cell])
        if rows[0] < 0:
            raise InputError(f"Unknown cell {cell!r}. Cell names look like {listing(names[:3])}.")
        if len(rows) > 1:
            raise InputError(f"{len(rows)} cells are named {cell!r}; call obs_names_make_unique().")
        return int(rows[0])

    def numbers(self, key: str) -> np.ndarray:
        """Return a numeric obs column."""
        if key not in self.adata.obs:
            raise unknown("obs column", key, self.adata.obs.select_dtypes("number").columns)
        try:
            return self.adata.obs[key].astype("float64").to_numpy()
        except (TypeError, ValueError):
            values = listing(self.adata.obs[key].unique()[:5])
            raise InputError(f"obs[{key!r}] must hold numbers, but holds {values}.") from None

    def scores(self, names: list[str]) -> pd.DataFrame:
        """Return numeric obs columns, and the numbered components of latent spaces."""
        columns = {}
        for key in map(self.score_key, names):
            if key in self.adata.obs or key not in (*self.adata.obsm, *self.computed):
                columns[key] = self.numbers(key)
            else:
                columns |= {f"{k.plain(key)}_{i + 1}": v for i, v in enumerate(self._obsm(key).T)}
        return pd.DataFrame(columns, index=range(self.adata.n_obs))

    def score_key(self, name: str) -> str:
        method = k.method_and_count(name)[0]
        is_space = method in k.SPACES or k.usual_key(self.adata.obsm, [method])
        return self.space(name) if is_space and name not in self.adata.obs else name

    @cached_property
    def _neighbourhood(self) -> "Neighbourhood":
        return self._graph_of(self.latent)

    def _graph_of(self, latent: np.ndarray) -> "Neighbourhood":
        from cellgym.data.layout import Neighbourhood

        return Neighbourhood(latent, self._known(latent), self.seed)

    def _known(self, latent: np.ndarray) -> np.ndarray:
        """Return, from ``order``, the cells with a state, and a place in any given picture."""
        known = np.isfinite(latent).all(axis=1)
        if self.keys["embedding"] in self.adata.obsm:
            known &= np.isfinite(self.embedding[:, 0])
        if known.sum() < FEWEST_CELLS:
            raise InputError(f"The latent space has only {known.sum()} cells that are not NaN.")
        return self.order_of(known)

    def _batches_in(self, key: str) -> pd.Categorical:
        batches = self.labels_of(key)
        if missing := (batches.codes < 0).sum():
            raise InputError(f"{missing:,} cells have no batch in obs[{key!r}]; give each one.")
        if not 2 <= len(batches.categories) <= len(batches) / 5:
            raise InputError(
                f"obs[{key!r}] has {len(batches.categories):,} values, but batches must be at "
                "least two, of several cells each."
            )
        if not self.has_latent:
            raise InputError("Correcting batches needs genes or a latent space.")
        return batches

    def _obsm(self, key: str, columns: list[int] | None = None, dtype: Any = float) -> np.ndarray:
        """Return a copy of these columns, or of the first ones."""
        values = self.computed[key] if key in self.computed else self.adata.obsm[key]
        chosen: Any = columns or slice(k.MOST_COMPONENTS)
        try:
            if sparse.issparse(values):
                return values.tocsr()[:, chosen].toarray().astype(dtype)
            return np.asarray(values).reshape(values.shape[0], -1)[:, chosen].astype(dtype)
        except (TypeError, ValueError):
            raise InputError(f"obsm[{key!r}] must hold numbers only.") from None
