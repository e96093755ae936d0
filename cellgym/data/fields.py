"""Putting results into an AnnData."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from anndata import AnnData, ImplicitModificationWarning

from cellgym.messages import listing, notice


def put_fields(adata: AnnData, **slots: Mapping[str, Any]) -> None:
    """Write each slot's fields (``obs={...}`` and so on), with a notice of any that exist."""
    pairs = [(slot, key) for slot, fields in slots.items() for key in fields]
    if replaced := [key for slot, key in pairs if key in getattr(adata, slot)]:
        notice(f"Replacing {listing(replaced)}.")
    with warnings.catch_warnings():
        # A view becomes an AnnData of its own, which is how its parent is spared.
        warnings.simplefilter("ignore", ImplicitModificationWarning)
        for slot, key in pairs:
            getattr(adata, slot)[key] = slots[slot][key]


def drop_fields(adata: AnnData, source: str, **slots: Iterable[str]) -> None:
    """Remove whichever of these fields exist, with a notice that they came from ``source``."""
    stale = [(slot, k) for slot, keys in slots.items() for k in keys if k in getattr(adata, slot)]
    if stale:
        notice(f"Removing {listing(key for _, key in stale)}, made from {source}.")
    for slot, key in stale:
        del getattr(adata, slot)[key]


def by_slot(fields: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Sort values of cells into columns for obs and matrices for obsm."""
    return {
        slot: {key: values for key, values in fields.items() if values.ndim == dimensions}
        for dimensions, slot in enumerate(["obs", "obsm"], start=1)
    }
