import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformAction, TransformReward

from cellgym import InputError
from cellgym.agents import evaluate, node_values, solve


@pytest.fixture
def env():
    return gym.make("CellFate-v0", revisit="allow", grid=20, observation="node", max_steps=200)


class OneAtATime:
    """Has no critic, takes no batches and returns a bare action."""

    def __init__(self, policy):
        self.policy = policy.tolist()

    def predict(self, observation):
        return self.policy[int(observation)]


def test_random_legal_moves_score_zero(env):
    class Random:
        rng = np.random.default_rng(1)

        def predict(self, observation, action_masks):
            return (self.rng.random(action_masks.shape) * action_masks).argmax(axis=-1), None

    assert evaluate(Random(), env, deterministic=False).score == pytest.approx(0, abs=0.02)


def test_the_mean_return_is_that_of_a_plain_loop(env):
    agent = OneAtATime(solve(env).policy)
    returns = []
    for root in env.unwrapped.task.roots:
        (node, _), total, discount, ended = env.reset(options={"node": root}), 0, 1, False
        while not ended:
            node, reward, terminated, truncated, _ = env.step(agent.predict(node))
            total += discount * reward
            discount *= env.unwrapped.gamma
            ended = terminated or truncated
        returns.append(total)
    assert evaluate(agent, env).mean_return == pytest.approx(np.mean(returns))


def test_roll_outs_stand_in_for_a_missing_critic(env):
    solution = solve(env)
    values = node_values(OneAtATime(solution.policy), env)
    np.testing.assert_allclose(values, solution.values, atol=1e-6)


def test_agents_act_through_wrappers_but_are_scored_on_the_task(env):
    policy = solve(env).policy
    turned = TransformAction(env, lambda action: (action + 4) % 8, env.action_space)
    turned = TransformReward(turned, lambda reward: 100 * reward)
    assert evaluate(OneAtATime((policy + 4) % 8), turned).score == pytest.approx(1)
    assert evaluate(OneAtATime(policy), turned).score < 0.1


def test_what_cannot_be_scored_is_named(env):
    with pytest.raises(InputError, match="needs a predict method"):
        evaluate(object(), env)
    with pytest.raises(InputError, match="CellFate-v0"):
        evaluate(solve(env), gym.make("CartPole-v1"))


def test_masks_follow_an_action_wrapper(env):
    class Masked:
        q = np.roll(solve(env).q, 4, axis=1)

        def predict(self, node, action_masks):
            return np.where(action_masks, self.q[node], -np.inf).argmax()

    strict = gym.make("CellFate-v0", grid=20, observation="node", max_steps=200)
    turned = TransformAction(strict, lambda action: (action + 4) % 8, None)
    assert evaluate(Masked(), turned).score == pytest.approx(evaluate(solve(env), strict).score)


def test_an_agent_may_refuse_batches_in_any_way(env):
    class Lookup(OneAtATime):
        def predict(self, observation):
            assert env.observation_space.contains(observation)
            return super().predict(observation)

    assert evaluate(Lookup(solve(env).policy), env).score == pytest.approx(1)


def test_a_reward_out_of_reach_gives_no_score():
    env = gym.make("CellFate-v0", revisit="allow", max_steps=2)
    assert np.isnan(evaluate(solve(env), env).score)
