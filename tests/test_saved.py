"""What users stored opens in every later release, and no failure costs them a result."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import spearmanr

from cellgym import InputError, fate, pl, read, tl
from cellgym.agents import TabularQ, solve
from cellgym.cli.output import Output
from cellgym.env import make_task
from cellgym.landscape import load_landscape, save_landscape
from cellgym.velocity import VeloVAE, transition_graph

SAVED = Path(__file__).parent / "saved"
LOADERS = {
    "tabular_1.npz": TabularQ.load,
    "velovae_1.npz": VeloVAE.load,
    "landscape_1.npz": load_landscape,
}


@pytest.mark.parametrize("version", [1, 2])
def test_results_of_every_format_open_whole(version, tmp_path):
    adata = read(SAVED / f"result_{version}.h5ad")
    assert adata.uns["cellgym"]["format_version"] == version
    maps = adata.obsm["cellgym_decision"].copy()
    pl.report(adata, tmp_path / "before.html")
    assert tl.analyse(adata)["weighted_pseudotime"]["target"].tolist() == ["A", "late", "gene1"]
    pl.report(adata, tmp_path / "after.html")
    np.testing.assert_array_equal(adata.obsm["cellgym_decision"], maps)
    assert adata.uns["cellgym"]["format_version"] == 2
    assert (adata.obsm["cellgym_fate"][adata.obs["cell_type"] == "Fate A", 0] == 1).all()


def test_a_stored_velocity_model_gives_the_times_that_it_gave():
    adata = VeloVAE.load(SAVED / "velovae_1.npz", SAVED / "result_1.h5ad").annotate()
    np.testing.assert_allclose(adata.obs["velovae_time"], adata.obs["time_of_model"], atol=1e-3)


def test_a_stored_agent_still_solves_its_task_and_the_stored_landscape():
    rules = {"target": "Fate B", "revisit": "allow", "observation": "node"}
    for source in (
        {"data": SAVED / "result_1.h5ad", "root": "Stem", "grid": 10},
        {"landscape": SAVED / "landscape_1.npz"},
    ):
        env = gym.make("CellFate-v0", **source, **rules)
        values, inside = (
            TabularQ.load(SAVED / "tabular_1.npz", env).q.max(axis=1),
            ~env.unwrapped.task.landscape.terminal,
        )
        assert spearmanr(values[inside], solve(env).values[inside]).statistic > 0.98


@pytest.mark.parametrize("time_key", [None, "true_time"])
def test_a_saved_landscape_gives_the_same_task(tissue, time_key, tmp_path):
    tissue.obsm["X_tree"][tissue.obs["cell_type"] == "Fate A"] += [6, 0]
    task = make_task(tissue, root="Stem", target="Fate A", time_key=time_key, observation="cell")
    save_landscape(task.landscape, tmp_path / "land.npz")
    again = make_task(landscape=tmp_path / "land.npz", target="Fate A", observation="cell")
    assert again.same_as(task) and again.landscape.bridge_names == ["Fate A to Stem"]
    np.testing.assert_array_equal(again.landscape.cell_time, task.landscape.cell_time)


@pytest.mark.parametrize("name", LOADERS)
def test_a_newer_or_damaged_file_gets_a_clear_error(name, tmp_path):
    arrays, file, whole = dict(np.load(SAVED / name)), tmp_path / name, (SAVED / name).read_bytes()
    np.savez(file, **arrays | {"header": json.dumps({"format": 99})})
    with pytest.raises(InputError, match="format 99; upgrade"):
        LOADERS[name](file)
    np.savez(file, header=arrays["header"])
    other = next(SAVED / other for other in LOADERS if other != name).read_bytes()
    middle = len(whole) // 2
    for content in (
        file.read_bytes(),
        b"",
        whole[:middle],
        whole[:middle] + bytes(99) + whole[middle + 99 :],
        other,
    ):
        file.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            LOADERS[name](file)


def test_newer_or_damaged_results_get_a_clear_error():
    adata = VeloVAE.load(SAVED / "velovae_1.npz", SAVED / "result_2.h5ad").annotate()
    del adata.obsm["cellgym_fate"]
    with pytest.raises(InputError, match="damaged"):
        tl.trends(adata)
    adata.uns["cellgym"]["format_version"] = adata.uns["velovae"]["format_version"] = 99
    for use in (tl.trends, pl.embedding, transition_graph):
        with pytest.raises(InputError, match="format 99; upgrade"):
            use(adata)


def test_running_again_leaves_no_stale_field():
    def fields(adata):
        return {*adata.obs, *adata.obsm, *adata.uns, *adata.uns.get("cellgym", [])}

    used = fate(SAVED / "result_2.h5ad", root="Stem")
    fresh = fields(used)
    tl.analyse(used)
    assert fields(fate(used, root="Stem", genes="gene2")) == fresh
    assert used.obsm["cellgym_fate"].shape[1] == 1

    model = VeloVAE.load(SAVED / "velovae_1.npz", used)
    assert "cellgym" in model.annotate().uns
    fate(used, root="Stem", lineages="Fate A", time_key="velovae_time")
    assert not [name for name in fields(model.annotate()) if name.startswith("cellgym")]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on file size")
def test_a_full_disk_or_a_kill_leaves_the_earlier_output_whole(command, tissue_file, tmp_path):
    out = tmp_path / "out"
    task = ["run", str(tissue_file), "--root", "Stem", "--grid", "10", "--out", str(out)]
    command(*task, "--gene", "gene1")
    earlier = contents(out)
    room = len(earlier["result.h5ad"]) * 9 // 10
    mishaps = {
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))": 1,
        "h5py.Group.create_dataset = lambda *_, **__: os.kill(os.getpid(), 9)": -signal.SIGKILL,
    }
    for mishap, code in mishaps.items():
        script = f"import os, resource, h5py; from cellgym.cli import main; {mishap}; main()"
        done = subprocess.run(
            [sys.executable, "-c", script, *task, "--gene", "gene2"], capture_output=True, text=True
        )
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        assert contents(out) == earlier
    command(*task, "--gene", "gene2")
    assert not [file for file in out.iterdir() if file.is_dir()]


def test_two_runs_do_not_mix_and_spare_the_users_files(command, tissue_file, tmp_path):
    out = tmp_path / "out"
    task = [tissue_file, "--root", "Stem", "--out", out]
    command("run", *task, "--grid", 10, "--condition", "true_lineage")
    (out / "notes.txt").write_text("mine")
    command("run", *task, "--grid", 10, "--gene", "gene1")
    assert not {"conditions.csv", "drivers.csv"} & set(contents(out)) and "notes.txt" in contents(
        out
    )
    assert "results of cellgym run" in command("velocity", *task, fails=True)
    (out / "conditions.csv").write_text("mine")
    assert "not from an earlier cellgym run" in command("run", *task, fails=True)
    (tmp_path / "metrics.csv").write_text("mine")
    assert "not from an earlier" in command("velocity", tissue_file, "--out", tmp_path, fails=True)
    assert "is the input" in command("run", *task, "--table", out / "cells.csv", fails=True)
    assert "not be the input" in command("run", tissue_file, "--out", tissue_file, fails=True)


def test_runs_at_the_same_time_do_not_mix(tmp_path):
    def write(number):
        with Output(tmp_path, "bench", ["*.txt"]).writing() as folder:
            for name in range(number, number + 30):
                (folder / f"{name}.txt").write_text(str(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(12)))
    assert len(contents(tmp_path)) == 30 and len(set(contents(tmp_path).values())) == 1
