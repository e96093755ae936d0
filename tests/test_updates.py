"""The fast updates against the plain per-sample forms of the paper's equations."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.buffers import RolloutBuffer

from cellgym.agents import A2C, DQN, TabularQ, make_vec_env
from cellgym.agents.lookahead import expected_returns
from cellgym.agents.losses import double_q_value
from cellgym.agents.policies import compress
from cellgym.agents.rollouts import Steps
from cellgym.env import make_task


def gradient(model, loss):
    model.policy.zero_grad()
    loss.backward()
    return torch.cat([p.grad.flatten() for p in model.policy.parameters() if p.grad is not None])


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("revisit", ["allow", "terminate"])
def test_the_summed_a2c_gradient_equals_the_per_sample_one(revisit, normalize):
    env = make_vec_env(6, grid=12, start="all", max_steps=5, revisit=revisit)
    model = A2C("MlpPolicy", env, fast_path="rollouts", seed=0, normalize_advantage=normalize)
    sweep = model.learn(2000).sweep(40)
    fast = gradient(model, model.total_loss(model.losses_of_rollouts(sweep)))

    # The same steps go through SB3's own buffer and advantage estimate, one row for each.
    steps, rows, values = sweep.steps, env.task.observations.rows, sweep.values.detach()
    assert (steps.ended & ~steps.terminated).any()
    spaces = env.observation_space, env.action_space
    buffer = RolloutBuffer(40, *spaces, "cpu", model.gae_lambda, model.gamma, n_envs=6)
    began = np.ones(6)
    for t in range(40):
        truncated = steps.ended[t] & ~steps.terminated[t]
        reward = steps.reward[t] + model.gamma * values.numpy()[steps.next_node[t]] * truncated
        node = steps.node[t]
        buffer.add(rows[node], steps.action[t], reward, began, values[node], torch.zeros(6))
        began = steps.ended[t]
    buffer.compute_returns_and_advantage(values[steps.next_node[-1]], began)
    model.rollout_buffer = buffer
    slow = gradient(model, model.total_loss(model.losses_of_buffer()))
    assert fast.abs().max() > 1e-3
    torch.testing.assert_close(fast, slow, atol=1e-5, rtol=1e-3)


def test_expected_returns_equal_a_plain_recursion():
    task = make_task(grid=6, slip=0.25, revisit="allow")
    rng = np.random.default_rng(0)
    policy, values = rng.dirichlet(np.ones(8), task.n_nodes), rng.random(task.n_nodes)

    def worth(node, steps):
        moves = np.array(task.reward[node])
        for move in np.flatnonzero(~task.done[node]):
            there = task.next[node, move]
            later = values[there] if steps == 1 else policy[there] @ worth(there, steps - 1)
            moves[move] += 0.8 * later
        return 0.75 * moves + 0.25 * moves.mean()

    expected = [worth(node, 3) for node in range(task.n_nodes)]
    np.testing.assert_allclose(expected_returns(task, 0.8, policy, values, 3), expected)


def test_the_online_network_chooses_and_the_target_network_values():
    online, target = torch.tensor([[1.0, 5, 2]]), torch.tensor([[9.0, 3, 7]])
    assert double_q_value(online, target).item() == 3


def test_the_all_nodes_dqn_loss_equals_the_per_transition_one():
    env = gym.make("CellFate-v0", grid=8, revisit="allow")
    model = DQN("MlpPolicy", env, n_steps=1, seed=0).learn(3000)
    task = env.unwrapped.task
    rows = torch.as_tensor(task.observations.rows)
    losses = []
    for node, action in np.ndindex(task.reward.shape):
        there = rows[[task.next[node, action]]]
        later = model.q_net_target(there)[0, model.q_net(there).argmax()].item()
        target = task.reward[node, action] + model.gamma * later * (not task.done[node, action])
        error = abs(compress(model.q_net(rows[[node]])[0, action]) - compress(torch.tensor(target)))
        losses.append(error.item() ** 2 / 2 if error < 1 else error.item() - 0.5)
    assert model.loss_of_table().item() == pytest.approx(np.mean(losses), rel=1e-3)


@pytest.mark.parametrize("fast_path", ["table", None])
def test_soft_and_hard_target_updates(fast_path):
    def lag(model):
        pairs = zip(model.q_net.parameters(), model.q_net_target.parameters(), strict=True)
        return max((online - target).abs().max().item() for online, target in pairs)

    env = gym.make("CellFate-v0", grid=8)
    for update in ("soft", "hard"):
        model = DQN("MlpPolicy", env, fast_path=fast_path, target_update=update, seed=0)
        model.learn(2 * max(model.target_update_interval, 1024))
        model.learning_starts = 10**9  # from here on only the target network moves
        before = lag(model)
        model.learn(model.target_update_interval, reset_num_timesteps=False)
        assert before > 0
        assert lag(model) == pytest.approx(before * (1 - model.tau), rel=1e-3, abs=1e-9)
        assert (model.tau == 1) == (update == "hard")


def test_the_compiled_q_learning_equals_a_plain_loop(monkeypatch):
    env = gym.make("CellFate-v0", grid=8, revisit="allow")
    task, steps = env.unwrapped.task, Steps.empty(3000, 1)
    monkeypatch.setattr(Steps, "empty", lambda *shape: steps)
    model = TabularQ(env, seed=0, learning_rate=0.5).learn(3000)
    q = np.zeros_like(model.q)
    for node, action in zip(steps.node[:, 0], steps.action[:, 0], strict=True):
        later = 0 if task.done[node, action] else q[task.next[node, action]].max()
        q[node, action] += 0.5 * (task.reward[node, action] + task.gamma * later - q[node, action])
    np.testing.assert_allclose(model.q, q)
    assert q.max() > 0.5


def test_the_papers_settings():
    env = gym.make("CellFate-v0", grid=8)
    tabular = TabularQ(env, preset="paper", seed=0).learn(50_000)
    assert tabular.exploration_rate == pytest.approx(0.01 + 0.89 * np.exp(-0.5))
    dqn = DQN("MlpPolicy", env, preset="paper", seed=0).learn(1100)
    assert dqn.exploration_rate == pytest.approx(0.01 + 0.89 * np.exp(-0.11))
    assert (dqn.gamma, dqn.tau, dqn.batch_size) == (0.9, 0.005, 64)
    a2c = A2C("MlpPolicy", env, preset="paper", seed=0).learn(500)
    logits = a2c.outputs(1000 * env.unwrapped.task.observations.rows)[0]
    assert 1 <= logits.min() < 1.1
    assert 5.9 < logits.max() <= 6
    assert [group["lr"] for group in a2c.policy.optimizer.param_groups] == [5e-4, 1e-3]
