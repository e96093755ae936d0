"""RNA velocity, and a time and state for each cell, from the VeloVAE model."""

from cellgym.velocity.model import VeloVAE
from cellgym.velocity.ordering import Direction
from cellgym.velocity.settings import Settings

__all__ = ["Direction", "Settings", "VeloVAE"]
