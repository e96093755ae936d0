from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from cellgym.agents import evaluate, solve
from cellgym.agents.beam import best_self_avoiding_returns
from cellgym.env import CellFateEnv, make_task

TINY = make_task(grid=6, revisit="allow")


def best_of_all_paths(task, path, steps):
    """Try every sequence of moves on the real env."""
    env, best = CellFateEnv(task), -np.inf
    for action in range(8):
        env.reset(options={"node": path[0]})
        reward, terminated = [env.step(move)[1:3] for move in (*path[1:], action)][-1]
        if steps > 1 and not terminated:
            reward += task.gamma * best_of_all_paths(task, (*path, action), steps - 1)
        best = max(best, reward)
    return best


def test_values_equal_brute_force():
    task = replace(TINY, gamma=0.05)
    for node in np.argsort(-task.goal.gain * ~task.landscape.terminal)[:3]:
        # Whatever follows the fourth step is worth less than the tolerance.
        expected = best_of_all_paths(task, (node,), 4)
        assert expected > 0.1
        assert solve(task).values[node] == pytest.approx(expected, abs=2 * 0.05**4)


@given(st.integers(0, 999), st.floats(0.1, 0.99), st.sampled_from([0, 0.2, 1]))
def test_values_solve_the_linear_programme(seed, gamma, slip):
    reward = np.random.default_rng(seed).normal(size=TINY.reward.shape)
    task = replace(TINY, unshaped_reward=reward, gamma=gamma, slip=slip)
    chance = (1 - slip) * np.eye(8) + slip / 8
    nodes = np.eye(task.n_nodes)
    onward = np.einsum("ab,nbm->nam", chance, nodes[task.next] * ~task.done[..., None])
    constraints = (gamma * onward - nodes[:, None]).reshape(-1, task.n_nodes)
    answer = linprog(
        np.ones(task.n_nodes), constraints, -(reward @ chance).ravel(), bounds=(None, None)
    )
    np.testing.assert_allclose(solve(task).values, answer.x, rtol=1e-6, atol=1e-6)


def test_beam_search_finds_the_best_short_path():
    task = replace(TINY, revisit="terminate", max_steps=4, gamma=0.9)
    starts = np.argsort(-task.goal.gain * ~task.landscape.terminal)[:4]
    expected = [best_of_all_paths(task, (node,), 4) for node in starts]
    assert best_self_avoiding_returns(solve(task), starts) == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"slip": 0.2}, {"observation": "cell"}])
def test_the_solution_scores_one(options):
    env = gym.make("CellFate-v0", revisit="allow", grid=20, **options)
    result = evaluate(solve(env), env)
    assert result.score == pytest.approx(1)
    assert result.reference == "optimal"


def test_values_bound_the_returns_under_the_revisit_rule():
    env = gym.make("CellFate-v0", grid=20)
    result = evaluate(solve(env), env)
    assert result.reference == "best known"
    bound = solve(env).values[env.unwrapped.task.roots].mean()
    assert result.mean_return <= result.best_return <= bound
