"""What a new process waits for: imports, first-use compilation, and a file of bare counts."""

import sys
import tempfile
from functools import partial

from anndata import AnnData
from scipy.stats import spearmanr

from benchmarks.harness import CELLGYM, Harness, in_new_process, print_table, ratio, seconds
from cellgym import fate, simulate

PYTHON = [sys.executable, "-c"]
MAKE = "import cellgym, gymnasium as gym; env = gym.make('CellFate-v0'); env.reset(); env.step(0)"
MAKE_VEC = MAKE.replace("make(", "make_vec(").replace("step(0)", "step([0])")
FATE = "import cellgym; cellgym.fate({file!r}, root='Stem')"
SCANPY = """
import scanpy as sc
a = sc.read_h5ad({file!r}); sc.pp.normalize_total(a, target_sum=1e4); sc.pp.log1p(a)
sc.pp.pca(a, 30); sc.pp.neighbors(a); sc.tl.umap(a); a.write_h5ad({out!r})
"""


def measure(harness: Harness) -> None:
    def median(*command: str) -> float:
        return seconds(partial(in_new_process, *command))

    gymnasium, torch = (median(*PYTHON, f"import {name}") for name in ("gymnasium", "torch"))
    jobs = [
        ("`import cellgym`", median(*PYTHON, "import cellgym"), "`import gymnasium`", gymnasium),
        ("`cellgym --help`", median(*CELLGYM, "--help"), "`import gymnasium`", gymnasium),
        ("`gym.make` and a step", median(*PYTHON, MAKE), "`import torch`", torch),
        ("`gym.make_vec` and a step", median(*PYTHON, MAKE_VEC), "`import torch`", torch),
        ("the same, compiling", _uncached(*PYTHON, MAKE_VEC), "`import torch`", torch),
    ]
    rows = [[*job, ratio(job[1], job[3])] for job in jobs]
    print_table("A new process", ["Job", "Seconds", "Against", "Seconds", "Ratio"], rows)
    bare_counts(harness)


def bare_counts(harness: Harness) -> None:
    rows, file, out = [], harness.out / "bare.h5ad", harness.out / "scanpy.h5ad"
    for cells in (3000, 30_000):
        tissue = simulate(cells, 1000, depth=1, seed=8001)
        AnnData(tissue.X, tissue.obs).write_h5ad(file)
        ours = in_new_process(*PYTHON, FATE.format(file=str(file)))[0]
        theirs = in_new_process(harness.peers, "-c", SCANPY.format(file=str(file), out=str(out)))[0]
        fits = [_time_fit(fate(source, root="Stem")) for source in (file, out)]
        rows.append([f"{cells:,}", ours, theirs, ratio(theirs, ours), *fits])
    header = ["Cells", "`fate`, seconds", "scanpy's PCA and UMAP alone", "Ratio"]
    print_table("Bare counts", [*header, "Time, ρ, on our UMAP", "On scanpy's"], rows)


def _time_fit(adata: AnnData) -> float:
    return spearmanr(adata.obs["cellgym_pseudotime"], adata.obs["true_time"]).statistic


def _uncached(*command: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return in_new_process("env", f"NUMBA_CACHE_DIR={cache}", *command)[0]
