"""Expression and intensities along pseudotime."""

import numpy as np
import pandas as pd

from cellgym.analysis.record import store
from cellgym.analysis.statistics import binned, weighted_mean
from cellgym.analysis.study import Results, Study
from cellgym.data.names import Names, as_names
from cellgym.env.rewards import MODES
from cellgym.messages import require_range

BINS = 25
ALL_CELLS = ""  # in place of a lineage


def trends(adata: Results, genes: Names | None = None, *, bins: int = BINS) -> pd.DataFrame:
    """Bin intensities and expression along pseudotime, with 95% intervals over cells.

    Each lineage's trends weigh the cells by their probability of it; those of the lineage "" are
    over all cells. ``genes`` are binned beside those that were mapped.

    Writes and returns ``uns["cellgym"]["trends"]``.
    """
    require_range("bins", bins, 2, 200, whole=True)
    study = Study.of(adata)
    rows, shown = study.rows, as_names([*study.genes, *as_names(genes)])
    values = np.hstack([*(study.stored(mode)[rows] for mode in MODES), study.expression(shown)])
    pairs = [(mode, name) for mode in MODES for name in study.targets]
    labels = pd.DataFrame(pairs + [("expression", g) for g in shown], columns=["measure", "target"])
    weights = {ALL_CELLS: np.ones(len(rows))} | dict(
        zip(study.lineages, study.fate[rows].T, strict=False)
    )
    tables = {name: binned(study.time[rows], values, own, bins) for name, own in weights.items()}
    table = pd.concat(tables, names=["lineage"]).reset_index(level=0).join(labels, on="column")
    columns = ["lineage", "measure", "target", "pseudotime", "mean", "low", "high"]
    return store(study.adata, "trends", table[columns], bins=bins)


def weighted_pseudotime(adata: Results) -> pd.DataFrame:
    """Give each target's mean pseudotime, weighted by its intensities and by what is rewarded.

    ``reward`` weighs by a gene's smoothed expression, a score, or a lineage's cells. Decision comes
    first largely by construction; ``drivers`` tests a gene's lead against other genes'.

    Writes and returns ``uns["cellgym"]["weighted_pseudotime"]``.
    """
    study = Study.of(adata)
    rows = np.flatnonzero(np.isfinite(study.time))
    weights = {mode: study.stored(mode)[rows] for mode in MODES}
    gains = np.column_stack([goal.gain for goal in study.goals])
    columns = weights | {"reward": study.intensities(gains, rows)}
    times = {name: weighted_mean(study.time[rows], own) for name, own in columns.items()}
    return store(
        study.adata, "weighted_pseudotime", pd.DataFrame({"target": study.targets} | times)
    )
