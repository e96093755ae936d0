"""The time and memory of every feature through every interface, and the gaps, ranked."""

import math
import multiprocessing
import re
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

import cellgym
from benchmarks.harness import CELLGYM, Harness, in_new_process, print_table
from benchmarks.tissues import LARRY, TISSUES
from cellgym import pl, tl
from cellgym.agents import A2C, DQN, TabularQ, evaluate, solve
from cellgym.messages import silenced
from cellgym.report.maps import fate_figures
from cellgym.report.style import save_png

SIZES = (3000, 30_000, 300_000)
Costs = dict[str, tuple[float, float]]  # seconds, and peak gigabytes


def measure(harness: Harness) -> None:
    seed = int(time.time())
    print(f"\nThe simulated tissues have the seed {seed}.")
    data = {}
    for cells in SIZES:
        file = harness.out / f"features-{cells}.h5ad"
        cellgym.simulate(cells, 500, depth=0.5, seed=seed).write_h5ad(file)
        data[f"{cells:,}"] = file, "Stem", "Fate B"
    for name, (root, lineages, _) in TISSUES.items():
        data[name] = harness.path(name), root, next(iter(lineages.values()))[-1]
    data["larry"] = harness.path("larry"), LARRY["root"], LARRY["lineages"][0]

    costs = {}
    for name, task in data.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            costs[name] = process.submit(_in_python, *task, harness.out).result()
        costs[name] |= _commands(*task, harness.out / "features", "VeloVAE" in costs[name])
    _report(pd.DataFrame(costs).reindex(costs[f"{SIZES[0]:,}"]))


def _in_python(file: Path, root: str, target: str, out: Path) -> Costs:
    with silenced():
        small = out / "warm-up.h5ad"
        cellgym.simulate(600, 60).write_h5ad(small)
        _features(small, "Stem", "Fate B", out, effort=0.02)  # imports and compiles everything
        return _features(file, root, target, out)


def _features(file: Path, root: str, target: str, out: Path, effort: float = 1) -> Costs:
    costs: Costs = {}

    def cost(name: str, work: Callable[[], Any]) -> Any:
        Path("/proc/self/clear_refs").write_text("5")  # resets Linux's record of the peak
        start = time.perf_counter()
        result = work()
        elapsed, status = time.perf_counter() - start, Path("/proc/self/status").read_text()
        costs[name] = elapsed, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9
        return result

    adata = cost("`read`", partial(cellgym.read, file))
    task = {"data": adata, "root": root, "target": target, "revisit": "allow"}
    env = cost("`gym.make`", partial(gym.make, "CellFate-v0", **task))
    envs = gym.make_vec("CellFate-v0", 1000, task=env.unwrapped.task)
    actions = np.random.default_rng(0).integers(8, size=(int(1000 * effort), 1000))
    cost("100,000 single steps", partial(_walk, env, actions[: int(100 * effort)].ravel().tolist()))
    envs.reset(seed=0)
    cost("1,000,000 vector steps", lambda: [len(envs.step(row)) for row in actions])
    cost("`solve` and `evaluate`", lambda: evaluate(solve(env), env))
    for agent, steps in [(TabularQ, 2_000_000), (A2C, 100_000), (DQN, 100_000)]:
        cost(
            f"`{agent.__name__}`, {steps:,} steps",
            partial(agent(env=env, seed=0).learn, int(steps * effort)),
        )

    cost("`fate`", partial(cellgym.fate, adata, root=root))
    adata.obs["animal"], adata.obs["arm"] = np.arange(adata.n_obs) % 6, np.arange(adata.n_obs) % 2
    cost("`tl.conditions`", partial(tl.conditions, adata, "arm", "animal"))
    analyses = [tl.decision_points, tl.trajectories, tl.trends, tl.stability, tl.metrics]
    analyses += [tl.drivers, tl.agreement, tl.distortion] * (adata.n_vars > 0)
    for analysis in analyses:
        cost(f"`tl.{analysis.__name__}`", partial(analysis, adata))
    cost(
        "the PNG maps",
        lambda: [save_png(figure, out / name) for name, figure in fate_figures(adata)],
    )
    cost("`pl.report`", partial(pl.report, adata, out / "report.html"))
    if "unspliced" in adata.layers:
        from cellgym.velocity import VeloVAE

        model = VeloVAE(adata, root=root)
        cost("VeloVAE", lambda: model.train(max(4, int(240 * effort))).annotate())
    return costs


def _walk(env: gym.Env, actions: list[int]) -> None:
    env.reset(seed=0)
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()


def _commands(file: Path, root: str, target: str, out: Path, has_splicing: bool) -> Costs:
    task = [file, "--root", root, "--out", out]
    commands = {"inspect": [file], "run": task, "train": [*task, "--lineage", target]}
    commands |= {"velocity": task} if has_splicing else {}
    costs = {}
    for name, arguments in commands.items():
        costs[f"`cellgym {name}`"] = in_new_process(*CELLGYM, name, *arguments)
        shutil.rmtree(out, ignore_errors=True)
    return costs


def _report(costs: pd.DataFrame) -> None:
    seconds, memory = (costs.map(lambda pair, i=i: pair[i], na_action="ignore") for i in (0, 1))
    middle, largest = (f"{cells:,}" for cells in SIZES[1:])
    growth = np.log(seconds[largest] / seconds[middle]) / math.log(SIZES[2] / SIZES[1])
    table = seconds.assign(**{"Exponent": growth.round(2), f"GB at {largest}": memory[largest]})
    print_table(
        "Seconds",
        ["Feature", *table],
        table.astype(object).where(table.notna(), "").reset_index().to_numpy().tolist(),
    )
    gaps = (seconds[largest] / seconds[largest]["`read`"]).sort_values(ascending=False)[:8]
    print_table(
        f"The widest gaps at {largest} cells",
        ["Feature", "Times the cost of reading"],
        [*map(list, gaps.items())],
    )
