"""Connecting to a Ray cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cellgym.messages import InputError


@contextmanager
def ray_at(address: str) -> Iterator[Any]:
    """Yield the ``ray`` module, connected. A connection that exists already is used and kept."""
    try:
        import ray
    except ImportError:
        raise InputError('Ray is not installed; install cellgym with its "ray" extra.') from None
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, log_to_driver=False, include_dashboard=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot reach Ray at {address!r}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()
