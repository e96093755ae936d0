"""The parts of the model. Expression is in units of each gene's standard deviation."""

from collections.abc import Iterable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cellgym.velocity.kinetics import Propagator, rna_velocity

HORIZON = 20.0  # the length of the longest lineage, in the model's time
STEP = 0.045 * HORIZON  # from a cell's predecessors to the cell
# Much faster rates would reach steady state within a step, and velocity would vanish into noise.
SLOWEST, FASTEST = 0.02, 1.5
HIDDEN = 256
SHARPNESS = 5.0


class Posterior(NamedTuple):
    time: Tensor
    time_std: Tensor
    state: Tensor
    state_std: Tensor

    def draw(self, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        time = jitter(self.time, self.time_std, generator)
        return time, jitter(self.state, self.state_std, generator)


class Prediction(NamedTuple):
    """Cells × genes."""

    transcription: Tensor
    unspliced: Tensor
    spliced: Tensor
    velocity: Tensor


class Encoder(nn.Module):
    """From a cell's smoothed principal components to the posterior of its time and state."""

    def __init__(self, n_features: int, n_states: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(n_features, HIDDEN)
        self.head = nn.Linear(n_features + HIDDEN, 2 * (1 + n_states))
        self.log_std = nn.Parameter(torch.zeros(1 + n_states))

    def basis(self, features: Tensor) -> Tensor:
        return torch.cat([features / HORIZON, functional.silu(self.hidden(features / HORIZON))], 1)

    def forward(self, features: Tensor) -> Posterior:
        mean, log_std = self.head(self.basis(features)).chunk(2, dim=1)
        std = (log_std + self.log_std).clamp(-8, 3).exp()
        return Posterior(mean[:, 0], std[:, 0], mean[:, 1:], std[:, 1:])


class Prototypes(nn.Module):
    """The decoder's hidden layer: each state as a mixture of nearby typical states."""

    centres: Tensor
    softness: Tensor

    def __init__(self, count: int, n_states: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(count, n_states))
        self.register_buffer("softness", torch.ones(()))

    def forward(self, state: Tensor) -> Tensor:
        squared = state.square().sum(1, keepdim=True) + self.centres.square().sum(1)
        squared = torch.addmm(squared, state, self.centres.T, alpha=-2).clamp(min=0)
        # Weights fall as a power of distance, which suits dense and sparse regions alike.
        return torch.softmax(-SHARPNESS * torch.log(squared + self.softness), dim=1)


class Rates(nn.Module):
    """Each gene's α, β and γ: points, or with full variational Bayes log-normal posteriors."""

    def __init__(self, n_genes: int, variational: bool) -> None:
        super().__init__()
        self.variational = variational
        self.log_mean = nn.Parameter(torch.zeros(3, n_genes))
        self.log_std = nn.Parameter(torch.full((3, n_genes), -3.0), requires_grad=variational)

    def forward(self, generator: torch.Generator | None = None) -> Tensor:
        drawn = jitter(self.log_mean, self.log_std.exp(), generator if self.variational else None)
        alpha, constants = drawn.exp().split([1, 2])
        return torch.cat([alpha, constants.clamp(SLOWEST, FASTEST)])

    def divergence(self) -> Tensor:
        prior_std = self.log_mean.new_tensor([[1.0], [0.5], [0.5]])
        return gaussian_divergence(self.log_mean, self.log_std.exp(), 0.0, prior_std).sum()


class Network(nn.Module):
    """Everything that is learned. Tables hold one row for each prototype."""

    gene_scale: Tensor
    noise: Tensor
    known_time: Tensor
    known_state: Tensor

    def __init__(
        self,
        n_features: int,
        n_states: int,
        n_prototypes: int,
        n_genes: int,
        n_known: int,
        variational: bool,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(n_features, n_states)
        self.prototypes = Prototypes(n_prototypes, n_states)
        self.rates = Rates(n_genes, variational)
        self.activity = nn.Parameter(torch.zeros(n_prototypes, n_genes))  # the logit of ρ
        self.register_buffer("gene_scale", torch.ones(2, n_genes))
        self.register_buffer("noise", torch.ones(2, n_genes))
        # Stage 1: each gene is induced from nothing, or repressed from some level.
        self.induction_logit = nn.Parameter(torch.zeros(n_genes))
        self.onset = nn.Parameter(torch.zeros(2, n_genes))
        self.log_repressed_from = nn.Parameter(torch.zeros(2, n_genes))
        # Stage 2: each cell starts from the u and s of its predecessors among the training cells.
        self.log_levels = nn.Parameter(torch.zeros(2, n_prototypes, n_genes))
        self.register_buffer("known_time", torch.zeros(n_known))
        self.register_buffer("known_state", torch.zeros(n_known, n_states))

    def of_genes(self, genes: np.ndarray) -> "Network":
        """Return a copy that knows only these genes."""
        part = deepcopy(self)
        for name, values in [*part.named_parameters(), *part.named_buffers()]:
            if not name.startswith(("encoder", "prototypes", "known")):
                values.data = values.data[..., genes]
        return part

    def transcription(self, mixture: Tensor, alpha: Tensor) -> Tensor:
        return alpha * (mixture @ self.activity.sigmoid())

    def both_modes(
        self, time: Tensor, mixture: Tensor, rates: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """Return stage 1's u and s under induction, then under repression."""
        alpha, beta, gamma = rates
        on, off = (Propagator.over((time[:, None] - t).relu(), beta, gamma) for t in self.onset)
        transcription, (u, s) = self.transcription(mixture, alpha), self.log_repressed_from.exp()
        induced = on.u_from_a * transcription, on.s_from_a * transcription
        return [induced, (off.u_from_u * u, off.s_from_s * s + off.s_from_u * u)]

    def predict(self, mixture: Tensor, earlier: Iterable[Tensor], rates: Tensor) -> Prediction:
        """Carry the predecessors' u and s forward by one step, with the cell's transcription."""
        alpha, beta, gamma = rates
        transcription = self.transcription(mixture, alpha)
        u, s = earlier
        u, s = (x.relu() for x in Propagator.over(STEP, beta, gamma)(u, s, transcription))
        return Prediction(transcription, u, s, rna_velocity(u, s, beta, gamma))


def jitter(mean: Tensor, std: Tensor, generator: torch.Generator | None) -> Tensor:
    """Draw from a Gaussian, on the CPU so that devices agree. With no generator, take its mean."""
    if generator is None:
        return mean
    return mean + std * torch.randn(mean.shape, generator=generator).to(mean.device)


def gaussian_divergence(
    mean: Tensor, std: Tensor, prior_mean: Tensor | float, prior_std: Tensor | float
) -> Tensor:
    ratio = std / prior_std
    return (ratio.square() + ((mean - prior_mean) / prior_std).square() - 1) / 2 - ratio.log()
