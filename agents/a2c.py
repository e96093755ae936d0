"""Advantage actor-critic (Eq 47–51) as a Stable-Baselines3 model."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.utils import explained_variance
from torch import Tensor, nn

from cellgym.agents.base import Agent, discount_of, merged, require_policy, steps_per_env
from cellgym.agents.greedy import best_action
from cellgym.agents.lookahead import expected_returns
from cellgym.agents.losses import ActorCriticLosses, actor_critic_losses
from cellgym.agents.policies import ActorCritic, compress, memory_settings, remember_nodes
from cellgym.agents.rollouts import Steps
from cellgym.agents.unwrapping import bare_task
from cellgym.messages import InputError, require_choice, require_range

FastPath = Literal["table", "rollouts"] | None

FROM_SAMPLES: dict[str, Any] = {
    "learning_rate": 3e-3,
    "gae_lambda": 0.9,
    "ent_coef": 0.05,
    "policy_kwargs": {"optimizer_kwargs": {"fused": True}},
}
# An env that must be stepped gives few and noisy updates, on which RMSprop does far better.
FROM_STEPS: dict[str, Any] = FROM_SAMPLES | {
    "gae_lambda": 0.8,
    "policy_kwargs": {"optimizer_class": torch.optim.RMSprop, "optimizer_kwargs": {"eps": 1e-5}},
}
FROM_TABLE: dict[str, Any] = {
    "learning_rate": 3e-3,
    "ent_coef": 0.5,  # against advantages on shortfall's scale, which run to about 5
    "max_grad_norm": 10.0,
    "policy_kwargs": {
        "net_arch": [64],
        "activation_fn": nn.ReLU,
        "optimizer_kwargs": {"betas": (0.5, 0.999), "fused": True},
    },
}
# Sampled returns need some length, and stepping an env is too slow to update seldom.
ROLLOUT_LENGTHS = {"table": (1, 512), "rollouts": (16, 512), None: (8, 32)}
PAPER: dict[str, Any] = {
    "learning_rate": 5e-4,
    "n_steps": 50,
    "gamma": 0.9,
    "gae_lambda": 0.0,
    "ent_coef": 0.01,
    "vf_coef": 1.0,
    "max_grad_norm": float("inf"),
    "policy_kwargs": {
        "net_arch": [128],
        "activation_fn": nn.ReLU,
        "ortho_init": False,
        "bounded_softmax": True,
    },
}


class Sweep(NamedTuple):
    """One forward pass over all nodes, and the roll-outs of the policy that it gave."""

    log_probs: Tensor
    values: Tensor
    steps: Steps


class A2C(Agent, sb3.A2C):
    """SB3's A2C, with fast paths for a ``CellFate-v0`` env that no wrapper changes.

    Args:
        fast_path: "table" updates every node from its expected returns, which it reads from the
            task's table. "rollouts" learns only from episodes, played by compiled code. None
            steps the env as stock SB3 does, and is what any other env or wrapper gets.
        preset: "paper" selects the paper's network, bounded softmax, rates and discount.
        lookahead: how many steps of expected reward precede the critic's value, on "table".
        memory: whether the "table" network has a ``NodeMemory``.
        settings: those of ``stable_baselines3.A2C``. ``gamma`` defaults to the env's.
    """

    running_tag = "train/running_value"
    hyperparameters = ("n_steps", "lookahead", "gae_lambda", "ent_coef", "vf_coef")

    def __init__(
        self,
        policy: Any = "MlpPolicy",
        env: Any = None,
        *,
        fast_path: FastPath = "table",
        preset: Literal["paper"] | None = None,
        lookahead: int = 50,
        memory: bool = True,
        **settings: Any,
    ) -> None:
        require_policy(policy)
        require_choice("fast path", fast_path, ["table", "rollouts", None])
        require_choice("preset", preset, ["paper", None])
        require_range("lookahead", lookahead, 1, whole=True)
        env = maybe_make_env(env, verbose=0)
        task = bare_task(env)
        if task is None or not (policy == "MlpPolicy" or isinstance(policy, type)):
            fast_path = None
        elif preset and fast_path:
            fast_path = "rollouts"
        if fast_path == "rollouts" and task is not None and task.observations.random:
            fast_path = None  # samples can be summed by node only if they share an observation

        by_path = {"table": FROM_TABLE, "rollouts": FROM_SAMPLES, None: FROM_STEPS}
        defaults = PAPER if preset else by_path[fast_path]
        defaults = {"gamma": discount_of(env), "device": "cpu", "use_rms_prop": False} | defaults
        if not preset:
            low, high = ROLLOUT_LENGTHS[fast_path]
            defaults["n_steps"] = min(max(steps_per_env(env), low), high)
        if policy == "MlpPolicy" and isinstance(
            getattr(env, "action_space", None), spaces.Discrete
        ):
            policy = ActorCritic
            if fast_path == "table" and task is not None:
                own: Any = {"log_values": True} | (memory_settings(task) if memory else {})
                defaults["policy_kwargs"] = defaults["policy_kwargs"] | own
        elif fast_path and not issubclass(policy, ActorCritic):
            fast_path, defaults = None, defaults | FROM_STEPS

        self.fast_path, self.lookahead = fast_path, lookahead
        self.critic_rate_ratio = 2.0 if preset else 1.0
        named = "optimizer_class" in (settings.get("policy_kwargs") or {})
        settings = merged(defaults, settings)
        if settings["use_rms_prop"]:
            settings["policy_kwargs"].pop("optimizer_kwargs", None)
            if not named:  # SB3 sets it up only where no optimiser is named
                settings["policy_kwargs"].pop("optimizer_class", None)
        super().__init__(policy, env, **settings)
        self.env_gamma = None if preset else discount_of(env)
        if task is not None and settings.get("_init_setup_model", True):
            remember_nodes(self.policy, task)

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int = 10,
        tb_log_name: str = "A2C",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Learn as SB3 does. ``log_interval`` counts updates."""
        super().learn(
            total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
        )
        self._finish_logs(log_interval)
        return self

    def collect_rollouts(
        self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int
    ) -> bool:
        if self._rollouts is None:
            going = super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
            self._follow_values(rollout_buffer.values)
            return going
        callback.on_rollout_start()
        self._sweep = self.sweep(n_rollout_steps)
        self._follow_values(_array(self._sweep.values)[self._sweep.steps.node])
        if not self._rollouts.report(self._sweep.steps, callback):
            return False
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        if self._rollouts is None:
            losses = self.losses_of_buffer()
        elif self.fast_path == "table":
            losses = self.losses_of_table(self._sweep)
        else:
            losses = self.losses_of_rollouts(self._sweep)

        self.policy.optimizer.zero_grad()
        self.total_loss(losses).backward()
        nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm, foreach=True)
        self.policy.optimizer.step()

        self._n_updates += 1
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, loss in losses._asdict().items():
            self.logger.record(f"train/{name}", loss.item())

    def total_loss(self, losses: ActorCriticLosses) -> Tensor:
        policy, value, entropy = losses
        return policy + self.vf_coef * value + self.ent_coef * entropy

    def sweep(self, n_steps: int) -> Sweep:
        """Run the network on all nodes at once, and play the policy that results."""
        assert self._rollouts is not None and isinstance(self.policy, ActorCritic)
        observations = self._rollouts.task.observations.one_of_each(self._rollouts.rng)
        logits, values = self.policy.heads(torch.as_tensor(observations, device=self.device))
        log_probs = logits.log_softmax(dim=1)
        masks = self.fast_path == "table"  # these episodes only report, so they may as well last
        steps = self._rollouts.play(_array(log_probs.exp()), n_steps, masks=masks)
        return Sweep(log_probs, values[:, 0], steps)

    def losses_of_buffer(self) -> ActorCriticLosses:
        """The generic form: one row for each sample."""
        batch = next(self.rollout_buffer.get())
        discrete = isinstance(self.action_space, spaces.Discrete)
        actions = batch.actions.long().flatten() if discrete else batch.actions
        values, log_probs, entropy = self.policy.evaluate_actions(batch.observations, actions)
        advantages = self._normalised(_array(batch.advantages))
        self._record_fit(_array(batch.old_values), _array(batch.returns))
        return actor_critic_losses(
            log_probs[:, None],
            self._tensor(advantages)[:, None],
            -log_probs if entropy is None else entropy,
            values.flatten(),
            batch.returns,
            torch.full_like(log_probs, 1 / len(log_probs)),
        )

    def losses_of_rollouts(self, sweep: Sweep) -> ActorCriticLosses:
        """The same gradient as the generic form's, from each node's sums over the samples."""
        steps, values = sweep.steps, _array(sweep.values)
        advantages = _advantages(steps, values, self.gamma, self.gae_lambda).ravel()
        node, action = steps.node.ravel(), steps.action.ravel()
        returns = advantages + values[node]
        self._record_fit(values[node], returns)

        visits = np.bincount(node, minlength=len(values))
        summed = np.zeros(sweep.log_probs.shape)
        np.add.at(summed, (node, action), self._normalised(advantages) / visits[node])
        mean_returns = np.bincount(node, returns / visits[node], minlength=len(values))
        return self._node_losses(sweep, summed, sweep.values, mean_returns, visits / len(node))

    def losses_of_table(self, sweep: Sweep) -> ActorCriticLosses:
        """The expected gradient of one sample from every node, with no sampling."""
        assert self._rollouts is not None
        policy, values = _array(sweep.log_probs.exp()), _array(sweep.values)
        q = expected_returns(self._rollouts.task, self.gamma, policy, values, self.lookahead)
        returns = np.einsum("na,na->n", policy, q)
        self._record_fit(values, returns)

        merit = -shortfall(q)
        advantages = merit - np.einsum("na,na->n", policy, merit)[:, None]
        weights = np.full(len(q), 1 / len(q))
        targets = _array(compress(self._tensor(returns)))
        return self._node_losses(
            sweep, policy * advantages, compress(sweep.values), targets, weights
        )

    def outputs(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tensor, _ = self.policy.obs_to_tensor(observations)
        self.policy.set_training_mode(False)
        with torch.no_grad():
            if isinstance(self.policy, ActorCritic):
                logits, values = self.policy.heads(tensor)
            elif isinstance(self.action_space, spaces.Discrete):
                logits = self.policy.get_distribution(tensor).distribution.logits  # type: ignore[union-attr]
                values = self.policy.predict_values(tensor)
            else:
                raise InputError("Masks and preferences need a discrete action space.")
        return _array(logits), _array(values)[:, 0]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        """With no masks, this is SB3's own, which also serves continuous actions."""
        if action_masks is None:
            return self.policy.predict(observation, state, episode_start, deterministic)
        return super().predict(observation, state, episode_start, deterministic, action_masks)

    def _choose(self, logits: np.ndarray, deterministic: bool, masks: Any) -> np.ndarray:
        if not deterministic:  # the largest logit under Gumbel noise is a draw from the softmax
            logits = logits - _array(torch.empty(logits.shape).exponential_().log())
        return best_action(logits, masks)

    def dump_logs(self, iteration: int = 0) -> None:
        self._record_progress()
        super().dump_logs(iteration)

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.critic_rate_ratio != 1:
            policy = self.policy
            critic = [*policy.mlp_extractor.value_net.parameters(), *policy.value_net.parameters()]
            shared = policy.optimizer.param_groups[0]
            shared["params"] = [p for p in shared["params"] if not any(p is c for c in critic)]
            policy.optimizer.add_param_group({"params": critic})

    def _update_learning_rate(self, optimizers: Any) -> None:
        super()._update_learning_rate(optimizers)
        optimizers.param_groups[-1]["lr"] *= self.critic_rate_ratio

    def _node_losses(
        self,
        sweep: Sweep,
        advantages: np.ndarray,
        values: Tensor,
        returns: np.ndarray,
        weights: np.ndarray,
    ) -> ActorCriticLosses:
        entropy = -(sweep.log_probs.exp() * sweep.log_probs).sum(dim=1)
        return actor_critic_losses(
            sweep.log_probs,
            self._tensor(advantages),
            entropy,
            values,
            self._tensor(returns),
            self._tensor(weights),
        )

    def _normalised(self, advantages: np.ndarray) -> np.ndarray:
        if not self.normalize_advantage:
            return advantages
        return (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    def _record_fit(self, values: np.ndarray, returns: np.ndarray) -> None:
        self.logger.record("train/explained_variance", explained_variance(values, returns))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)


def shortfall(q: np.ndarray) -> np.ndarray:
    """Say how far each action falls short of its node's best, on a scale common to all nodes.

    Far from the reward all advantages are tiny, and at its peak the last few per cent decide.
    Dividing by the node's typical gap and taking a logarithm lets both be learned at one rate.
    """
    ranked = np.sort(q, axis=1)
    best, middle = ranked[:, -1:], ranked[:, 3:5].mean(axis=1, keepdims=True)
    return np.arcsinh((best - q) / (0.03 * (best - middle) + 1e-9))


def _advantages(steps: Steps, values: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
    """Return generalised advantage estimates; with λ = 0, Eq 49's errors."""
    following = gamma * values[steps.next_node] * ~steps.terminated
    advantages = steps.reward + following - values[steps.node]
    carried = gamma * gae_lambda * ~steps.ended
    # Doubling the reach of each entry in turn does the backward recursion in log₂ steps passes.
    for reach in (2**k for k in range(len(advantages).bit_length())):
        advantages[:-reach] += carried[:-reach] * advantages[reach:]
        carried[:-reach] *= carried[reach:]
    return advantages


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
