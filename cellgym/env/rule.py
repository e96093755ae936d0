"""The rules of one step, written once.

The single env runs these functions as they stand, on lists. Everything batched compiles them
with numba and runs them on flat arrays. So they use nothing that only one of the two has.
"""

from typing import Any

from cellgym.landscape.grid import N_ACTIONS


def move(
    next_node: Any,
    reward: Any,
    done: Any,
    revisit_reward: Any,
    visited: Any,
    offset: int,
    forbid_revisits: bool,
    node: int,
    action: int,
) -> tuple[int, float, bool]:
    """Return the next node, the reward and whether the episode ends (Eq 41).

    This episode's visits are marked in ``visited``, from ``offset`` on.
    """
    edge = node * N_ACTIONS + action
    target = next_node[edge]
    if forbid_revisits:
        if visited[offset + target]:
            return target, revisit_reward[node], True
        visited[offset + target] = True
    return target, reward[edge], done[edge]


def slipped(action: int, slip: float, uniform: float) -> int:
    """Replace the action, with probability ``slip``, by any of the eight."""
    return int(uniform / slip * N_ACTIONS) if uniform < slip else action
