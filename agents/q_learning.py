"""Q-learning's update (Eq 45–46), and a compiled loop that plays and learns."""

import numpy as np
from numba import njit

from cellgym.agents.rollouts import Steps, take_step
from cellgym.env.kernels import Episodes, Table, allowed, begin, drawn_start, inlined, kernel
from cellgym.landscape.grid import N_ACTIONS


@njit(cache=True, inline="always")
def update(
    q: np.ndarray, state: int, action: int, reward: float, later: float, rate: float
) -> None:
    """Move one entry towards ``reward`` plus the discounted value ``later`` (Eq 46)."""
    q[state, action] += rate * (reward + later - q[state, action])


@inlined
def _choose(
    table: Table, episodes: Episodes, i: int, q: np.ndarray, masks: bool, explore: bool, u: float
) -> int:
    """Pick evenly among the best allowed moves or, to explore, among all allowed. -1 if none."""
    best, tied = -np.inf, 0
    for action in range(N_ACTIONS):
        if not masks or allowed(table, episodes, i, action):
            merit = 0.0 if explore else q[action]
            if merit > best:
                best, tied = merit, 0
            if merit == best:
                tied |= 1 << action
    count = 0
    for action in range(N_ACTIONS):
        count += tied >> action & 1
    skip = int(u * count)
    for action in range(N_ACTIONS):
        skip -= tied >> action & 1
        if skip < 0:
            return action
    return -1


@kernel
def play_and_learn(
    table: Table,
    episodes: Episodes,
    q: np.ndarray,
    rate: float,
    gamma: float,
    epsilon: np.ndarray,
    exploring_starts: bool,
    masks: bool,
    uniforms: np.ndarray,
    steps: Steps,
) -> None:
    """Fill ``steps``, updating ``q`` after each. The table serves only to take the steps."""
    for t in range(uniforms.shape[0]):
        for i in range(uniforms.shape[1]):
            u = uniforms[t, i]
            first = episodes.ended[i]
            if first:
                anywhere = int(u[0] * table.n_nodes)
                begin(
                    table, episodes, i, anywhere if exploring_starts else drawn_start(table, u[0])
                )
            node = episodes.node[i]
            explore = u[1] < epsilon[t] or (first and exploring_starts)
            # A first move has no revisit to avoid, and unmasked it finds out about walls.
            action = _choose(table, episodes, i, q[node], masks and not first, explore, u[2])
            take_step(table, episodes, i, max(action, 0), u[3], steps, t)
            if action >= 0:  # being trapped is the path's fault, not this node's
                best = -np.inf
                for value in q[steps.next_node[t, i]]:
                    best = max(best, value)
                later = 0.0 if steps.terminated[t, i] else gamma * best
                update(q, node, action, steps.reward[t, i], later, rate)
