"""What all three agents promise."""

from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformAction, TransformObservation, TransformReward
from scipy.stats import spearmanr
from stable_baselines3.common.callbacks import (
    CheckpointCallback,
    EvalCallback,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.env_util import make_vec_env as copies_of
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cellgym import InputError, simulate
from cellgym.agents import A2C, DQN, TabularQ, evaluate, make_vec_env, node_values, solve

every_agent = pytest.mark.parametrize("kind", [A2C, DQN, TabularQ])
neural_agents = pytest.mark.parametrize("kind", [A2C, DQN])
make = partial(gym.make, "CellFate-v0", grid=20, revisit="allow")


def build(kind, env, seed=0, **settings):
    return (kind if kind is TabularQ else partial(kind, "MlpPolicy"))(env, seed=seed, **settings)


def outputs(model, env):
    return model.outputs(env.unwrapped.task.observations.rows)[0]


@every_agent
@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "contribution", "genes": "gene3"}, {"observation": "node"}, {"slip": 0.1}],
)
def test_agents_reach_the_optimum_and_its_values(kind, options):
    env = make(**options)
    model = build(kind, env).learn(1_000_000 if kind is TabularQ else 100_000)
    inside = ~env.unwrapped.task.landscape.terminal
    assert evaluate(model, env).score > 0.93
    assert spearmanr(node_values(model, env)[inside], solve(env).values[inside]).statistic > 0.95


@every_agent
def test_agents_use_masks_under_the_revisit_rule(kind):
    env = make(revisit="terminate")
    model = build(kind, env).learn(1_000_000 if kind is TabularQ else 60_000)
    assert evaluate(model, env).score > 0.8 > evaluate(model, env, masks=False).score
    observation, only = env.reset(seed=0)[0], np.eye(8, dtype=bool)
    assert [model.predict(observation, action_masks=mask)[0] for mask in only] == list(range(8))


@every_agent
@pytest.mark.parametrize("settings", [{}, {"fast_path": None}])
def test_the_same_seed_gives_the_same_bytes(kind, settings):
    env = make(start="all")
    first, again, other = (
        outputs(build(kind, env, seed, **settings).learn(1200), env).tobytes() for seed in (1, 1, 2)
    )
    assert first == again != other


@every_agent
def test_saving_loading_and_resuming(kind, tmp_path):
    env = make()
    model = build(kind, env).learn(4096)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(outputs(kind.load(tmp_path / "model"), env), outputs(model, env))
    resumed = kind.load(tmp_path / "model", env)
    resumed.learn(409_600 if kind is TabularQ else 102_400, reset_num_timesteps=False)
    assert resumed.num_timesteps in (4096 + 409_600, 4096 + 102_400)
    assert evaluate(resumed, env).score > 0.95


@every_agent
def test_a_failed_save_keeps_the_earlier_file(kind, tmp_path, monkeypatch):
    model = build(kind, make())
    model.save(tmp_path / "model")
    (file,) = tmp_path.iterdir()
    earlier = file.read_bytes()

    def full_disk(stream, *_):
        stream.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(model, "_write", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_bytes() == earlier


@every_agent
def test_sb3_callbacks_and_evaluation(kind, tmp_path):
    env = make()
    judge = EvalCallback(Monitor(make()), eval_freq=1000, best_model_save_path=tmp_path, verbose=0)
    callbacks = [judge, CheckpointCallback(2000, tmp_path / "checkpoints")]
    model = build(kind, env).learn(4096, callback=callbacks, progress_bar=True)
    assert judge.n_calls == model.num_timesteps == 4096
    saved = sorted((tmp_path / "checkpoints").iterdir())
    assert [kind.load(file).num_timesteps for file in saved] == [2000, 4000]
    assert kind.load(tmp_path / "best_model").num_timesteps % 1000 == 0
    rewards, _ = evaluate_policy(model, make_vec_env(2, grid=20), 4, return_episode_rewards=True)
    assert len(rewards) == 4


@every_agent
def test_a_callback_can_stop_learning(kind):
    model = build(kind, make())
    assert model.learn(50_000, callback=lambda *_: model.num_timesteps < 700).num_timesteps == 700


@every_agent
@pytest.mark.parametrize("changed", ["reward", "action", "observation"])
def test_no_wrapper_is_bypassed(kind, changed):
    env, calls = make(), []

    def counted(value):
        calls.append(value)
        return value

    wrapped = {
        "reward": lambda: TransformReward(env, counted),
        "action": lambda: TransformAction(env, counted, env.action_space),
        "observation": lambda: TransformObservation(env, counted, env.observation_space),
    }[changed]()
    build(kind, wrapped).learn(128)
    assert len(calls) >= 128
    calls.clear()
    model = build(kind, make()).learn(512)
    model.set_env(wrapped)
    model.learn(128)
    assert len(calls) >= 128


@neural_agents
def test_vec_env_wrappers_are_not_bypassed(kind):
    env = VecNormalize(make_vec_env(4, grid=20))
    build(kind, env).learn(256)
    assert env.obs_rms.count > 256


def test_a_wrapped_reward_is_the_one_learned():
    env = TransformReward(make(grid=8, start="all"), lambda reward: -reward)
    model = TabularQ(env, seed=0).learn(15_000)
    rows = env.unwrapped.task.observations.rows[env.unwrapped.task.roots]
    assert model.state_values(rows).max() == pytest.approx(1, abs=0.01)  # walls now pay


@pytest.mark.parametrize(("kind", "steps"), [(A2C, 200_000), (DQN, 80_000)])
def test_cartpole_is_solved(kind, steps):
    model = build(kind, copies_of("CartPole-v1", 8, seed=0))
    judge = copies_of("CartPole-v1", 10, seed=100)
    stop = StopTrainingOnRewardThreshold(gym.spec("CartPole-v1").reward_threshold)
    callback = EvalCallback(judge, stop, n_eval_episodes=10, eval_freq=500, verbose=0)
    model.learn(steps, callback=callback)
    assert callback.best_mean_reward >= 475


@pytest.mark.parametrize(
    ("kind", "tags"),
    [
        (A2C, "running_value policy_loss value_loss entropy_loss explained_variance"),
        (DQN, "running_max_q loss"),
        (TabularQ, "running_max_q"),
    ],
)
def test_tensorboard(kind, tags, tmp_path):
    env = make()
    model = build(kind, env, tensorboard_log=str(tmp_path)).learn(30_000)
    events = EventAccumulator(str(tmp_path / f"{kind.__name__}_1"), {"scalars": 0}).Reload()
    common = "rollout/ep_rew_mean rollout/ep_len_mean time/fps train/learning_rate eval/regret"
    assert {*common.split(), *(f"train/{tag}" for tag in tags.split())} <= {
        *events.Tags()["scalars"]
    }
    assert events.Scalars("eval/score")[-1].value == pytest.approx(evaluate(model, env).score)
    assert set(events.Tags()["images"]) == {"maps/values", "maps/policy"}
    assert events.PluginTagToContent("hparams")


def test_the_running_value_is_the_papers_moving_average():
    model, values, expected = TabularQ(make()), np.random.default_rng(0).random(700), 0
    for value in values:
        expected = 0.995 * expected + 0.005 * value
    model._follow_values(values[:300])
    model._follow_values(values[300:])
    assert model.running_value == pytest.approx(expected)


def test_a_table_refuses_a_file_that_is_not_its_own(tmp_path):
    (tmp_path / "junk.npz").write_bytes(b"junk")
    with pytest.raises(InputError, match="not a saved TabularQ"):
        TabularQ.load(tmp_path / "junk.npz")
    TabularQ(make(observation="node")).save(tmp_path / "model")
    with pytest.raises(InputError, match="other observations"):
        TabularQ.load(tmp_path / "model", make(observation="node", grid=10))


@every_agent
def test_scoring_from_one_forward_pass_equals_calling_predict(kind):
    env = make(revisit="terminate", slip=0.1)
    model = build(kind, env).learn(5000)
    assert evaluate(model, env) == evaluate(SimpleNamespace(predict=model.predict), env)


@every_agent
def test_a_loaded_model_learns_another_landscape(kind, tmp_path):
    steps = 1_000_000 if kind is TabularQ else 100_000
    build(kind, make()).learn(steps // 2).save(tmp_path / "model")
    other = make(data=simulate(seed=1), root="Stem", target="Fate A", grid=30)
    model = kind.load(tmp_path / "model", other).learn(steps)
    assert model.gamma == other.unwrapped.gamma != make().unwrapped.gamma
    assert evaluate(model, other).score > 0.9
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        outputs(kind.load(tmp_path / "model"), other), outputs(model, other)
    )
    assert kind.load(tmp_path / "model", make(), gamma=0.5).learn(512).gamma == 0.5


def test_access_is_that_of_the_built_agent():
    class Mine(A2C):
        pass

    cells = make(observation="cell")
    assert [Mine("MlpPolicy", make()).reads_table, TabularQ(cells).reads_table] == [True, True]
    assert not Mine("MlpPolicy", make(), fast_path="rollouts").reads_table
    assert not TabularQ(make()).reads_table
    assert not TabularQ(cells, fast_path=None).states.known


def test_slips_of_the_pen_are_named():
    with pytest.raises(InputError, match="policy comes before"):
        A2C(make())
    with pytest.raises(InputError, match=r"'revist'.*'revisit'"):
        gym.make("CellFate-v0", revist="allow")


@pytest.mark.parametrize("fast_path", ["table", "rollouts", None])
def test_sb3s_rmsprop_settings_are_honoured(fast_path):
    model = build(A2C, make(), fast_path=fast_path, use_rms_prop=True, rms_prop_eps=1e-3)
    assert model.policy.optimizer.defaults["eps"] == 1e-3
