"""Tabular Q-learning (Eq 43–46) with the vocabulary of a Stable-Baselines3 model."""

import time
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from scipy.spatial import KDTree
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import LinearSchedule

from cellgym.agents.base import Agent, discount_of
from cellgym.agents.exploration import (
    PAPER_FIRST,
    PAPER_LAST,
    TABULAR_DECAY,
    decayed_epsilon,
    epsilon_greedy,
)
from cellgym.agents.q_learning import play_and_learn, update
from cellgym.agents.rollouts import Steps
from cellgym.agents.unwrapping import bare_task
from cellgym.data.files import read_arrays, write_arrays
from cellgym.env.task import Task
from cellgym.messages import InputError, require_choice

FORMAT = 1
STEPS_PER_BLOCK = 8192  # between one look at the logs and the next
MOST_STATES = 200_000

PAPER: dict[str, Any] = {
    "learning_rate": 0.5,
    "gamma": 0.9,
    "exploration_initial_eps": PAPER_FIRST,
    "exploration_final_eps": PAPER_LAST,
    "exploration_decay": TABULAR_DECAY,
    "exploring_starts": False,
    "masks": False,
}
DEFAULTS: dict[str, Any] = {
    "learning_rate": None,
    "gamma": None,
    "exploration_initial_eps": 1.0,
    "exploration_final_eps": 0.7,
    "exploration_decay": TABULAR_DECAY,
    "exploring_starts": True,
    "masks": True,
}


class States:
    """The table's rows. A Discrete observation is its own; any other gets one when first seen."""

    def __init__(self, known: np.ndarray, row: np.ndarray) -> None:
        self.known, self.row = list(known), row.tolist()
        self._by_bytes = {seen.tobytes(): row for seen, row in zip(known, self.row, strict=True)}
        self._tree: KDTree | None = None

    def add(self, observation: np.ndarray) -> int:
        key = observation.tobytes()
        if key not in self._by_bytes:
            if len(self.known) >= MOST_STATES:
                raise InputError(
                    f"Over {MOST_STATES:,} different observations are too many for a table; "
                    "make them Discrete, or use A2C or DQN."
                )
            self._by_bytes[key] = max(self.row[-1:], default=-1) + 1
            self.known.append(observation.copy())
            self.row.append(self._by_bytes[key])
            self._tree = None
        return self._by_bytes[key]

    def find(self, observation: np.ndarray) -> int | None:
        return self._by_bytes.get(observation.tobytes())

    def nearest(self, observations: np.ndarray) -> np.ndarray:
        if not self.known:
            return np.zeros(len(observations), dtype=int)
        if self._tree is None:
            self._tree, self._rows = KDTree(np.array(self.known)), np.array(self.row)
        return self._rows[self._tree.query(observations)[1]]


class TabularQ(Agent):
    """Q-learning with one row for each state. It never reads the table's moves or rewards.

    Args:
        fast_path: "rollouts" plays a bare ``CellFate-v0`` in a compiled loop. None steps the env,
            and is what any other env or wrapper gets.
        preset: "paper" selects the paper's rate, discount, schedule and starts.
        settings: any of
            ``learning_rate``: a number or a schedule; by default 1 where moves and rewards are
                certain, and otherwise falling from 0.5;
            ``gamma``: by default the env's;
            ``exploration_initial_eps``, ``exploration_final_eps``, ``exploration_decay``: Eq 44;
            ``exploring_starts``: on the fast path, start on any node with any move;
            ``masks``: on the fast path, avoid forbidden revisits.
    """

    running_tag = "train/running_max_q"
    hyperparameters = tuple(DEFAULTS)[2:]
    suffix = ".npz"
    also_accepts = tuple(DEFAULTS)

    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_decay: float
    exploring_starts: bool
    masks: bool

    def __init__(
        self,
        env: Any = None,
        *,
        fast_path: Literal["rollouts"] | None = "rollouts",
        preset: Literal["paper"] | None = None,
        seed: int | None = None,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        **settings: Any,
    ) -> None:
        require_choice("fast path", fast_path, ["rollouts", None])
        require_choice("preset", preset, ["paper", None])
        for name in settings:
            require_choice("setting", name, DEFAULTS)
        env = maybe_make_env(env, verbose=0)
        task = bare_task(env)
        settings = (PAPER if preset else DEFAULTS) | settings
        if settings["gamma"] is None:
            settings["gamma"] = discount_of(env)
        if settings["learning_rate"] is None:
            certain = task is not None and fast_path and not task.slip
            settings["learning_rate"] = 1.0 if certain else LinearSchedule(0.5, 0.02, 1.0)
        super().__init__(
            BasePolicy,
            env,
            settings["learning_rate"],
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device="cpu",
            support_multi_env=True,
            seed=seed,
            supported_action_spaces=(spaces.Discrete,),
        )
        vars(self).update(settings)
        self.fast_path = fast_path
        self.env_gamma = None if preset else discount_of(env)
        if env is not None:
            self._setup_model()

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        task, space = bare_task(self.env), self.observation_space
        self.states: States | None = None
        if isinstance(space, spaces.Discrete):
            size = int(space.start + space.n)
        elif not isinstance(space, spaces.Box):
            raise InputError(f"TabularQ needs Discrete or Box observations, not {space}.")
        elif task is not None and (self.fast_path or not task.observations.random):
            self.states, size = States(task.observations.rows, task.observations.node), task.n_nodes
        else:
            self.states, size = States(np.empty(0), np.empty(0)), 1
        self.q = np.zeros((size, int(self.action_space.n)))  # type: ignore[attr-defined]

    @property
    def reads_table(self) -> bool:
        """The compiled loop tells it each cell's node, which a real cell does not show."""
        task = bare_task(self.env)
        return bool(self.fast_path and task and task.observations.random)

    @property
    def exploration_rate(self) -> float:
        return float(self._epsilon(self.num_timesteps))

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = 1,
        tb_log_name: str = "TabularQ",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Learn as SB3's models do. ``log_interval`` counts blocks of 8,192 steps."""
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        callback.on_training_start(locals(), globals())
        going, blocks = True, 0
        while going and self.num_timesteps < total_timesteps:
            steps = min(STEPS_PER_BLOCK, total_timesteps - self.num_timesteps)
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            callback.on_rollout_start()
            learn_block = self._learn_compiled if self._rollouts else self._learn_by_stepping
            going = learn_block(-(-steps // self.n_envs), callback)
            callback.on_rollout_end()
            blocks += 1
            if log_interval is not None and blocks % log_interval == 0:
                self.dump_logs()
        callback.on_training_end()
        self._finish_logs(log_interval)
        return self

    def outputs(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.states is None:
            q = self.q[np.ravel(observations)]
        else:
            width = int(np.prod(self.observation_space.shape or 1))
            q = self.q[self.states.nearest(np.reshape(observations, (-1, width)))]
        return q, q.max(axis=1)

    def dump_logs(self) -> None:
        self._record_progress()
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        record = self.logger.record
        if self.ep_info_buffer:
            record("rollout/ep_rew_mean", np.mean([each["r"] for each in self.ep_info_buffer]))
            record("rollout/ep_len_mean", np.mean([each["l"] for each in self.ep_info_buffer]))
        record("rollout/exploration_rate", self.exploration_rate)
        record("train/learning_rate", self._rate)
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    @classmethod
    def load(cls, path: Any, env: Any = None, **changes: Any) -> Self:  # type: ignore[override]
        """Load a saved model. The file holds arrays and JSON only, so it runs no code."""
        if isinstance(path, str | Path):  # SB3's CheckpointCallback names every file .zip
            names = (f"{path}{suffix}" for suffix in ("", cls.suffix, ".zip"))
            path = next((name for name in names if Path(name).is_file()), path)

        def complete(header: dict, saved: dict) -> tuple[dict, dict]:
            return header, {name: saved[name] for name in ("q", "known", "row", "learning_rates")}

        header, saved = read_arrays(path, "TabularQ", FORMAT, complete)
        changes.pop("device", None)
        rates = saved["learning_rates"]
        rate = float(rates[0]) if np.ptp(rates) == 0 else _SampledSchedule(rates)
        model = cls(env, **(header["settings"] | {"learning_rate": rate} | changes))
        model._setup_lr_schedule()
        shape = tuple(header["observation_shape"])
        if env is None:
            model.action_space = spaces.Discrete(saved["q"].shape[1])
            discrete = spaces.Discrete(len(saved["q"]))
            model.observation_space = spaces.Box(-np.inf, np.inf, shape) if shape else discrete
        elif shape != model.observation_space.shape or (
            saved["q"].shape[bool(shape) :] != model.q.shape[bool(shape) :]
        ):
            raise InputError(f"{str(path)!r} was trained on other observations or actions.")
        model.q = saved["q"]
        model.states = States(saved["known"], saved["row"]) if shape else None
        model.num_timesteps, model.running_value = header["timesteps"], header["running_value"]
        model.env_gamma = header["env_gamma"]
        return model

    def _write(self, file: Any, exclude: Any, include: Any) -> None:
        names = ("fast_path", "seed", "tensorboard_log", "gamma", *self.hyperparameters)
        header = {
            "format": FORMAT,
            "settings": {name: getattr(self, name) for name in names},
            "observation_shape": self.observation_space.shape,
            "env_gamma": self.env_gamma,
            "timesteps": self.num_timesteps,
            "running_value": self.running_value,
        }
        states = self.states or States(np.empty(0), np.empty(0))
        rates = [self.lr_schedule(left) for left in _SampledSchedule.POINTS]
        arrays = {"known": np.array(states.known), "row": np.array(states.row, dtype=int)}
        write_arrays(file, header, arrays | {"q": self.q, "learning_rates": rates})

    @property
    def _rate(self) -> float:
        return self.lr_schedule(self._current_progress_remaining)

    def _epsilon(self, step: Any) -> Any:
        ends = self.exploration_initial_eps, self.exploration_final_eps
        return decayed_epsilon(step, *ends, self.exploration_decay)

    def _knows_nodes_of(self, task: Task) -> bool:
        """Say whether row n is node n, as the compiled loop needs."""
        same = self.states is None or np.array_equal(self.states.known, task.observations.rows)
        return not self.fast_path or (same and len(self.q) == task.n_nodes)

    def _move_to(self, task: Task) -> None:
        old, q = self.states, self.q
        self._setup_model()
        if old is not None and self.states is not None:
            for seen, row in zip(self.states.known, self.states.row, strict=True):
                if (known := old.find(seen)) is not None:
                    self.q[row] = q[known]

    def _learn_compiled(self, n_steps: int, callback: BaseCallback) -> bool:
        rollouts = self._rollouts
        assert rollouts is not None
        steps = Steps.empty(n_steps, self.n_envs)
        play_and_learn(
            rollouts.table,
            rollouts.episodes,
            self.q,
            self._rate,
            float(self.gamma),
            self._epsilon(self.num_timesteps + self.n_envs * np.arange(n_steps)),
            self.exploring_starts,
            self.masks and rollouts.table.forbid_revisits,
            rollouts.rng.random((n_steps, self.n_envs, 4)),
            steps,
        )
        self._follow_values(self.q.max(axis=1)[steps.node])
        return rollouts.report(steps, callback)

    def _learn_by_stepping(self, n_steps: int, callback: BaseCallback) -> bool:
        assert self.env is not None
        for _ in range(n_steps):
            states = [self._row_of(observation) for observation in self._last_obs]  # type: ignore[union-attr]
            q = self.q[states]
            self._follow_values(q.max(axis=1))
            untied = q + 1e-12 * np.random.random(q.shape)
            actions = epsilon_greedy(untied, self.exploration_rate)
            new_obs, rewards, dones, infos = self.env.step(actions)
            for i, info in enumerate(infos):
                following = self._row_of(info["terminal_observation"] if dones[i] else new_obs[i])  # type: ignore[index]
                terminated = dones[i] and not info.get("TimeLimit.truncated", False)
                later = 0.0 if terminated else self.gamma * self.q[following].max()
                update(self.q, states[i], int(actions[i]), float(rewards[i]), later, self._rate)
            self._last_obs = new_obs  # type: ignore[assignment]
            self.num_timesteps += self.n_envs
            self._update_info_buffer(infos, dones)
            callback.update_locals(locals())
            if not callback.on_step():
                return False
        return True

    def _row_of(self, observation: Any) -> int:
        if self.states is None:
            return int(observation)
        row = self.states.add(np.ravel(observation))
        if row >= len(self.q):
            self.q = np.vstack([self.q, np.zeros_like(self.q)])
        return row


class _SampledSchedule:
    """A learning-rate schedule restored from its values, since a function cannot be saved."""

    POINTS = np.linspace(0, 1, 101)

    def __init__(self, rates: np.ndarray) -> None:
        self.rates = rates

    def __call__(self, progress_remaining: float) -> float:
        return float(np.interp(progress_remaining, self.POINTS, self.rates))
