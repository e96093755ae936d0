"""The grid over an embedding, the projections between cells and nodes, and pseudotime."""

from cellgym.landscape.landscape import Landscape
from cellgym.landscape.saving import load_landscape, save_landscape

__all__ = ["Landscape", "load_landscape", "save_landscape"]
