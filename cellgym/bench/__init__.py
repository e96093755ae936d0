"""Comparing agents: a fixed suite of tasks, resumable runs, and their summary."""
