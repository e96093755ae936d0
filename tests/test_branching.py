"""The tree of cell types and its rates, against simulated truth and the known pancreas."""

import re
from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import real
from scipy.integrate import solve_ivp

from cellgym import InputError, fate, simulate
from cellgym.data.simulator import DEFAULT_TREE
from cellgym.velocity import BranchingODE, VeloVAE, scorecard, transition_graph
from cellgym.velocity.tree import Tree

TWO_ROOTS = {"R": None, "A": "R", "B": "R", "S": None, "C": "S", "D": "C"}


@cache
def fitted(two_roots=False):
    tree = TWO_ROOTS if two_roots else DEFAULT_TREE
    return VeloVAE(simulate(2000, 200, tree=tree, seed=21)).train(60).annotate()


def parents(table):
    return dict(zip(table["child"], table["parent"], strict=True))


@pytest.mark.parametrize("two_roots", [False, True])
def test_the_graph_is_the_true_tree_and_stands_in_for_root_and_lineages(two_roots):
    tree = TWO_ROOTS if two_roots else DEFAULT_TREE
    table = transition_graph(fitted(two_roots))
    assert parents(table) == {child: parent for child, parent in tree.items() if parent}
    assert table["probability"].between(0.5, 1).all()
    record = fate(fitted(two_roots).copy(), time_key="velovae_time").uns["cellgym"]
    assert set(record["root"]) == {name for name in tree if tree[name] is None}
    assert set(record["targets"]) == set(tree) - set(tree.values())


def test_edges_can_be_fixed_or_forbidden():
    fixed = parents(transition_graph(fitted(), fixed=[("Fate A", "Fate B")]))
    assert (fixed["Fate B"], fixed["Fate C"]) == ("Fate A", "Progenitor")
    assert parents(transition_graph(fitted(), fixed=[("Fate C", "Stem")]))["Stem"] == "Fate C"
    assert parents(transition_graph(fitted(), forbidden=[("Stem", "Fate A")]))["Fate A"] != "Stem"
    apart = dict.fromkeys(DEFAULT_TREE, "main") | {"Fate A": "other"}
    assert "Fate A" not in parents(transition_graph(fitted(), partitions=apart))
    with pytest.raises(InputError, match="no loop"):
        transition_graph(fitted(), fixed=[("Stem", "Fate A"), ("Fate A", "Stem")])
    with pytest.raises(InputError, match="'Fate B'"):
        transition_graph(fitted(), forbidden=[("Stem", "Fate Z")])


def test_chained_kinetics_match_an_ode_solver():
    rates, starts = (
        torch.rand(3, 3, 1, generator=torch.Generator().manual_seed(0)) + 0.2,
        [1.0, 3, 6],
    )
    tree = Tree(torch.tensor([0, 0, 1]), torch.tensor(starts), rates, torch.ones(3, 2, 1))

    def change(t, x):
        alpha, beta, gamma = rates[np.searchsorted(starts, t, "right") - 1, :, 0].tolist()
        return [alpha - beta * x[0], beta * x[0] - gamma * x[1]]

    times = [2.0, 5.0, 9.0]  # the second cell is of the last type, but from before its start
    expected = solve_ivp(change, (1, 9), [1, 1], t_eval=times, rtol=1e-9, atol=1e-9).y
    u, s, _ = tree(torch.tensor([0, 2, 2]), torch.tensor(times))
    np.testing.assert_allclose(torch.cat([u, s], 1).detach().T, expected, rtol=1e-4)


def test_rate_differences_between_types_are_recovered():
    adata = simulate(2000, 150, program="by_type", seed=22)
    tree = BranchingODE(VeloVAE(adata, root="Stem").train(60)).train()
    names = list(DEFAULT_TREE)
    assert parents(tree.transitions) == {name: DEFAULT_TREE[name] for name in names[1:]}
    truth = pd.DataFrame(adata.varm["true_type_alpha"], adata.var_names, names)
    ratios = [
        np.log([table[child] / table[DEFAULT_TREE[child]] for child in names[1:]]).ravel()
        for table in (tree.rates()["alpha"], truth)
    ]
    assert np.corrcoef(ratios)[0, 1] > 0.8


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_the_scorecard_tells_forwards_from_backwards(likelihood, tissue):
    VeloVAE(tissue, root="Stem", likelihood=likelihood).train(20).annotate()
    edges = [(parent, child) for child, parent in DEFAULT_TREE.items() if parent]
    right, wrong = scorecard(tissue, edges), scorecard(tissue, [edge[::-1] for edge in edges])
    assert right.notna().all()
    assert right["time accuracy"] > 0.95 and wrong["time accuracy"] < 0.05
    assert right["CBDir, genes"] > 0.2 and wrong["CBDir, genes"] < 0


def test_the_commands(command, tissue_file, tmp_path):
    out = tmp_path / "out"
    options = ["--branching", "--fix", "Fate A -> Fate C", "--transition", "Stem>Fate A"]
    assert "generalised CBDir" in command(
        "velocity", tissue_file, *options, "--steps", 40, "--out", out
    )
    result = anndata.read_h5ad(out / "result.h5ad")
    assert parents(result.uns["velovae"]["transitions"])["Fate C"] == "Fate A"
    command("run", out / "result.h5ad", "--time", "velocity", "--out", tmp_path / "maps")
    maps = anndata.read_h5ad(tmp_path / "maps" / "result.h5ad")
    assert set(maps.uns["cellgym"]["targets"]) == {"Fate B", "Fate C"}

    (out / "result.h5ad").rename(tmp_path / "first.h5ad")
    command("velocity", tmp_path / "first.h5ad", "--steps", 8, "--out", out)
    again = anndata.read_h5ad(out / "result.h5ad")
    assert not re.search("branching|type", str([*again.layers, *again.varm]))
    assert not (out / "transitions.csv").exists()


def test_the_pancreas():
    tree = BranchingODE(VeloVAE(real("pancreas")).train()).train()
    chain = {
        "Ngn3 low EP": "Ductal",
        "Ngn3 high EP": "Ngn3 low EP",
        "Pre-endocrine": "Ngn3 high EP",
    }
    fates = dict.fromkeys(["Alpha", "Beta", "Delta", "Epsilon"], "Pre-endocrine")
    assert parents(tree.transitions) == chain | fates
    assert tree.rates()["alpha"].loc["Ppp1r1a"].idxmax() == "Beta"


def test_a_stored_tree_is_not_used_for_other_labels(tissue):
    BranchingODE(VeloVAE(tissue, root="Stem").train(8)).train(1).annotate()
    swapped = {"Stem": "Fate C", "Fate C": "Stem"}
    tissue.obs["cell_type"] = [swapped.get(name, name) for name in tissue.obs["cell_type"]]
    assert list(fate(tissue).uns["cellgym"]["root"]) == ["Fate C"]


def test_a_root_that_is_late_in_the_given_time_is_reported():
    with pytest.warns(UserWarning, match="root begins"):
        fate(fitted().copy(), root="Fate B", lineages="Stem", time_key="velovae_time")


def test_types_too_small_to_map_are_left_out(caplog):
    adata = VeloVAE(real("dentate_gyrus_194"), root="Neuroblast").train(20).annotate()
    assert "Granule mature" in fate(adata, time_key="velovae_time").uns["cellgym"]["targets"]
    assert "Leaving out" in caplog.text
