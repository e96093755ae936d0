"""Every agent on real and simulated tissues, against the optimum, stock SB3 and scRL."""

import shutil
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import cellgym
from benchmarks.harness import Harness, print_table, ratio
from benchmarks.tissues import TISSUES, scrl_times
from cellgym.bench.run import Run
from cellgym.bench.runner import perform_all
from cellgym.bench.suite import tasks_of
from cellgym.bench.summary import run_table
from cellgym.env import Task
from cellgym.messages import silenced

THRESHOLD = 0.95
OURS = {"q": "TabularQ", "a2c": "ActorCritic", "dqn": "DDQN"}  # with scRL's names for them
STEPPING = {
    "a2c": ["sb3-a2c", "a2c-generic", "a2c-rollouts"],
    "dqn": ["sb3-dqn", "dqn-generic"],
    "q": ["q-generic"],
}
# These play no part in choosing any default.
TREES: dict[str, dict[str, str | None]] = {
    "fan": {"Stem": None, "P": "Stem", "A": "P", "B": "P", "C": "P", "End": "P"},
    "comb": {"Stem": None, "A": "Stem", "P": "Stem", "B": "P", "Q": "P", "C": "Q", "End": "Q"},
}


def measure(harness: Harness) -> None:
    with silenced():
        tasks, ending = _tasks(harness, "allow"), _tasks(harness, "terminate")
    runs = [Run(*which) for which in product(tasks, OURS, range(harness.seeds))]
    results = _perform(harness, runs, tasks)
    allowed = run_table(results, THRESHOLD)
    terminated = run_table(_perform(harness, runs, ending), THRESHOLD)
    allowed.to_csv(harness.out / "allow.csv")
    terminated.to_csv(harness.out / "terminate.csv")
    quality(results, allowed, terminated)
    against_scrl(harness, allowed)
    against_stock(harness, allowed, tasks)


def quality(results: list[dict[str, Any]], allowed: pd.DataFrame, terminated: pd.DataFrame) -> None:
    rows = []
    for agent in OURS:
        own, ended = (table[table["agent"] == agent] for table in (allowed, terminated))
        between_seeds = min(
            spearmanr(results[i]["values"], results[j]["values"]).statistic
            for seeds in own.groupby("task").groups.values()
            for i, j in combinations(seeds, 2)
        )
        by_task = ended.groupby("task")["score"].median()
        row = [agent, own["access"].iloc[0], own["score"].min(), own["agreement"].min()]
        row += [between_seeds, ended["score"].median()]
        rows.append([*row, f"{(by_task >= 0.85).sum()} of {len(by_task)}", by_task.min()])
    header = ["Agent", "Access", "Worst score", "Worst ρ to exact", "Worst ρ between seeds"]
    header += ["Terminate: median", "Tasks with median ≥ 0.85", "Worst task's median"]
    print_table(f"Quality over {allowed['seed'].nunique()} seeds", header, rows)


def against_scrl(harness: Harness, allowed: pd.DataFrame) -> None:
    rows = []
    for agent, algorithm in OURS.items():
        own = allowed.loc[allowed["agent"] == agent, "seconds"]
        theirs = min(min(scrl_times(harness, name).get(algorithm, [np.inf])) for name in TISSUES)
        ratios = ratio(theirs, own.median()), ratio(theirs, own.max())
        rows.append([agent, own.median(), own.max(), theirs, *ratios])
    header = ["Agent", "Median", "Slowest", "scRL's quickest run", "Ratio", "Ratio, slowest"]
    print_table(f"Seconds to a score of {THRESHOLD}", header, rows)


def against_stock(harness: Harness, allowed: pd.DataFrame, tasks: dict[str, Task]) -> None:
    """Give each agent that steps the env 20 times the fast path's median time on each task."""
    ours = allowed.groupby(["agent", "task"])["seconds"].median()
    runs = [
        Run(task, agent, seed, seconds=20 * ours[fast, task])
        for fast, agents in STEPPING.items()
        for agent, task, seed in product(agents, tasks, range(2))
    ]
    table = run_table(_perform(harness, runs, tasks), THRESHOLD)
    table.to_csv(harness.out / "stepping.csv")
    rows = []
    for fast, agents in STEPPING.items():
        for agent in agents:
            own = table[table["agent"] == agent]
            multiple = own["seconds"].to_numpy() / ours[fast][own["task"]].to_numpy()
            arrived = [f"{(multiple <= limit).sum()} of {len(own)}" for limit in (10, 20)]
            rows.append([agent, *arrived, own["score"].median(), own["score"].min()])
    header = ["Agent", "Arrived in 10×", "Arrived in 20×", "Median score at 20×", "Worst"]
    print_table(f"Given multiples of the fast path's time to {THRESHOLD}", header, rows)


def _tasks(harness: Harness, revisit: str) -> dict[str, Task]:
    rules = {"revisit": revisit, "start": "all"}
    tasks: dict[str, Task] = {}
    for name, (root, lineages, gene) in TISSUES.items():
        first = dict(list(lineages.items())[:1])
        tasks |= tasks_of(name, harness.path(name), first, [gene], root=root, **rules)
    for seed, (name, tree) in enumerate(TREES.items(), start=7001):
        data = cellgym.simulate(4000, tree=tree, seed=seed)
        gene = data.var.query("role == 'marker' and cell_type == 'End'").index[0]
        tasks |= tasks_of(name, data, {"End": ["End"]}, [gene], root="Stem", **rules)
    return tasks


def _perform(harness: Harness, runs: list[Run], tasks: dict[str, Task]) -> list[dict[str, Any]]:
    shutil.rmtree(harness.out / "runs", ignore_errors=True)
    return perform_all(runs, tasks, harness.out / "runs")
