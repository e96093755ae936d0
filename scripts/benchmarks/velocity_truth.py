"""Velocity against simulated truth and known biology, and what it does to the environment."""

from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.stats import pearsonr, spearmanr

import cellgym
from benchmarks.harness import Harness, print_table
from cellgym.agents.catalogue import RECIPES
from cellgym.bench.run import Run, perform
from cellgym.bench.summary import run_table
from cellgym.env import make_task
from cellgym.messages import silenced
from cellgym.velocity import VeloVAE

CHAIN = {"Early": None, "Middle": "Early", "Late": "Middle"}
TISSUES: dict[str, dict[str, Any]] = {
    "linear": {"tree": CHAIN},
    "branching": {},
    "repression only": {"tree": CHAIN, "program": "repression"},
    "transcription boost": {"tree": CHAIN, "program": "boost"},
}
EPSILONS = ["exploration_initial_eps", "exploration_final_eps"]
FATES = ["Alpha", "Beta", "Delta", "Epsilon"]


def measure(harness: Harness) -> None:
    with silenced():
        simulated()
        pancreas = repeatability(harness.read("pancreas"))
        fate_maps(pancreas)
        shaping(pancreas)


def simulated() -> None:
    rows = []
    for name, options in TISSUES.items():
        tissues = (
            cellgym.simulate(2500, 300, seed=seed, true_layers=True, **options)
            for seed in range(8001, 8006)
        )
        runs = pd.DataFrame(_against_truth(VeloVAE(each).train().annotate()) for each in tissues)
        rows.append([name, *runs.iloc[:, :4].min(), *(f"{x:.0%}" for x in runs.iloc[:, 4:].mean())])
    print_table("Simulated tissues: the worst of 5, and mean coverage", ["Tissue", *runs], rows)


def repeatability(data: AnnData) -> AnnData:
    labels, rows = data.obs["clusters"], []
    whole = VeloVAE(data).train().annotate()
    for name in ("all cells", "a random half", "without Ductal"):
        times, margins = [], []
        for seed in range(10):
            half = np.random.default_rng(seed).permutation(data.n_obs) % 2 == 0
            kept = {"a random half": half, "without Ductal": labels != "Ductal"}.get(
                name, slice(None)
            )
            layers = {key: data[kept].layers[key].copy() for key in ("spliced", "unspliced")}
            part = AnnData(obs=data[kept].obs[[]], var=data.var[[]], layers=layers)
            model = VeloVAE(part, seed=seed).train()
            times.append(model.annotate().obs["velovae_time"].reindex(data.obs_names))
            margins.append(model.direction.margin)
        forwards = sum(
            _runs_forwards(time.groupby(labels, observed=True).median()) for time in times
        )
        between = min(a.corr(b, "spearman") for a, b in combinations(times, 2))
        with_whole = min(time.corr(whole.obs["velovae_time"], "spearman") for time in times)
        rows.append([name, f"{forwards} of 10", between, with_whole, min(margins)])
    header = ["Cells", "Forwards", "Worst ρ between runs", "Worst ρ to all cells", "Least margin"]
    print_table("Pancreas, with no root and no labels", header, rows)
    return whole


def fate_maps(adata: AnnData) -> None:
    uses: dict[str, dict[str, Any]] = {
        "no velocity": {},
        '`time_key="velovae_time"`': {"time_key": "velovae_time"},
        "`velocity_weight=0.1`": {"velocity_weight": 0.1},
        "`velocity_weight=0.3`": {"velocity_weight": 0.3},
    }
    maps = {
        name: cellgym.fate(adata, root="Ductal", lineages=FATES, **use).obsm["cellgym_decision"]
        for name, use in uses.items()
    }
    labels = adata.obs["clusters"].to_numpy()
    others = np.isin(labels, FATES)[:, None] & (labels[:, None] != FATES)
    rows = []
    for name, decision in maps.items():
        pairs = zip(decision.T, maps["no velocity"].T, strict=True)
        means = [decision[labels == label].mean() for label in ("Ngn3 high EP", "Pre-endocrine")]
        least = min(spearmanr(*pair).statistic for pair in pairs)
        rows.append([name, *(f"{x:.2f}" for x in (least, *means, decision[others].mean()))])
    header = ["Use", "Least ρ to the first row", "Ngn3 high EP", "Pre-endocrine", "The other fates"]
    print_table("Mean decision intensity of the four fates, in groups of cells", header, rows)


def shaping(adata: AnnData) -> None:
    rows = []
    # Shaping steers only an agent that mostly follows its values.
    RECIPES["q, ε = 0.1"] = replace(RECIPES["q"], settings=dict.fromkeys(EPSILONS, 0.1))
    budgets = {"q, ε = 0.1": 2_000_000, "a2c-rollouts": 2_000_000}
    for (agent, steps), start, key in product(
        budgets.items(), ["root", "all"], [None, "velovae_time"]
    ):
        options: dict[str, Any] = {"root": "Ductal", "target": "Beta", "revisit": "allow"}
        task = make_task(adata, shaping=key, start=start, **options)
        runs = run_table([perform(Run("", agent, seed, steps), task) for seed in range(5)], 0.9)
        arrived = f"{np.isfinite(runs['steps']).sum()} of 5"
        rows.append(
            [
                agent,
                start,
                "yes" if key else "no",
                arrived,
                *runs[["steps", "score"]].median().round(2),
            ]
        )
    header = [
        "Agent",
        "Starts",
        "Shaping",
        "Reached 0.9",
        "Median steps to 0.9",
        "Median final score",
    ]
    print_table("Learning the way from Ductal to Beta", header, rows)


def _against_truth(adata: AnnData) -> dict[str, float]:
    obs, fitted = adata.obs, adata[:, adata.var["velocity_genes"]].layers
    # The model's unit of time is its own, so the truth is first put on its scale.
    line = np.polyfit(obs["true_time"], obs["velovae_time"], 1)
    time_error = (np.polyval(line, obs["true_time"]) - obs["velovae_time"]).abs()
    velocity, true_velocity = fitted["velocity"], fitted["true_velocity"]
    velocity_error = np.abs(velocity - true_velocity / line[0])
    rates = pearsonr(fitted["velovae_transcription"], fitted["true_transcription"]).statistic
    return {
        "Time, ρ": spearmanr(obs["velovae_time"], obs["true_time"]).statistic,
        "Transcription, mean r": float(rates.mean()),
        "Velocity, median r": float(np.median(pearsonr(velocity, true_velocity, axis=1).statistic)),
        "Margin": adata.uns["velovae"]["margin"],
        "Time within 1.96 sd": (time_error < 1.96 * obs["velovae_time_std"]).mean(),
        "Velocity within 1.96 sd": (velocity_error < 1.96 * fitted["velovae_velocity_std"]).mean(),
    }


def _runs_forwards(time: pd.Series) -> bool:
    early = time[["Ductal", "Ngn3 low EP"]].max()
    return bool(early < time["Ngn3 high EP"] < time[["Pre-endocrine", *FATES]].min())
