import gc
import weakref

import numpy as np
import pytest
from conftest import points
from pandas.testing import assert_frame_equal

from cellgym import InputError, fate, tl
from cellgym.analysis.study import Study


def test_places_and_labels_that_moved_together_are_refused(tissue):
    adata = fate(tissue, root="Stem")
    key = adata.uns["cellgym"]["embedding"]
    adata.obsm[key] = adata.obsm[key][::-1].copy()
    adata.obs["cell_type"] = adata.obs["cell_type"].array[::-1]
    with pytest.raises(InputError, match="changed since"):
        tl.weighted_pseudotime(adata)


def test_a_latent_space_that_moves_a_bridge_is_refused():
    xy = np.random.default_rng(0).random((1200, 2)) * (9, 1.5)
    xy[1000:] = xy[1000:] / (6, 1) + (4, 5)
    labels = np.where(xy[:, 1] > 3, "island", np.where(xy[:, 0] < 2, "early", "late"))
    latent = np.column_stack([xy[:, 0], np.zeros((1200, 2))])
    latent[1000:, 0] = 9
    adata = fate(points(xy, labels, X_pca=latent), root="early", lineages="island")
    tl.weighted_pseudotime(adata)
    adata.obsm["X_pca"][1000:, 0] = 2.5
    with pytest.raises(InputError, match="latent space"):
        tl.weighted_pseudotime(adata)


def test_only_fate_warns_of_lost_cells(tissue, recwarn):
    tissue.obsm["X_tree"][:5] = np.nan
    tl.weighted_pseudotime(fate(tissue, root="Stem"))
    assert sum("no finite place" in str(warning.message) for warning in recwarn) == 1


def test_analyses_share_the_grid_and_equal_those_of_a_fresh_copy(tissue):
    fresh = fate(tissue, root="Stem").copy()
    assert Study.of(tissue).landscape.grid is Study.of(tissue).landscape.grid
    for name, table in tl.analyse(tissue).items():
        if name in ("decision_points", "drivers", "markers", "agreement", "stability"):
            assert_frame_equal(table, getattr(tl, name)(fresh.copy()), check_dtype=False)


def test_renamed_cells_get_a_grid_of_their_own(tissue):
    before = Study.of(fate(tissue, root="Stem")).landscape
    tissue.obs_names = tissue.obs_names + "x"
    after, fresh = Study.of(tissue).landscape, Study.of(tissue.copy()).landscape
    assert after.grid is not before.grid
    assert np.array_equal(after.cell_time, fresh.cell_time)


def test_nothing_outlives_its_data(tissue):
    adata = fate(tissue.copy(), root="Stem")
    kept = weakref.ref(Study.of(adata).landscape.projection)
    gc.collect()
    assert kept() is not None
    del adata
    gc.collect()
    assert kept() is None
