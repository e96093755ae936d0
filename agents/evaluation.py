"""Scoring any agent against the optimum."""

import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cellgym.agents.beam import best_self_avoiding_returns
from cellgym.agents.episodes import Predictor, at_random, by_preference, play, returns_of
from cellgym.agents.exact import solve
from cellgym.agents.unwrapping import bare_task, task_of
from cellgym.env.task import Task

EPISODES = 2000  # where chance plays a part
MOST_STARTS = 250


@dataclass(frozen=True)
class Evaluation:
    """Mean discounted returns from the root: the agent's, the best, and of random legal moves."""

    mean_return: float
    best_return: float
    random_return: float
    reference: str  # "optimal", or "best known" where the revisit rule hides the optimum

    @property
    def score(self) -> float:
        """0 for random legal moves and 1 for the reference; NaN if those are equally good."""
        room = self.best_return - self.random_return
        return 1 - self.regret / room if room > 0 else math.nan

    @property
    def regret(self) -> float:
        return self.best_return - self.mean_return

    def __str__(self) -> str:
        if math.isnan(self.score):
            return "no score: within the step limit, no path beats random legal moves"
        return f"score {self.score:.3f} (0 is random legal moves, 1 is the {self.reference} path)"


class Yardstick:
    """A task's starts and reference returns, worked out once."""

    def __init__(self, task: Task) -> None:
        self.roots = task.roots[:: -(-len(task.roots) // MOST_STARTS)]
        self.repeated = np.tile(self.roots, -(-EPISODES // len(self.roots)))
        self.starts = self.repeated if task.slip or task.observations.random else self.roots
        self.random_return = float(play(task, at_random(0), self.repeated).mean())

        solution = solve(task)
        self.values = solution.values
        best = play(task, by_preference(solution.q), self.starts)
        if task.revisit == "terminate" and not task.slip:
            searched = best_self_avoiding_returns(solution, self.roots)
            best = np.maximum(best, np.resize(searched, len(best)))
        self.best_return = float(best.mean())
        self.reference = "optimal" if task.revisit == "allow" else "best known"

    def measure(self, returns: np.ndarray) -> Evaluation:
        mean = float(returns.mean())
        return Evaluation(mean, self.best_return, self.random_return, self.reference)


_yardsticks: WeakKeyDictionary[Task, Yardstick] = WeakKeyDictionary()


def yardstick(task: Task) -> Yardstick:
    if task not in _yardsticks:
        _yardsticks[task] = Yardstick(task)
    return _yardsticks[task]


def evaluate(
    agent: Any, env: Any, *, deterministic: bool = True, masks: bool = True, seed: int = 0
) -> Evaluation:
    """Play an agent from every root node and score its mean discounted return.

    Args:
        agent: anything with ``predict(observation)``, which may also take any of SB3's
            ``state``, ``episode_start`` and ``deterministic``, and ``action_masks``.
        env: a ``CellFate-v0`` environment. The agent sees and acts through its wrappers, but is
            scored on the unwrapped rewards.
        masks: whether to pass ``action_masks`` to an agent that takes them.
    """
    task, bare = task_of(env), bare_task(env)
    own = type(agent).__module__.startswith("cellgym.agents.") and hasattr(agent, "outputs")
    if own and deterministic and masks and bare and not task.observations.random:
        # One forward pass gives the whole policy. A subclass may predict otherwise.
        return evaluate_preferences(agent.outputs(task.observations.rows)[0], task, seed)
    scale = yardstick(task)
    predictor = Predictor(agent, deterministic=deterministic, masks=masks)
    starts = scale.starts if deterministic else scale.repeated
    return scale.measure(returns_of(predictor, env, bare, starts, seed))


def evaluate_preferences(preferences: np.ndarray, task: Task, seed: int = 0) -> Evaluation:
    """Score the greedy policy of a nodes × actions table, without calling any network."""
    scale = yardstick(task)
    return scale.measure(play(task, by_preference(preferences), scale.starts, seed))
