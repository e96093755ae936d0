"""What a data set holds, what would go wrong with it, and which options it needs."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.data.cells import Cells
from cellgym.data.expression import matrices_of
from cellgym.data.keys import flat_keys, splicing_layers
from cellgym.landscape.grid import build_grid
from cellgym.landscape.roots import choose_root
from cellgym.landscape.walks import patches
from cellgym.messages import InputError, listing, silenced

JUDGED_CELLS = 30_000
MOST_LABELS = 200
CLUSTERING = r"clust|type|leiden|louvain|snn_res|annot|label"
EARLY = r"root|stem|hsc|multipot|progenitor|precursor|blast"


@dataclass
class Findings:
    found: dict[str, list[str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    options: dict[str, str] | None = None  # of ``cellgym run``; None if it cannot run
    has_splicing: bool = False


def inspect(adata: AnnData) -> Findings:
    """Look at the annotations and at a few cells of each matrix. Nothing is computed or changed."""
    findings = Findings()
    findings.has_splicing = splicing_layers(adata) is not None
    matrices = matrices_of(adata).values()
    labels = _label_columns(adata)
    findings.found = {
        "Matrices": [
            f"{m.name}: {m.scale.kind or 'counts or log, unclear'}, {m.values.shape[1]:,} genes"
            for m in matrices
        ],
        "Embeddings and latent spaces": [
            f"{k!r}: {np.prod(v.shape[1:], dtype=int)} columns" for k, v in adata.obsm.items()
        ],
        "Label columns": [
            f"{key!r}: {len(own)} labels: {listing(own, 8)}" for key, own in labels.items()
        ],
    }
    if not findings.has_splicing:
        findings.problems.append(
            "Velocity needs spliced and unspliced layers; join a loom with --loom."
        )
    for what, names in (("cell", adata.obs_names), ("gene", adata.var_names)):
        if len(twice := names[names.duplicated()].unique()):
            findings.problems.append(
                f"{len(twice):,} {what} names repeat, and cannot be asked for: {listing(twice, 3)}."
            )
    try:
        with silenced():
            findings.options = _options(adata, labels, findings)
    except InputError as error:
        findings.problems.append(str(error))
    return findings


def _label_columns(adata: AnnData) -> dict[str, list[str]]:
    found = {}
    for key, column in adata.obs.items():
        some = column[:JUDGED_CELLS].dropna()
        if pd.api.types.is_float_dtype(column) and (some % 1).any():
            continue
        if some.nunique() <= MOST_LABELS and 2 <= column.nunique() <= min(
            MOST_LABELS, len(column) / 2
        ):
            found[key] = [str(label) for label in column.value_counts().loc[lambda n: n > 0].index]
    return found


def _options(adata: AnnData, labels: dict[str, list[str]], findings: Findings) -> dict[str, str]:
    options, problems = {}, findings.problems
    cells = Cells(adata)
    text = [key for key in labels if not pd.api.types.is_numeric_dtype(adata.obs[key])]
    text = [key for key in labels if re.search(CLUSTERING, str(key), re.I)] or text
    if key := cells.keys["cluster_key"] or max(text, key=lambda k: len(labels[k]), default=None):
        options["clusters"] = key
    else:
        problems.append(
            "There are no labels, so Leiden clusters will be computed; --table joins yours."
        )

    if picture := cells.keys["embedding"] or next(iter(flat_keys(adata)), None):
        options["embedding"] = picture
    cells = Cells(adata, cluster_key=key, embedding=picture)
    if picture:
        _check_picture(cells, findings)
    elif cells.has_latent:
        problems.append("There is no embedding, so a UMAP will be computed.")
    else:
        raise InputError("There is no embedding, and no genes to compute one from.")

    if cells.expression.matrices:
        try:
            if cells.expression.best().kind == "scaled":
                problems.append(
                    "Expression is scaled, so markers and LDA need a layer of counts (--layer)."
                )
        except InputError as error:
            problems.append(f"{error} The command below guesses.")
            options["kind"] = "log"
    return options | {"root": _root(cells, problems)}


def _check_picture(cells: Cells, findings: Findings) -> None:
    key, points = cells.keys["embedding"], cells.embedding
    if lost := np.isnan(points[:, 0]).sum():
        findings.problems.append(f"{lost:,} cells have no place in {key!r}, and will get NaN.")
    rows = cells.order[:JUDGED_CELLS]
    grid = build_grid(points[rows], 50)
    piece = patches(grid.neighbour, ~grid.boundary)[grid.home[~grid.stray]]
    names = (
        cells.clusters[rows[~grid.stray]]
        if cells.keys["cluster_key"]
        else np.full(len(piece), None)
    )
    groups = sorted((own for _, own in pd.Series(names).groupby(piece)), key=len, reverse=True)
    findings.found[f"Islands in {key!r}, which will be bridged"] = [
        f"{len(own) / len(rows):.1%} of the cells"
        + "".join(f", mostly {name!r}" for name in own.mode()[:1])
        for own in groups[1:]
    ]


def _root(cells: Cells, problems: list[str]) -> str:
    if cells.keys["cluster_key"] or cells.keys["embedding"]:
        try:
            return choose_root(cells).names[0]
        except InputError:
            pass
    problems.append(
        "Nothing says where development begins. The root below is a guess: put in your own."
    )
    if not cells.keys["cluster_key"]:
        return "0"  # the largest Leiden cluster
    named = (
        label for word in EARLY.split("|") for label in cells.labels if re.search(word, label, re.I)
    )
    return next(named, str(pd.Series(cells.clusters).mode()[0]))
