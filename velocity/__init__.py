"""RNA velocity, and a time and state for each cell, from the VeloVAE model."""

from typing import TYPE_CHECKING

from cellgym.lazy import lazy_exports

if TYPE_CHECKING:
    from cellgym.velocity.branching import BranchingODE
    from cellgym.velocity.model import VeloVAE
    from cellgym.velocity.scoring import scorecard
    from cellgym.velocity.transitions import transition_graph

__all__ = ["BranchingODE", "VeloVAE", "scorecard", "transition_graph"]
__getattr__ = lazy_exports(
    __name__,
    BranchingODE="cellgym.velocity.branching",
    VeloVAE="cellgym.velocity.model",
    scorecard="cellgym.velocity.scoring",
    transition_graph="cellgym.velocity.transitions",
)
