"""Putting results into an AnnData."""

import warnings
from collections.abc import Mapping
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


def by_slot(fields: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Sort values of cells into columns for obs and matrices for obsm."""
    return {
        slot: {key: values for key, values in fields.items() if values.ndim == dimensions}
        for dimensions, slot in enumerate(["obs", "obsm"], start=1)
    }
