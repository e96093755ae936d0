"""The exact values of a task, by value iteration."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cellgym.agents.greedy import best_action
from cellgym.agents.unwrapping import task_of
from cellgym.env.rewards import PENALTY
from cellgym.env.task import Task
from cellgym.landscape import Landscape

TOLERANCE = 1e-11
GOALS_AT_ONCE = 64  # their values stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Solution:
    """The optimal values of a task with revisits allowed, and the agent that follows them."""

    reads_table: ClassVar[bool] = True

    task: Task
    q: np.ndarray  # nodes × actions

    @property
    def values(self) -> np.ndarray:
        """The best discounted return of an episode that starts on each node."""
        return self.q.max(axis=1)

    @property
    def policy(self) -> np.ndarray:
        """The best action at each node."""
        return self.q.argmax(axis=1)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, None]:
        """Return the best allowed action for one observation or a batch, as SB3's models do."""
        return best_action(self.q[self.task.observations.node_of(observation)], action_masks), None


def solve(env: Any) -> Solution:
    """Solve the task of an environment.

    The revisit rule is left out, as it depends on history: under ``revisit="terminate"`` the
    values are an upper bound. So are any wrappers.
    """
    task = task_of(env)
    # Actions come first, which makes the maximum over them a few long vector operations.
    reward, following = task.reward.T.copy(), task.next.T.copy()
    discount = (task.gamma * ~task.done).T.copy()
    # Most best walks end by pacing between two nodes, so starting there saves most of the sweeps.
    back = task.next[task.next] == np.arange(task.n_nodes)[:, None, None]
    returning = np.where(back, task.reward[task.next], -np.inf).max(axis=2).T
    pacing = (reward + task.gamma * returning) / (1 - task.gamma**2)
    values = np.where((discount > 0) & np.isfinite(pacing), pacing, reward).max(axis=0)
    while True:
        q = task.with_slips((reward + discount * values.take(following)).T).T
        previous, values = values, q.max(axis=0)
        if np.abs(values - previous).max() <= TOLERANCE * np.abs(values).max():
            return Solution(task, q.T.copy())


def solve_many(landscape: Landscape, arrival: np.ndarray) -> np.ndarray:
    """Return ``solve``'s values for many rewards (nodes × goals) that depend on arriving alone."""
    following, gamma = landscape.neighbour.T, np.float32(landscape.gamma)
    discount = (gamma * ~landscape.terminal)[:, None]

    def best_move(worth: np.ndarray) -> np.ndarray:
        worth = np.vstack([worth, np.full_like(worth[:1], PENALTY)])  # a wall is node -1
        best = worth.take(following[0], axis=0)
        for nodes in following[1:]:
            np.maximum(best, worth.take(nodes, axis=0), out=best)
        return best

    result = np.empty(arrival.shape, dtype=np.float32)
    for first in range(0, arrival.shape[1], GOALS_AT_ONCE):
        reward = arrival[:, first : first + GOALS_AT_ONCE].astype(np.float32)
        # Pacing, as above. Nobody returns from a terminal node.
        values = (best_move(reward * (discount > 0)) + gamma * reward) / (1 - gamma**2)
        change = np.inf
        while change > 1e-6 * np.abs(values).max():
            previous, values = values, best_move(reward + discount * values)
            change = np.abs(values - previous).max()
        result[:, first : first + GOALS_AT_ONCE] = values
    return result
