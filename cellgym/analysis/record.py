"""``uns["cellgym"]``: the settings of a result, and the tables that analyses add to it."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.data.cells import Cells
from cellgym.data.digests import digest_of_rows
from cellgym.data.fields import put_fields
from cellgym.env.rewards import MODES
from cellgym.messages import InputError, silenced

FORMAT_VERSION = 2
DRIVERS_FOLLOWED = 5  # of each lineage, in trends and along trajectories
OTHER = "other fates"
TABLES = ["decision_points", "commitment", "drivers", "markers", "agreement", "trends"]
TABLES += ["weighted_pseudotime", "trajectories", "conditions", "condition_trends", "stability"]
TABLES += ["distortion", "metrics"]
READING_KEYS = ("cluster_key", "embedding", "latent", "layer", "kind")
ADDED_IN_2 = {
    "scores": np.array([], dtype=str),
    "batch_key": "",
    "root_evidence": "",
    "digest": "",
    "layer": "",
    "kind": "",
}


def record_of(adata: AnnData) -> dict[str, Any]:
    """Return the record of ``fate``'s results, with what an older format lacks filled in."""
    if "cellgym" not in adata.uns:
        raise InputError("The data has no results; run cellgym.fate on it first.")
    record = adata.uns["cellgym"]
    version = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(version, int | np.integer) and version > FORMAT_VERSION:
        raise InputError(f"These results have format {version}; upgrade cellgym to use them.")
    fields = [("obs", "cellgym_pseudotime"), ("obsm", "cellgym_decision")]
    fields += [("obsm", "cellgym_contribution")] + [("obsm", "cellgym_fate")] * (version != 1)
    whole = all(key in getattr(adata, slot) for slot, key in fields)
    if version not in (1, 2) or not whole or not {"targets", "lineages", "root"} <= set(record):
        raise InputError("The results in uns['cellgym'] are damaged; run cellgym.fate again.")
    return ADDED_IN_2 | record


def cells_of(adata: AnnData) -> Cells:
    """Read the data as ``fate`` did."""
    record = record_of(adata)
    keys: dict[str, Any] = {k: record[k] or None for k in READING_KEYS}
    if "embedding_columns" in record:
        keys["embedding"] += ":{},{}".format(*record["embedding_columns"])
    return Cells(adata, **keys)


def lineages_of(record: dict[str, Any]) -> dict[str, list[str]]:
    lineages: dict[str, list[str]] = {}
    for name, cluster in record["lineages"].to_numpy():
        lineages.setdefault(str(name), []).append(str(cluster))
    return lineages


def digest(cells: Cells, time_key: str | None, scores: pd.DataFrame) -> str:
    """Sum up the cells' places, labels, given times and scores, in any order."""
    table = pd.DataFrame(cells.embedding.astype(np.float32))
    table["label"] = cells.clusters if cells.keys["cluster_key"] else ""
    table["time"] = cells.numbers(time_key) if time_key else 0.0
    table = table.join(scores.astype(np.float32).add_prefix("score "))
    return digest_of_rows(table, named=False)


def storable(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table in the form that anndata can write, even if it is empty."""
    text = table.select_dtypes(exclude=["number", "bool"])
    table = table.assign(
        **{key: pd.Categorical(table[key].astype(str).astype(object)) for key in text}
    )
    return table.set_axis(pd.Index(np.arange(len(table)).astype(str), dtype=object))


def store(adata: AnnData, name: str, table: pd.DataFrame, **settings: Any) -> pd.DataFrame:
    """Keep an analysis's table and settings with the results, and return the table."""
    record = adata.uns["cellgym"] | {name: storable(table)}
    if settings:
        own = {key: "" if value is None else value for key, value in settings.items()}
        record["analyses"] = record.get("analyses", {}) | {name: own}
    with silenced():  # a new record, as a view shares its parent's
        put_fields(adata, uns={"cellgym": record})
    return table.reset_index(drop=True)


def table_of(adata: AnnData, name: str) -> pd.DataFrame:
    """Return the table that an analysis stored."""
    record = record_of(adata)
    if name not in record:
        maker = {"commitment": "decision_points", "condition_trends": "conditions"}.get(name, name)
        raise InputError(f"The results have no {name!r}; run cellgym.tl.{maker} first.")
    text = record[name].select_dtypes("category")
    return record[name].astype(dict.fromkeys(text, object)).reset_index(drop=True)


def cell_table(adata: AnnData) -> pd.DataFrame:
    """Return ``fate``'s results with one row for each cell."""
    record = record_of(adata)
    columns = {"cell": adata.obs_names.to_numpy()}
    if record["cluster_key"]:
        columns["cluster"] = adata.obs[record["cluster_key"]].to_numpy()
    columns["pseudotime"] = adata.obs["cellgym_pseudotime"].to_numpy()
    for (i, target), mode in product(enumerate(record["targets"]), MODES):
        columns[f"{mode}_{target}"] = adata.obsm[f"cellgym_{mode}"][:, i]
    if lineages := lineages_of(record):
        names = [*(f"fate_{name}" for name in lineages), "other_fate"]
        columns |= dict(zip(names, adata.obsm["cellgym_fate"].T, strict=True))
        columns["entropy"] = adata.obs["cellgym_entropy"].to_numpy()
    if "cellgym_distortion" in adata.obs:
        columns["distortion"] = adata.obs["cellgym_distortion"].to_numpy()
    return pd.DataFrame(columns)
