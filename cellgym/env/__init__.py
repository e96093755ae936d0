"""``CellFate-v0``: rewards, the task table, and the environments that read it."""

from typing import TYPE_CHECKING

from cellgym.lazy import lazy_exports

if TYPE_CHECKING:
    from cellgym.env.options import make_task
    from cellgym.env.single import CellFateEnv
    from cellgym.env.task import Task
    from cellgym.env.vector import CellFateVectorEnv

__all__ = ["CellFateEnv", "CellFateVectorEnv", "Task", "make_task"]
__getattr__ = lazy_exports(
    __name__,
    CellFateEnv="cellgym.env.single",
    CellFateVectorEnv="cellgym.env.vector",
    Task="cellgym.env.task",
    make_task="cellgym.env.options",
)
