"""Gradient descent on one stage, with early stopping and recovery from divergence."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, distributed, nn

from cellgym.messages import InputError, notice, require_range

BETWEEN_CHECKS = 20  # steps
PATIENCE = 4  # checks without a new best
RECOVERIES = 3
MOST_JUDGED = 512  # held-out cells

Report = Callable[[str, int, dict[str, float]], None]


class Stage(Protocol):
    """What is trained, on which cells, and its loss."""

    name: str
    network: Any
    training: Tensor
    held_out: Tensor

    def parameters(self) -> list[tuple[list[nn.Parameter], float]]:
        """Return groups of parameters, each with its multiple of the learning rate."""

    def terms(self, rows: Tensor, generator: torch.Generator) -> dict[str, Tensor]:
        """Return means over these cells, which add up to the loss."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    worker: int = 0  # of a torch.distributed group, which shares each batch
    workers: int = 1

    def __post_init__(self) -> None:
        require_range("steps", self.steps, 1, whole=True)
        require_range("batch_size", self.batch_size, self.workers, whole=True)
        require_range("learning_rate", self.learning_rate, 0)


def descend(
    stage: Stage,
    schedule: Schedule,
    report: Report,
    resumed: dict[str, Any] | None = None,
    keep: Callable[[dict[str, Any]], None] = lambda _: None,
) -> None:
    """Train, and leave the network with the weights that did best on the held-out cells.

    At each check, ``keep`` is offered the state from which a run can be ``resumed``.
    """
    network = stage.network
    groups = [{"params": group, "multiple": multiple} for group, multiple in stage.parameters()]
    optimiser = torch.optim.Adam(groups, betas=(0.8, 0.99), fused=True)
    if resumed is None:
        state: dict[str, Any] = {"step": 0, "waited": 0, "recoveries": 0}
        state |= {
            "rate": float(schedule.learning_rate),
            "best": _held_out_loss(stage),
            "best_weights": _copy(network),
        }
    else:
        state = resumed
        network.load_state_dict(state["weights"])
        optimiser.load_state_dict(state["optimiser"])
    if not math.isfinite(state["best"]):
        raise InputError(f"The {stage.name} stage cannot start: its loss on these counts is NaN.")

    for step in range(state["step"] + 1, schedule.steps + 1):
        for group in optimiser.param_groups:
            ramp = min(step / 10, 1 - (step - 1) / schedule.steps)
            group["lr"] = state["rate"] * group["multiple"] * ramp
        optimiser.zero_grad()
        losses = _gradient(stage, schedule, step)
        optimiser.step()
        if step % BETWEEN_CHECKS and step < schedule.steps:
            continue

        judged = _held_out_loss(stage)
        report(
            stage.name, step, {k: v.item() for k, v in losses.items()} | {"held_out_loss": judged}
        )
        if not math.isfinite(judged):
            _slow_down(state, f"step {step} of the {stage.name} stage", schedule)
            network.load_state_dict(state["best_weights"])
            optimiser.state.clear()
        elif judged < state["best"]:
            state |= {"best": judged, "best_weights": _copy(network), "waited": 0}
        else:
            state["waited"] += 1
        if state["waited"] >= PATIENCE:
            break
        keep(
            state
            | {"step": step, "weights": network.state_dict(), "optimiser": optimiser.state_dict()}
        )
    network.load_state_dict(state["best_weights"])


def _gradient(stage: Stage, schedule: Schedule, step: int) -> dict[str, Tensor]:
    """Leave one batch's gradient in the parameters, and return this worker's losses."""
    # Seeding each step afresh lets a resumed run, or a team of workers, draw the same batches.
    generator = torch.Generator().manual_seed(schedule.seed + 1_000_003 * step)
    batch = torch.randperm(len(stage.training), generator=generator)[: schedule.batch_size]
    own = batch[schedule.worker :: schedule.workers]
    terms = stage.terms(stage.training[own], generator)
    loss = torch.stack([*terms.values()]).sum()
    (loss * len(own) / len(batch)).backward()
    if schedule.workers > 1:
        for group, _ in stage.parameters():
            for parameter in group:
                if parameter.grad is not None:
                    distributed.all_reduce(parameter.grad)
    return terms | {"loss": loss}


def _slow_down(state: dict[str, Any], where: str, schedule: Schedule) -> None:
    state |= {"recoveries": state["recoveries"] + 1, "rate": state["rate"] / 10}
    if state["recoveries"] > RECOVERIES:
        raise InputError(
            f"Training diverged at {where}, again and again. "
            f"Lower learning_rate from {schedule.learning_rate:g}."
        )
    notice(f"Training diverged by {where}; going back, at a learning rate of {state['rate']:g}.")


@torch.no_grad()
def _held_out_loss(stage: Stage) -> float:
    # The same draws at every check, or posterior widths would be judged by their prior alone.
    terms = stage.terms(stage.held_out[:MOST_JUDGED], torch.Generator().manual_seed(0))
    finite = all(weights.isfinite().all() for weights in stage.network.parameters())
    return sum(term.item() for term in terms.values()) if finite else math.nan


def _copy(network: nn.Module) -> dict[str, Tensor]:
    return {name: values.clone() for name, values in network.state_dict().items()}
