"""One reading of a user's AnnData, shared by the environment, the analyses and the commands."""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.data.expression import Expression
from cellgym.data.files import read
from cellgym.data.matrices import dense
from cellgym.messages import InputError, listing, notice, unknown

if TYPE_CHECKING:
    from cellgym.data.compute import Neighbourhood

Names: TypeAlias = str | int | Iterable[str | int]
Data: TypeAlias = "str | os.PathLike[str] | AnnData | Unowned"

# In order of preference. An obsm key matches in any case, with or without "X_".
EMBEDDINGS = ("umap", "tsne", "draw_graph_fa", "draw_graph_fr", "spring", "phate", "tree")
LATENTS = ("pca_harmony", "harmony", "scvi", "pca", "lda", "diffmap")
CLUSTER_KEYS = ("cell_type", "celltype", "clusters", "leiden", "louvain", "seurat_clusters")
VELOCITY_TIME = "velovae_time"
FEWEST_CELLS = 10
LATENT_COLUMNS = 50


class Unowned:
    """A reference to an AnnData that survives ``deepcopy`` uncopied, as env specs need."""

    def __init__(self, adata: AnnData) -> None:
        self.adata = adata

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def as_names(names: Names | None) -> list[str]:
    """Turn one name or several into a list of distinct strings."""
    if names is None:
        return []
    several = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return list(dict.fromkeys(_label_text(name) for name in several))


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
        return read(data)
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
        seed: int = 0,
    ) -> None:
        adata = open_data(data)
        self.adata = adata.to_memory() if adata.isbacked else adata
        if adata.n_obs < FEWEST_CELLS:
            raise InputError(f"The data has {adata.n_obs} cells; {FEWEST_CELLS} are needed.")
        self.seed = seed
        self.expression = Expression(self.adata)
        self.computed: dict[str, Any] = {}
        if cluster_key is not None and cluster_key not in adata.obs:
            raise unknown("cluster key", cluster_key, adata.obs.columns)
        self.keys = {
            "cluster_key": cluster_key or next((k for k in CLUSTER_KEYS if k in adata.obs), None),
            "embedding": self._obsm_key("embedding", embedding, EMBEDDINGS),
            "latent": self._obsm_key("latent space", latent, LATENTS),
        }

    @cached_property
    def embedding(self) -> np.ndarray:
        """Two coordinates for each cell. A cell with no place has NaN."""
        key = self.keys["embedding"] or self._only_flat_obsm_key()
        if key is None:
            if self.keys["latent"] is None and not self.expression.matrices:
                raise InputError(
                    "The data has no genes to compute an embedding from; name one with "
                    f"embedding= (--embedding). Available: {listing(self.adata.obsm)}."
                )
            key = "X_umap"
            self.computed[key] = self._neighbourhood.umap()
        self.keys["embedding"] = key
        values = np.asarray(self.computed.get(key, self._obsm(key)), dtype=np.float64)
        finite = values[np.isfinite(values).all(axis=1)]
        if len(finite) < FEWEST_CELLS:
            raise InputError(f"obsm[{key!r}] places only {len(finite)} cells; the rest are NaN.")
        columns = np.flatnonzero(np.ptp(finite, axis=0) > 0)
        if _plain(key) == "diffmap" and "diffmap_evals" in self.adata.uns:
            columns = columns[columns > 0]  # scanpy's first component is the stationary state
        if len(columns) < 2:
            raise InputError(f"obsm[{key!r}] needs two columns that vary, to be an embedding.")
        if values.shape[1] > 2:
            notice(f"Using columns {columns[0]} and {columns[1]} of {key!r} as the embedding.")
        xy = values[:, columns[:2]]
        xy[~np.isfinite(xy).all(axis=1)] = np.nan
        return xy

    @cached_property
    def latent(self) -> np.ndarray:
        """Each cell's state. With no latent space and no genes, the embedding stands in."""
        key = self.keys["latent"]
        if key is not None:
            return self._obsm(key)[:, :LATENT_COLUMNS].astype(np.float32)
        if not self.expression.matrices:
            embedding = self.embedding
            self.keys["latent"] = self.keys["embedding"]
            return embedding
        from cellgym.data.compute import principal_components

        self.keys["latent"] = "X_pca"
        self.computed["X_pca"] = principal_components(self.expression.best(), self.seed)
        return self.computed["X_pca"]

    @cached_property
    def clusters(self) -> pd.Categorical:
        """Each cell's label as text, with no unused categories. Unlabelled cells have NaN."""
        key = self.keys["cluster_key"]
        if key is None:
            self.keys["cluster_key"] = "leiden"
            self.computed["leiden"] = self._neighbourhood.leiden()
            return self.computed["leiden"]
        labels = pd.Categorical(self.adata.obs[key]).remove_unused_categories()
        codes, names = pd.factorize(pd.Index([_label_text(name) for name in labels.categories]))
        return pd.Categorical.from_codes(np.append(codes, -1)[labels.codes], names)

    def in_clusters(self, labels: list[str]) -> np.ndarray:
        """Say which cells carry any of these labels."""
        for label in labels:
            if label not in self.clusters.categories:
                raise unknown(f"{self.keys['cluster_key']!r} label", label, self.labels)
        return self.clusters.isin(labels)

    def check_names(self, labels: list[str], genes: list[str]) -> None:
        """Refuse a wrong label or gene now, before minutes are spent on an embedding."""
        if labels:
            self.in_clusters(labels)
        for gene in genes:
            self.expression.locate(gene)

    @property
    def labels(self) -> list[str]:
        return list(self.clusters.categories)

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

    def earliest(self, time_key: str) -> str:
        """Name the cluster that comes first or, with no clusters, a typical early cell."""
        time = pd.Series(self.numbers(time_key)).replace([np.inf, -np.inf], np.nan)
        if time.isna().all():
            raise InputError(f"obs[{time_key!r}] is missing for every cell.")
        if self.keys["cluster_key"] is not None:
            return str(time.groupby(self.clusters, observed=True).median().idxmin())
        early = time[np.isfinite(self.embedding[:, 0])].nsmallest(max(3, len(time) // 100)).index
        points = self.embedding[early]
        central = np.abs(points - np.median(points, axis=0)).sum(axis=1).argmin()
        return str(self.adata.obs_names[early[central]])

    def row_of(self, cell: str) -> int:
        return find_cell(self.adata.obs_names, cell)

    def numbers(self, key: str) -> np.ndarray:
        """Return a numeric obs column."""
        if key not in self.adata.obs:
            raise unknown("obs column", key, self.adata.obs.select_dtypes("number").columns)
        try:
            return self.adata.obs[key].astype("float64").to_numpy()
        except (TypeError, ValueError):
            values = listing(self.adata.obs[key].unique()[:5])
            raise InputError(f"obs[{key!r}] must hold numbers, but holds {values}.") from None

    @cached_property
    def _neighbourhood(self) -> "Neighbourhood":
        from cellgym.data.compute import Neighbourhood

        if not np.isfinite(self.latent).all():
            raise InputError(f"obsm[{self.keys['latent']!r}] has NaN; name another latent space.")
        return Neighbourhood(self.latent, self.seed)

    def _obsm(self, key: str) -> np.ndarray:
        values = self.adata.obsm.get(key, np.empty(0))
        try:
            array = np.asarray(dense(values), float)
        except (TypeError, ValueError):
            raise InputError(f"obsm[{key!r}] must hold numbers only.") from None
        return array[:, None] if array.ndim == 1 else array

    def _obsm_key(self, what: str, wanted: str | None, usual: tuple[str, ...]) -> str | None:
        if wanted in self.adata.obsm:
            return wanted
        present = {_plain(key): key for key in sorted(self.adata.obsm)}
        if wanted is None:
            return next((present[name] for name in usual if name in present), None)
        if _plain(wanted) not in present:
            raise unknown(what, wanted, self.adata.obsm)
        return present[_plain(wanted)]

    def _only_flat_obsm_key(self) -> str | None:
        """Find an embedding under an unusual name. Tissue coordinates are not one."""
        flat = [
            key
            for key, values in self.adata.obsm.items()
            if values.shape[1:] in ((2,), (3,))
            and not _plain(key).startswith(("spatial", "velocity", "cellgym", "velovae"))
        ]
        if len(flat) > 1:
            raise InputError(f"Choose the embedding (--embedding) among {listing(flat)}.")
        if flat:
            notice(f"Using {flat[0]!r} as the embedding.")
        return flat[0] if flat else None


def find_cell(names: pd.Index, cell: str) -> int:
    """Return the row of the one cell with this name."""
    rows = names.get_indexer_for([cell])
    if rows[0] < 0:
        raise InputError(f"Unknown cell {cell!r}. Cell names look like {listing(names[:3])}.")
    if len(rows) > 1:
        raise InputError(f"{len(rows)} cells are named {cell!r}; call obs_names_make_unique().")
    return int(rows[0])


def _plain(key: str) -> str:
    return key.lower().removeprefix("x_")


def _label_text(label: object) -> str:
    # A column of whole numbers turns to floats as soon as one label is missing.
    whole = isinstance(label, float | np.floating) and label.is_integer()
    return str(int(label)) if whole else str(label)  # type: ignore[call-overload]
