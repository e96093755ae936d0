import copy
import subprocess
import sys
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from cellgym import InputError

REWARDS = [{"target": "Fate A"}, {"genes": ["gene1", "gene2"], "punish": "gene3"}]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("reward", "mode", "observation", "revisit"),
    list(
        product(
            REWARDS,
            ["decision", "contribution"],
            ["latent", "node", "cell"],
            ["terminate", "allow"],
        )
    ),
)
def test_both_checkers_pass_without_warnings(reward, mode, observation, revisit):
    options = {"mode": mode, "observation": observation, "revisit": revisit, "grid": 20}
    env = gym.make("CellFate-v0", **reward, **options, render_mode="rgb_array")
    check_env(env.unwrapped)
    sb3_check_env(env, skip_render_check=False)


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.A2C, sb3.DQN])
def test_stock_agents_train(algorithm):
    settings = {"n_steps": 128} if algorithm is sb3.PPO else {}
    model = algorithm("MlpPolicy", gym.make("CellFate-v0"), seed=0, **settings)
    before = model.policy.parameters_to_vector()
    after = model.learn(300).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (before != after).any()
    assert model.ep_info_buffer


@pytest.mark.parametrize("revisit", ["terminate", "allow"])
def test_a_revisit(revisit):
    env = gym.make("CellFate-v0", revisit=revisit).unwrapped
    task = env.task
    node = np.flatnonzero(~task.done.any(axis=1) & (task.goal.gain > 0))[0]
    env.reset(options={"node": node})
    env.step(0)
    assert env.action_masks()[4] == (revisit == "allow")
    _, reward, terminated, _, info = env.step(4)
    assert info["node"] == node
    assert terminated == (revisit == "terminate")
    assert reward == (-1 if terminated else task.reward[task.next[node, 0], 4])


def test_walls_cost_one_and_the_boundary_costs_nothing():
    env = gym.make("CellFate-v0", revisit="allow").unwrapped
    task = env.task
    node, action = np.argwhere(~task.legal)[0]
    env.reset(options={"node": node})
    assert not env.action_masks()[action]
    assert env.step(action)[1:3] == (-1, True)
    node, action = np.argwhere(task.legal & task.done & (task.goal.gain[task.next] == 0))[0]
    env.reset(options={"node": node})
    assert env.step(action)[1:3] == (0, True)


def test_episodes_are_truncated_at_the_limit():
    env = gym.make("CellFate-v0", revisit="allow", max_steps=4)
    env.reset(options={"node": np.flatnonzero(~env.unwrapped.task.done.any(axis=1))[0]})
    assert [env.step(action)[3] for action in (0, 4, 0, 4)] == [False, False, False, True]


def test_starting_on_a_cell(tissue):
    env = gym.make("CellFate-v0", data=tissue, root="Stem", target="Fate B")
    cell = tissue.obs.query("cell_type == 'Fate A'")["true_time"].idxmax()
    assert env.reset(options={"cell": cell})[1]["cluster"] == "Fate A"
    with pytest.raises(InputError, match="Unknown cell"):
        env.reset(options={"cell": "nobody"})
    with pytest.raises(InputError, match="whole number"):
        env.reset(options={"node": -1})


def test_starts_follow_the_root_or_a_gene(tissue):
    def start_clusters(**options):
        env = gym.make("CellFate-v0", data=tissue, root="Stem", target="Fate B", **options)
        return np.array([env.reset(seed=seed)[1]["cluster"] for seed in range(200)])

    marker = tissue.var.query("role == 'marker' and cell_type == 'Fate A'")["true_on"].idxmin()
    assert (start_clusters() == "Stem").mean() > 0.95
    assert (start_clusters(start="all") == "Fate A").mean() < 0.35

    env = gym.make("CellFate-v0", data=tissue, root="Stem", target="Fate B", start_genes=marker)
    landscape = env.unwrapped.task.landscape
    level = landscape.expression([marker])[:, 0]
    inside = level[~landscape.terminal]
    drawn = level[[env.reset(seed=seed)[1]["node"] for seed in range(2000)]]
    assert drawn.mean() == pytest.approx(np.average(inside, weights=inside), abs=0.02)
    assert drawn.mean() > inside.mean() + 0.05


def test_slips_happen_at_the_stated_rate():
    env = gym.make("CellFate-v0", slip=0.4).unwrapped
    node = np.flatnonzero(~env.task.done.any(axis=1))[0]
    env.reset(seed=0)
    arrivals = []
    for _ in range(4000):
        env.reset(options={"node": node})
        arrivals.append(env.step(2)[4]["node"])
    shares = [np.mean(np.array(arrivals) == other) for other in env.task.next[node]]
    assert shares == pytest.approx(0.05 + 0.6 * (np.arange(8) == 2), abs=0.02)


def test_cell_observations_are_the_nodes_own_cells():
    env = gym.make("CellFate-v0", observation="cell", grid=15).unwrapped
    home = env.task.landscape.grid.home
    node = np.bincount(home[home >= 0]).argmax()
    seen = {env.reset(seed=seed, options={"node": node})[0].tobytes() for seed in range(1500)}
    assert len(seen) == (home == node).sum()


def test_the_spec_does_not_copy_the_data(tissue):
    env = gym.make("CellFate-v0", data=tissue, root="Stem", target="Fate B")
    assert copy.deepcopy(env.spec).kwargs["data"].adata is tissue
    assert gym.make(env.spec).unwrapped.task.same_as(env.unwrapped.task)


def test_the_picture_follows_the_agent():
    env = gym.make("CellFate-v0", render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step(env.unwrapped.action_masks().argmax())
    assert before.dtype == np.uint8
    assert (env.render() != before).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "Fate Z"}, "Available: 'Stem', 'Fate A'"),
        ({"genes": "gen17"}, "Closest: 'gene17'"),
        ({"cluster_key": "kind"}, "Available: 'cell_type'"),
        ({"embedding": "X_umap"}, "'X_tree'"),
        ({"mode": "decide"}, "'decision', 'contribution'"),
        ({"target": "Fate A", "genes": "gene1"}, "not both"),
        ({"grid": 100_000}, "from 5 to 400"),
        ({"slip": 2}, "from 0 to 1"),
    ],
)
def test_a_wrong_option_names_the_right_ones(options, message):
    with pytest.raises(InputError, match=message):
        gym.make("CellFate-v0", **options)


def test_imports_stay_light():
    script = """
import sys, cellgym, gymnasium
assert not {"torch", "scanpy", "numba", "matplotlib", "anndata"} & set(sys.modules)
from cellgym.agents import solve
solve(gymnasium.make("CellFate-v0"))
assert not {"torch", "stable_baselines3", "scanpy", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
