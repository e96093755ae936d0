"""What every section needs: data, clocks, peers in their own environment, and tables."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anndata
from anndata import AnnData

PEER_SCRIPTS = Path(__file__).parents[1] / "peers"
CELLGYM = [sys.executable, "-m", "cellgym"]


@dataclass(frozen=True)
class Harness:
    data: Path
    peers: Path
    out: Path
    reuse_peers: bool
    seeds: int  # of each agent on each task
    _done: set[str] = field(default_factory=set)

    def path(self, name: str) -> Path:
        return self.data / f"{name}.h5ad"

    def read(self, name: str) -> AnnData:
        return anndata.read_h5ad(self.path(name))

    def peer(
        self, script: str, name: str, job: dict[str, Any], limit: float | None = None
    ) -> dict[str, Any]:
        """Run a script of scripts/peers, once. Past ``limit`` seconds, its result is {}."""
        job_file, result, log = (self.out / f"{name}.{end}" for end in ("job", "json", "log"))
        if name not in self._done and not (self.reuse_peers and result.exists()):
            job_file.write_text(json.dumps(job, default=str))
            with log.open("w") as output:
                command = [self.peers, PEER_SCRIPTS / script, job_file, result]
                try:
                    subprocess.run(command, stdout=output, stderr=output, check=True, timeout=limit)
                except subprocess.TimeoutExpired:
                    result.write_text("{}")
        self._done.add(name)
        return json.loads(result.read_text())


def seconds(work: Callable[[], Any], repeats: int = 5) -> float:
    """Return the median time of several calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_new_process(*command: Any) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes of a command, start-up included."""
    # Linux counts a parent's peak as its child's, so a small process goes between.
    between = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    words = [sys.executable, "-S", "-c", between, *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    unit = 1 if os.uname().sysname == "Darwin" else 1024
    return time.perf_counter() - start, int(done.stdout) * unit / 1e9


def print_table(title: str, header: list[str], rows: list[list[Any]]) -> None:
    """Print Markdown, with numbers to three significant figures."""

    def text(value: Any) -> str:
        return f"{float(f'{value:.3g}'):,.10g}" if isinstance(value, float) else str(value)

    lines = [header, ["---"] * len(header), *([text(value) for value in row] for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def ratio(larger: float, smaller: float) -> str:
    return f"{float(f'{larger / smaller:.2g}'):,.10g}×"
