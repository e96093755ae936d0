"""Each cell's predecessors and successors: the training cells like it, a step away in time."""

from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from cellgym.velocity.networks import STEP, Network

RELATIVES = 20
TIME_WEIGHT = 3.0  # of a miss in time, against the same distance in state


class Relatives(NamedTuple):
    """Indices of training cells: (predecessors, successors) × cells × relatives."""

    rows: Tensor

    @classmethod
    def of(cls, network: Network, time: Tensor, state: Tensor) -> "Relatives":
        def points(time: Tensor, state: Tensor) -> Tensor:
            return torch.column_stack([TIME_WEIGHT * time, state]).cpu()

        known = points(network.known_time, network.known_state).numpy()
        wanted = torch.cat([points(time - STEP, state), points(time + STEP, state)]).numpy()
        # Smoothed states have few real dimensions, so a tree is several times faster here.
        found = KDTree(known, 32).query(
            wanted, min(RELATIVES, max(2, len(known) // 15)), workers=-1
        )[1]
        return cls(torch.as_tensor(found, device=time.device).view(2, len(time), -1))

    def mixtures(
        self,
        network: Network,
        known_mixture: Tensor,
        time: Tensor,
        mixture: Tensor,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the mixtures of prototypes exactly one step before and after each cell.

        Interpolating to one step for all cells spares an exponential for each cell and gene.
        With a generator, the relatives are reweighted at random, as in a Bayesian bootstrap.
        """
        weights = torch.ones(self.rows.shape)
        if generator is not None:
            weights.exponential_(generator=generator)
        weights = (weights / weights.sum(dim=2, keepdim=True)).to(time.device)
        lag = (network.known_time[self.rows] * weights).sum(dim=2) - time
        lag = torch.stack([lag[0].clamp(max=0), lag[1].clamp(min=0)])[..., None]
        means = [
            functional.embedding_bag(rows, known_mixture, mode="sum", per_sample_weights=share)
            for rows, share in zip(self.rows, weights, strict=True)
        ]
        change = torch.stack(means) - mixture

        def slope(sides: slice) -> Tensor:
            spread = lag[sides].square().sum(dim=0).clamp(min=0.2 * STEP**2)
            return (lag[sides] * change[sides]).sum(dim=0) / spread

        # Predecessors alone would give the velocity of half a step ago, and none at the origin.
        return mixture - STEP * slope(slice(None)), mixture + STEP * slope(slice(1, None))
