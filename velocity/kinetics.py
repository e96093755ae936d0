"""The exact solution of du/dt = a − βu and ds/dt = βu − γs, for constant transcription a."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Propagator(NamedTuple):
    """How much of each input reaches u and s after some time. The kinetics are linear in all."""

    u_from_u: Tensor
    u_from_a: Tensor
    s_from_s: Tensor
    s_from_u: Tensor
    s_from_a: Tensor

    @classmethod
    def over(cls, elapsed: Tensor | float, beta: Tensor, gamma: Tensor) -> Self:
        unspliced, undegraded = torch.exp(-beta * elapsed), torch.exp(-gamma * elapsed)
        # (e^−βτ − e^−γτ)/(γ − β), from the slower decay so that β = γ is no pole.
        slower = beta <= gamma
        gap = torch.where(slower, gamma - beta, beta - gamma) * elapsed
        lag = elapsed * torch.where(slower, unspliced, undegraded) * _mean_decay(gap)
        return cls(
            unspliced,
            (1 - unspliced) / beta,
            undegraded,
            beta * lag,
            (1 - undegraded) / gamma - lag,
        )

    def __call__(self, u: Tensor, s: Tensor, transcription: Tensor) -> tuple[Tensor, Tensor]:
        later_u = torch.addcmul(self.u_from_u * u, self.u_from_a, transcription)
        later_s = torch.addcmul(self.s_from_s * s, self.s_from_u, u)
        return later_u, torch.addcmul(later_s, self.s_from_a, transcription)


def rna_velocity(u: Tensor, s: Tensor, beta: Tensor, gamma: Tensor) -> Tensor:
    return beta * u - gamma * s


def _mean_decay(x: Tensor) -> Tensor:
    """Return (1 − e^−x)/x. Near zero a series keeps the gradient precise too."""
    small = x < 1e-2
    safe = torch.where(small, 1.0, x)
    return torch.where(small, 1 - x * (1 / 2 - x * (1 / 6 - x / 24)), -torch.expm1(-safe) / safe)
