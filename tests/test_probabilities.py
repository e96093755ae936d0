"""Fate probabilities, decision points and suggestions, against simulated truth."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from conftest import points, strip
from scipy.stats import entropy

from cellgym import InputError, fate, simulate, tl
from cellgym.data.cells import Cells
from cellgym.landscape import Landscape, flux

FATES = ["Fate A", "Fate B", "Fate C"]


@cache
def mapped(seed):
    return fate(simulate(3000, 300, seed=seed), root="Stem", lineages=FATES)


def truth(adata):
    return np.eye(4)[adata.obs["true_lineage"].cat.codes]


def test_probabilities_are_calibrated_before_the_lineages_begin():
    tissues = [mapped(seed) for seed in (31, 32, 33)]
    open_ = np.concatenate([~a.obs["cell_type"].isin(FATES) for a in tissues])
    stated = np.vstack([a.obsm["cellgym_fate"] for a in tissues])[open_, :3].ravel()
    happened = np.vstack([truth(a) for a in tissues])[open_, :3].ravel()
    bins = pd.DataFrame({"stated": stated, "happened": happened}).groupby(
        (stated * 4.99).astype(int)
    )
    assert len(bins) == 5
    np.testing.assert_allclose(bins.mean()["stated"], bins.mean()["happened"], atol=0.12)
    assert np.average(np.abs(bins.mean() @ [1, -1]), weights=bins.size()) < 0.02


def test_the_latent_space_sees_choices_that_the_picture_does_not():
    adata = mapped(31)
    bare = fate(points(adata.obsm["X_tree"], adata.obs["cell_type"]), root="Stem", lineages=FATES)
    errors = [np.square(a.obsm["cellgym_fate"] - truth(adata)).sum(1).mean() for a in (adata, bare)]
    assert errors[0] < errors[1] - 0.01 < 0.23


def test_fates_that_nobody_named_share_the_last_column(tissue):
    probabilities = fate(tissue, root="Stem", lineages="Fate B").obsm["cellgym_fate"]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(tissue.obs["cellgym_entropy"], entropy(probabilities.T), atol=1e-5)
    by_type = pd.Series(probabilities[:, 0]).groupby(tissue.obs["cell_type"].to_numpy()).mean()
    expected = {"Stem": 1 / 3, "Progenitor": 1 / 2, "Fate A": 0, "Fate B": 1, "Fate C": 0}
    assert by_type.to_dict() == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("rest", [np.nan, "undifferentiated"])
def test_a_branch_with_no_label_of_its_own_is_another_fate(tissue, rest):
    kind = tissue.obs["cell_type"].astype(object)
    tissue.obs["cell_type"] = kind.where(kind.isin(["Stem", "Fate B"]), rest)
    other = fate(tissue, root="Stem", lineages="Fate B").obsm["cellgym_fate"][:, 1]
    assert other[kind == "Fate A"].mean() > 0.95
    assert 0.5 < other[kind == "Stem"].mean() < 0.8


def test_destinations_agree_with_sampled_walks():
    """Walks that die at random, reweighted so that each end gets its number of them."""
    land = Landscape(Cells(strip()), "early", grid=6)
    ends = np.zeros((land.grid.n_nodes, 2))
    chosen = [land.node_near(int(np.argmax(land.grid.cells @ [1, side]))) for side in (2, -2)]
    ends[chosen, [0, 1]] = 3, 1
    links = land.graph.maximum(land.graph.T).power(-2.0).toarray()
    step = links / (links.sum(axis=1) + 2 / (flux.BACKTRACK * land.longest_walk) ** 2)[:, None]
    visits = sum(np.linalg.matrix_power(step, length) for length in range(60))
    through = visits[:, chosen] * [3, 1] / visits[land.origins][:, chosen].sum(axis=0)
    np.testing.assert_allclose(
        flux.destinations(land, ends), through / through.sum(1)[:, None], 1e-6
    )


@pytest.mark.parametrize("seed", [31, 32, 33])
def test_decision_points_fall_at_the_true_branchings(seed):
    """Branches part at times 6 and 12, and their drivers switch on 1.2 to 3 before."""
    adata = mapped(seed)
    found = tl.decision_points(adata).set_index("lineage")
    lead = [6, 12, 12] - adata.obs["true_time"][found["cell"]].to_numpy()
    assert ((lead > -0.5) & (lead < 2)).all(), lead
    assert found["cluster"].tolist() == ["Stem", "Progenitor", "Progenitor"]
    assert found["instead_of"][1:].tolist() == ["Fate C", "Fate B"]


def test_a_lineage_with_no_alternative_has_no_decision_point():
    assert tl.decision_points(fate(strip(), root="early", lineages="late")).empty


def test_the_leaves_are_suggested():
    tree = {"S": None, "L": "S", "R": "S", "L1": "L", "L2": "L", "R1": "R"}
    record = fate(simulate(2000, 30, tree=tree, seed=4), root="S").uns["cellgym"]
    assert (list(record["targets"]), record["lineages_from"]) == (["L1", "L2", "R1"], "landscape")


def test_a_root_is_proposed_from_evidence_and_otherwise_asked_for(tissue):
    with pytest.raises(InputError, match=r"Name a root.*'Stem'.*--root-marker"):
        fate(tissue)
    var = tissue.var
    marker = var[var["role"] == "fading"].sort_values("true_off").index[0]
    tissue.obs["when"] = [f"E{9.5 + time // 5}" for time in tissue.obs["true_time"]]
    tissue.obs["cell_type"] = tissue.obs["cell_type"].cat.add_categories("lone")
    tissue.obs.loc[tissue.obs["true_time"].idxmin(), "cell_type"] = "lone"
    for options, evidence in [
        ({"root_marker": marker}, ["marker", marker]),
        ({"capture_time": "when"}, ["capture time", "when"]),
        ({}, ["capture time", "Day"]),
    ]:
        tissue.obs["Day"] = tissue.obs["when"]
        record = fate(tissue, **options).uns["cellgym"]
        assert [*record["root"], record["root_evidence"], record["root_from"]] == [
            "Stem",
            *evidence,
        ]


def test_a_small_island_of_another_type_is_another_fate():
    band, rng = strip(), np.random.default_rng(0)
    xy = np.vstack([band.obsm["X_umap"], rng.normal((4, 4), 0.05, (8, 2))])
    adata = fate(points(xy, [*band.obs["cell_type"], *["glia"] * 8]), root="early", lineages="late")
    assert adata.obsm["cellgym_fate"][-8:, 1].min() == 1


def test_an_island_is_chosen_where_its_bridge_begins(tissue):
    tissue.obsm["X_tree"][tissue.obs["cell_type"] == "Fate A"] += [6, 0]
    point = tl.decision_points(fate(tissue, root="Stem", lineages=FATES)).iloc[0]
    assert point["cluster"] == "Stem" and tissue.obs["true_time"][point["cell"]] > 4


def test_a_root_that_the_picture_scatters_is_reported():
    adata = strip()
    adata.obs["cell_type"] = np.where(np.arange(900) % 3, adata.obs["cell_type"], "root")
    with pytest.warns(UserWarning, match="scatters the root"):
        fate(adata, root="root", lineages="late")
