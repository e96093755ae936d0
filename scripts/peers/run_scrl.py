"""Time scRL on one data set. Runs in the peers' own environment, which has no cellgym.

python run_scrl.py JOB.json RESULT.json
"""

import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scRL
import torch
from scRL.EnvironmentCore import deepEnv


def build_grid(arrays: Any, root: str) -> Any:
    grid = scRL.grids_from_embedding(arrays["embedding"], n=50, j=3, n_jobs=2)
    scRL.project_cluster(grid, clusters=pd.Series(arrays["labels"], dtype="category"))
    scRL.align_pseudotime(grid, early_cluster=root, n_jobs=2)
    return grid


def env_steps_per_second(grid: Any, latent: np.ndarray, steps: int = 100_000) -> float:
    env = deepEnv(grid, latent, KNN=10, reward_type="d", starts_probs=False)
    actions = np.random.randint(8, size=steps).tolist()
    env.reset()
    start = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated = env.step(action)[:4]
        if terminated or truncated:
            env.reset()
    return steps / (time.perf_counter() - start)


def main(job_file: str, result_file: str) -> None:
    job = json.loads(Path(job_file).read_text())
    arrays = np.load(job["arrays"])
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)

    start = time.perf_counter()
    grid = build_grid(arrays, job["root"])
    result: dict[str, Any] = {"grid": time.perf_counter() - start, "trainings": []}

    for algorithm, target, mode in job["trainings"]:
        start = time.perf_counter()
        scRL.d_rewards(grid, starts=[job["root"]], ends=target, mode=mode)
        scRL.trainer(
            algorithm,
            grid,
            reward_type="d",
            reward_mode=mode,
            starts_prob=False,
            X_latent=arrays["latent"],
        ).train()
        result["trainings"].append(time.perf_counter() - start)

    scRL.d_rewards(grid, starts=[job["root"]], ends=job["trainings"][0][1], mode="Decision")
    result["env_steps_per_second"] = env_steps_per_second(grid, arrays["latent"])
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
