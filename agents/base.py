"""What cellgym's agents add to an SB3 algorithm: masks, safe saving and richer logs."""

import io
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HParam, Image, TensorBoardOutputFormat
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from cellgym.agents.callbacks import ProgressBar
from cellgym.agents.evaluation import evaluate_preferences
from cellgym.agents.exploration import epsilon_greedy
from cellgym.agents.policies import NodeMemory, remember_nodes
from cellgym.agents.rollouts import Rollouts
from cellgym.agents.unwrapping import bare_task, tasks_in
from cellgym.data.files import staged
from cellgym.env.rendering import draw_policy, draw_values
from cellgym.env.task import Task
from cellgym.messages import InputError, notice

STEPS_PER_UPDATE = 512  # on the fast paths, over all envs
KEPT = 0.995  # of the running value at each step (Eq 58–59)
_WEIGHTS_BY_AGE = (1 - KEPT) * KEPT ** np.arange(8192)
PICTURES = 10  # in one run
TENSORBOARD_ONLY = ("stdout", "log", "json", "csv")


class Agent(BaseAlgorithm):
    """The part that A2C, DQN and TabularQ share. It goes before SB3's class among the bases."""

    running_tag: ClassVar[str]
    hyperparameters: ClassVar[tuple[str, ...]]
    suffix: ClassVar[str] = ".zip"
    # What the constructor takes through **settings, for those who build agents by signature.
    also_accepts: ClassVar[tuple[str, ...]] = ("seed", "gamma", "tensorboard_log")

    fast_path: str | bool | None
    gamma: float
    replay_buffer: Any
    env_gamma: float | None = None  # the discount that the env last asked for
    running_value = 0.0
    _task: Task | None = None  # set while learning, if no wrapper changes it
    _rollouts: Rollouts | None = None  # set while learning on a fast path

    @property
    def reads_table(self) -> bool:
        """Whether it learns from more than interaction would show it."""
        return self.fast_path == "table"

    def outputs(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the preference for each action, and the value, of a batch of observations."""
        raise NotImplementedError

    def state_values(self, observations: np.ndarray) -> np.ndarray:
        """Return the learned value of each of a batch of observations."""
        return self.outputs(observations)[1]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        """Choose actions as SB3 does, but only among those that ``action_masks`` allows."""
        actions = self._choose(self.outputs(observation)[0], deterministic, action_masks)
        return actions if self._is_batch(observation) else actions.squeeze(), state

    def _choose(self, preferences: np.ndarray, deterministic: bool, masks: Any) -> np.ndarray:
        epsilon = 0 if deterministic else self.exploration_rate  # type: ignore[attr-defined]
        return epsilon_greedy(preferences, epsilon, masks)

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """Save the model. An earlier file is replaced only once the new one is whole."""
        if isinstance(path, io.IOBase):
            return self._write(path, exclude, include)
        path = Path(path if Path(path).suffix else f"{path}{self.suffix}")
        with staged(path.parent) as folder, (folder / path.name).open("wb") as file:
            return self._write(file, exclude, include)

    def _is_batch(self, observation: Any) -> bool:
        if isinstance(observation, dict):
            return self.policy.is_vectorized_observation(observation)
        return np.ndim(observation) > len(self.observation_space.shape or ())

    def _write(self, file: Any, exclude: Any, include: Any) -> None:
        super().save(file, exclude, include)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_task", "_rollouts", "_sweep"]

    def _init_callback(self, callback: Any, progress_bar: bool = False) -> BaseCallback:
        ready = super()._init_callback(callback)
        return super()._init_callback([ready, ProgressBar()]) if progress_bar else ready

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._task = bare_task(self.env)
        self._adapt_to_env()
        result = super()._setup_learn(*args, **kwargs)
        self._rollouts = Rollouts(self, self._task) if self.fast_path and self._task else None
        self._pictures_taken = 0
        return result

    def _adapt_to_env(self) -> None:
        """After ``load`` or ``set_env``, take on a new landscape's discount and nodes."""
        if self.env is None:
            raise InputError("This model has no env; give one to load() or set_env().")
        if self._task is None:
            return
        follows = self.gamma == self.env_gamma != self._task.gamma
        if follows:
            self.gamma = self.env_gamma = self._task.gamma
        if follows or not self._knows_nodes_of(self._task):
            notice("The env has another landscape, so what was learned of single nodes is reset.")
            self._move_to(self._task)

    def _knows_nodes_of(self, task: Task) -> bool:
        rows = task.observations.rows.reshape(len(task.observations.rows), -1)
        memories = (part for part in self.policy.modules() if isinstance(part, NodeMemory))
        return all(np.array_equal(memory.known.cpu(), rows) for memory in memories)

    def _move_to(self, task: Task) -> None:
        """Rebuild the model for this task, keeping what does not depend on its nodes."""
        general = {k: v for k, v in self.policy.state_dict().items() if "memory." not in k}
        if "n_nodes" in self.policy_kwargs:
            self.policy_kwargs["n_nodes"] = task.n_nodes
        if isinstance(self, OffPolicyAlgorithm):
            self.replay_buffer = None
        self._setup_model()
        self.policy.load_state_dict(general, strict=False)
        remember_nodes(self.policy, task)

    def _follow_values(self, values: np.ndarray) -> None:
        """Fold the values of the states just visited into Eq 58–59's moving average."""
        recent = values.ravel()[-len(_WEIGHTS_BY_AGE) :][::-1]
        fresh = float(_WEIGHTS_BY_AGE[: len(recent)] @ recent)
        self.running_value = KEPT**values.size * self.running_value + fresh

    def _record_progress(self) -> None:
        """Add the running value, the score and pictures to the logs that SB3 is about to write."""
        formats = self.logger.output_formats
        if not formats:
            return
        self.logger.record(self.running_tag, self.running_value)
        board = any(isinstance(output, TensorBoardOutputFormat) for output in formats)
        if board and self._pictures_taken == 0:
            self._record_hyperparameters()
        done = (self.num_timesteps - self._num_timesteps_at_start) / max(
            self._total_timesteps - self._num_timesteps_at_start, 1
        )
        picture_due = board and done * PICTURES >= self._pictures_taken
        if picture_due:
            self._pictures_taken = int(done * PICTURES) + 1
        if self._task is None:
            return

        observations = self._task.observations.one_of_each(np.random.default_rng(0))
        preferences, values = self.outputs(observations)
        evaluation = evaluate_preferences(preferences, self._task)
        self.logger.record("eval/score", evaluation.score)
        self.logger.record("eval/regret", evaluation.regret)
        if picture_due:
            for tag, pixels in (
                ("maps/values", draw_values(self._task, values)),
                ("maps/policy", draw_policy(self._task, preferences.argmax(axis=1))),
            ):
                self.logger.record(tag, Image(pixels, "HWC"), exclude=TENSORBOARD_ONLY)

    def _record_hyperparameters(self) -> None:
        settings = {name: getattr(self, name) for name in ("seed", "gamma", *self.hyperparameters)}
        settings["learning_rate"] = self.lr_schedule(1.0)
        settings["algorithm"] = type(self).__name__
        settings["fast_path"] = self.fast_path if self._rollouts else None
        plain = {k: v if isinstance(v, int | float) else str(v) for k, v in settings.items()}
        metrics = dict.fromkeys(["eval/score", "rollout/ep_rew_mean"], float("nan"))
        self.logger.record("hparams", HParam(plain, metrics), exclude=TENSORBOARD_ONLY)

    def _finish_logs(self, log_interval: int | None) -> None:
        """Log the final state, which SB3's intervals would miss."""
        if log_interval is not None:
            self.dump_logs()


def discount_of(env: Any) -> float:
    """Return the discount that a ``CellFate-v0`` env asks for, or the usual 0.99."""
    if tasks := tasks_in(env):
        return tasks[0].gamma
    if isinstance(env, VecEnv) and env.has_attr("gamma"):  # copies in other processes
        return env.get_attr("gamma")[0]
    return 0.99


def require_policy(policy: Any) -> None:
    if not isinstance(policy, str | type):
        raise InputError('The policy comes before the env, as in A2C("MlpPolicy", env).')


def steps_per_env(env: Any) -> int:
    """Share one fast update's steps among the envs."""
    return max(1, STEPS_PER_UPDATE // getattr(env, "num_envs", 1))


def merged(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Lay a user's settings over the defaults, ``policy_kwargs`` key by key."""
    own = dict(given.get("policy_kwargs") or {})
    if "optimizer_class" in own:
        own.setdefault("optimizer_kwargs", {})
    return defaults | given | {"policy_kwargs": defaults["policy_kwargs"] | own}
