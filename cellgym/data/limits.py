"""How much cellgym takes. Anything larger is refused before memory is spent on it."""

import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
import zarr

from cellgym.data.stored import ARRAYS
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


def require_sound_store(store: Any, size: int, name: str) -> None:
    """Judge an open HDF5 file or Zarr folder by its shapes, before anything is read."""
    declared = 0
    for key, node in _nodes(store):
        shape: Any = node.attrs.get("shape", node.attrs.get("h5sparse_shape", ()))
        if isinstance(node, ARRAYS):
            declared += math.prod(node.shape or ()) * node.dtype.itemsize
            is_10x_shape = key == "shape" and node.shape == (2,)
            shape = np.flip(node[:]) if is_10x_shape else node.shape if key == "X" else ()
        if isinstance(node, zarr.Group) and len(shape) == 2 and _lacks_chunks(node["data"]):
            raise InputError(f"{name} is damaged: part of {key!r} is missing.")
        if len(shape) == 2:
            across = "genes" if key in ("X", "shape") else "cells"
            require_within({"cells": int(shape[0])}, name)
            require_within({across: int(shape[1])}, name)
    require_plausible(declared, size, name)


def _lacks_chunks(entries: Any) -> bool:
    """Zarr reads a lost chunk as zeros, which a sparse matrix would not have stored."""
    return entries.size > 0 and entries.nchunks_initialized < entries.nchunks


def _nodes(group: Any) -> Iterator[tuple[str, Any]]:
    for key in group:
        yield key, (node := group[key])
        if isinstance(node, h5py.Group | zarr.Group):
            yield from _nodes(node)
