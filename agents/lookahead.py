"""Expected n-step returns from every node at once, read from the task's table."""

import numpy as np
from numba import njit

from cellgym.env.task import Task
from cellgym.landscape.grid import N_ACTIONS


def expected_returns(
    task: Task, gamma: float, policy: np.ndarray, values: np.ndarray, n_steps: int
) -> np.ndarray:
    """Return, for each node and action, the expected return of ``n_steps`` and then ``values``.

    The action is the first step; ``policy`` (nodes × actions) gives the chances of the rest.
    As in ``solve``, revisits are allowed.
    """
    discount = gamma * ~task.done
    moves = (1 - task.slip) * policy.astype(np.float64) + task.slip / N_ACTIONS
    earned = np.einsum("na,na->n", moves, task.reward)
    later = _follow(task.next, earned, moves * discount, values.astype(np.float64), n_steps - 1)
    return task.with_slips(task.reward + discount * later[task.next])


@njit(cache=True, fastmath=True)
def _follow(
    next_node: np.ndarray, earned: np.ndarray, carried: np.ndarray, values: np.ndarray, steps: int
) -> np.ndarray:
    earlier = np.empty_like(values)
    for _ in range(steps):
        for node in range(len(values)):
            total = earned[node]
            for action in range(N_ACTIONS):
                total += carried[node, action] * values[np.uint64(next_node[node, action])]
            earlier[node] = total
        values, earlier = earlier, values
    return values
