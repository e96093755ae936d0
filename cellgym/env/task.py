"""The whole decision process as arrays. Environments, solvers and agents only read it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces

from cellgym.env.observations import Observation, Observations
from cellgym.env.rewards import PENALTY, Goal
from cellgym.landscape import Landscape
from cellgym.landscape.grid import N_ACTIONS, WALL
from cellgym.messages import InputError, require_choice

Revisit = Literal["terminate", "allow"]


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """A finite decision process on a landscape. ``make_task`` builds one.

    ``next``, ``reward``, ``done`` and ``legal`` are nodes × actions; ``start`` holds each node's
    probability of starting an episode. The revisit rule and slips apply on top of them.
    """

    landscape: Landscape
    goal: Goal
    unshaped_reward: np.ndarray
    potential: np.ndarray
    start: np.ndarray
    gamma: float
    max_steps: int
    revisit: Revisit
    observation: Observation
    slip: float

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Task({self.n_nodes} nodes, revisit={self.revisit!r}, gamma={self.gamma:.3f})"

    @property
    def n_nodes(self) -> int:
        return len(self.potential)

    @cached_property
    def legal(self) -> np.ndarray:
        return self.landscape.neighbour != WALL

    @cached_property
    def next(self) -> np.ndarray:
        """Where each move leads. Walking into a wall leaves the agent where it was."""
        here = np.arange(self.n_nodes)[:, None]
        return np.where(self.legal, self.landscape.neighbour, here).astype(np.int64)

    @cached_property
    def done(self) -> np.ndarray:
        return ~self.legal | self.landscape.terminal[self.next]

    @cached_property
    def reward(self) -> np.ndarray:
        """With shaping, which adds γΦ(s′) − Φ(s). After termination Φ is zero."""
        later = self.gamma * self.potential[self.next] * ~self.done
        return self.unshaped_reward + later - self.potential[:, None]

    @cached_property
    def revisit_reward(self) -> np.ndarray:
        """What a forbidden revisit earns from each node."""
        return PENALTY - self.potential

    @cached_property
    def observations(self) -> Observations:
        return Observations(self.landscape, self.observation)

    @cached_property
    def roots(self) -> np.ndarray:
        return np.flatnonzero(self.landscape.root)

    @cached_property
    def start_table(self) -> tuple[np.ndarray, np.ndarray]:
        """The possible starts, and the upper end of each one's slice of [0, 1)."""
        nodes = np.flatnonzero(self.start)
        return nodes, np.append(self.start[nodes].cumsum()[:-1], np.inf)

    @cached_property
    def info(self) -> dict[str, np.ndarray]:
        """What ``info`` says of each node."""
        return {
            "node": np.arange(self.n_nodes),
            "pseudotime": self.landscape.time,
            "cluster": self.landscape.node_labels,
            "gain": self.goal.gain.astype(float),
        }

    @cached_property
    def infos(self) -> list[dict[str, Any]]:
        """The same, as one dictionary for each node."""
        rows = zip(*(values.tolist() for values in self.info.values()), strict=True)
        return [dict(zip(self.info, row, strict=True)) for row in rows]

    def with_slips(self, q: np.ndarray) -> np.ndarray:
        """Turn the worth of each move (nodes × actions) into that of attempting it."""
        return q + self.slip * (q.mean(axis=1, keepdims=True) - q) if self.slip else q

    def contents(self) -> list[Any]:
        """List everything that an agent could notice."""
        settings = [self.gamma, self.max_steps, self.revisit, self.slip]
        return [*settings, self.next, self.reward, self.done, self.start, self.observations.rows]

    def same_as(self, other: "Task") -> bool:
        return self is other or all(map(np.array_equal, self.contents(), other.contents()))

    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(N_ACTIONS)

    def chosen_start(self, options: dict[str, Any] | None) -> np.ndarray | None:
        """Return the node or nodes that ``reset``'s options ask for, if any."""
        if not options:
            return None
        for key in options:
            require_choice("reset option", key, ["node", "cell"])
        if len(options) > 1:
            raise InputError("Give reset a node or a cell, not both.")
        if "cell" in options:
            return np.vectorize(self._node_of_cell, otypes=[np.int64])(options["cell"])
        return _in_range("node", options["node"], self.n_nodes)

    def _node_of_cell(self, cell: str | int) -> int:
        cells = self.landscape.cells
        if isinstance(cell, str):
            return self.landscape.node_near(cells.row_of(cell))
        return self.landscape.node_near(int(_in_range("cell", cell, cells.adata.n_obs)))


def _in_range(what: str, value: object, count: int) -> np.ndarray:
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iu" or ((numbers < 0) | (numbers >= count)).any():
        raise InputError(f"{what} must be a whole number from 0 to {count - 1}, not {value!r}.")
    return numbers.astype(np.int64)
