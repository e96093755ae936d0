"""Choosing cells in a way that does not depend on their order in the file."""

import numpy as np
import pandas as pd


def shuffled(names: pd.Index, seed: int = 0) -> np.ndarray:
    """Return all rows, in a random order that is a function of their names and the seed."""
    keys = pd.util.hash_array(np.asarray(names, object), hash_key=f"{seed:016}", categorize=False)
    return np.argsort(keys, kind="stable")


def some_of_each(order: np.ndarray, count: int, groups: np.ndarray, least: int) -> np.ndarray:
    """Return the first ``count`` rows of ``order``, and more until each group has ``least``."""
    place_in_group = pd.Series(groups[order]).groupby(groups[order]).cumcount().to_numpy()
    return order[(np.arange(len(order)) < count) | (place_in_group < least)]
