"""Fate maps and environments against scRL."""

import sys
from functools import partial

import gymnasium as gym
import numpy as np

import cellgym
from benchmarks.harness import CELLGYM, Harness, in_new_process, print_table, ratio, seconds
from benchmarks.tissues import LARRY, TISSUES, scrl_times
from cellgym.bench.run import Run, perform
from cellgym.bench.summary import run_table
from cellgym.env import make_task


def measure(harness: Harness) -> None:
    maps_and_training(harness)
    stepping(harness)
    larry(harness)


def maps_and_training(harness: Harness) -> None:
    root, lineages, _ = TISSUES["cd34"]
    scrl, adata = scrl_times(harness, "cd34"), harness.read("cd34")
    theirs = scrl["grid"] + sum(scrl["ActorCritic"])
    command = [*CELLGYM, "run", harness.path("cd34"), "--root", root, "--out", harness.out / "run"]
    command += [f"--lineage={name}={','.join(labels)}" for name, labels in lineages.items()]
    jobs = {
        "`cellgym.fate`, 3 lineages × 2 modes, cd34": (
            seconds(partial(cellgym.fate, adata, root=root, lineages=lineages)),
            theirs,
        ),
        "the same as `cellgym run`": (seconds(partial(in_new_process, *command)), theirs),
    }
    paul15, one = harness.read("paul15"), scrl_times(harness, "paul15")["ActorCritic"][0]
    many = {"root": TISSUES["paul15"].root, "genes": paul15.var_names[:2000]}
    jobs["both maps of 2,000 genes, paul15; scRL makes one map"] = (
        seconds(partial(cellgym.fate, paul15, **many), 3),
        one,
    )
    for name, tissue in TISSUES.items():
        target = next(iter(tissue.lineages.values()))
        task = make_task(harness.path(name), root=tissue.root, target=target, revisit="allow")
        runs = run_table([perform(Run(name, "a2c", seed), task) for seed in range(5)], 0.9)
        times = runs["seconds"].max(), scrl_times(harness, name)["ActorCritic"][0]
        jobs[f"A2C to a score of 0.9, slowest of 5 seeds, {name}"] = times
    rows = [[job, ours, theirs, ratio(theirs, ours)] for job, (ours, theirs) in jobs.items()]
    print_table("Seconds", ["Job", "cellgym", "scRL", "Ratio"], rows)


def stepping(harness: Harness) -> None:
    root, lineages, _ = TISSUES["cd34"]
    options = {"data": harness.path("cd34"), "root": root, "target": lineages["erythroid"]}
    scrl = scrl_times(harness, "cd34")["env_steps_per_second"]
    rates = {
        "scRL's env": scrl,
        "`FrozenLake-v1`, unwrapped": _single_rate(gym.make("FrozenLake-v1").unwrapped),
        "`CellFate-v0`, unwrapped": _single_rate(gym.make("CellFate-v0", **options).unwrapped),
        "`CellFate-v0`, from `gym.make`": _single_rate(gym.make("CellFate-v0", **options)),
        "`gym.make_vec`, 1,024 copies": _vector_rate(gym.make_vec("CellFate-v0", 1024, **options)),
    }
    rows = [[env, rate, ratio(rate, scrl)] for env, rate in rates.items()]
    print_table("Random steps on cd34, resets included", ["Env", "Steps a second", "Ratio"], rows)


def larry(harness: Harness) -> None:
    adata = harness.read("larry")
    rows = []
    for step in (8, 4, 2, 1):
        part = adata[::step].copy()
        time = seconds(partial(cellgym.fate, part, **LARRY), 3)
        rows.append([f"{part.n_obs:,}", time, 1e6 * time / part.n_obs])
    script = f"import cellgym; cellgym.fate({str(harness.path('larry'))!r}, **{LARRY})"
    peak = in_new_process(sys.executable, "-c", script)[1]
    title = f"`cellgym.fate` on larry (peak memory of the whole process: {peak:.2f} GB)"
    print_table(title, ["Cells", "Seconds", "Microseconds a cell"], rows)


def _single_rate(env: gym.Env, steps: int = 200_000) -> float:
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist()

    def walk() -> None:
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return steps / seconds(walk)


def _vector_rate(envs: gym.vector.VectorEnv, steps: int = 2000) -> float:
    """Count only real moves, not the steps that copies spend resetting."""
    actions = np.random.default_rng(0).integers(8, size=(steps, envs.num_envs))
    envs.reset(seed=0)
    resets = sum(np.logical_or(*envs.step(row)[2:4]).sum() for row in actions)

    def walk() -> None:
        for row in actions:
            envs.step(row)

    return float(actions.size - resets) / seconds(walk)
