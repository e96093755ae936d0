"""The sections of benchmark.py. Each has a ``measure(harness)`` that prints its tables."""
