import gc
from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import cellgym
from cellgym.cli import main

SHARED = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # as the command does, since the libraries leave so much to scan


@cache
def small_tissue():
    return cellgym.simulate(900, 60, seed=1)


def real_path(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the real data set {name}")
    return SHARED / name


def real(name):
    return anndata.read_h5ad(real_path(f"{name}.h5ad"))


def points(xy, labels, **obsm):
    """An AnnData with an embedding and labels, but no genes."""
    obs = pd.DataFrame(
        {"cell_type": pd.Categorical(labels)}, index=[f"c{i}" for i in range(len(xy))]
    )
    return anndata.AnnData(obs=obs, obsm={"X_umap": np.asarray(xy, float), **obsm})


def save_loom(path, adata):
    """Write with loompy itself, as velocyto does."""
    import loompy

    layers = {key: values.T for key, values in adata.layers.items() if key} | {"": adata.X.T}
    genes = {key: np.array(values) for key, values in adata.var.items()}
    cells = {key: np.array(values) for key, values in [*adata.obs.items(), *adata.obsm.items()]}
    genes["Gene"], cells["CellID"] = np.array(adata.var_names), np.array(adata.obs_names)
    loompy.create(str(path), layers, genes, cells)


def strip(n=900, seed=0):
    """A straight band of cells, from "early" through "middle" to "late"."""
    xy = np.random.default_rng(seed).random((n, 2)) * (9, 1.5)
    return points(xy, np.array(["early", "middle", "late"])[(xy[:, 0] // 3).astype(int)])


@pytest.fixture
def tissue():
    return small_tissue().copy()


@pytest.fixture
def tissue_file(tmp_path):
    small_tissue().copy().write_h5ad(tmp_path / "tissue.h5ad")
    return tmp_path / "tissue.h5ad"


@pytest.fixture(scope="session")
def ray_home(tmp_path_factory):
    """One for all tests, since Ray makes its token file there only once in a process."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


@pytest.fixture
def private_ray(ray_home, monkeypatch):
    """Keep a local Ray to this machine. Without a cluster file it asks which cloud it is on."""
    monkeypatch.setenv("HOME", str(ray_home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # listen on loopback only


@pytest.fixture
def command(capsys):
    """Run the command line. Returns its output, or with ``fails=True`` its one-line error."""

    def run(*arguments, fails=False):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        code = exit_info.value.code
        if fails:
            assert isinstance(code, str) and code.startswith("Error: ") and "\n" not in code
            return code
        assert not code, code
        return capsys.readouterr().out

    return run
