import json
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest

from cellgym import fate
from cellgym.agents import A2C

TASK = ["--clusters", "cell_type", "--root", "Stem", "--lineage", "Fate A"]


def test_the_demo(command, tmp_path):
    printed = command("demo", "--out", tmp_path)
    assert json.loads((tmp_path / "score.json").read_text())["score"] > 0.95
    assert "score" in printed
    assert "tensorboard --logdir" in printed
    for name in ("result.h5ad", "cells.csv", "intensities.png", "agent.png"):
        assert str(tmp_path / name) in printed
        assert (tmp_path / name).stat().st_size > 1000
    assert A2C.load(tmp_path / "model.zip").num_timesteps >= 100_000


def test_run_writes_what_fate_computes(command, tissue, tissue_file, tmp_path):
    before, out = tissue_file.read_bytes(), tmp_path / "out"
    more = ["--lineage", "rest=Fate B, Fate C", "--gene", "gene1"]
    command("run", tissue_file, *TASK, *more, "--out", out)
    lineages = {"Fate A": "Fate A", "rest": ["Fate B", "Fate C"]}
    fate(tissue, root="Stem", lineages=lineages, genes="gene1")
    result, table = anndata.read_h5ad(out / "result.h5ad"), pd.read_csv(out / "cells.csv")
    np.testing.assert_array_equal(result.obsm["cellgym_decision"], tissue.obsm["cellgym_decision"])
    np.testing.assert_allclose(table["decision_rest"], tissue.obsm["cellgym_decision"][:, 1], 1e-5)
    assert table["cell"].tolist() == tissue.obs_names.tolist()
    assert (result.layers["unspliced"] != tissue.layers["unspliced"]).nnz == 0
    assert tissue_file.read_bytes() == before


def test_two_runs_give_the_same_bytes(command, tissue_file, tmp_path):
    for out in "ab":
        command("run", tissue_file, *TASK, "--out", tmp_path / out)
    for file in (tmp_path / "a").iterdir():
        assert file.read_bytes() == (tmp_path / "b" / file.name).read_bytes(), file.name


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (["--lineage", "Fate Z"], "'Fate B'"),
        (["--gene", "gen12"], "Closest: 'gene12'"),
        (["--embedding", "X_umap"], "'X_tree'"),
        (["--start", "Fate Z"], "'Fate B'"),
        (["--reference", "WT"], "--condition"),
        (["--agent", "ppo"], "'a2c'"),
        (["--agent", "nowhere:Agent"], "Cannot import"),
    ],
)
def test_a_wrong_name_costs_no_earlier_result(command, tissue_file, tmp_path, wrong, message):
    out = tmp_path / "out"
    out.mkdir()
    (out / "result.h5ad").write_text("earlier")
    assert message in command("run", tissue_file, *TASK, *wrong, "--out", out, fails=True)
    assert [file.read_text() for file in out.iterdir()] == ["earlier"]


def test_an_error_is_one_line_and_a_failing_exit(tmp_path):
    arguments = [sys.executable, "-m", "cellgym", "run", "nothing.h5ad", "--out", tmp_path]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: There is no file 'nothing.h5ad'.\n")


def test_the_input_is_never_an_output(command, tissue_file):
    file = tissue_file.rename(tissue_file.with_name("result.h5ad"))
    assert "is the input" in command("run", file, *TASK, "--out", file.parent, fails=True)


@pytest.mark.parametrize("agent", ["q", "a2c", "dqn"])
def test_train(command, tissue_file, tmp_path, agent):
    command("train", tissue_file, *TASK, "--grid", 20, "--agent", agent, "--out", tmp_path)
    summary = json.loads((tmp_path / "score.json").read_text())
    assert summary["score"] > 0.8
    assert summary["reference"] == "best known"
    assert len(list(tmp_path.glob("model.*"))) == 1


def test_a_plug_in_agent(command, tmp_path, monkeypatch):
    (tmp_path / "planner.py").write_text(
        "from cellgym.agents import solve\n"
        "class Planner:\n"
        "    def __init__(self, env):\n"
        "        self.predict = solve(env).predict\n"
    )
    monkeypatch.chdir(tmp_path)
    printed = command("train", "--agent", "planner:Planner", "--revisit", "allow", "--out", "out")
    assert "score 1.000" in printed


def test_a_model_of_any_shape_replaces_the_earlier_one(command, tmp_path, monkeypatch):
    (tmp_path / "savers.py").write_text(
        "import os\n"
        "class Folder:\n"
        "    def predict(self, observation): return 0\n"
        "    def save(self, path): os.makedirs(path + '/weights')\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for agent, saved in [
        ("savers:Folder", "model"),
        ("savers:Folder", "model"),
        ("q", "model.npz"),
    ]:
        command("train", "--agent", agent, "--grid", 10, "--steps", 100, "--out", "out")
        assert [file.name for file in (tmp_path / "out").glob("model*")] == [saved]


def test_a_tilde_does_not_hide_the_input_and_train_spares_a_users_model(
    command, tissue_file, monkeypatch
):
    monkeypatch.setenv("HOME", str(tissue_file.parent))
    tissue_file.rename(tissue_file.with_name("result.h5ad"))
    assert "is the input" in command("run", "~/result.h5ad", *TASK, "--out=~", fails=True)
    tissue_file.with_name("model.zip").write_text("mine")
    assert "not from an earlier" in command("train", "--out=~", fails=True)
