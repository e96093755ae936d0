"""Measure cellgym beside its peers, and print the tables of docs/performance.md."""

import argparse
import os
import platform
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Harness

from cellgym.messages import silenced

SECTIONS = [
    "start",
    "features",
    "fate",
    "probabilities",
    "agents",
    "velocity",
    "scale",
    "velocity_truth",
    "branching",
    "analyses",
    "paper",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {SECTIONS}; by default, all")
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data sets")
    parser.add_argument("--peers", type=Path, required=True, help="a python that has the peers")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    parser.add_argument(
        "--reuse-peers", action="store_true", help="read the peers' results from an earlier run"
    )
    parser.add_argument("--seeds", type=int, default=10, help="runs of each agent on each task")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    harness = Harness(
        arguments.data, arguments.peers, arguments.out, arguments.reuse_peers, arguments.seeds
    )
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for section in arguments.sections or SECTIONS:
        with silenced():
            import_module(f"benchmarks.{section}").measure(harness)
