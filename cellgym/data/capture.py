"""Capture times as people write them: 3, "E12.5", "day 2", or ordered words."""

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.messages import InputError, listing, notice, unknown

# A hyphen after a letter separates, as in "day-2"; anywhere else it is a minus sign.
_NUMBER_WITH_UNIT = r"^(\D*?)((?:(?<![a-z])-)?\d+(?:[.,]\d+)?)(\D*)$"


def capture_times(adata: AnnData, key: str) -> np.ndarray:
    """Return an obs column as numbers, with NaN where a cell has none."""
    if key not in adata.obs:
        raise unknown("capture-time column", key, adata.obs.columns)
    column = adata.obs[key]
    if pd.api.types.is_numeric_dtype(column):
        times = column.astype("float64").to_numpy()
    else:
        labels = pd.Categorical(column).remove_unused_categories()
        times = np.append(_numbers_of(labels, key), np.nan)[labels.codes]
    times = np.where(np.isfinite(times), times, np.nan)
    if len(np.unique(times[~np.isnan(times)])) < 2:
        raise InputError(f"obs[{key!r}] has fewer than two capture times, so it orders nothing.")
    return times


def _numbers_of(labels: pd.Categorical, key: str) -> np.ndarray:
    names = pd.Series(labels.categories.astype(str))
    parts = names.str.strip().str.lower().str.extract(_NUMBER_WITH_UNIT).astype("string")
    units = (parts[0] + "|" + parts[2]).str.replace(r"[\s_-]|(?<=\w\w)s\b", "", regex=True)
    numbers = parts[1].str.replace(",", ".").astype(float)
    if numbers.isna().any() or units.nunique() > 1:
        if labels.ordered:
            notice(f"Spacing the capture times {listing(names)} evenly, in that order.")
            return np.arange(len(names), dtype=float)
        problem = "are not numbers in one unit"
    elif labels.ordered and not numbers.is_monotonic_increasing:
        problem = "have a declared order that contradicts their numbers"
    else:
        return numbers.to_numpy()
    raise InputError(
        f"The capture times in obs[{key!r}] {problem}: {listing(names)}. "
        f"Give them as numbers, as in adata.obs[{key!r}].map({{{names[0]!r}: 0, ...}})."
    )
