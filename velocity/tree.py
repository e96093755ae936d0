"""The branching ODE's equations and loss, on tensors."""

import torch
from torch import Tensor, nn

from cellgym.velocity.kinetics import Propagator, rna_velocity
from cellgym.velocity.preprocessing import NEIGHBOURS
from cellgym.velocity.starts import FLOOR, LEAST_NOISE

# How far each log rate is expected to differ between types. Levels show only α/β and α/γ.
RATE_SPREAD = (1.5, 0.1, 0.3)


class Tree(nn.Module):
    """Types are numbered so that parents come first. A root is its own parent."""

    start: Tensor
    parent: Tensor

    def __init__(self, parent: Tensor, start: Tensor, rates: Tensor, initial: Tensor) -> None:
        super().__init__()
        self.register_buffer("parent", parent)
        self.register_buffer("start", start)
        self.log_rates = nn.Parameter(rates.clamp(min=FLOOR).log())  # types × rates × genes
        self.log_initial = nn.Parameter(initial.clamp(min=FLOOR).log())  # types × (u, s) × genes

    def forward(self, kind: Tensor, time: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return u, s and velocity. A cell from before its type's start follows the parent."""
        rates, initial = self.log_rates.exp(), []
        for child, parent in enumerate(self.parent.tolist()):
            if parent == child:
                initial.append(self.log_initial[child].exp())
            else:
                (alpha, beta, gamma), (u, s) = rates[parent], initial[parent]
                step = Propagator.over((self.start[child] - self.start[parent]).relu(), beta, gamma)
                initial.append(torch.stack(step(u, s, alpha)))
        kind = torch.where(time < self.start[kind], self.parent[kind], kind)
        # A product is much quicker to differentiate than indexing.
        chosen = nn.functional.one_hot(kind, len(self.parent)).to(rates)
        alpha, beta, gamma, u, s = (
            chosen @ x for x in torch.cat([rates, torch.stack(initial)], 1).unbind(1)
        )
        u, s = Propagator.over((time - self.start[kind]).relu()[:, None], beta, gamma)(u, s, alpha)
        return u, s, rna_velocity(u, s, beta, gamma)


class TreeStage:
    name = "branching"

    def __init__(
        self, tree: Tree, kind: Tensor, time: Tensor, moments: Tensor, held: Tensor
    ) -> None:
        self.network, self.kind, self.time, self.moments = tree, kind, time, moments
        self.training, self.held_out = torch.where(~held)[0], torch.where(held)[0]
        with torch.no_grad():
            rows = self.training[:: len(self.training) // 1000 + 1]
            self.noise = self._squares(rows).sqrt().clamp(min=LEAST_NOISE)

    def parameters(self) -> list[tuple[list[nn.Parameter], float]]:
        return [(list(self.network.parameters()), 1.0)]

    def terms(self, rows: Tensor, generator: torch.Generator | None) -> dict[str, Tensor]:
        rates = self.network.log_rates
        apart = (rates - rates.mean(dim=0)) / rates.new_tensor(RATE_SPREAD)[:, None]
        independent_cells = len(self.training) / NEIGHBOURS
        return {
            "misfit": (self._squares(rows) / (2 * self.noise**2)).sum(),
            "rate_divergence": apart.square().sum() / (2 * independent_cells),
        }

    def _squares(self, rows: Tensor) -> Tensor:
        predicted = self.network(self.kind[rows], self.time[rows])[:2]
        return (torch.stack(predicted) - self.moments[:, rows]).square().mean(dim=1)
