"""What cellgym says to its users: errors that name the remedy, and notices."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral, Real

LISTED = 30

# At warning level, notices reach stderr even where nobody has configured logging.
_logger = logging.getLogger("cellgym")
notice = _logger.warning


class InputError(ValueError):
    """The data or an option cannot be used. The message is one line and says how to proceed."""


@contextmanager
def silenced() -> Iterator[None]:
    """Hold back notices, where they would only repeat earlier ones."""
    was, _logger.disabled = _logger.disabled, True
    try:
        yield
    finally:
        _logger.disabled = was


def listing(values: Iterable[object], most: int = LISTED) -> str:
    """Quote values for a message, cutting a long list short."""
    quoted = [repr(str(value)) for value in values]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more if quoted else "none"


def unknown(what: str, value: object, valid: Iterable[object]) -> InputError:
    """Build the error for a wrong name: it lists the valid ones, or the closest of many."""
    names = [str(name) for name in valid if name is not None]
    if len(names) > LISTED:
        spelling = {name.casefold(): name for name in names}
        close = get_close_matches(str(value).casefold(), spelling, n=5, cutoff=0.5)
        if close:
            closest = listing(spelling[name] for name in close)
            return InputError(f"Unknown {what} {str(value)!r}. Closest: {closest}.")
    return InputError(f"Unknown {what} {str(value)!r}. Available: {listing(names)}.")


def require_choice(what: str, value: object, valid: Iterable[object]) -> None:
    """Raise unless ``value`` is one of ``valid``."""
    valid = list(valid)
    if value not in valid:
        raise unknown(what, value, valid)


def require_range(
    what: str, value: object, low: float, high: float = math.inf, *, whole: bool = False
) -> None:
    """Raise unless ``value`` is a finite number from ``low`` to ``high``."""
    number = float(value) if isinstance(value, Integral if whole else Real) else math.nan
    if not (math.isfinite(number) and low <= number <= high):
        kind = "a whole number" if whole else "a number"
        limits = f"from {low:,} to {high:,}" if high < math.inf else f"of at least {low:,}"
        raise InputError(f"{what} must be {kind} {limits}, not {value!r}.")


def require_seed(seed: object) -> None:
    require_range("seed", seed, 0, 2**32 - 1, whole=True)
