"""The reference cells as tensors, and the likelihood of predictions for them."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

POISSON_FLOOR = 0.01


@dataclass(frozen=True)
class Observed:
    features: Tensor  # cells × components
    moments: Tensor  # (u, s) × cells × genes, in units of gene_scale
    gene_scale: Tensor  # (u, s) × genes
    counts: Tensor | None  # as moments, but raw; only for the Poisson model
    sizes: Tensor  # (u, s) × cells
    prior_time: Tensor
    prior_time_std: Tensor
    training: Tensor  # rows
    held_out: Tensor

    def to(self, device: torch.device | str) -> "Observed":
        return replace(self, **{k: x.to(device) for k, x in vars(self).items() if x is not None})

    def misfit(self, rows: Tensor, predicted: tuple[Tensor, Tensor], noise: Tensor) -> Tensor:
        """Return each gene's negative log-likelihood, averaged over these cells."""
        total = noise.new_zeros(noise.shape[1])
        for layer, mean in enumerate(predicted):
            if self.counts is None:
                squares = (mean - self.moments[layer, rows]).square().mean(dim=0)
                sigma = noise[layer]
                total = total + squares / (2 * sigma**2) + (math.sqrt(2 * math.pi) * sigma).log()
            else:
                counts = self.counts[layer, rows]
                rate = mean * self.gene_scale[layer] * self.sizes[layer, rows, None] + POISSON_FLOOR
                total = total + (rate - counts * rate.log() + torch.lgamma(counts + 1)).mean(dim=0)
        return total
