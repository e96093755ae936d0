import gc
import weakref

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from cellgym import fate, tl
from cellgym.analysis.study import Study


def reverse_cells(adata):
    """Leave the set of places and labels, and so the results' digest, as it was."""
    key = adata.uns["cellgym"]["embedding"]
    adata.obsm[key] = adata.obsm[key][::-1].copy()
    adata.obs["cell_type"] = adata.obs["cell_type"].array[::-1]


def rename(adata):
    adata.obs_names = adata.obs_names + "x"


def regrid(adata):
    adata.uns["cellgym"]["grid"] = 30


def test_analyses_share_the_grid_and_equal_those_of_a_fresh_copy(tissue):
    fresh = fate(tissue, root="Stem").copy()
    assert Study.of(tissue).landscape.grid is Study.of(tissue).landscape.grid
    for name, table in tl.analyse(tissue).items():
        if name in ("decision_points", "drivers", "markers", "agreement", "stability"):
            assert_frame_equal(table, getattr(tl, name)(fresh.copy()), check_dtype=False)


@pytest.mark.parametrize("edit", [reverse_cells, rename, regrid])
def test_an_edit_in_place_is_never_answered_from_before(tissue, edit):
    before = Study.of(fate(tissue, root="Stem")).landscape
    edit(tissue)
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
