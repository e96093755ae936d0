"""Search for the settings of stock SB3's A2C and DQN that score best in a few seconds.

The winners are the "sb3-a2c" and "sb3-dqn" recipes of ``cellgym bench``.
"""

import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from cellgym.agents.catalogue import RECIPES
from cellgym.bench.run import Run, perform
from cellgym.bench.suite import simulated_tasks

SECONDS = 4
TRIALS = 20
CHOICES: dict[str, dict[str, list[Any]]] = {
    "sb3-a2c": {
        "n_envs": [64, 256, 1024],
        "learning_rate": [1e-3, 3e-3, 1e-2],
        "n_steps": [4, 8, 16],
        "ent_coef": [0.0, 0.01, 0.05],
        "gae_lambda": [0.8, 0.95, 1.0],
        "normalize_advantage": [False, True],
        "use_rms_prop": [False, True],
    },
    "sb3-dqn": {
        "n_envs": [16, 64, 256],
        "learning_rate": [1e-3, 3e-3, 1e-2],
        "batch_size": [128, 512],
        "train_freq": [1, 4],
        "n_steps": [1, 3, 8],
        "target_update_interval": [1000, 5000],
        "exploration_fraction": [0.05, 0.3],
        "buffer_size": [100_000],
    },
}


def mean_score(agent: str, choice: dict[str, Any]) -> float:
    settings = {key: value for key, value in choice.items() if key != "n_envs"}
    RECIPES[agent] = replace(RECIPES[agent], n_envs=choice["n_envs"], settings=settings)
    tasks = list(simulated_tasks(["medium"], revisit="allow", start="all").values())[::3]
    return np.mean([perform(Run("", agent, 0, None, SECONDS), task)["score"] for task in tasks])


if __name__ == "__main__":
    rng = random.Random(0)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for agent, options in CHOICES.items():
            trials = [{key: rng.choice(options[key]) for key in options} for _ in range(TRIALS)]
            scores = list(pool.map(mean_score, [agent] * TRIALS, trials))
            for i in np.argsort(scores)[::-1]:
                print(f"{agent} {scores[i]:.2f} {trials[i]}", flush=True)
