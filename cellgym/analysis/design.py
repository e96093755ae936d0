"""The design of a comparison: conditions, their samples, and batches that mimic them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cellgym.data.capture import capture_times
from cellgym.data.cells import Cells
from cellgym.data.names import as_names
from cellgym.messages import InputError, listing, notice, require_choice, silenced

CONTROLS = (
    r"control|ctrl|ctl|wt|wild.?type|vehicle|dmso|mock|sham|untreated|unstim\w*|healthy|normal"
)
FEWEST_CELLS = 25
MOST_CONDITIONS, MOST_SAMPLES = 100, 1000
CONFOUNDED = 0.9  # the share of the variation in condition that the batch explains


@dataclass(frozen=True)
class Design:
    key: str
    conditions: list[str]  # the reference comes first
    units: pd.DataFrame  # the condition and sample of each
    rows: list[np.ndarray]  # the cells of each, in a random order

    @classmethod
    def of(
        cls,
        cells: Cells,
        key: str,
        sample_key: str | None = None,
        reference: str | int | None = None,
        usable: np.ndarray | None = None,
    ) -> Self:
        labels = cells.labels_of(key)
        table = pd.DataFrame({"condition": labels, "sample": cells.labels_of(sample_key or key)})
        order = cells.order if usable is None else cells.order_of(usable)
        groups = table.iloc[order].groupby(["condition", "sample"], observed=True)
        if len(labels.categories) > MOST_CONDITIONS or groups.ngroups > MOST_SAMPLES:
            raise InputError(
                f"A comparison takes at most {MOST_CONDITIONS} conditions and {MOST_SAMPLES:,} "
                f"samples, not {len(labels.categories):,} and {groups.ngroups:,}."
            )
        rows = {unit: group.index.to_numpy() for unit, group in groups}
        if small := [unit for unit, own in rows.items() if len(own) < FEWEST_CELLS]:
            left = listing("/".join(dict.fromkeys(unit)) for unit in small)
            notice(f"Leaving out {left}, which have fewer than {FEWEST_CELLS} cells.")
        rows = {unit: own for unit, own in rows.items() if len(own) >= FEWEST_CELLS}

        names = [name for name in _in_order(cells, key, labels) if any(name == c for c, _ in rows)]
        if len(names) < 2:
            raise InputError(
                f"A comparison needs two conditions of {FEWEST_CELLS} cells or more in a sample, "
                f"but obs[{key!r}] has {listing(names)}."
            )
        controls = [name for name in names if re.fullmatch(CONTROLS, name.strip(), re.IGNORECASE)]
        first = (as_names(reference) or controls or names)[0]
        require_choice("reference condition", first, names)
        names.sort(key=lambda name: name != first)
        units = sorted(rows, key=lambda unit: (names.index(unit[0]), unit[1]))
        return cls(key, names, pd.DataFrame(units, columns=list(table)), [rows[u] for u in units])

    def against_reference(self, condition: str) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return the units of a condition and of the reference, and whether they pair up."""
        own, base = (
            self.units[self.units["condition"] == c] for c in (condition, self.conditions[0])
        )
        both = set(own["sample"]) & set(base["sample"])
        if paired := len(both) >= max(2, 0.6 * max(len(own), len(base))):
            own, base = (units[units["sample"].isin(both)] for units in (own, base))
        return own.index.to_numpy(), base.index.to_numpy(), paired

    def confounding(self, cells: Cells, batch_key: str) -> str:
        """Say so if the batch all but determines the condition, and otherwise nothing."""
        if not batch_key:
            return ""
        counts = pd.crosstab(cells.labels_of(batch_key), cells.labels_of(self.key)).to_numpy(float)
        counts = counts[counts.sum(axis=1) > 0]
        overall = 1 - np.square(counts.sum(axis=0) / counts.sum()).sum()
        within = 1 - (np.square(counts).sum(axis=1) / counts.sum(axis=1)).sum() / counts.sum()
        if 1 - within / overall < CONFOUNDED:
            return ""
        return (
            f"The batches in {batch_key!r} are confounded with {self.key!r}: aligning them also "
            "removes real differences between conditions, and a difference that remains may be "
            "one between batches."
        )


def require_condition(key: str | None, *dependent: str | None) -> None:
    if key is None and any(dependent):
        raise InputError("Samples and a reference need a column of conditions (--condition).")


def _in_order(cells: Cells, key: str, labels: pd.Categorical) -> list[str]:
    """Put time points in order of time, and leave other conditions in theirs."""
    with suppress(InputError), silenced():
        times = pd.Series(capture_times(cells.adata, key)).groupby(labels, observed=True).first()
        return list(times.sort_values(kind="stable").index)
    return list(labels.categories)
