"""How much each result changes with the cells, the grid and the embedding."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.analysis.decisions import find_decision_points
from cellgym.analysis.drivers import rank_genes
from cellgym.analysis.record import store
from cellgym.analysis.statistics import correlations
from cellgym.analysis.study import Results, Study
from cellgym.data.cells import Cells
from cellgym.data.flow import embedded_velocity
from cellgym.data.keys import Names, as_names
from cellgym.data.sampling import shuffled
from cellgym.env.rewards import MODES
from cellgym.landscape.landscape import GRID_SIZES, Landscape, require_grid
from cellgym.messages import InputError, notice, require_range, require_seed, silenced

KEPT = 0.8  # of the cells, in each resample
MOST_GENES = 20
TOP = 20  # drivers


def stability(
    adata: Results,
    *,
    resamples: int = 5,
    grids: Iterable[int] | None = None,
    embeddings: Names | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Repeat the analysis on 80% of the cells, on other grids, and on other embeddings.

    ``value`` compares each repeat with the original: Pearson's r for pseudotime, intensities and
    fate probabilities, the shift in pseudotime for a decision point, and the share of the top 20
    that is kept for drivers. Maps are the exact ones, of the lineages, scores and first 20 genes.

    Args:
        grids: by default, 0.7 and 1.4 times the size that was used.
        embeddings: obsm keys.

    Writes and returns ``uns["cellgym"]["stability"]``.
    """
    require_range("resamples", resamples, 0, 1000, whole=True)
    require_seed(seed)
    study = Study.of(adata)
    size, pictures = study.landscape.settings["grid"], as_names(embeddings)
    usual = np.clip([round(0.7 * size), round(1.4 * size)], *GRID_SIZES).tolist()
    sizes = [other for other in usual if other != size] if grids is None else list(grids)
    for other in sizes:
        require_grid(other)
    repeat = _Repeats(study)
    changes: list[tuple[str, Any, dict[str, Any]]]
    changes = [("cells", i + 1, {"kept": repeat.resample(seed + i + 1)}) for i in range(resamples)]
    changes += [("grid", other, {"grid": other}) for other in sizes]
    changes += [
        ("embedding", k, {"cells": Cells(study.cells.adata, embedding=k)}) for k in pictures
    ]

    original, found = _results(study, study, np.arange(len(study.rows)), repeat.targets), []
    for change, setting, options in changes:
        try:
            with silenced(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results = repeat(**options)
        except InputError as error:
            notice(f"The repeat with {change} {setting} gave no result: {error}")
            results = {}
        found += [
            (*key, change, str(setting), _likeness(key[0], first, results.get(key)))
            for key, first in original.items()
        ]
    table = pd.DataFrame(found, columns=["result", "target", "change", "setting", "value"])
    settings = {"resamples": resamples, "grids": np.array(sizes, dtype=int), "seed": seed}
    return store(
        study.adata, "stability", table, **settings, embeddings=np.array(pictures, dtype=str)
    )


class _Repeats:
    """Small copies of a study, made of its sampled rows."""

    def __init__(self, study: Study) -> None:
        self.study, cells, rows = study, study.cells, study.rows
        genes, time_key = study.genes[:MOST_GENES], study.landscape.settings["time_key"]
        self.targets = [*study.lineages, *genes, *study.scores]
        levels = np.hstack([study.expression(genes), study.scores.to_numpy()[rows]])
        self.levels = pd.DataFrame(levels, columns=[*genes, *study.scores])
        self.obs = pd.DataFrame(index=cells.adata.obs_names[rows].astype(str))
        self.labelled = cells.keys["cluster_key"] is not None
        if self.labelled:
            self.obs["clusters"] = cells.clusters[rows]
        if time_key:
            self.obs["time"] = study.time[rows]
        # A root that is one cell may be absent from a sample, so the nearest cell stands in.
        self.root = study.landscape.settings["root"]
        self.root_cells = {
            name: cells.embedding[cells.row_of(name)]
            for name in self.root
            if not (self.labelled and name in cells.labels)
        }

    def resample(self, seed: int) -> np.ndarray:
        return np.sort(shuffled(self.obs.index, seed)[: round(KEPT * len(self.obs))])

    def __call__(
        self, kept: np.ndarray | None = None, grid: int | None = None, cells: Cells | None = None
    ) -> dict[tuple[str, str], Any]:
        study, cells = self.study, cells or self.study.cells
        kept = np.arange(len(self.obs)) if kept is None else kept
        rows = study.rows[kept]
        obsm = {"X_umap": cells.embedding[rows]}
        if study.cells.has_latent:
            obsm["X_pca"] = study.cells.latent[rows]
        if study.rewards["velocity_weight"]:
            obsm["velocity_umap"] = embedded_velocity(cells, rows)[rows]
        small = AnnData(obs=self.obs.iloc[kept].copy(), obsm=obsm)
        small.obs_names_make_unique()
        root = [name for name in self.root if name not in self.root_cells]
        for point in self.root_cells.values():
            root.append(
                small.obs_names[np.abs(study.cells.embedding[rows] - point).sum(axis=1).argmin()]
            )
        grid, time_key = (
            grid or study.landscape.settings["grid"],
            "time" if "time" in small.obs else None,
        )
        landscape = Landscape(Cells(small), root, grid=grid, time_key=time_key)
        copy = Study(landscape, study.lineages, [], self.levels.iloc[kept], study.rewards)
        return _results(copy, study, kept, self.targets)


def _results(
    study: Study, source: Study, kept: np.ndarray, targets: list[str]
) -> dict[tuple[str, str], Any]:
    """Gather a study's results. Its cells are the source's, or those ``kept`` of its rows."""
    rows = study.rows if study is source else np.arange(len(kept))

    def aligned(values: np.ndarray) -> np.ndarray:
        result = np.full(len(source.rows), np.nan)
        result[kept] = values
        return result

    found: dict[tuple[str, str], Any] = {("pseudotime", ""): aligned(study.time[rows])}
    goals = [study.goals[study.column(name)] for name in targets]
    values = {mode: study.values(goals, mode) for mode in MODES}
    for mode in MODES:
        maps = study.intensities(values[mode], rows)
        found |= {(mode, name): aligned(own) for name, own in zip(targets, maps.T, strict=True)}
    if not study.lineages:
        return found
    points = find_decision_points(study)
    for name, time in zip(points["lineage"], points["pseudotime"], strict=True):
        found["fate", name] = aligned(study.fate[rows, study.column(name)])
        found["decision point", name] = time
    if source.cells.expression.matrices:
        logged = source.logged if study is source else source.logged[kept[study.rows]]
        decision = study.intensities(values["decision"], study.rows)
        ranked = rank_genes(study, logged, decision, points, source.cells.expression.best())
        for name, genes in ranked.groupby("lineage", sort=False):
            if len(genes) >= 2 * TOP:  # or most of them could not fail to be kept
                found["drivers", name] = set(genes["column"][:TOP])
    return found


def _likeness(result: str, first: Any, second: Any) -> float:
    if second is None:
        return np.nan
    if result == "drivers":
        return len(first & second) / TOP
    if result == "decision point":
        return abs(first - second)
    both = np.isfinite(first + second)
    return correlations(first[both, None], second[both, None]).item()
