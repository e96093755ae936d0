"""Random clouds of points, with random labels and random actions."""

import gymnasium as gym
import numpy as np
import pytest
from conftest import points
from hypothesis import given, settings
from hypothesis import strategies as st

from cellgym import fate, tl
from cellgym.agents import solve
from cellgym.env import make_task

pytestmark = pytest.mark.filterwarnings("ignore:.* outliers")


@st.composite
def clouds(draw):
    """Blobs, streaks and rings, in any units, perhaps rounded so that points repeat."""
    rng, parts = np.random.default_rng(draw(st.integers(0, 10**6))), []
    for _ in range(draw(st.integers(1, 4))):
        count = draw(st.integers(40, 250))
        shape = rng.normal(size=(count, 2)) * [1, draw(st.sampled_from([1, 0.3, 0.01]))]
        if draw(st.booleans()):
            shape = shape / np.linalg.norm(shape, axis=1)[:, None] + rng.normal(
                0, 0.05, shape.shape
            )
        parts.append(
            shape @ rng.normal(size=(2, 2)) + rng.normal(0, draw(st.sampled_from([1, 5])), 2)
        )
    xy = np.vstack(parts).round(draw(st.sampled_from([2, 9])))
    regions = np.argsort(np.argsort(xy @ rng.normal(size=2))) * 3 // len(xy)
    noisy = rng.random(len(xy)) < draw(st.sampled_from([0, 0.1, 1]))
    labels = np.where(
        noisy, rng.choice(["a", "b", "c", None], len(xy)), np.array(list("abc"))[regions]
    )
    latent = {"X_pca": rng.normal(size=(len(xy), 4))} if draw(st.booleans()) else {}
    return points(xy * 10.0 ** draw(st.integers(-4, 4)), labels, **latent)


@settings(max_examples=60)
@given(clouds(), st.integers(5, 40))
def test_results_are_finite_and_every_target_can_be_reached(adata, grid):
    fate(adata, root="a", lineages=["b", "c"], grid=grid)
    for key in ("cellgym_decision", "cellgym_contribution", "cellgym_fate"):
        assert ((adata.obsm[key] >= 0) & (adata.obsm[key] <= 1)).all()
    np.testing.assert_allclose(adata.obsm["cellgym_fate"].sum(axis=1), 1, rtol=1e-5)
    assert adata.obs["cellgym_pseudotime"].between(0, 1).all()

    task = make_task(adata, root="a", target="c", grid=grid, revisit="allow")
    reached = task.landscape.root.copy()
    for _ in range(task.max_steps):
        reached[task.next[reached][~task.done[reached]]] = True
    assert reached[(task.goal.gain > 0) & ~task.landscape.terminal].all()
    assert np.isfinite(solve(task).values).all()


@settings(max_examples=15)
@given(clouds())
def test_every_analysis_copes(adata):
    tables = tl.analyse(fate(adata, root="a", lineages=["b", "c"], grid=12))
    for name in ("decision_points", "commitment", "trends", "trajectories"):
        assert tables[name].notna().all(axis=None)


@given(clouds(), st.lists(st.integers(0, 7), max_size=80), st.sampled_from(["allow", "terminate"]))
def test_single_and_vector_envs_agree(adata, actions, revisit):
    task = make_task(adata, root="a", target="c", grid=15, revisit=revisit, slip=0.1)
    env, envs = gym.make("CellFate-v0", task=task), gym.make_vec("CellFate-v0", 1, task=task)
    np.testing.assert_array_equal(env.reset(seed=1)[0], envs.reset(seed=1)[0][0])
    ended = False
    for action in actions:
        single = (env.reset()[0], 0, False, False) if ended else env.step(action)[:4]
        for one, batch in zip(single, envs.step(np.array([action]))[:4], strict=True):
            np.testing.assert_allclose(one, batch[0], equal_nan=False, rtol=1e-6)
        ended = single[2] or single[3]
