"""The exact values of a task, by value iteration."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cellgym.agents.greedy import best_action
from cellgym.agents.unwrapping import task_of
from cellgym.env.task import Task

TOLERANCE = 1e-11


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
    values = np.zeros(task.n_nodes)
    while True:
        q = task.with_slips((reward + discount * values.take(following)).T).T
        previous, values = values, q.max(axis=0)
        if np.abs(values - previous).max() <= TOLERANCE * np.abs(values).max():
            return Solution(task, q.T.copy())
