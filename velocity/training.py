"""Gradient descent on one stage, with early stopping and recovery from divergence."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cellgym.messages import InputError, notice
from cellgym.velocity.stages import Stage

BETWEEN_CHECKS = 20  # steps
PATIENCE = 4  # checks without a new best
RECOVERIES = 3
MOST_JUDGED = 512  # held-out cells

Report = Callable[[str, int, dict[str, float]], None]


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float


def descend(stage: Stage, schedule: Schedule, seed: int, report: Report) -> None:
    """Train, and leave the network with the weights that did best on the held-out cells."""
    network, training = stage.network, stage.observed.training
    generator = torch.Generator().manual_seed(seed)
    groups = [{"params": group, "multiple": multiple} for group, multiple in stage.parameters()]
    optimiser = torch.optim.Adam(groups, betas=(0.8, 0.99), fused=True)
    best, best_weights = _held_out_loss(stage), _weights(stage)
    if not math.isfinite(best):
        raise InputError(
            f"The {stage.name} stage cannot start: its loss on these counts is {best}."
        )
    rate, waited, recoveries = schedule.learning_rate, 0, 0

    for step in range(1, schedule.steps + 1):
        for group in optimiser.param_groups:
            ramp = min(step / 10, 1 - (step - 1) / schedule.steps)
            group["lr"] = rate * group["multiple"] * ramp
        batch = torch.randperm(len(training), generator=generator)[: schedule.batch_size]
        terms = stage.terms(training[batch], generator)
        loss = torch.stack([*terms.values()]).sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % BETWEEN_CHECKS and step < schedule.steps:
            continue

        judged = _held_out_loss(stage)
        losses = {name: term.item() for name, term in terms.items()}
        report(stage.name, step, losses | {"loss": loss.item(), "held_out_loss": judged})
        if not math.isfinite(judged):
            recoveries, rate = recoveries + 1, rate / 10
            if recoveries > RECOVERIES:
                raise InputError(
                    f"Training diverged at step {step} of the {stage.name} stage, again and "
                    f"again. Lower learning_rate from {schedule.learning_rate:g}."
                )
            notice(f"Training diverged by step {step}; going back, at a learning rate of {rate:g}.")
            network.load_state_dict(best_weights)
            optimiser.state.clear()
        elif judged < best:
            best, best_weights, waited = judged, _weights(stage), 0
        elif (waited := waited + 1) >= PATIENCE:
            break
    network.load_state_dict(best_weights)


@torch.no_grad()
def _held_out_loss(stage: Stage) -> float:
    # The same draws at every check, or posterior widths would be judged by their prior alone.
    generator = torch.Generator().manual_seed(0)
    terms = stage.terms(stage.observed.held_out[:MOST_JUDGED], generator)
    finite = all(weights.isfinite().all() for weights in stage.network.parameters())
    return sum(term.item() for term in terms.values()) if finite else math.nan


def _weights(stage: Stage) -> dict[str, Tensor]:
    return {name: values.clone() for name, values in stage.network.state_dict().items()}
