"""``CellFate-v0`` as a native Stable-Baselines3 ``VecEnv``."""

import time
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from cellgym.env.batch import Batch
from cellgym.env.options import task_from
from cellgym.env.rendering import RENDER_METADATA, draw
from cellgym.env.task import Task
from cellgym.messages import require_choice


class CellFateVecEnv(VecEnv):
    """Copies of ``CellFateEnv`` that step in one compiled loop and monitor their own episodes."""

    def __init__(
        self,
        n_envs: int = 1,
        task: Task | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        require_choice("render mode", render_mode, [None, *RENDER_METADATA["render_modes"]])
        self.task = task = task_from(task, options)
        self.gamma = task.gamma
        self.render_mode = render_mode
        self._batch = Batch(task, n_envs)
        self._started = time.time()
        self.num_envs = n_envs
        super().__init__(n_envs, task.observations.space(), task.action_space())
        self.metadata = dict(RENDER_METADATA)

    def reset(self) -> np.ndarray:
        chosen = [self.task.chosen_start(options) for options in self._options]
        self._batch.seed(self._seeds)
        self._batch.begin(True, np.array([-1 if node is None else node for node in chosen]))
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = self._infos()
        return self._batch.observe()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        batch = self._batch
        rewards, terminated, truncated = batch.step(self._actions)
        observations, infos, ended = batch.observe(), self._infos(), terminated | truncated
        if ended.any():
            elapsed = round(time.time() - self._started, 6)
            totals, steps = batch.episodes.total, batch.episodes.steps
            for i in np.flatnonzero(ended).tolist():
                infos[i]["terminal_observation"] = observations[i].copy()
                infos[i]["TimeLimit.truncated"] = bool(truncated[i])
                infos[i]["episode"] = {"r": float(totals[i]), "l": int(steps[i]), "t": elapsed}
            batch.begin(ended)
            observations[ended] = batch.observe(ended)
        return observations, rewards.astype(np.float32), ended, infos

    def action_masks(self) -> np.ndarray:
        """Return ``CellFateEnv.action_masks`` for each copy."""
        return self._batch.action_masks()

    def get_images(self) -> list[np.ndarray]:
        return [draw(self.task, [node]) for node in self._batch.episodes.node]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        if len(set(self._get_indices(indices))) < self.num_envs:
            raise ValueError("The copies share their attributes; set them for all or none.")
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any
    ) -> list[Any]:
        methods = {"action_masks": self.action_masks, "render": self.get_images}
        require_choice("env method", method_name, methods)
        results = methods[method_name](*method_args, **method_kwargs)
        return [results[i] for i in self._get_indices(indices)]  # type: ignore[index]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        # It reports episodes as Monitor does, which is what evaluate_policy asks about.
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def close(self) -> None:
        """There is nothing to release."""

    def _infos(self) -> list[dict[str, Any]]:
        infos = self.task.infos
        return [infos[node].copy() for node in self._batch.episodes.node.tolist()]


def make_vec_env(n_envs: int = 1, *, seed: int | None = None, **options: Any) -> CellFateVecEnv:
    """Make ``n_envs`` copies for Stable-Baselines3. ``options`` are those of ``gym.make``."""
    env = CellFateVecEnv(n_envs, **options)
    if seed is not None:
        env.seed(seed)
    return env
