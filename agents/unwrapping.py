"""Finding the task under an environment's wrappers, and whether they change it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import ActionWrapper
from gymnasium.wrappers import TimeLimit, TransformAction

from cellgym.env.task import Task
from cellgym.messages import InputError

# Exact classes that leave observations, actions and rewards alone; a subclass may not.
# They go by name so that looking does not load torch.
_NEUTRAL = {
    "cellgym.agents.vec_env.CellFateVecEnv",
    "cellgym.env.single.CellFateEnv",
    "cellgym.env.vector.CellFateVectorEnv",
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.common.TimeLimit",
    "gymnasium.wrappers.vector.common.RecordEpisodeStatistics",
    "stable_baselines3.common.monitor.Monitor",
    "stable_baselines3.common.vec_env.dummy_vec_env.DummyVecEnv",
    "stable_baselines3.common.vec_env.vec_monitor.VecMonitor",
}


def layers(env: Any) -> Iterator[Any]:
    """Yield an environment and everything inside it, from the outside in."""
    yield env
    own = getattr(env, "__dict__", {})
    for inner in own.get("envs") or [own[key] for key in ("env", "venv") if key in own]:
        yield from layers(inner)


def task_of(env: Any) -> Task:
    """Return the task of a ``CellFate-v0`` environment, however it is wrapped."""
    if isinstance(env, Task):
        return env
    tasks = tasks_in(env)
    if not tasks:
        raise InputError(f"Expected a CellFate-v0 environment, not {type(env).__name__}.")
    limits = [e._max_episode_steps for e in layers(env) if isinstance(e, TimeLimit)]
    limit = min(limits, default=tasks[0].max_steps)
    return tasks[0] if limit >= tasks[0].max_steps else replace(tasks[0], max_steps=limit)


def bare_task(env: Any) -> Task | None:
    """Return the task if stepping it is the same as stepping ``env``, and otherwise None."""
    if isinstance(env, Task):
        return env
    if active_wrappers(env):
        return None
    tasks = tasks_in(env)
    return task_of(env) if all(tasks[0].same_as(task) for task in tasks[1:]) else None


def active_wrappers(env: Any) -> list[Any]:
    """List the layers that might change what an agent sees, does or earns."""
    return [e for e in layers(env) if f"{type(e).__module__}.{type(e).__name__}" not in _NEUTRAL]


def masks_of(env: Any) -> np.ndarray:
    """Return a single env's action masks, for the actions of its outermost wrapper."""
    if hasattr(env, "action_masks"):
        return env.action_masks()
    if not isinstance(env, ActionWrapper):
        return masks_of(env.env)
    count = getattr(env.action_space, "n", None)
    if count is None or type(env) is not TransformAction:  # any other may have state to disturb
        return np.ones(count or 1, dtype=bool)
    return masks_of(env.env)[[env.action(action) for action in range(count)]]


def tasks_in(env: Any) -> list[Task]:
    found = (getattr(layer, "__dict__", {}).get("task") for layer in layers(env))
    return [task for task in found if isinstance(task, Task)]
