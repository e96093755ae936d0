"""One run: an agent learns one task from one seed, and is scored as it goes."""

import inspect
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from cellgym.agents.catalogue import Recipe, recipe_for, train
from cellgym.agents.evaluation import evaluate, yardstick
from cellgym.agents.values import node_values
from cellgym.env.task import Task

CHECKPOINTS = 30  # evenly spaced on a log scale, over the last two factors of ten
_warmed_up: set[str] = set()


@dataclass(frozen=True)
class Run:
    task: str
    agent: str
    seed: int
    steps: int | None = None  # None for the agent's own default
    seconds: float | None = None


class _Curve:
    """Scores an agent at checkpoints, with the clock stopped meanwhile."""

    def __init__(self, task: Task, steps: int, seconds: float | None) -> None:
        self.task, self.limit = task, seconds or math.inf
        self.due = np.unique(np.geomspace(steps / 100 + 1, steps + 1, CHECKPOINTS).astype(int) - 1)
        self.points: list[tuple[int, float, float]] = []
        self.started = time.perf_counter()

    def check(self, agent: Any, steps: int, *, force: bool = False) -> bool:
        """Score the agent if it is time to, and say whether it may go on."""
        seconds = time.perf_counter() - self.started
        if force or (self.due <= steps).any():
            self.due = self.due[self.due > steps]
            self.evaluation = evaluate(agent, self.task)
            self.points.append((steps, seconds, self.evaluation.score))
            self.started = time.perf_counter() - seconds
        return seconds < self.limit


def perform(run: Run, task: Task) -> dict[str, Any]:
    """Train and score. Seconds cover building and training, on one thread, but not scoring."""
    recipe = recipe_for(run.agent)
    if run.agent not in _warmed_up:
        _warm_up(recipe, task)
        _warmed_up.add(run.agent)
    exact = yardstick(task).values
    agent, curve = _learn(recipe, task, run)

    # No agent ever acts on a terminal node, so none is asked to know its value.
    inside = ~task.landscape.terminal
    values = node_values(agent, task)[inside]
    agreement = spearmanr(values, exact[inside]).statistic if np.ptp(values) > 0 else 0.0
    return {
        "task": run.task,
        "agent": run.agent,
        "seed": run.seed,
        "access": "reads the table" if getattr(agent, "reads_table", False) else "interacts",
        "score": curve.evaluation.score,
        "regret": curve.evaluation.regret,
        "agreement": float(agreement),
        "curve": curve.points,
        "values": values.tolist(),
    }


def _learn(recipe: Recipe, task: Task, run: Run) -> tuple[Any, _Curve]:
    steps = recipe.steps if run.steps is None else run.steps
    curve = _Curve(task, steps, run.seconds)
    np.random.seed(run.seed)
    # Starts are the task's to choose, so that every agent has the same.
    agent = recipe.build(task, seed=run.seed, exploring_starts=False)
    done = 0
    if hasattr(agent, "num_timesteps") and "callback" in inspect.signature(agent.learn).parameters:
        from cellgym.agents.callbacks import RolloutCallback

        watch = RolloutCallback(lambda model: curve.check(model, model.num_timesteps))
        train(agent, steps, callback=watch)
        done = agent.num_timesteps
    elif hasattr(agent, "learn"):
        for checkpoint in curve.due[curve.due > 0].tolist():
            train(agent, checkpoint - done)
            done = checkpoint
            if not curve.check(agent, done):
                break
    curve.check(agent, done, force=True)
    return agent, curve


def _warm_up(recipe: Recipe, task: Task) -> None:
    """Pay for imports and compilation before any clock starts."""
    import torch

    torch.set_num_threads(1)
    train(recipe.build(task, seed=0), min(recipe.steps, 2000))
