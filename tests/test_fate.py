import gymnasium as gym
import numpy as np
import pytest
from conftest import strip
from scipy.stats import spearmanr

from cellgym import InputError, fate
from cellgym.agents import A2C, TabularQ, solve

FATES = ["Fate A", "Fate B", "Fate C"]


def test_the_fields_and_their_meaning(tissue):
    lineages = {"A": ["Fate A"], "B and C": ["Fate B", "Fate C"]}
    assert fate(tissue, root="Stem", lineages=lineages, genes=["gene1"]) is tissue
    assert list(tissue.uns["cellgym"]["targets"]) == ["A", "B and C", "gene1"]
    decision, contribution = tissue.obsm["cellgym_decision"], tissue.obsm["cellgym_contribution"]
    for values in (decision, contribution):
        np.testing.assert_allclose([values.min(axis=0), values.max(axis=0)], [[0] * 3, [1] * 3])
    peaks = tissue.obs.iloc[contribution.argmax(axis=0)[:2]]
    assert peaks["cell_type"].iloc[0] == "Fate A"
    assert peaks["cell_type"].iloc[1] in lineages["B and C"]
    # Fate A branches off at time 6 and ends at 12.
    assert tissue.obs["true_time"].iloc[decision[:, 0].argmax()] < 8
    assert peaks["true_time"].iloc[0] > 10.5


def test_the_same_call_gives_the_same_bytes(tissue):
    first, again = (fate(tissue.copy(), root="Stem", lineages=FATES) for _ in range(2))
    assert first.obsm["cellgym_decision"].tobytes() == again.obsm["cellgym_decision"].tobytes()


def test_a_file_with_no_genes_serves_cluster_rewards():
    adata = fate(strip(), root="early", lineages="late")
    x = adata.obsm["X_umap"][:, 0]
    assert spearmanr(adata.obsm["cellgym_contribution"][:, 0], x).statistic > 0.95
    with pytest.raises(InputError, match="no genes"):
        fate(strip(), root="early", genes="Gata1")


def test_what_is_missing_is_computed(tissue):
    truth = tissue.obs[["true_time"]]
    tissue.obs, tissue.obsm = tissue.obs[[]], {}
    fate(tissue, root=truth["true_time"].idxmin(), lineages="1")
    assert set(tissue.uns["cellgym"]["computed"]) == {"X_pca", "X_umap", "leiden"}
    assert spearmanr(tissue.obs["cellgym_pseudotime"], truth["true_time"]).statistic > 0.8


@pytest.mark.parametrize("agent", ["q", "a2c", "dqn"])
def test_an_agents_critic_agrees_with_the_exact_maps(tissue, agent):
    exact, learned = (
        fate(tissue.copy(), root="Stem", lineages="Fate B", grid=20, agent=source)
        for source in ("exact", agent)
    )
    for key in ("cellgym_decision", "cellgym_contribution"):
        assert spearmanr(exact.obsm[key], learned.obsm[key]).statistic > 0.97


def test_a_trained_agent_answers_with_its_critic_only_for_its_own_reward(tissue, caplog):
    task = {"root": "Stem", "grid": 20}
    env = gym.make("CellFate-v0", data=tissue, target="Fate B", revisit="allow", **task)
    exact = fate(tissue.copy(), lineages="Fate B", **task).obsm["cellgym_decision"]
    for agent in (solve(env), A2C("MlpPolicy", env, seed=0).learn(60_000)):
        caplog.clear()
        found = fate(tissue.copy(), lineages="Fate B", agent=agent, **task)
        assert spearmanr(found.obsm["cellgym_decision"], exact).statistic > 0.97
        assert "contribution map" in caplog.text
        assert "decision map" not in caplog.text


def test_an_error_leaves_the_data_alone(tissue):
    with pytest.raises(InputError, match="Closest"):
        fate(tissue, root="Stem", lineages=FATES, genes="gen1")
    assert "cellgym_pseudotime" not in tissue.obs


def test_a_given_agent_sees_what_it_was_trained_on(tissue):
    task = {"root": "Stem", "grid": 20}
    env = gym.make(
        "CellFate-v0", data=tissue, target="Fate B", observation="node", revisit="allow", **task
    )
    model = TabularQ(env, seed=0).learn(500_000)
    exact, learned = (
        fate(tissue.copy(), lineages="Fate B", agent=a, **task) for a in ("exact", model)
    )
    np.testing.assert_allclose(
        learned.obsm["cellgym_decision"], exact.obsm["cellgym_decision"], atol=0.05
    )
    with pytest.raises(InputError, match="The agent observes"):
        fate(tissue, root="Stem", lineages="Fate B", agent=model)
    model.set_env(gym.wrappers.TransformObservation(env, lambda node: node // 2, None))
    with pytest.raises(InputError, match="through 'TransformObservation'"):
        fate(tissue, lineages="Fate B", agent=model, **task)
