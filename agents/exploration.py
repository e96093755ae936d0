"""ε-greedy exploration: the paper's schedules, and choosing under action masks."""

from typing import Any

import numpy as np

from cellgym.agents.greedy import best_action

# Eq 44's rate for tabular Q, and Eq 53's for DQN. The paper gives no τ_decay; this is for 1000.
TABULAR_DECAY = 0.01 / 1000
DQN_DECAY = 0.1 / 1000
PAPER_FIRST, PAPER_LAST = 0.9, 0.01


def decayed_epsilon(step: Any, first: float, last: float, decay: float) -> Any:
    """Return ε after ``step`` steps (Eq 44 and 53)."""
    return last + (first - last) * np.exp(-decay * step)


def epsilon_greedy(q: np.ndarray, epsilon: float, masks: Any = None) -> np.ndarray:
    """Choose each row's best allowed action or, with probability ε, any allowed one (Eq 45)."""
    if epsilon > 0:  # NumPy's global generator is the one that SB3 seeds
        explore = np.random.random((len(q), 1)) < epsilon
        q = np.where(explore, np.random.random(q.shape), q)
    return best_action(q, masks)
