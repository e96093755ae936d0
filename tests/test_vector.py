"""Both vector envs replay single envs, step for step."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from cellgym.agents import make_vec_env
from cellgym.env import CellFateEnv, CellFateVectorEnv, make_task

COPIES = 4
tasks = st.builds(
    cache(make_task),
    grid=st.just(12),
    max_steps=st.just(6),
    start=st.just("all"),
    observation=st.sampled_from(["latent", "node", "cell"]),
    revisit=st.sampled_from(["terminate", "allow"]),
    slip=st.sampled_from([0.0, 0.3]),
)
seeds = st.integers(0, 2**31)


def actions(seed, steps=300):
    return np.random.default_rng(seed).integers(8, size=(steps, COPIES))


@given(tasks, seeds, st.sampled_from(AutoresetMode))
def test_the_gymnasium_vector_env(task, seed, mode):
    ours = CellFateVectorEnv(COPIES, task, autoreset_mode=mode)
    plain = SyncVectorEnv([lambda: CellFateEnv(task)] * COPIES, autoreset_mode=mode)
    np.testing.assert_array_equal(ours.reset(seed=seed)[0], plain.reset(seed=seed)[0])
    for action in actions(seed):
        *found, info = ours.step(action)
        *expected, expected_info = plain.step(action)
        np.testing.assert_equal(found, expected)
        np.testing.assert_array_equal(info["node"], expected_info["node"])
        np.testing.assert_array_equal(ours.action_masks(), plain.call("action_masks"))
        ended = found[2] | found[3]
        if mode is AutoresetMode.SAME_STEP and ended.any():
            np.testing.assert_equal(list(info["final_obs"]), list(expected_info["final_obs"]))
        if mode is AutoresetMode.DISABLED and ended.any():
            fresh = [env.reset(options={"reset_mask": ended})[0] for env in (ours, plain)]
            np.testing.assert_array_equal(*fresh)


@given(tasks, seeds)
def test_the_sb3_vec_env(task, seed):
    ours = make_vec_env(COPIES, task=task, seed=seed)
    plain = DummyVecEnv([lambda: Monitor(CellFateEnv(task))] * COPIES)
    plain.seed(seed)
    np.testing.assert_array_equal(ours.reset(), plain.reset())
    for action in actions(seed):
        *found, infos = ours.step(action)
        *expected, expected_infos = plain.step(action)
        np.testing.assert_equal(found, expected)
        for i in np.flatnonzero(found[2]):
            for key in ("terminal_observation", "TimeLimit.truncated", "node"):
                np.testing.assert_equal(infos[i][key], expected_infos[i][key])
            episode, expected_episode = infos[i]["episode"], expected_infos[i]["episode"]
            assert episode["r"] == pytest.approx(expected_episode["r"], abs=1e-6)
            assert episode["l"] == expected_episode["l"]


def test_make_vec_is_native_and_checks_actions():
    envs = gym.make_vec("CellFate-v0", num_envs=3, grid=12)
    assert isinstance(envs, CellFateVectorEnv)
    assert envs.reset(options={"node": [5, 6, 7]})[1]["node"].tolist() == [5, 6, 7]
    for wrong in ([0, 1, 8], [0, -1, 2], [0, 1], [0.5, 1, 2]):
        with pytest.raises(ValueError, match="ctions"):
            envs.step(np.array(wrong))
