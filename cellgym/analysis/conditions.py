"""Conditions and time courses on one shared grid (sections 3.8 and 3.9)."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special, stats

from cellgym.analysis.design import Design
from cellgym.analysis.record import record_of, store
from cellgym.analysis.statistics import binned
from cellgym.analysis.study import Results, Study
from cellgym.analysis.trends import BINS
from cellgym.env.rewards import MODES, Goal
from cellgym.messages import require_range

LARGEST_PART = 2000
MOST_PARTS = 8  # of each sample
MOST_CELLS = 8000
SHUFFLES = 9


def conditions(
    adata: Results,
    condition_key: str,
    sample_key: str | None = None,
    *,
    reference: str | int | None = None,
    bins: int = BINS,
) -> pd.DataFrame:
    """Compare each condition or time point with the reference.

    Every sample's rewards come from its own cells and are solved on the shared grid, so a change
    in expression shows even where no cell has moved. Each sample's mean is one observation of a
    t-test: Welch's, or a paired one if most samples are in both conditions. Without two samples
    on each side there are effect sizes, but no intervals or p-values; ``chance`` is then the
    largest effect size in nine shuffles of the cells.

    Args:
        sample_key: the obs column of biological replicates, such as animals or donors.
        reference: by default one named like a control, or else the first or earliest.

    Writes and returns ``uns["cellgym"]["conditions"]``, and writes ``"condition_trends"``.
    """
    require_range("bins", bins, 2, 200, whole=True)
    study = Study.of(adata)
    usable = ~study.landscape.grid.stray & np.isfinite(study.time)
    design = Design.of(study.cells, condition_key, sample_key, reference, usable)
    confounding = design.confounding(study.cells, record_of(study.adata)["batch_key"])
    if confounding:
        warnings.warn(confounding, stacklevel=2)

    measures, tests = _Measures(study, design), []
    curves: dict[int, pd.DataFrame] = {}
    for name in design.conditions[1:]:
        own, base, paired = design.against_reference(name)
        groups = [design.rows[unit] for unit in (*own, *base)]
        values = measures.of(groups)
        test = _compare(values, len(own), paired)
        test["chance"] = np.nan
        if min(len(own), len(base)) == 1:
            shuffles = (measures.of(mixed) for mixed in _shuffles(groups))
            sizes = [_compare(each, len(own), paired)["effect_size"] for each in shuffles]
            test["chance"] = np.abs(sizes).max(axis=0)
        tests.append(
            measures.labels.assign(condition=name, reference=design.conditions[0]).join(test)
        )
        for unit, rows, cells in zip((*own, *base), groups, values, strict=True):
            if unit not in curves:  # the reference is in every comparison
                curve = binned(study.time[rows[:MOST_CELLS]], cells, np.ones(len(cells)), bins)
                curves[unit] = curve.assign(condition=design.units["condition"][unit])

    table = pd.concat(tests, ignore_index=True)
    table["q"], tested = np.nan, table["p"].notna()
    if tested.any():
        table.loc[tested, "q"] = stats.false_discovery_control(table["p"][tested])

    store(
        study.adata,
        "condition_trends",
        _pooled(pd.concat(dict(sorted(curves.items()))), measures.labels),
    )
    settings = {"condition_key": condition_key, "sample_key": sample_key, "bins": bins}
    settings |= {"reference": design.conditions[0], "confounding": confounding}
    return store(study.adata, "conditions", table, **settings)


class _Measures:
    """What is compared, for the cells of one sample, on the scale of all cells."""

    def __init__(self, study: Study, design: Design) -> None:
        self.study, land = study, study.landscape
        genes = [study.cells.expression.of(study.genes)] if study.genes else []
        self.levels = np.hstack([*genes, study.scores.to_numpy(np.float32)])
        pooled = land.projection.to_nodes(self.levels)
        self.lowest, self.range = pooled.min(axis=0), np.ptp(pooled, axis=0)
        self.abundance = study.members[np.concatenate(design.rows)].mean(axis=0) + 1e-9
        maps = (land.projection.to_cells(study.values(study.goals, m), study.rows) for m in MODES)
        self.scales = [(values.min(axis=0), np.ptp(values, axis=0) + 1e-12) for values in maps]

        pairs: list[tuple[str, str]] = [(mode, name) for mode in MODES for name in study.targets]
        pairs += [("fate", name) for name in study.lineages]
        pairs += [("expression", name) for name in study.genes]
        pairs += [("score", name) for name in study.scores] + [("pseudotime", "")]
        self.labels = pd.DataFrame(pairs, columns=["measure", "target"])

    def of(self, samples: list[np.ndarray]) -> list[np.ndarray]:
        """Return cells × measures for each of the samples of one comparison."""
        # A maximum over noisy rewards is larger for fewer cells, so all parts have one size.
        size = min(LARGEST_PART, *map(len, samples))
        return [self._of_sample(rows[:MOST_CELLS], size) for rows in samples]

    def _of_sample(self, rows: np.ndarray, size: int) -> np.ndarray:
        study, count, columns = self.study, min(MOST_PARTS, len(rows) // size), []
        goals = [
            goal for part in np.split(rows[: count * size], count) for goal in self._goals(part)
        ]
        for mode, (low, span) in zip(MODES, self.scales, strict=True):
            values = study.values(goals, mode).reshape(-1, count, len(study.goals)).mean(axis=1)
            columns.append((study.landscape.projection.to_cells(values, rows) - low) / span)
        columns += [study.fate[rows, :-1], self.levels[rows], study.time[rows, None]]
        return np.hstack(columns)

    def _goals(self, rows: np.ndarray) -> list[Goal]:
        study, projection = self.study, self.study.landscape.projection
        weights = projection.weights_of_cells(int(np.clip(len(rows) // 25, 5, 60)), among=rows)
        # A lineage that has lost cells is worth less, even where its share of them is the same.
        members = study.members[rows]
        shares = weights @ (members * members.mean(axis=0) / self.abundance)
        levels = (projection.to_nodes(self.levels[rows], weights) - self.lowest) / self.range
        gains = np.hstack([shares, np.nan_to_num(levels).clip(0)]).T
        return [
            replace(
                goal, gain=gain * (goal.gain > 0) if goal.discrete else gain, extent=goal.gain > 0
            )
            for goal, gain in zip(study.goals, gains, strict=True)
        ]


def _shuffles(samples: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Deal the cells out again, at random, into samples of the same sizes."""
    rng, samples = np.random.default_rng(0), [rows[:MOST_CELLS] for rows in samples]
    for _ in range(SHUFFLES):
        yield np.split(
            rng.permutation(np.concatenate(samples)), np.cumsum([*map(len, samples)])[:-1]
        )


def _compare(values: list[np.ndarray], count: int, paired: bool) -> pd.DataFrame:
    """Compare the first ``count`` samples with the others."""
    frames = [pd.DataFrame(cells, dtype=float) for cells in values]
    ours, theirs = np.split(np.array([frame.mean() for frame in frames]), [count])
    spread = np.sqrt(np.mean([frame.var(ddof=0) for frame in frames], axis=0))
    difference = ours.mean(axis=0) - theirs.mean(axis=0)
    table = pd.DataFrame({"difference": difference})
    table["effect_size"] = difference / np.where(spread > 0, spread, np.inf)
    table[["low", "high", "p"]] = np.nan
    if replicated := min(len(ours), len(theirs)) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # a measure may be constant
            test = (
                stats.ttest_rel(ours, theirs)
                if paired
                else stats.ttest_ind(ours, theirs, equal_var=False)
            )
            table["low"], table["high"] = test.confidence_interval()
        table["p"] = np.where(spread > 1e-6, test.pvalue, np.nan)
    kind = ("paired t" if paired else "Welch t") if replicated else "none: no replicates"
    return table.assign(test=kind, samples=len(ours), reference_samples=len(theirs))


def _pooled(curves: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """Average the samples' curves, with 95% intervals over samples where there are several."""
    groups = curves.groupby(["condition", "column", "pseudotime"], sort=False)["mean"]
    table = groups.agg(["mean", "sem", "count"]).reset_index()
    margin = special.stdtrit(table["count"] - 1.0, 0.975) * table["sem"]
    table = table.assign(low=table["mean"] - margin, high=table["mean"] + margin).join(
        labels, on="column"
    )
    table = table[table["measure"] != "pseudotime"]
    order = pd.factorize(table["condition"])[0]
    table = table.iloc[np.lexsort([table["pseudotime"], table["column"], order])]
    return table[["condition", "measure", "target", "pseudotime", "mean", "low", "high"]]
