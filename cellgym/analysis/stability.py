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
from cellgym.data.names import Names, as_names
from cellgym.data.sampling import shuffled
from cellgym.env.rewards import MODES
from cellgym.landscape.landscape import GRID_SIZES, Landscape, require_grid
from cellgym.messages import InputError, notice, require_range, require_seed, silenced

KEPT = 0.8  # of the cells, in each resample
MOST_GENES = 20
TOP = 20  # drivers

_Found = dict[tuple[str, str], Any]  # by kind of result, and target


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

    original, found = repeat.original(), []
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
        labelled = cells.keys["cluster_key"] is not None
        if labelled:
            self.obs["clusters"] = cells.clusters[rows]
        self.time_key = time_key and "time"
        if time_key:
            self.obs["time"] = study.time[rows]
        # A root that is one cell may be absent from a sample, so the nearest cell stands in.
        root = study.landscape.settings["root"]
        self.root_labels = [name for name in root if labelled and name in cells.labels]
        self.root_cells = [cells.row_of(name) for name in root if name not in self.root_labels]

    def resample(self, seed: int) -> np.ndarray:
        return np.sort(shuffled(self.obs.index, seed)[: round(KEPT * len(self.obs))])

    def original(self) -> _Found:
        return self._results(self.study, self.study.rows, np.arange(len(self.obs)))

    def __call__(
        self, kept: np.ndarray | None = None, grid: int | None = None, cells: Cells | None = None
    ) -> _Found:
        study, cells = self.study, cells or self.study.cells
        kept = np.arange(len(self.obs)) if kept is None else kept
        rows, place = study.rows[kept], study.cells.embedding
        obsm = {"X_umap": cells.embedding[rows]}
        if study.cells.has_latent:
            obsm["X_pca"] = study.cells.latent[rows]
        if study.rewards["velocity_weight"]:
            obsm["velocity_umap"] = embedded_velocity(cells, rows)[rows]
        small = AnnData(obs=self.obs.iloc[kept].copy(), obsm=obsm)
        small.obs_names_make_unique()
        nearest = [np.abs(place[rows] - place[row]).sum(axis=1).argmin() for row in self.root_cells]
        root = [*self.root_labels, *small.obs_names[nearest]]
        size = grid or study.landscape.settings["grid"]
        landscape = Landscape(Cells(small), root, grid=size, time_key=self.time_key)
        copy = Study(landscape, study.lineages, [], self.levels.iloc[kept], study.rewards)
        return self._results(copy, np.arange(len(kept)), kept)

    def _results(self, study: Study, rows: np.ndarray, kept: np.ndarray) -> _Found:
        """Gather a study's results in ``rows``, which are those ``kept`` of the sampled cells."""

        def aligned(values: np.ndarray) -> np.ndarray:
            result = np.full(len(self.obs), np.nan)
            result[kept] = values
            return result

        found: _Found = {("pseudotime", ""): aligned(study.time[rows])}
        goals = [study.goals[study.column(name)] for name in self.targets]
        values = {mode: study.values(goals, mode) for mode in MODES}
        for mode in MODES:
            maps = zip(self.targets, study.intensities(values[mode], rows).T, strict=True)
            found |= {(mode, name): aligned(own) for name, own in maps}
        if not study.lineages:
            return found
        points = study.once(find_decision_points)
        for name, time in zip(points["lineage"], points["pseudotime"], strict=True):
            found["fate", name] = aligned(study.fate[rows, study.column(name)])
            found["decision point", name] = time
        if (expression := self.study.cells.expression).matrices:
            logged = self.study.logged[kept[pd.Index(rows).get_indexer(study.rows)]]
            decision = study.intensities(values["decision"], study.rows)
            ranked = rank_genes(study, logged, decision, points, expression.best())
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
