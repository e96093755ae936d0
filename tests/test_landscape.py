import numpy as np
import pytest
from conftest import points, strip
from scipy.stats import spearmanr

from cellgym import InputError
from cellgym.data.cells import Cells
from cellgym.landscape import Landscape
from cellgym.landscape.grid import MOVES, WALL


def landscape(adata, root, **options):
    return Landscape(Cells(adata), root, **options)


def reachable(land):
    found = set(np.flatnonzero(land.root))
    frontier = list(found)
    for node in frontier:
        for other in set(land.neighbour[node]) - found - {WALL}:
            found.add(other)
            if not land.terminal[other]:
                frontier.append(other)
    return np.isin(np.arange(land.grid.n_nodes), list(found))


def test_pseudotime_follows_the_true_time(tissue):
    time = landscape(tissue, "Stem").cell_time
    assert (time.min(), time.max()) == (0, 1)
    assert spearmanr(time, tissue.obs["true_time"]).statistic > 0.95


def test_pseudotime_follows_a_bend_rather_than_the_straight_line():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 5.6, 1500)
    place = (1 + 0.15 * rng.random(1500)) * np.exp(1j * angle)
    adata = points(np.c_[place.real, place.imag], np.where(angle < 0.5, "root", "rest"))
    assert spearmanr(landscape(adata, "root").cell_time, angle).statistic > 0.99


def test_a_root_is_a_cluster_several_or_a_cell():
    adata = strip()
    x = adata.obsm["X_umap"][:, 0]
    assert spearmanr(landscape(adata, adata.obs_names[x.argmax()]).cell_time, x).statistic < -0.98
    from_both_ends = landscape(adata, ["early", "late"]).cell_time
    assert 3.5 < x[from_both_ends.argmax()] < 5.5


def test_moves_lead_to_the_lattice_neighbours(tissue):
    grid = landscape(tissue, "Stem").grid
    node, action = np.nonzero(grid.neighbour != WALL)
    step = grid.position[grid.neighbour[node, action]] - grid.position[node]
    np.testing.assert_array_equal(step, MOVES[action])
    assert (grid.neighbour[~grid.boundary] != WALL).all()


def test_an_island_is_bridged_to_similar_cells_not_to_near_ones():
    rng = np.random.default_rng(0)
    band = strip()
    island = rng.random((150, 2)) + np.array([11, 0.2])
    # In the picture it lies beyond the late cells; in latent space, beside the early ones.
    latent = np.vstack([band.obsm["X_umap"], island - np.array([10, -1.4])])
    labels = [*band.obs["cell_type"], *["island"] * 150]
    land = landscape(
        points(np.vstack([band.obsm["X_umap"], island]), labels, X_pca=latent), "early"
    )
    assert land.bridge_names == ["island to early"]
    assert reachable(land)[~land.terminal].all()


def test_an_island_with_its_own_root_is_left_apart():
    band = strip().obsm["X_umap"]
    xy = np.vstack([band, band + np.array([0, 4])])
    land = landscape(points(xy, np.where(xy[:, 0] < 1, "root", "rest")), "root")
    assert not land.bridges
    assert spearmanr(land.cell_time, xy[:, 0]).statistic > 0.98


def test_a_few_stray_cells_do_not_join_two_branches():
    rng = np.random.default_rng(0)
    arms = [rng.random((900, 2)) * (9, 1) + (0, y) for y in (0, 4)]
    link = rng.random((400, 2)) * (1, 3) + (8, 1)
    xy = np.vstack([*arms, link, [(0.5, 1.8), (0.5, 2.5), (0.5, 3.2)]])
    labels = np.where((xy[:, 0] < 1) & (xy[:, 1] < 1), "root", "rest")
    time = landscape(points(xy, labels), "root").cell_time
    assert time[(xy[:, 0] < 1) & (xy[:, 1] > 4)].min() > 0.9


def test_one_mislabelled_cell_makes_no_peak():
    adata = strip()
    x = adata.obsm["X_umap"][:, 0]
    adata.obs.iloc[np.abs(x - 1.5).argmin(), 0] = "late"
    land = landscape(adata, "early")
    share = land.share(land.cells.in_clusters(["late"]), "late")
    assert land.time[share > 0].min() > 0.55


def test_every_node_has_its_own_state(tissue):
    states = landscape(tissue, "Stem").states
    assert len(np.unique(states, axis=0)) == len(states)


def test_a_finer_grid_discounts_the_whole_tissue_alike(tissue):
    coarse, fine = (landscape(tissue, "Stem", grid=size) for size in (30, 90))
    assert fine.longest_walk > 2 * coarse.longest_walk
    assert fine.gamma**fine.longest_walk == pytest.approx(0.9**50)
    assert spearmanr(coarse.cell_time, fine.cell_time).statistic > 0.98


def test_a_given_time_replaces_pseudotime(tissue):
    tissue.obs["backwards"] = -tissue.obs["true_time"]
    land = landscape(tissue, "Stem", time_key="backwards")
    assert land.time[land.root].min() > 0.5
    with pytest.raises(InputError, match="must hold numbers"):
        landscape(tissue, "Stem", time_key="cell_type")
