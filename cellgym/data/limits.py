"""How much cellgym takes. Anything larger is refused before memory is spent on it."""

from cellgym.messages import InputError

LIMITS = {
    "cells": 20_000_000,
    "genes": 2_000_000,
    "labels": 10_000,
    "lineages": 500,
    "targets": 30_000,
    "cells × targets": 1_000_000_000,
    "grid² × targets": 200_000_000,
}
# Deflate shrinks zeros a thousandfold, so a file that claims more than this has no such data.
MOST_INFLATION = 2000
ALWAYS_READ = 100_000_000  # bytes


def require_within(counts: dict[str, int], holder: str = "The job") -> None:
    for what, count in counts.items():
        if count > LIMITS[what]:
            raise InputError(f"{holder} has {count:,} {what}; the limit is {LIMITS[what]:,}.")


def require_plausible(declared: int, size: int, holder: str) -> None:
    """Refuse a file of ``size`` bytes that declares far more than it can hold."""
    if declared > max(ALWAYS_READ, MOST_INFLATION * size):
        raise InputError(
            f"{holder} declares {declared / 1e9:,.1f} GB of data in {size:,} bytes, past the "
            f"limit of {MOST_INFLATION:,} times its size. It is damaged or unfinished."
        )
