"""Published biology, with default settings. Skipped where the data sets are absent."""

from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from conftest import real, real_path
from scipy.stats import spearmanr

from cellgym import fate, tl
from cellgym.agents import solve
from cellgym.env import make_task

BLOOD = ["Erythrocyte", "Megakaryocytes", "Monocytes", "Neutrophils", "Basophils"]
ISLET = ["Alpha", "Beta", "Delta", "Epsilon"]
MARROW = {
    "erythroid": ["Ery_1", "Ery_2", "Mega"],
    "myeloid": ["Mono_1", "Mono_2", "DCs"],
    "lymphoid": ["CLP"],
}
SETS = {
    "paul15": ("Multipotent progenitors", {name: [name] for name in BLOOD}),
    "cd34": ("HSC_1", MARROW),
    "pancreas": ("Ductal", {name: [name] for name in ISLET}),
}
ORDERS = {
    "paul15": [["Multipotent progenitors", "GMP", end] for end in ("Monocytes", "Neutrophils")],
    "cd34": [["HSC_1", "HSC_2", "Ery_1", "Ery_2"]],
    "pancreas": [["Ductal", "Ngn3 low EP", "Ngn3 high EP", "Pre-endocrine", end] for end in ISLET],
}
every_set = pytest.mark.parametrize("name", SETS)


@cache
def mapped(name, grid=50):
    root, lineages = SETS[name]
    return fate(real(name), root=root, lineages=lineages, grid=grid)


def labels(adata):
    return adata.obs[adata.uns["cellgym"]["cluster_key"]]


@every_set
def test_clusters_follow_their_known_order(name):
    adata = mapped(name)
    time = adata.obs["cellgym_pseudotime"].groupby(labels(adata), observed=True).mean()
    assert time.idxmin() == SETS[name][0]
    for order in ORDERS[name]:
        assert all(time[a] < time[b] for a, b in pairwise(order)), time


@every_set
def test_every_fate_is_reached_from_every_root_node(name):
    root, lineages = SETS[name]
    for target in lineages.values():
        task = make_task(mapped(name), root=root, target=target, revisit="allow")
        policy, node = solve(task).policy, task.roots
        arrived = np.zeros(len(node), bool)
        for _ in range(task.max_steps):
            assert not task.done[node, policy[node]].any()
            node = task.next[node, policy[node]]
            arrived |= task.goal.gain[node] > 0
        assert arrived.all(), target


@every_set
def test_contribution_is_highest_in_its_own_lineage_and_follows_decision(name):
    adata = mapped(name)
    time = adata.obs["cellgym_pseudotime"]
    for i, members in enumerate(SETS[name][1].values()):
        decision, contribution = (
            adata.obsm[f"cellgym_{mode}"][:, i] for mode in ("decision", "contribution")
        )
        means = time.copy()
        means[:] = contribution
        assert means.groupby(labels(adata), observed=True).mean().idxmax() in members
        assert np.average(time, weights=decision) < np.average(time, weights=contribution)


@every_set
def test_grids_of_50_and_100_agree(name):
    coarse, fine = mapped(name), mapped(name, 100)
    pairs = [(coarse.obs["cellgym_pseudotime"], fine.obs["cellgym_pseudotime"])]
    for key in ("cellgym_decision", "cellgym_contribution"):
        pairs += zip(coarse.obsm[key].T, fine.obsm[key].T, strict=True)
    agreement = [spearmanr(*pair).statistic for pair in pairs]
    assert min(agreement) >= 0.95, agreement


def test_the_lymphoid_island_joins_the_stem_cells():
    assert any(name.startswith("CLP to HSC") for name in mapped("cd34").uns["cellgym"]["bridges"])


def test_decisions_predict_clonal_fates():
    adata = fate(real("larry"), root="root", lineages=["Neutrophil", "Monocyte"])
    ours = {key: adata.obsm[f"cellgym_{key}"][:, :2] @ [1, -1] for key in ("decision", "fate")}
    for obs in (adata.obs.assign(**ours), adata.obs.assign(**ours).query("early")):
        r = obs.select_dtypes("number").corrwith(obs["clonal_neu_vs_mo"])
        assert r[list(ours)].min() > r.filter(like="pred_").max()


def test_known_regulators_are_early_drivers():
    ranks = tl.drivers(mapped("paul15")).set_index(["lineage", "gene"])["rank"]
    top = 0.02 * mapped("paul15").n_vars
    assert min(ranks["Erythrocyte", "Klf1"], ranks["Erythrocyte", "Gata1"]) <= top
    assert ranks["Monocytes", "Irf8"] <= top


def test_gene_decisions_precede_expression():
    times = tl.weighted_pseudotime(fate(real("cd34"), root="HSC_1", genes=["GATA1", "IRF8"]))
    assert (times["decision"] < times["reward"]).all()


def test_suggested_terminal_states():
    ends = {n: set(fate(real(n), root=SETS[n][0]).uns["cellgym"]["targets"]) for n in SETS}
    assert {"Alpha", "Beta"} <= ends["pancreas"] <= set(ISLET)
    assert "Erythrocyte" in ends["paul15"] and ends["paul15"] & {"Monocytes", "Neutrophils"}
    assert ends["paul15"] <= set(BLOOD)


def test_two_stimuli_are_compared(command, tmp_path):
    task = ["--clusters", "timepoint", "--root", "1h", "--lineage", "6h", "--embedding", "X_pca"]
    command(
        "run", real_path("dc_lps_pam.h5ad"), *task, "--condition", "condition", "--out", tmp_path
    )
    table = pd.read_csv(tmp_path / "conditions.csv")
    assert table["effect_size"].notna().all() and table["p"].isna().all()
    assert "no replicates" in (tmp_path / "report.html").read_text()
