"""The three ways in which velocity feeds the environment, and its command."""

from functools import cache

import anndata
import gymnasium as gym
import numpy as np
import pytest
from conftest import small_tissue
from scipy.stats import spearmanr
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cellgym import InputError, fate
from cellgym.agents import evaluate, solve
from cellgym.env import make_task
from cellgym.velocity import VeloVAE


@cache
def fitted():
    return VeloVAE(small_tissue().copy()).train(60).annotate()


def task(**options):
    return make_task(fitted(), target="Fate B", **options)


def test_velocity_time_replaces_pseudotime_and_gives_the_root():
    adata = fate(fitted().copy(), lineages="Fate B", time_key="velovae_time")
    assert list(adata.uns["cellgym"]["root"]) == ["Stem"]
    assert spearmanr(adata.obs["cellgym_pseudotime"], adata.obs["velovae_time"])[0] > 0.9999
    assert not np.allclose(task(time_key="velovae_time").reward, task().reward)


def test_with_no_labels_the_root_is_an_early_cell():
    adata = fitted().copy()
    del adata.obs["cell_type"]
    fate(adata, genes="gene1")
    assert spearmanr(adata.obs["cellgym_pseudotime"], adata.obs["true_time"])[0] > 0.9


@pytest.mark.parametrize("slip", [0, 0.2])
def test_shaping_leaves_the_optimal_policy_unchanged(slip):
    plain, shaped = (
        task(revisit="allow", slip=slip, shaping=key) for key in (None, "velovae_time")
    )
    assert np.abs(shaped.reward - plain.reward).max() > 0.01
    np.testing.assert_allclose(
        solve(shaped).q + shaped.potential[:, None], solve(plain).q, atol=1e-7
    )
    assert evaluate(solve(shaped), plain).score == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("revisit", ["allow", "terminate"])
def test_shaping_shifts_every_return_by_the_first_potential(revisit):
    plain, shaped = (
        task(revisit=revisit, shaping=key, max_steps=9999) for key in (None, "velovae_time")
    )
    rng = np.random.default_rng(0)
    for node in rng.integers(plain.n_nodes, size=50):
        actions, returns = rng.integers(8, size=9999), []
        for each in (plain, shaped):
            env, total = gym.make("CellFate-v0", task=each), 0
            env.reset(options={"node": node})
            for step, action in enumerate(actions):
                _, reward, terminated, _, _ = env.step(action)
                total += plain.gamma**step * reward
                if terminated:
                    break
            returns.append(total)
        assert returns[0] - returns[1] == pytest.approx(shaped.potential[node], abs=1e-9)


def test_intensities_from_a_shaped_agent_are_unshaped():
    agent = solve(task(revisit="allow", shaping="velovae_time"))
    exact, given = (fate(fitted().copy(), lineages="Fate B", agent=a) for a in ("exact", agent))
    np.testing.assert_allclose(
        given.obsm["cellgym_decision"], exact.obsm["cellgym_decision"], atol=1e-4
    )


def test_the_flow_reward_pays_for_moving_forwards_in_true_time():
    plain = task()
    extra = (task(velocity_weight=0.5).reward - plain.reward) / 0.5
    time = plain.landscape.rescaled("true_time")
    gained = time[plain.next] - time[:, None]
    clear = ~plain.done & (np.abs(gained) > 0.01)
    assert (np.sign(extra) == np.sign(gained))[clear].mean() > 0.9
    back = extra[plain.next, (np.arange(8) + 4) % 8]
    np.testing.assert_allclose((extra + back)[plain.legal], 0, atol=1e-12)
    assert np.abs(extra).max() <= 1


def test_with_flow_a_fate_that_cells_have_passed_counts_for_less():
    maps = (fate(fitted().copy(), lineages="Fate A", velocity_weight=w) for w in (0, 0.3))
    passed = (fitted().obs["cell_type"] == "Progenitor").to_numpy()
    undirected, directed = (adata.obsm["cellgym_decision"][passed].mean() for adata in maps)
    assert directed < 0.8 * undirected


def test_a_flow_reward_needs_velocity(tissue):
    with pytest.raises(InputError, match="no velocity"):
        make_task(tissue, root="Stem", target="Fate B", velocity_weight=0.1)


def test_the_velocity_command(command, tissue_file, tmp_path):
    printed = command("velocity", tissue_file, "--gene", "gene3", "--out", tmp_path / "out")
    assert "kinetic margin" in printed
    result = anndata.read_h5ad(tmp_path / "out" / "result.h5ad")
    again = VeloVAE.load(tmp_path / "out" / "velovae.npz", tissue_file).annotate()
    np.testing.assert_array_equal(result.layers["velocity"], again.layers["velocity"])
    assert len(list((tmp_path / "out").glob("velocity_*.png"))) == 4
    events = EventAccumulator(str(tmp_path / "out" / "tensorboard" / "VeloVAE_1")).Reload()
    assert {"time/held_out_loss", "velocity/loss"} <= set(events.Tags()["scalars"])


def test_run_fits_velocity_when_it_is_missing(command, tissue_file, tmp_path):
    command(
        "run", tissue_file, "--lineage", "Fate A", "--time", "velocity", "--out", tmp_path / "out"
    )
    result = anndata.read_h5ad(tmp_path / "out" / "result.h5ad")
    assert spearmanr(result.obs["cellgym_pseudotime"], result.obs["true_time"])[0] > 0.9
    assert list(result.uns["cellgym"]["root"]) == ["Stem"]
