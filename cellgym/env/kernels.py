"""Compiled loops that apply the step rule to many episodes at once."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from cellgym.env import rule
from cellgym.env.task import Task
from cellgym.landscape.grid import N_ACTIONS

# These loops allocate nothing, and counting references to arrays would take most of their time.
_UNCOUNTED: dict[str, Any] = {"_nrt": False}
kernel = njit(cache=True, **_UNCOUNTED)
inlined = njit(inline="always", **_UNCOUNTED)

move = inlined(rule.move)
slipped = inlined(rule.slipped)


class Table(NamedTuple):
    """A task in the form that compiled code reads. The first three are flat."""

    next: np.ndarray
    reward: np.ndarray
    done: np.ndarray
    revisit_reward: np.ndarray
    starts: np.ndarray
    start_bounds: np.ndarray
    n_nodes: int
    max_steps: int
    forbid_revisits: bool
    slip: float

    @classmethod
    def of(cls, task: Task) -> "Table":
        flat = (task.next.ravel(), task.reward.ravel(), task.done.ravel(), task.revisit_reward)
        forbid = task.revisit == "terminate"
        return cls(*flat, *task.start_table, task.n_nodes, task.max_steps, forbid, task.slip)


class Episodes(NamedTuple):
    """The state of each of several episodes."""

    node: np.ndarray
    steps: np.ndarray
    total: np.ndarray  # reward so far
    ended: np.ndarray
    visited: np.ndarray  # flat: episodes × nodes

    @classmethod
    def of(cls, table: Table, count: int) -> "Episodes":
        """Return episodes that have all ended, and so are ready to begin."""
        node, steps = np.zeros((2, count), dtype=np.int64)
        visited = np.zeros(count * table.n_nodes * table.forbid_revisits, dtype=bool)
        return cls(node, steps, np.zeros(count), np.ones(count, dtype=bool), visited)


@inlined
def drawn_start(table: Table, uniform: float) -> int:
    return table.starts[np.searchsorted(table.start_bounds, uniform, side="right")]


@inlined
def begin(table: Table, episodes: Episodes, i: int, node: int) -> None:
    episodes.node[i] = node
    episodes.steps[i] = 0
    episodes.total[i] = 0.0
    episodes.ended[i] = False
    if table.forbid_revisits:
        visited = episodes.visited[i * table.n_nodes : (i + 1) * table.n_nodes]
        for other in range(len(visited)):
            visited[other] = False
        visited[node] = True


@inlined
def allowed(table: Table, episodes: Episodes, i: int, action: int) -> bool:
    """Say whether a move avoids walls and forbidden revisits."""
    node = episodes.node[i]
    target = table.next[node * N_ACTIONS + action]
    if table.forbid_revisits:
        return not episodes.visited[i * table.n_nodes + target]
    return target != node


@inlined
def advance(table: Table, episodes: Episodes, i: int, action: int) -> tuple[float, bool]:
    """Move episode ``i``, and return its reward and whether it terminated."""
    node, reward, terminated = move(
        table.next,
        table.reward,
        table.done,
        table.revisit_reward,
        episodes.visited,
        i * table.n_nodes,
        table.forbid_revisits,
        episodes.node[i],
        action,
    )
    episodes.node[i] = node
    episodes.steps[i] += 1
    episodes.total[i] += reward
    episodes.ended[i] = terminated or episodes.steps[i] >= table.max_steps
    return reward, terminated


@inlined
def _draw(uniforms: np.ndarray, used: np.ndarray, i: int) -> float:
    used[i] += 1
    return uniforms[i, used[i] - 1]


@kernel
def begin_all(
    table: Table, episodes: Episodes, nodes: np.ndarray, uniforms: np.ndarray, used: np.ndarray
) -> None:
    """Begin every ended episode, on its entry of ``nodes`` or, where that is -1, at random."""
    for i in range(len(nodes)):
        if episodes.ended[i]:
            node = nodes[i] if nodes[i] >= 0 else drawn_start(table, _draw(uniforms, used, i))
            begin(table, episodes, i, node)


@kernel
def fill_masks(table: Table, episodes: Episodes, masks: np.ndarray) -> None:
    for i in range(len(masks)):
        for action in range(N_ACTIONS):
            masks[i, action] = allowed(table, episodes, i, action)


@kernel
def step_all(
    table: Table,
    episodes: Episodes,
    actions: np.ndarray,
    begin_ended: bool,
    uniforms: np.ndarray,
    used: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    """Move every running episode. An ended one begins again, or else stands still."""
    for i in range(len(actions)):
        if not episodes.ended[i]:
            action = actions[i]
            if table.slip > 0:
                action = slipped(action, table.slip, _draw(uniforms, used, i))
            rewards[i], terminated[i] = advance(table, episodes, i, action)
            truncated[i] = episodes.ended[i] and not terminated[i]
        elif begin_ended:
            begin(table, episodes, i, drawn_start(table, _draw(uniforms, used, i)))
