"""Decision points: where and when each lineage's probability rises."""

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from cellgym.analysis.record import OTHER, store
from cellgym.analysis.study import Results, Study

TIMES = np.arange(101) / 100
SMOOTHING = 0.015  # in pseudotime
LEAST_RISE = 0.05
COLUMNS = ["lineage", "pseudotime", "begins", "ends", "cell", "cluster", "x", "y", "instead_of"]


def decision_points(adata: Results) -> pd.DataFrame:
    """Find where and when each lineage is chosen. One with no alternative has no row.

    Among the cells bound for a lineage, its probability rises from that at the root to about one.
    ``pseudotime`` is halfway up, ``begins`` and ``ends`` a quarter and three quarters. ``cell`` is
    the most central of them at that time, and ``instead_of`` the fate that loses most meanwhile.

    Writes and returns ``uns["cellgym"]["decision_points"]``, and writes those curves as
    ``"commitment"``.
    """
    study = Study.of(adata)
    study.require_lineages("Decision points")
    store(study.adata, "commitment", _commitment_table(study))
    return store(study.adata, "decision_points", study.once(find_decision_points))


def find_decision_points(study: Study) -> pd.DataFrame:
    rows, cells = study.once(_typical_rows), study.cells
    fate, time, place = study.fate[rows], study.time[rows], study.landscape.grid.cells[rows]
    names, found = [*study.lineages, OTHER], []
    for k, name in enumerate(study.lineages):
        curves, weight = study.once(_commitment, k)
        rising = isotonic_regression(curves[:, k], weights=weight + 1e-9).x
        rise = rising - rising[0]
        if rise[-1] < LEAST_RISE:
            continue
        # Across a gap, such as that before an island, the choice is made on the near side.
        peopled = np.flatnonzero(_peopled(weight))
        crossings = np.searchsorted(rise, rise[-1] * np.array([0.25, 0.5, 0.75]))
        begins, middle, ends = peopled[np.searchsorted(peopled, crossings, "right") - 1]
        apart = np.abs(time - TIMES[middle])
        weights = fate[:, k] ** 2 * _bell(apart - apart[fate[:, k] > 0].min())
        likely = np.argsort(-weights, kind="stable")[:500]
        spread = np.linalg.norm(place[likely, None] - place[likely], axis=2) @ weights[likely]
        row = rows[likely[spread.argmin()]]
        loss = curves[max(0, middle - 5)] - curves[min(len(TIMES) - 1, middle + 5)]
        loss[k] = -np.inf
        cluster = study.landscape.node_labels[study.landscape.node_near(row)]
        where = [cells.adata.obs_names[row], cluster, *cells.embedding[row]]
        found.append([name, *TIMES[[middle, begins, ends]], *where, names[loss.argmax()]])
    return pd.DataFrame(found, columns=COLUMNS)


def _commitment_table(study: Study) -> pd.DataFrame:
    curves = {
        name: pd.DataFrame(
            {"pseudotime": TIMES, "probability": study.once(_commitment, k)[0][:, k]}
        )
        for k, name in enumerate(study.lineages)
    }
    return pd.concat(curves, names=["lineage"]).reset_index(level=0)


def _typical_rows(study: Study) -> np.ndarray:
    """Leave out cells whose label is rare where they lie; early ones would pass for a choice."""
    rows, gains = study.rows, np.array([goal.gain for goal in study.goals[: len(study.lineages)]])
    typical = study.landscape.projection.to_cells(gains.T > 0, rows) > 0.5
    return rows[~(study.members[rows] & ~typical).any(axis=1)]


def _commitment(study: Study, lineage: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, at ``TIMES``, the mean probabilities and the number of cells bound for a lineage."""
    rows = study.once(_typical_rows)
    fate, time = study.fate[rows], study.time[rows]
    bound = fate * fate[:, [lineage]]
    slot = np.rint(time * (len(TIMES) - 1)).astype(int)
    totals = np.column_stack([np.bincount(slot, column, len(TIMES)) for column in bound.T])
    totals = _bell(TIMES[:, None] - TIMES) @ totals
    weight = totals.sum(axis=1)
    # Where hardly a cell is bound for it, as in a gap or after its end, the neighbours stand in.
    known = _peopled(weight)
    shares = totals[known] / weight[known, None]
    return np.column_stack([np.interp(TIMES, TIMES[known], share) for share in shares.T]), weight


def _peopled(weight: np.ndarray) -> np.ndarray:
    return weight >= min(1, weight.max())


def _bell(distance: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (distance / SMOOTHING) ** 2)
