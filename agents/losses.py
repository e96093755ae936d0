"""The update rules, as pure functions that serve sampled batches and whole tables alike."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional


class ActorCriticLosses(NamedTuple):
    policy_loss: Tensor
    value_loss: Tensor
    entropy_loss: Tensor


def actor_critic_losses(
    log_probs: Tensor,
    advantages: Tensor,
    entropy: Tensor,
    values: Tensor,
    returns: Tensor,
    weights: Tensor,
) -> ActorCriticLosses:
    """Return the three terms of Eq 50–51 for a batch of weighted rows.

    A row is one sample, or all the samples of one node. ``log_probs`` and ``advantages`` are
    rows × actions, with one action for a sample; a node's advantage for an action is the sum
    over its samples, divided by their number. The rest have one entry for each row, and
    ``weights``, each row's share of the samples, sum to one.
    """
    return ActorCriticLosses(
        policy_loss=-weights @ (advantages * log_probs).sum(dim=1),
        value_loss=weights @ (values - returns).square(),
        entropy_loss=-weights @ entropy,
    )


def double_q_value(online: Tensor, target: Tensor) -> Tensor:
    """Return Q_target(s, argmax Q_online(s, ·)) for batch × actions values (Eq 54–55)."""
    return target.gather(1, online.argmax(dim=1, keepdim=True)).detach()


def q_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Return Eq 56's smooth L1 loss."""
    return functional.smooth_l1_loss(values, targets.detach())
