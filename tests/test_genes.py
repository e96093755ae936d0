"""Drivers, markers, trends, trajectories and the paper's metrics."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from conftest import strip
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cellgym import InputError, fate, simulate, tl
from cellgym.agents import solve
from cellgym.analysis.statistics import matched_p
from cellgym.analysis.study import Study
from cellgym.env.options import task_for
from cellgym.env.rewards import Goal

FATES = ["Fate A", "Fate B", "Fate C"]


@cache
def mapped():
    return fate(simulate(3000, 450, seed=41), root="Stem", lineages=FATES, genes="gene13")


def logged(adata):
    copy = adata.copy()
    sc.pp.normalize_total(copy, target_sum=1e4)
    return sc.pp.log1p(copy, copy=True).to_df()


def test_the_top_drivers_are_true_ones():
    ranked = tl.drivers(mapped())
    for name in FATES:
        top = mapped().var.loc[ranked["gene"][ranked["lineage"] == name][:10]]
        assert ((top["role"] == "driver") & (top["cell_type"] == name)).sum() >= 8
    timed = ranked.dropna(subset="lead")
    # Nearly every gene's decision leads, but few lead further than their like.
    assert (timed["lead"] > 0).mean() > 0.7 > 0.2 > (timed["lead_p"] <= 0.05).mean()


def test_velocity_genes_that_are_early_come_first():
    adata = mapped().copy()
    before = tl.drivers(adata).query("lineage == 'Fate A'")["gene"].tolist()
    adata.var["velocity_genes"] = adata.var_names.isin([before[3], before[-1]])
    after = tl.drivers(adata).query("lineage == 'Fate A'")["gene"].tolist()
    assert after == [before[3], *before[:3], *before[4:]]


def test_matching_removes_what_expression_explains():
    rng = np.random.default_rng(0)
    expression = rng.random(4000)
    p = matched_p(3 * expression + rng.normal(size=4000), expression)
    for part in (expression < 0.3, expression > 0.7):
        assert (p[part] <= 0.05).mean() == pytest.approx(0.05, abs=0.015)


@given(st.integers(0, 1000), st.sampled_from(["decision", "contribution"]))
def test_many_goals_at_once_get_the_values_of_each_alone(seed, mode):
    study = Study.of(fate(strip(200), root="early", lineages="late", grid=12))
    levels = np.random.default_rng(seed).random((study.landscape.grid.n_nodes, 3)) ** [1, 4, 30]
    goals = Goal.at_levels(levels)
    singly = [solve(task_for(study.landscape, goal, mode)).values for goal in goals]
    np.testing.assert_allclose(study.values(goals, mode).T, singly, atol=1e-5)


def test_markers_obey_the_rule():
    adata = fate(simulate(1500, 200, depth=0.5, seed=2), root="Stem", lineages=FATES)
    found, own = tl.markers(adata, 1000), adata.obs["cell_type"] == "Fate A"
    detected = adata.to_df() > 0
    expected = adata.var_names[(detected[own].mean() >= 0.25) & (detected[~own].mean() < 0.25)]
    genes = found[found["lineage"] == "Fate A"]
    assert len(genes) > 5 and set(genes["gene"]) == set(expected)
    assert genes["log2_fold_change"].is_monotonic_decreasing
    r = tl.agreement(adata).pivot(index="lineage", columns="target", values="r")
    assert r.idxmax().tolist() == FATES
    adata.X = sc.pp.scale(logged(adata).to_numpy(copy=True))
    with pytest.raises(InputError, match=r"negative values.*--layer"):
        tl.markers(adata)


def test_trends_are_binned_means_with_t_intervals():
    adata = mapped()
    table = tl.trends(adata, "gene2", bins=4).query("measure == 'expression' and target == 'gene2'")
    values, time = logged(adata)["gene2"], adata.obs["cellgym_pseudotime"]
    second = (time >= 0.25) & (time < 0.5)
    row = table[table["lineage"] == ""].iloc[1]
    interval = stats.ttest_1samp(values[second], 0).confidence_interval()
    assert [row["low"], row["high"]] == pytest.approx(interval, rel=1e-4)
    weighted = np.average(values[second], weights=adata.obsm["cellgym_fate"][second, 1])
    assert table[table["lineage"] == "Fate B"]["mean"].iloc[1] == pytest.approx(weighted, rel=1e-4)
    times = tl.weighted_pseudotime(adata)
    decision = np.average(time, weights=adata.obsm["cellgym_decision"][:, 3])
    assert times["decision"][3] == pytest.approx(decision, rel=1e-4)


@pytest.mark.parametrize("agent", ["exact", "q"])
def test_trajectories_arrive_and_never_turn_back(tissue, agent):
    fate(tissue, root="Stem", lineages=FATES, grid=25)
    gene = tissue.var.query("role == 'driver' and cell_type == 'Fate B'").index[0]
    walks = tl.trajectories(tissue, genes=gene, n=3, agent=agent)
    assert walks.obs["trajectory"].nunique() == 9
    for _, walk in walks.obs.assign(level=walks.X[:, 0]).groupby("trajectory"):
        assert walk["arrived"].all() and walk["node"].is_unique
        assert walk["cluster"].iloc[[0, -1]].tolist() == ["Stem", walk["target"].iloc[0]]
        assert (walk["level"].iloc[-1] > 4) == (walk["target"].iloc[0] == "Fate B")
    np.testing.assert_allclose(
        walks.layers["drawn"][:, 0], logged(tissue)[gene][walks.obs["cell"]], 1e-5
    )
    assert tl.trajectories(tissue, "cell7", "Fate A").obs["start"].unique().tolist() == ["cell7"]


def test_metrics_by_hand():
    values, labels = np.array([0, 1, 10, 11.0]), ["a", "a", "b", "b"]
    silhouette = np.mean([1 - 1 / 10.5, 1 - 1 / 9.5])
    expected = {"ARI": 1, "NMI": 1, "ASW": silhouette, "CH": 100 / (1 / 2), "DB": 1 / 10}
    assert tl.cluster_scores(values, labels).to_dict() == pytest.approx(expected)
    with_gaps = tl.cluster_scores([*values, np.nan, 5], [*labels, "a", None])
    assert with_gaps.to_dict() == pytest.approx(expected)
    assert tl.manifold_alignment(
        [1, 2, 3, np.nan], [[1, 3], [2, 2], [3, 1], [0, 9]]
    ) == pytest.approx(1)
    table = pd.DataFrame({"ARI": [0.2, 0.6, 0.3], "DB": [1.0, 3.0, 2.0]})
    assert tl.overall_score(table).tolist() == pytest.approx([0.5, 0.5, 0.375])
    square = np.array([[2, 1], [2, -1], [-2, 1], [-2, -1.0]])
    assert tl.manifold_alignment(-square[:, 0], square) == pytest.approx(0.5)
    turned = np.column_stack([square, np.zeros(4)]) @ stats.ortho_group.rvs(3, random_state=0)
    assert tl.principal_axis_alignment(square @ [1, 2], turned) == pytest.approx(0.5**0.5)


def test_analyses_refuse_results_of_other_cells():
    with pytest.raises(InputError, match="have changed"):
        tl.drivers(mapped()[:2000].copy())
    adata = fate(mapped().copy(), root="Stem", scores="true_time")
    adata.obs["true_time"] **= 2
    with pytest.raises(InputError, match="have changed"):
        tl.trends(adata)
    with pytest.raises(InputError, match=r"run cellgym\.fate"):
        tl.trends(strip())
