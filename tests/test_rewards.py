"""Eq 37–40 worked out by hand on three nodes in a row, at times 0, 0.2 and 0.8."""

from math import exp

import numpy as np
import pytest

from cellgym.env import make_task
from cellgym.env.rewards import Goal, reward_table

RIGHT, LEFT = 0, 4
TIME = np.array([0, 0.2, 0.8])
NEIGHBOUR = np.full((3, 8), -1)
NEIGHBOUR[[0, 1], RIGHT] = 1, 2
NEIGHBOUR[[1, 2], LEFT] = 0, 1


def moves(gain, mode, *, discrete, loss=(0, 0, 0), beta=1):
    """The rewards of 0→1, 1→2, 2→1 and 1→0."""
    goal = Goal(np.array(gain, float), np.array(loss, float), discrete)
    table = reward_table(NEIGHBOUR, TIME, goal, mode, beta)
    assert (table[NEIGHBOUR == -1] == -1).all()
    return table[[0, 1, 2, 1], [RIGHT, RIGHT, LEFT, LEFT]]


def test_cluster_decision():
    expected = [1 + 0.2, exp(-1) + 0.6, 1 - 0.6, 0]
    assert moves([0, 1, 1], "decision", discrete=True) == pytest.approx(expected)


def test_cluster_contribution():
    expected = [0 + 0.2, 1 - exp(-2) + 0.6, 0 - 0.6, 0]
    assert moves([0, 1, 1], "contribution", discrete=True, beta=2) == pytest.approx(expected)


def test_a_mixed_node_earns_its_share():
    assert moves([0, 0.5, 1], "decision", discrete=True)[0] == pytest.approx(0.5 * 1.2)


def test_gene_decision():
    expected = [0.5 * exp(-0.25), exp(-1), 0.5 * exp(-0.25), 0.1]
    assert moves([0.1, 0.5, 1], "decision", discrete=False) == pytest.approx(expected)


def test_gene_contribution_with_a_punishing_gene():
    early, late = 1 - exp(-0.25), 1 - exp(-1)
    expected = [(0.5 - 0.9) * early, (1 - 0.2) * late, (0.5 - 0.9) * early, 0]
    found = moves([0.1, 0.5, 1], "contribution", discrete=False, loss=[1, 0.9, 0.2])
    assert found == pytest.approx(expected)


def test_a_reward_of_minus_one_does_not_end_an_episode():
    task = make_task(grid=20, genes="gene1", punish="gene15", beta=0.001)
    costly = task.legal & ~task.landscape.terminal[task.next] & (task.reward < -0.5)
    assert costly.any()
    assert not task.done[costly].any()
