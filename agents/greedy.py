"""Acting on a table of preferences, with or without action masks."""

from typing import Any

import numpy as np


def best_action(preferences: np.ndarray, masks: Any = None) -> np.ndarray:
    """Return the preferred allowed action of each row; any action, where none is allowed."""
    if masks is not None:
        allowed = np.asarray(masks, dtype=bool).reshape(preferences.shape)
        preferences = np.where(allowed, preferences, -np.inf)
    return np.asarray(preferences.argmax(axis=-1))
