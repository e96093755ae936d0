"""Performing many runs, in local processes or on Ray, and keeping each as it finishes."""

import hashlib
import inspect
import json
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from cellgym import __version__
from cellgym.agents.catalogue import recipe_for
from cellgym.bench.run import Run, perform
from cellgym.cluster import ray_at
from cellgym.data.files import staged
from cellgym.env.task import Task
from cellgym.messages import notice

Finished = Iterator[tuple[Run, dict[str, Any]]]


def perform_all(
    runs: list[Run],
    tasks: dict[str, Task],
    folder: Path,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
) -> list[dict[str, Any]]:
    """Return each run's result. Those already in ``folder`` are read instead of repeated."""
    prints = {name: _digest(*task.contents()) for name, task in tasks.items()}
    code = {agent: _code_of(agent) for agent in {run.agent for run in runs}}
    files = {
        run: folder / f"{_digest(repr(astuple(run)), prints[run.task], code[run.agent])}.json"
        for run in runs
    }
    missing = [run for run in files if not files[run].exists()]
    if len(missing) < len(files):
        notice(f"Reusing {len(files) - len(missing)} of {len(files)} runs from {folder}.")
    if missing:
        if ray_address is None:
            finished = _locally(missing, tasks, workers)
        else:
            finished = _on_ray(missing, tasks, ray_address)
        for run, result in tqdm(finished, desc="Runs", total=len(missing), unit="run"):
            with staged(folder) as partial:
                (partial / files[run].name).write_text(json.dumps(result))
    return [json.loads(file.read_text()) for file in files.values()]


def _locally(runs: list[Run], tasks: dict[str, Task], workers: int | None) -> Finished:
    count = min(workers or os.cpu_count() or 1, len(runs))
    # A forked child can hang on the threads that torch and OpenMP leave behind.
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _receive, (tasks,))
    try:
        futures = {pool.submit(_perform_received, run): run for run in runs}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        pool.shutdown(cancel_futures=True)


_received: dict[str, Task] = {}


def _receive(tasks: dict[str, Task]) -> None:
    _received.update(tasks)


def _perform_received(run: Run) -> dict[str, Any]:
    return perform(run, _received[run.task])


def _on_ray(runs: list[Run], tasks: dict[str, Task], address: str) -> Finished:
    with ray_at(address) as ray:
        stored = {name: ray.put(task) for name, task in tasks.items()}
        remote = ray.remote(perform)
        waiting = {remote.remote(run, stored[run.task]): run for run in runs}
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            yield waiting.pop(done), ray.get(done)


def _code_of(agent: str) -> str:
    """Identify an agent's code, so that editing it makes its runs happen again."""
    recipe = recipe_for(agent)
    source = inspect.getsourcefile(recipe.maker())
    settings = repr((recipe.steps, recipe.n_envs, recipe.settings))
    return _digest(__version__, settings, Path(source).read_bytes() if source else "")


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.asarray(part).tobytes())
    return digest.hexdigest()[:20]
