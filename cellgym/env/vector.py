"""``CellFate-v0`` as a native Gymnasium vector environment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from cellgym.env.batch import Batch
from cellgym.env.options import task_from
from cellgym.env.rendering import RENDER_METADATA, draw
from cellgym.env.task import Task
from cellgym.messages import require_choice


class CellFateVectorEnv(VectorEnv):
    """Copies of ``CellFateEnv`` that step in one compiled loop.

    After ``reset(seed=s)``, copy i behaves exactly as a single env after ``reset(seed=s + i)``.
    ``reset``'s options take one node or cell, or one for each copy, and Gymnasium's ``reset_mask``.
    """

    metadata = {**RENDER_METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        task: Task | None = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        require_choice("render mode", render_mode, [None, *self.metadata["render_modes"]])
        task = task_from(task, options)
        if max_episode_steps is not None and max_episode_steps > 0:
            # As with the TimeLimit that gym.make adds, the shorter limit wins.
            task = replace(task, max_steps=min(task.max_steps, max_episode_steps))
        self.task = task
        self.gamma = task.gamma
        self.num_envs = num_envs
        self.render_mode = render_mode
        self._mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self._mode}
        self._batch = Batch(task, num_envs)
        self.single_observation_space = task.observations.space()
        self.single_action_space = task.action_space()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._observations = np.zeros(self.observation_space.shape or (), dtype=np.float32)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[np.ndarray, dict[str, Any]]:
        options = dict(options or {})
        which = np.asarray(options.pop("reset_mask", np.ones(self.num_envs)), dtype=bool)
        starts = self.task.chosen_start(options)
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)
        if seed is not None:
            self._batch.seed([s if chosen else None for s, chosen in zip(seed, which, strict=True)])
        self._batch.begin(which, starts)
        return self._observe_anew(which), self._infos(which)

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        batch = self._batch
        outcome = batch.step(actions, begin_ended=self._mode is AutoresetMode.NEXT_STEP)
        observations = self._observations = batch.observe()
        final: dict[str, Any] = {}
        if self._mode is AutoresetMode.SAME_STEP and batch.episodes.ended.any():
            ended = batch.episodes.ended.copy()
            last = np.full(self.num_envs, None)
            for i in np.flatnonzero(ended).tolist():
                last[i] = observations[i]
            final = {"final_obs": last, "final_info": self._infos(ended)}
            final |= {"_final_obs": ended, "_final_info": ended.copy()}
            batch.begin(ended)
            observations = self._observe_anew(ended)
        return observations, *outcome, self._infos(np.ones(self.num_envs, dtype=bool)) | final

    def action_masks(self) -> np.ndarray:
        """Return ``CellFateEnv.action_masks`` for each copy."""
        return self._batch.action_masks()

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return tuple(draw(self.task, [node]) for node in self._batch.episodes.node)

    def _observe_anew(self, which: np.ndarray) -> np.ndarray:
        fresh = self._batch.observe(which)
        self._observations = self._observations.astype(fresh.dtype)
        self._observations[which] = fresh
        return self._observations

    def _infos(self, which: np.ndarray) -> dict[str, Any]:
        node = self._batch.episodes.node
        infos = {}
        for key, values in self.task.info.items():
            infos[key] = values.take(node)
            infos["_" + key] = which.copy()
        return infos
