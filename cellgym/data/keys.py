"""The keys under which files usually hold things."""

from collections.abc import Iterable

from anndata import AnnData

from cellgym.messages import InputError, listing, notice, require_range, unknown

# In order of preference. An obsm key matches in any case, with or without "X_".
EMBEDDINGS = ("umap", "tsne", "draw_graph_fa", "draw_graph_fr", "spring", "phate", "tree")
UNCORRECTED_LATENTS = ("pca", "lda", "diffmap")
LATENTS = ("pca_harmony", "harmony", "scvi", *UNCORRECTED_LATENTS)
CLUSTER_KEYS = ["cell_type", "celltype", "clusters", "leiden", "louvain", "seurat_clusters"]
CLUSTER_KEYS += ["cluster", "clustername", "graph-based"]
SPACES = {"pca": 30, "lda": 10, "ica": 10, "fa": 10, "nmf": 10, "diffmap": 10}  # and components
MOST_COMPONENTS = 50
SPLICING_LAYERS = [("unspliced", "spliced"), ("nascent", "mature")]
VELOCITY_TIME = "velovae_time"


def plain(key: str) -> str:
    return key.lower().removeprefix("x_")


def usual_key(keys: Iterable[str], usual: Iterable[str]) -> str | None:
    """Return the key that spells the first of the ``usual`` names, if any does."""
    present = {plain(str(key)): key for key in sorted(keys, key=str)}
    return next((present[name] for name in usual if name in present), None)


def obsm_key(adata: AnnData, what: str, wanted: str, computable: Iterable[str] = ()) -> str:
    found = wanted if wanted in adata.obsm else usual_key(adata.obsm, [plain(wanted)])
    if found is None:
        raise unknown(what, wanted, [*adata.obsm, *computable])
    return found


def splicing_layers(adata: AnnData) -> tuple[str, str] | None:
    """Return the names of the unspliced and the spliced layer, if there are both."""
    return next((pair for pair in SPLICING_LAYERS if {*pair} <= {*adata.layers}), None)


def flat_keys(adata: AnnData) -> list[str]:
    """List what could be an embedding under an unusual name. Tissue coordinates are not one."""
    others = ("spatial", "velocity", "cellgym", "velovae")
    flat = (key for key, values in adata.obsm.items() if values.shape[1:] in ((2,), (3,)))
    return [key for key in flat if not plain(key).startswith(others)]


def only_flat_key(adata: AnnData, excluded: list[str]) -> str | None:
    flat = [key for key in flat_keys(adata) if key not in excluded]
    if len(flat) > 1:
        raise InputError(f"Choose the embedding (--embedding) among {listing(flat)}.")
    if flat:
        notice(f"Using {flat[0]!r} as the embedding.")
    return flat[0] if flat else None


def method_and_count(name: str) -> tuple[str, int | None]:
    """Read "lda" or "lda:5"."""
    method, colon, count = (part.strip() for part in plain(name).partition(":"))
    if not colon or method not in (*SPACES, "kmeans"):
        return plain(name), None
    number = int(count) if count.isdecimal() else count
    require_range(f"The number in {name!r}", number, 2, MOST_COMPONENTS, whole=True)
    return method, int(count)


def key_and_columns(adata: AnnData, embedding: str) -> tuple[str, list[int]]:
    """Read "X_umap" or "X_pca:0,2"."""
    key, colon, text = embedding.rpartition(":")
    if embedding in adata.obsm or not colon:
        return obsm_key(adata, "embedding", embedding), []
    key, numbers = obsm_key(adata, "embedding", key), [part.strip() for part in text.split(",")]
    width = adata.obsm[key].shape[-1]
    if len(set(numbers)) != 2 or not all(n.isdecimal() and int(n) < width for n in numbers):
        raise InputError(f"{embedding!r} must end in two different columns from 0 to {width - 1}.")
    return key, [int(number) for number in numbers[:2]]
