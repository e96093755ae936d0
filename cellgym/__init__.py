"""Single-cell data as a Gymnasium environment. Importing this registers ``CellFate-v0``."""

from typing import TYPE_CHECKING

import gymnasium

from cellgym.lazy import lazy_exports
from cellgym.messages import InputError

if TYPE_CHECKING:
    from cellgym import pl, pp, tl
    from cellgym.analysis.fate import fate
    from cellgym.data.reading import read
    from cellgym.data.simulator import simulate

__version__ = "0.2.1"
__all__ = ["InputError", "fate", "pl", "pp", "read", "simulate", "tl"]
__getattr__ = lazy_exports(
    __name__,
    fate="cellgym.analysis.fate",
    read="cellgym.data.reading",
    simulate="cellgym.data.simulator",
    pp="cellgym.pp",
    tl="cellgym.tl",
    pl="cellgym.pl",
)

gymnasium.register(
    "CellFate-v0",
    entry_point="cellgym.env.single:CellFateEnv",
    vector_entry_point="cellgym.env.vector:CellFateVectorEnv",
)
