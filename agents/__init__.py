"""Agents for ``CellFate-v0``, and their yardsticks. Only the neural agents load torch."""

from typing import TYPE_CHECKING

from cellgym.lazy import lazy_exports

if TYPE_CHECKING:
    from cellgym.agents.a2c import A2C
    from cellgym.agents.dqn import DQN
    from cellgym.agents.evaluation import Evaluation, evaluate
    from cellgym.agents.exact import Solution, solve
    from cellgym.agents.tabular import TabularQ
    from cellgym.agents.values import node_values
    from cellgym.agents.vec_env import CellFateVecEnv, make_vec_env

__all__ = [
    "A2C",
    "DQN",
    "CellFateVecEnv",
    "Evaluation",
    "Solution",
    "TabularQ",
    "evaluate",
    "make_vec_env",
    "node_values",
    "solve",
]
__getattr__ = lazy_exports(
    __name__,
    A2C="cellgym.agents.a2c",
    DQN="cellgym.agents.dqn",
    TabularQ="cellgym.agents.tabular",
    CellFateVecEnv="cellgym.agents.vec_env",
    Evaluation="cellgym.agents.evaluation",
    Solution="cellgym.agents.exact",
    evaluate="cellgym.agents.evaluation",
    make_vec_env="cellgym.agents.vec_env",
    node_values="cellgym.agents.values",
    solve="cellgym.agents.exact",
)
