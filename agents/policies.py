"""SB3's networks, with what it takes to learn a landscape's values precisely."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import Tensor, nn

from cellgym.env.task import Task

MEMORY_GAIN = 100.0  # how much faster the memory moves than the network's weights
SMALLEST_VALUE = 0.02


def compress(value: Tensor) -> Tensor:
    """Take a signed logarithm: values span three orders of magnitude along a tissue."""
    return torch.asinh(value / SMALLEST_VALUE)


def expand(compressed: Tensor) -> Tensor:
    return SMALLEST_VALUE * torch.sinh(compressed.clamp(-20, 20))


class NodeMemory(nn.Module):
    """A learned correction to a network's outputs, looked up by the nearest known observation.

    Neighbouring nodes can have nearly the same latent state and yet need opposite moves. A plain
    network blurs them, and one wrong node is enough to trap a greedy agent in a loop.
    """

    known: Tensor

    def __init__(self, n_nodes: int, space: spaces.Space, outputs: int) -> None:
        super().__init__()
        self.by_number = isinstance(space, spaces.Discrete)
        self.register_buffer("known", torch.zeros(n_nodes, int(np.prod(space.shape or 1))))
        self.corrections = nn.Parameter(torch.zeros(n_nodes, outputs))

    def forward(self, observations: Any) -> Tensor:
        rows = observations.reshape(-1, self.known.shape[1]).float()
        if torch.equal(rows, self.known):
            return MEMORY_GAIN * self.corrections
        if self.by_number:
            return MEMORY_GAIN * self.corrections[rows[:, 0].long()]
        known = self.known.double()
        nearest = [torch.cdist(part.double(), known).argmin(dim=1) for part in rows.split(4096)]
        return MEMORY_GAIN * self.corrections[torch.cat(nearest)]


class NoFeatures(BaseFeaturesExtractor):
    """Stands in for one-hot node numbers, which cost nodes² and add nothing to a memory."""

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, features_dim=1)


def memory_settings(task: Task) -> dict[str, Any]:
    """Return the policy arguments that give a network a memory of this task's nodes."""
    if task.observation == "cell":
        return {"net_arch": [128, 128]}  # the point of real cells is to generalise over them
    blind = {"features_extractor_class": NoFeatures} if task.observation == "node" else {}
    return {"n_nodes": task.n_nodes, **blind}


def remember_nodes(policy: nn.Module, task: Task) -> None:
    """Tell a new policy's memories which observation belongs to which node."""
    for module in policy.modules():
        if isinstance(module, NodeMemory):
            module.known.copy_(torch.tensor(task.observations.rows).reshape(module.known.shape))


class ActorCritic(ActorCriticPolicy):
    """SB3's actor-critic for discrete actions, with three options.

    Args:
        n_nodes: the size of a ``NodeMemory``, or 0 for none.
        log_values: whether the critic works on ``compress``'s scale.
        bounded_softmax: whether logits are squashed into [1, 6], as in Eq 47.
    """

    action_dist: CategoricalDistribution

    def __init__(
        self,
        *args: Any,
        n_nodes: int = 0,
        log_values: bool = False,
        bounded_softmax: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.n_nodes, self.log_values, self.bounded_softmax = n_nodes, log_values, bounded_softmax
        if n_nodes:
            outputs = self.action_dist.action_dim + 1
            self.memory = NodeMemory(n_nodes, self.observation_space, outputs)
            self.optimizer.add_param_group({"params": self.memory.parameters()})

    def heads(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Return the logits and the value."""
        if isinstance(self.features_extractor, NoFeatures):
            features: Any = torch.zeros(len(obs), 1, device=self.device)
        else:
            features = self.extract_features(obs)
        for_actor, for_critic = features if isinstance(features, tuple) else (features, features)
        logits = self.action_net(self.mlp_extractor.forward_actor(for_actor))
        values = self.value_net(self.mlp_extractor.forward_critic(for_critic))
        if self.n_nodes:
            corrections = self.memory(obs)
            logits, values = logits + corrections[:, :-1], values + corrections[:, -1:]
        if self.bounded_softmax:
            logits = 1 + 5 * logits.sigmoid()
        return logits, expand(values) if self.log_values else values

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        logits, values = self.heads(obs)
        distribution = self.action_dist.proba_distribution(logits)
        actions = distribution.get_actions(deterministic=deterministic)
        return actions, values, distribution.log_prob(actions)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, values = self.heads(obs)
        distribution = self.action_dist.proba_distribution(logits)
        return values, distribution.log_prob(actions), distribution.entropy()

    def get_distribution(self, obs: Any) -> CategoricalDistribution:
        return self.action_dist.proba_distribution(self.heads(obs)[0])

    def predict_values(self, obs: Any) -> Tensor:
        return self.heads(obs)[1]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {key: getattr(self, key) for key in ("n_nodes", "log_values", "bounded_softmax")}
        return super()._get_constructor_parameters() | own


class NodeQNetwork(QNetwork):
    """SB3's Q-network on ``compress``'s scale, with a ``NodeMemory`` of ``n_nodes`` if not 0."""

    def __init__(self, *args: Any, n_nodes: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.n_nodes = n_nodes
        if n_nodes:
            self.memory = NodeMemory(n_nodes, self.observation_space, int(self.action_space.n))
        for parameter in self.q_net[-1].parameters():
            nn.init.zeros_(parameter)  # random first values would take long to discount away

    def forward(self, obs: Any) -> Tensor:
        if isinstance(self.features_extractor, NoFeatures):
            compressed = self.q_net(torch.zeros(len(obs), 1, device=self.device))
        else:
            compressed = super().forward(obs)
        return expand(compressed + self.memory(obs) if self.n_nodes else compressed)


class NodeQPolicy(DQNPolicy):
    """SB3's DQN policy, made of ``NodeQNetwork``."""

    def __init__(self, *args: Any, n_nodes: int = 0, **kwargs: Any) -> None:
        self.n_nodes = n_nodes
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> NodeQNetwork:
        arguments = self._update_features_extractor(self.net_args, features_extractor=None)
        return NodeQNetwork(**arguments, n_nodes=self.n_nodes).to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"n_nodes": self.n_nodes}
