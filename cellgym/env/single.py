"""``CellFate-v0`` as one Gymnasium environment."""

from bisect import bisect_right
from dataclasses import replace
from operator import index
from typing import Any

import gymnasium as gym
import numpy as np
from anndata import AnnData
from gymnasium.envs.registration import EnvSpec

from cellgym.data.cells import Unowned
from cellgym.env.options import task_from
from cellgym.env.rendering import RENDER_METADATA, draw
from cellgym.env.rule import move, slipped
from cellgym.env.task import Task
from cellgym.landscape.grid import N_ACTIONS
from cellgym.messages import require_choice


class CellFateEnv(gym.Env):
    """Walk over a tissue's landscape, from its root to where a fate is decided or reached.

    Actions: 0 moves right, and 1 to 7 follow anticlockwise, diagonals included.
    Observations: by default, the standardised mean latent state of the cells at the node.
    Rewards: for arriving at the target's nodes, weighted by pseudotime; −1 for a wall.
    Start: a random root node, or ``reset(options={"node": n})`` or ``{"cell": name}``.
    Termination: at a wall, at the boundary outside the root, or on a forbidden revisit.
    Truncation: after ``task.max_steps`` steps.
    Info: the ``node``, its ``pseudotime``, its commonest ``cluster``, and its ``gain``.

    ``options`` are those of ``cellgym.env.make_task``; ``task`` takes a ready one instead.
    """

    metadata = RENDER_METADATA

    def __init__(
        self, task: Task | None = None, render_mode: str | None = None, **options: Any
    ) -> None:
        require_choice("render mode", render_mode, [None, *self.metadata["render_modes"]])
        self.task = task = task_from(task, options)
        self.render_mode = render_mode
        self.gamma = task.gamma
        self.observation_space = task.observations.space()
        self.action_space = task.action_space()

        # Lists of Python objects index several times faster than arrays.
        tables = task.next, task.reward, task.done, task.revisit_reward
        self._next, self._reward, self._done, self._revisit_reward = (
            table.ravel().tolist() for table in tables
        )
        self._starts, self._start_bounds = (part.tolist() for part in task.start_table)
        self._rows = None if task.observations.random else list(task.observations.rows)
        self._infos = task.infos
        self._forbid_revisits = task.revisit == "terminate"
        self._slip, self._max_steps, self._n_nodes = task.slip, task.max_steps, task.n_nodes
        self._visited = bytearray(self._n_nodes)
        self.path: list[int] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            super().reset(seed=seed)
        if options:
            node = index(self.task.chosen_start(options))  # type: ignore[arg-type]
        else:
            node = self._starts[bisect_right(self._start_bounds, self.np_random.random())]
        self._visited = bytearray(self._n_nodes)
        self._visited[node] = True
        self.path = [node]
        rows = self._rows
        return (rows[node] if rows else self._draw_cell(node)).copy(), self._infos[node].copy()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = index(action)
        if not 0 <= action < N_ACTIONS:
            raise ValueError(f"Actions run from 0 to {N_ACTIONS - 1}, not {action}.")
        if self._slip:
            action = slipped(action, self._slip, self.np_random.random())
        path, rows = self.path, self._rows
        node, reward, terminated = move(
            self._next,
            self._reward,
            self._done,
            self._revisit_reward,
            self._visited,
            0,
            self._forbid_revisits,
            path[-1],
            action,
        )
        path.append(node)
        return (
            (rows[node] if rows else self._draw_cell(node)).copy(),
            reward,
            terminated,
            len(path) > self._max_steps and not terminated,
            self._infos[node].copy(),
        )

    def action_masks(self) -> np.ndarray:
        """Say which moves lead to neither a wall nor a forbidden revisit. All may be false."""
        node = self.path[-1]
        if not self._forbid_revisits:
            return self.task.legal[node].copy()
        return ~np.frombuffer(self._visited, dtype=bool)[self.task.next[node]]

    def render(self) -> Any:
        return draw(self.task, self.path) if self.render_mode else None

    @property
    def spec(self) -> EnvSpec | None:
        return self.__dict__.get("_spec")

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        # Every wrapper deep-copies the spec, and would copy the user's whole AnnData with it.
        if spec is not None and isinstance(spec.kwargs.get("data"), AnnData):
            spec = replace(spec, kwargs={**spec.kwargs, "data": Unowned(spec.kwargs["data"])})
        self._spec = spec

    def _draw_cell(self, node: int) -> np.ndarray:
        seen = self.task.observations
        return seen.rows[seen.first[node] + int(self.np_random.random() * seen.count[node])]
