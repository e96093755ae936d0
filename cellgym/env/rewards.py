"""The paper's four rewards (Eq 37–40), as tables of nodes × actions."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from cellgym.landscape import Landscape
from cellgym.landscape.grid import MOVES, WALL

Mode = Literal["decision", "contribution"]
MODES: tuple[Mode, ...] = ("decision", "contribution")
PENALTY = -1.0


@dataclass(frozen=True)
class Goal:
    """What earns reward, at each node."""

    gain: np.ndarray  # the target's share of the cells, or mean expression (Eq 38)
    loss: np.ndarray  # mean expression of the punishing genes
    discrete: bool
    extent: np.ndarray | None = None  # the nodes that t̂ spans; by default, those with gain

    @classmethod
    def of(
        cls,
        landscape: Landscape,
        *,
        target: list[str],
        genes: list[str],
        punish: list[str],
        score: str | None = None,
    ) -> Self:
        """Reward the clusters in ``target``, or else an obs column, or else ``genes``."""
        if target:
            gain = landscape.share(landscape.cells.in_clusters(target), ", ".join(target))
        elif score is not None:
            gain = landscape.rescaled(score)
        else:
            gain = landscape.expression(genes).mean(axis=1)
        loss = landscape.expression(punish).mean(axis=1) if punish else np.zeros_like(gain)
        return cls(gain, loss, discrete=bool(target))

    @classmethod
    def at_levels(cls, levels: np.ndarray) -> list[Self]:
        """Make one goal of each column of nodes × genes or scores."""
        return [cls(level, np.zeros_like(level), discrete=False) for level in levels.T]


def flow_reward(landscape: Landscape) -> np.ndarray:
    """Return, for each move, how far it goes along the cells' velocity, from −1 to 1.

    A move and its reverse cancel, so that pacing to and fro earns nothing. Bridges earn nothing.
    """
    neighbour, flow = landscape.grid.neighbour, landscape.flow
    headings = MOVES / np.hypot(*MOVES.T)[:, None]
    along = ((flow[:, None] + flow[neighbour]) / 2 * headings).sum(axis=2)
    return np.where((neighbour != WALL) & (neighbour == landscape.neighbour), along, 0)


def arrival_reward(time: np.ndarray, goal: Goal, mode: Mode, beta: float) -> np.ndarray:
    """Return (gain − loss) · w at each node (Eq 39).

    For decisions w = exp(−β t̂), and for contributions 1 − exp(−β t̂).
    """
    rewarded = time[goal.gain > 0 if goal.extent is None else goal.extent]
    span = np.ptp(rewarded) if len(rewarded) else 0
    # A goal that exists at a single time is neither early nor late.
    rescaled = np.clip((time - rewarded.min()) / span, 0, 1) if span > 0 else 0.5
    decay = np.exp(-beta * rescaled)
    return (decay if mode == "decision" else 1 - decay) * (goal.gain - goal.loss)


def reward_table(
    neighbour: np.ndarray, time: np.ndarray, goal: Goal, mode: Mode, beta: float
) -> np.ndarray:
    """Return the reward for each move: that of arriving and, for clusters, gain · Δt (Eq 37)."""
    reward = arrival_reward(time, goal, mode, beta)[neighbour]
    if goal.discrete:
        reward = reward + goal.gain[neighbour] * (time[neighbour] - time[:, None])
    return np.where(neighbour == WALL, PENALTY, reward)
