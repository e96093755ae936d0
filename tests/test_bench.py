import numpy as np
import pandas as pd
import pytest
from scipy.stats import trim_mean

from cellgym.bench import suite
from cellgym.bench.summary import interval, run_table

QUICK = ["bench", "--tissue", "easy", "--agent", "q", "--steps", 150_000]
RESULTS = ["task", "agent", "seed", "score", "regret", "agreement", "steps"]


def test_the_interquartile_mean_and_its_interval():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        values = rng.normal(size=40)
        low, middle, high = interval(values, np.arange(40) % 2)
        assert middle == pytest.approx(trim_mean(values, 0.25))
        covered += low < 0 < high
    assert 85 <= covered < 100


def test_time_to_a_threshold_is_the_first_crossing():
    runs = [{"curve": [(10, 1.0, 0.2), (20, 2.0, 0.96), (30, 3.0, 0.99)]}, {"curve": [(5, 1, 0.5)]}]
    assert run_table(runs, 0.95)[["steps", "seconds"]].to_numpy().tolist() == [
        [20, 2],
        [np.inf, np.inf],
    ]


def test_the_suite_is_fixed():
    """If this fails, the suite has changed and needs a new version."""
    tasks = suite.simulated_tasks(list(suite.TISSUES)).values()
    found = [(task.n_nodes, round(task.reward[task.legal].sum())) for task in tasks]
    assert suite.VERSION == 1
    assert found[:4] == [(285, 396), (285, 228), (285, 480), (285, 344)]
    assert found[4:8] == [(723, 612), (723, 357), (723, 1245), (723, 875)]
    assert found[8:] == [(1306, 842), (1306, 453), (1306, 2020), (1306, 1270)]


def test_bench_reports_and_resumes(command, tmp_path, caplog):
    printed = command(*QUICK, "--agent", "exact", "--seeds", 1, "--out", tmp_path)
    assert "reads the table" in printed
    assert "interacts" in printed
    first = pd.read_csv(tmp_path / "runs.csv")
    assert len(first) == 8
    assert first.query("agent == 'exact'")["score"].tolist() == [1] * 4
    assert (tmp_path / "curves.png").stat().st_size > 1000

    next((tmp_path / "runs").iterdir()).unlink()  # as if interrupted before this run ended
    command(*QUICK, "--agent", "exact", "--seeds", 1, "--out", tmp_path)
    assert "Reusing 7 of 8" in caplog.text
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "runs.csv")[RESULTS], first[RESULTS])


def test_a_ray_cluster_gives_the_same_runs(command, tissue_file, tmp_path, private_ray):
    task = ["bench", tissue_file, "--root", "Stem", "--lineage", "Fate A", "--seeds", 2]
    task += ["--agent", "q", "--steps", 100_000]
    command(*task, "--workers", 1, "--out", tmp_path / "here")
    command(*task, "--ray", "local", "--out", tmp_path / "ray")
    here, there = (pd.read_csv(tmp_path / out / "runs.csv")[RESULTS] for out in ("here", "ray"))
    pd.testing.assert_frame_equal(here, there)
