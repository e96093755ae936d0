"""The best known returns under the paper's revisit rule, by beam search."""

import numpy as np
from numba import njit

from cellgym.agents.exact import Solution
from cellgym.env.kernels import Table, move
from cellgym.landscape.grid import N_ACTIONS

WIDTH = 96
PATHS_PER_NODE = 6  # keeps the beam from filling with variations of one path


def best_self_avoiding_returns(solution: Solution, starts: np.ndarray) -> np.ndarray:
    """Return, for each start, the best discounted return found among self-avoiding paths."""
    task = solution.task
    return _search(Table.of(task), task.gamma, solution.values, starts)


@njit(cache=True)
def _search(table: Table, gamma: float, bound: np.ndarray, starts: np.ndarray) -> np.ndarray:
    size = table.n_nodes
    next_node, rewards, done, penalty = table.next, table.reward, table.done, table.revisit_reward
    best = np.full(len(starts), -np.inf)
    visited, spare = np.zeros(WIDTH * size, np.bool_), np.zeros(WIDTH * size, np.bool_)
    nodes, returns = np.zeros(WIDTH, np.int64), np.zeros(WIDTH)
    parent, child = np.zeros(WIDTH * N_ACTIONS, np.int64), np.zeros(WIDTH * N_ACTIONS, np.int64)
    earned, promise = np.zeros(WIDTH * N_ACTIONS), np.zeros(WIDTH * N_ACTIONS)
    crowd = np.zeros(size, np.int64)

    for s in range(len(starts)):
        visited[:size] = False
        visited[starts[s]] = True
        nodes[0], returns[0] = starts[s], 0.0
        width, discount = 1, 1.0
        for step in range(table.max_steps):
            count = 0
            for path in range(width):
                here, offset = nodes[path], path * size
                for action in range(N_ACTIONS):
                    seen = visited[offset + next_node[here * N_ACTIONS + action]]
                    node, reward, ends = move(
                        next_node, rewards, done, penalty, visited, offset, True, here, action
                    )
                    visited[offset + node] = seen  # only looking: take the mark back
                    total = returns[path] + discount * reward
                    hope = total + discount * gamma * bound[node]
                    if ends or step + 1 == table.max_steps:
                        best[s] = max(best[s], total)
                    elif hope > best[s]:
                        parent[count], child[count] = path, node
                        earned[count], promise[count] = total, -hope
                        count += 1

            width = 0
            crowd[child[:count]] = 0
            for c in np.argsort(promise[:count]):
                if width < WIDTH and crowd[child[c]] < PATHS_PER_NODE:
                    crowd[child[c]] += 1
                    nodes[width], returns[width] = child[c], earned[c]
                    source, copy = visited[parent[c] * size :], spare[width * size :]
                    for n in range(size):
                        copy[n] = source[n]
                    copy[child[c]] = True
                    width += 1
            visited, spare = spare, visited
            discount *= gamma
            if width == 0:
                break
    return best
