"""The options of the model. Its variants are these, not separate models."""

from dataclasses import dataclass
from typing import Literal

from cellgym.messages import require_choice, require_range, require_seed


@dataclass(frozen=True)
class Settings:
    """
    Attributes:
        likelihood: "gaussian" fits the neighbour-smoothed moments, "poisson" the raw counts.
        full_vb: whether the rates have posteriors too.
        rate_prior_weight: 1 is the true ELBO. The published model's is the number of batches.
        continuity: the weight of also predicting each cell's successors.
        n_genes: the most genes to fit.
        n_states: the dimensions of a cell's state.
        max_cells: the most cells to train on. The encoder then serves all the others.
        held_out: the share of those that only decides when to stop.
        ambiguous: whether ambiguous counts are "spliced", "unspliced" (for nuclei) or "ignored".
            By default they join the layer "mature", but not the layer "spliced".
        seed: for the held-out cells, the batches, the encoder's weights and every draw.
    """

    likelihood: Literal["gaussian", "poisson"] = "gaussian"
    full_vb: bool = False
    rate_prior_weight: float = 1.0
    continuity: float = 0.0
    n_genes: int = 2000
    n_states: int = 16
    max_cells: int = 20_000
    held_out: float = 0.3
    ambiguous: Literal["auto", "spliced", "unspliced", "ignored"] = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("likelihood", self.likelihood, ["gaussian", "poisson"])
        require_choice("ambiguous", self.ambiguous, ["auto", "spliced", "unspliced", "ignored"])
        require_choice("full_vb", self.full_vb, [False, True])
        require_range("rate_prior_weight", self.rate_prior_weight, 0)
        require_range("continuity", self.continuity, 0)
        require_range("n_genes", self.n_genes, 5, 20_000, whole=True)
        require_range("n_states", self.n_states, 1, 30, whole=True)
        require_range("max_cells", self.max_cells, 100, 200_000, whole=True)
        require_range("held_out", self.held_out, 0.05, 0.5)
        require_seed(self.seed)
