"""Double DQN (Eq 52–58) as a Stable-Baselines3 model."""

from typing import Any, Literal, Self

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.type_aliases import RolloutReturn
from stable_baselines3.common.utils import LinearSchedule, polyak_update
from torch import Tensor, nn

from cellgym.agents.base import Agent, discount_of, merged, require_policy, steps_per_env
from cellgym.agents.exploration import (
    DQN_DECAY,
    PAPER_FIRST,
    PAPER_LAST,
    decayed_epsilon,
    epsilon_greedy,
)
from cellgym.agents.lookahead import expected_returns
from cellgym.agents.losses import double_q_value, q_loss
from cellgym.agents.policies import NodeQPolicy, compress, memory_settings, remember_nodes
from cellgym.agents.unwrapping import bare_task
from cellgym.landscape.grid import N_ACTIONS
from cellgym.messages import require_choice

FROM_SAMPLES: dict[str, Any] = {
    "learning_rate": LinearSchedule(2e-3, 5e-5, 1.0),
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "batch_size": 128,
    "n_steps": 3,
    "exploration_fraction": 0.3,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [128, 128], "optimizer_kwargs": {"fused": True}},
}
FROM_TABLE: dict[str, Any] = {
    "learning_rate": LinearSchedule(1e-3, 1e-4, 1.0),
    "buffer_size": 10_000,  # unused, unless a wrapped env is set later
    "learning_starts": 0,
    "n_steps": 8,
    "policy_kwargs": {
        "net_arch": [64],
        # Momentum overshoots, and the maximum over actions turns overshoot into lasting bias.
        "optimizer_kwargs": {"betas": (0.5, 0.999), "amsgrad": True, "fused": True},
    },
}
PAPER: dict[str, Any] = {
    "learning_rate": 1e-3,
    "buffer_size": 10_000,
    "learning_starts": 1000,
    "batch_size": 64,
    "gamma": 0.9,
    "train_freq": 1,
    "exploration_initial_eps": PAPER_FIRST,
    "exploration_final_eps": PAPER_LAST,
    "policy_kwargs": {"net_arch": [128]},
}
STEPS_PER_SAMPLED_UPDATE = 8


class DQN(Agent, sb3.DQN):
    """Double DQN: the online network picks the next action and the target network values it.

    Args:
        fast_path: "table" updates every node and action of a bare ``CellFate-v0`` at once, from
            ``n_steps`` returns that it reads from the task's table. None steps the env and
            replays as stock SB3 does, and is what any other env or wrapper gets.
        target_update: "soft" moves the target network a little after each update (Eq 57);
            "hard" copies it now and then. ``tau`` and ``target_update_interval`` override both.
        exploration_decay: ε decays exponentially at this rate (Eq 53), in place of linearly.
        preset: "paper" selects the paper's network, replay, schedule, rates and discount.
        memory: whether the "table" network has a ``NodeMemory``.
        settings: those of ``stable_baselines3.DQN``. ``gamma`` defaults to the env's.
    """

    running_tag = "train/running_max_q"
    hyperparameters = ("n_steps", "batch_size", "tau", "target_update_interval")

    def __init__(
        self,
        policy: Any = "MlpPolicy",
        env: Any = None,
        *,
        fast_path: Literal["table"] | None = "table",
        target_update: Literal["soft", "hard"] = "soft",
        exploration_decay: float | None = None,
        preset: Literal["paper"] | None = None,
        memory: bool = True,
        **settings: Any,
    ) -> None:
        require_policy(policy)
        require_choice("fast path", fast_path, ["table", None])
        require_choice("target update", target_update, ["soft", "hard"])
        require_choice("preset", preset, ["paper", None])
        env = maybe_make_env(env, verbose=0)
        task, n_envs = bare_task(env), getattr(env, "num_envs", 1)
        self.fast_path = fast_path if task is not None and not preset else None
        self.exploration_decay = exploration_decay or (DQN_DECAY if preset else None)

        if preset:
            defaults, between_updates, tau, updates_between_copies = PAPER, n_envs, 0.005, 50
        elif self.fast_path and task is not None:
            defaults = FROM_TABLE | {"train_freq": steps_per_env(env)}
            between_updates, tau, updates_between_copies = steps_per_env(env) * n_envs, 0.2, 5
            if policy == "MlpPolicy":
                policy = NodeQPolicy
                own = memory_settings(task) if memory else {}
                defaults["policy_kwargs"] = defaults["policy_kwargs"] | own
        else:
            train_freq = max(1, STEPS_PER_SAMPLED_UPDATE // n_envs)
            defaults = FROM_SAMPLES | {"train_freq": train_freq}
            between_updates, tau, updates_between_copies = train_freq * n_envs, 0.03, 50
        syncing = {"tau": tau, "target_update_interval": between_updates}
        if target_update == "hard":
            syncing = {
                "tau": 1.0,
                "target_update_interval": between_updates * updates_between_copies,
            }

        defaults = {"gamma": discount_of(env), "device": "cpu"} | syncing | defaults
        super().__init__(policy, env, **merged(defaults, settings))
        self.env_gamma = None if preset else discount_of(env)
        if task is not None and settings.get("_init_setup_model", True):
            remember_nodes(self.policy, task)

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int = 100,
        tb_log_name: str = "DQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Learn as SB3 does. ``log_interval`` counts episodes."""
        super().learn(
            total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
        )
        self._finish_logs(log_interval)
        return self

    def collect_rollouts(  # type: ignore[override]
        self, env: Any, callback: Any, train_freq: Any, **options: Any
    ) -> RolloutReturn:
        if self._rollouts is None:
            return super().collect_rollouts(env, callback, train_freq, **options)
        callback.on_rollout_start()
        self._update_exploration()
        seen = self._rollouts.task.observations
        q, values = self.outputs(seen.one_of_each(self._rollouts.rng))
        # These episodes only report. Weights far apart stand for "the best allowed move".
        rank = q.argsort(axis=1).argsort(axis=1)
        weights = self.exploration_rate / N_ACTIONS + 1e-3 ** (N_ACTIONS - 1 - rank) * (
            1 - self.exploration_rate
        )
        steps = self._rollouts.play(weights, train_freq.frequency, masks=True)
        self._follow_values(values[steps.node])

        timesteps, episodes = self.num_timesteps, self._episode_num
        going = self._rollouts.report(steps, callback)
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        if _crossed(timesteps, self.num_timesteps, self.target_update_interval):
            polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
        if _crossed(episodes, self._episode_num, options.get("log_interval")):
            self.dump_logs()
        if going:
            callback.on_rollout_end()
        return RolloutReturn(1, self._episode_num - episodes, going)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        total = 0.0
        for _ in range(gradient_steps):
            loss = self.loss_of_table() if self._rollouts else self.loss_of_replay(batch_size)
            self.policy.optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm, foreach=True)
            self.policy.optimizer.step()
            total += loss.item()
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", total / gradient_steps)

    def loss_of_replay(self, batch_size: int) -> Tensor:
        """The generic form: a batch of remembered transitions."""
        assert self.replay_buffer is not None
        batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)
        with torch.no_grad():
            following = batch.next_observations
            later = double_q_value(self.q_net(following), self.q_net_target(following))
        discounts = self.gamma if batch.discounts is None else batch.discounts
        q = self.q_net(batch.observations)
        targets = batch.rewards + (1 - batch.dones) * discounts * later
        return q_loss(q.gather(1, batch.actions.long()), targets)

    def loss_of_table(self) -> Tensor:
        """Every node and action at once, following the online network's moves for ``n_steps``."""
        assert self._rollouts is not None
        task = self._rollouts.task
        rows = task.observations.one_of_each(self._rollouts.rng)
        observations = torch.as_tensor(rows, device=self.device)
        q = self.q_net(observations)
        with torch.no_grad():
            later = double_q_value(q, self.q_net_target(observations))[:, 0].cpu().numpy()
        greedy = np.eye(N_ACTIONS)[q.argmax(dim=1).cpu().numpy()]
        targets = expected_returns(task, self.gamma, greedy, later, self.n_steps)
        return q_loss(compress(q), compress(torch.as_tensor(targets).to(q)))

    def outputs(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.policy.set_training_mode(False)
        with torch.no_grad():
            q = self.q_net(self.policy.obs_to_tensor(observations)[0]).cpu().numpy()
        return q, q.max(axis=1)

    def dump_logs(self) -> None:
        self._record_progress()
        super().dump_logs()

    def _setup_model(self) -> None:
        # SB3 saves the buffer that it chose for n_steps, and on loading takes it for the user's.
        if self.replay_buffer_class is NStepReplayBuffer and self.n_steps > 1:
            self.replay_buffer_class = None
        super()._setup_model()

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        # Unlike SB3, each env tosses its own coin, and Eq 58 gets the values on the way.
        q, values = self.outputs(self._last_obs)  # type: ignore[arg-type]
        self._follow_values(values)
        warming_up = self.num_timesteps < learning_starts
        actions = epsilon_greedy(q, 1 if warming_up else self.exploration_rate)
        return actions, actions

    def _on_step(self) -> None:
        super()._on_step()
        self._update_exploration()

    def _update_exploration(self) -> None:
        if self.exploration_decay is None:
            self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        else:
            ends = self.exploration_initial_eps, self.exploration_final_eps
            self.exploration_rate = float(
                decayed_epsilon(self.num_timesteps, *ends, self.exploration_decay)
            )
        self.logger.record("rollout/exploration_rate", self.exploration_rate)


def _crossed(before: int, after: int, interval: int | None) -> bool:
    return interval is not None and before // interval < after // interval
