"""Names as users give them: one or several, as text or numbers."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

Names: TypeAlias = str | int | Iterable[str | int]


def as_names(names: Names | None) -> list[str]:
    """Turn one name or several into a list of distinct strings."""
    if names is None:
        return []
    several = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return list(dict.fromkeys(label_text(name) for name in several))


def label_text(label: object) -> str:
    # A column of whole numbers turns to floats as soon as one label is missing.
    whole = isinstance(label, float | np.floating) and label.is_integer()
    return str(int(label)) if whole else str(label)  # type: ignore[call-overload]
