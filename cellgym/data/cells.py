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
from cellgym.data.sampling import shuffled
from cellgym.messages import InputError, listing, notice, require_range, unknown

if TYPE_CHECKING:
    from cellgym.data.layout import Neighbourhood

Names: TypeAlias = str | int | Iterable[str | int]
Data: TypeAlias = "str | os.PathLike[str] | AnnData | Unowned"

# In order of preference. An obsm key matches in any case, with or without "X_".
EMBEDDINGS = ("umap", "tsne", "draw_graph_fa", "draw_graph_fr", "spring", "phate", "tree")
LATENTS = ("pca_harmony", "harmony", "scvi", "pca", "lda", "diffmap")
CLUSTER_KEYS = ("cell_type", "celltype", "clusters", "leiden", "louvain", "seurat_clusters")
SPACES = {"pca": 30, "lda": 10, "ica": 10, "fa": 10, "nmf": 10, "diffmap": 10}  # and components
K_MEANS = 8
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
        batch_key: str | None = None,
        seed: int = 0,
    ) -> None:
        adata = open_data(data)
        self.adata = adata.to_memory() if adata.isbacked else adata
        if adata.n_obs < FEWEST_CELLS:
            raise InputError(f"The data has {adata.n_obs} cells; {FEWEST_CELLS} are needed.")
        self.seed = seed
        self.expression = Expression(self.adata)
        self.computed: dict[str, Any] = {}
        given = cluster_key is None or cluster_key in adata.obs
        if not (given or _method_and_count(str(cluster_key))[0] == "kmeans"):
            raise unknown("cluster key", cluster_key, adata.obs.columns)
        if latent is not None and _method_and_count(latent)[0] not in SPACES:
            latent = self._obsm_key("latent space", latent)
        # A picture or space that is in the file already would bring its batches with it.
        corrected = batch_key is not None
        self.keys = {
            "cluster_key": cluster_key or next((k for k in CLUSTER_KEYS if k in adata.obs), None),
            "embedding": self._obsm_key("embedding", embedding)
            if embedding
            else self._usual_key(() if corrected else EMBEDDINGS),
            "latent": latent
            or self._usual_key(("pca", "lda", "diffmap") if corrected else LATENTS),
        }
        self._batches = None if batch_key is None else self._batches_in(batch_key)

    @cached_property
    def embedding(self) -> np.ndarray:
        """Two coordinates for each cell. A cell with no place has NaN."""
        key = self.keys["embedding"] or (self._batches is None and self._only_flat_obsm_key())
        if not key:
            if not self.has_latent:
                raise InputError(
                    "The data has no genes to compute an embedding from; name one with "
                    f"embedding= (--embedding). Available: {listing(self.adata.obsm)}."
                )
            key = "X_umap" if self._batches is None else "X_umap_harmony"
            self.computed[key] = self._neighbourhood.umap()
        self.keys["embedding"] = key
        values = self._obsm(key)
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
        if not self.has_latent:
            embedding = self.embedding
            self.keys["latent"] = self.keys["embedding"]
            return embedding
        key = self.space(self.keys["latent"] or "pca")
        values = self._obsm(key)[:, :LATENT_COLUMNS].astype(np.float32)
        if self._batches is not None:
            from cellgym.data.spaces import harmony

            values = harmony(self._complete(values, key), self._batches, self.order, self.seed)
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
        method, count = _method_and_count(name)
        if name in self.computed or name in self.adata.obsm or method not in SPACES:
            return name if name in self.computed else self._obsm_key("latent space", name)
        key, present = f"X_{method}", self._plain_keys.get(method)
        if key in self.computed and count in (None, self.computed[key].shape[1]):
            return key
        if count is None and present:
            return present
        count = count or SPACES[method]
        if method == "diffmap":
            self.computed[key] = self._graph_of(self._obsm(self.space("pca"))).diffusion_map(count)
        else:
            from cellgym.data.spaces import latent_space

            matrix = self.expression.best()
            self.computed[key] = latent_space(
                matrix, method, count, self.order, self.seed, **settings
            )
        return key

    @cached_property
    def order(self) -> np.ndarray:
        """All rows, in a random order that is the same however the file orders them."""
        return shuffled(self.adata.obs_names)

    @cached_property
    def clusters(self) -> pd.Categorical:
        """Each cell's label as text, with no unused categories. Unlabelled cells have NaN."""
        key = self.keys["cluster_key"] or "leiden"
        if key in self.adata.obs:
            return self.labels_of(key)
        method, count = _method_and_count(key)
        if method == "leiden":
            self.computed[method] = self._neighbourhood.leiden()
        else:
            from cellgym.data.layout import k_means_clusters

            latent = self._complete(self.latent, str(self.keys["latent"]))
            count = min(count or K_MEANS, self.adata.n_obs)
            self.computed[method] = k_means_clusters(latent, self.order, count, self.seed)
        self.keys["cluster_key"] = method
        return self.computed[method]

    def labels_of(self, key: str) -> pd.Categorical:
        """Read any obs column as labels."""
        if key not in self.adata.obs:
            raise unknown("obs column", key, self.adata.obs.columns)
        labels = pd.Categorical(self.adata.obs[key]).remove_unused_categories()
        codes, names = pd.factorize(pd.Index([_label_text(name) for name in labels.categories]))
        return pd.Categorical.from_codes(np.append(codes, -1)[labels.codes], names)

    def scores(self, names: list[str]) -> pd.DataFrame:
        """Return numeric obs columns, and the numbered components of latent spaces."""
        columns = {}
        for name in names:
            key = self.score_key(name)
            if key in self.adata.obs or not self._is_space(name):
                columns[key] = self.numbers(key)
            else:
                columns |= {f"{_plain(key)}_{i + 1}": v for i, v in enumerate(self._obsm(key).T)}
        return pd.DataFrame(columns, index=range(self.adata.n_obs))

    def score_key(self, name: str) -> str:
        return name if name in self.adata.obs or not self._is_space(name) else self.space(name)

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
        return self._graph_of(self.latent)

    def _graph_of(self, latent: np.ndarray) -> "Neighbourhood":
        from cellgym.data.layout import Neighbourhood

        return Neighbourhood(
            self._complete(latent, str(self.keys["latent"])), self.order, self.seed
        )

    @staticmethod
    def _complete(latent: np.ndarray, key: str) -> np.ndarray:
        if not np.isfinite(latent).all():
            raise InputError(f"obsm[{key!r}] has NaN; name another latent space.")
        return latent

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

    def _obsm(self, key: str) -> np.ndarray:
        values = self.computed[key] if key in self.computed else self.adata.obsm[key]
        try:
            array = np.asarray(dense(values), float)
        except (TypeError, ValueError):
            raise InputError(f"obsm[{key!r}] must hold numbers only.") from None
        return array[:, None] if array.ndim == 1 else array

    @property
    def _plain_keys(self) -> dict[str, str]:
        return {_plain(key): key for key in sorted(self.adata.obsm)}

    def _usual_key(self, usual: tuple[str, ...]) -> str | None:
        return next((self._plain_keys[name] for name in usual if name in self._plain_keys), None)

    def _obsm_key(self, what: str, wanted: str) -> str:
        if wanted not in self.adata.obsm and _plain(wanted) not in self._plain_keys:
            computable = SPACES if what == "latent space" else []
            raise unknown(what, wanted, [*self.adata.obsm, *computable])
        return wanted if wanted in self.adata.obsm else self._plain_keys[_plain(wanted)]

    def _is_space(self, name: str) -> bool:
        return _plain(name) in self._plain_keys or _method_and_count(name)[0] in SPACES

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


def _method_and_count(name: str) -> tuple[str, int | None]:
    """Read "lda" or "lda:5"."""
    method, colon, count = (part.strip() for part in _plain(name).partition(":"))
    if not colon or method not in (*SPACES, "kmeans"):
        return _plain(name), None
    number = int(count) if count.isdecimal() else count
    require_range(f"The number in {name!r}", number, 2, LATENT_COLUMNS, whole=True)
    return method, int(count)


def _plain(key: str) -> str:
    return key.lower().removeprefix("x_")


def _label_text(label: object) -> str:
    # A column of whole numbers turns to floats as soon as one label is missing.
    whole = isinstance(label, float | np.floating) and label.is_integer()
    return str(int(label)) if whole else str(label)  # type: ignore[call-overload]
