"""The grid over an embedding, the projections between cells and nodes, and pseudotime."""

from cellgym.landscape.landscape import Landscape

__all__ = ["Landscape"]
