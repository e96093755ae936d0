"""The tree of cell types and the branching ODE, against the known pancreas and simulated truth."""

import numpy as np
import pandas as pd

import cellgym
from benchmarks.harness import Harness, print_table
from benchmarks.velocity import TRANSITIONS
from cellgym.data.simulator import DEFAULT_TREE
from cellgym.messages import silenced
from cellgym.velocity import BranchingODE, VeloVAE, transition_graph

TWO_ROOTS = {"R": None, "P": "R", "A": "P", "B": "P", "S": None, "C": "S", "D": "S"}
SEEDS = range(9001, 9006)


def measure(harness: Harness) -> None:
    with silenced():
        trees(harness)
        rates()


def trees(harness: Harness) -> None:
    pancreas, right = harness.read("pancreas"), 0
    for seed in range(10):
        model = VeloVAE(pancreas, seed=seed).train()
        right += _edges(transition_graph(model.annotate())) == {
            ("Ductal", "Ngn3 low EP"),
            *TRANSITIONS,
        }
    rows = [["pancreas", f"{right} of 10"]]
    for name, tree in {
        "simulated, one root": DEFAULT_TREE,
        "simulated, two roots": TWO_ROOTS,
    }.items():
        truth = {(parent, child) for child, parent in tree.items() if parent}
        fits = (
            VeloVAE(cellgym.simulate(3000, 300, tree=tree, seed=seed)).train() for seed in SEEDS
        )
        right = sum(_edges(transition_graph(fit.annotate())) == truth for fit in fits)
        rows.append([name, f"{right} of {len(SEEDS)}"])
    print_table("Trees found with no root", ["Data", "Exactly right"], rows)

    alpha = BranchingODE(model).train().rates()["alpha"].loc["Ppp1r1a"].nlargest(3)
    print(f"\nPpp1r1a's α: {alpha.astype(float).round(2).to_dict()}")


def rates() -> None:
    runs = []
    for seed in SEEDS:
        adata = cellgym.simulate(3000, 300, program="by_type", seed=seed)
        found = BranchingODE(VeloVAE(adata, root="Stem").train()).train().rates()
        pairs = {}
        for name, table in found.items():
            truth = pd.DataFrame(
                adata.varm[f"true_type_{name}"], adata.var_names, list(DEFAULT_TREE)
            )
            pairs[name] = np.array([_log_ratios(table), _log_ratios(truth.loc[table.index])])
        pairs["all three"] = np.hstack(list(pairs.values()))
        runs.append({name: np.corrcoef(pair)[0, 1] for name, pair in pairs.items()})
    rows = [[name, values.min(), values.mean()] for name, values in pd.DataFrame(runs).items()]
    print_table("Pearson r of log(child's rate / parent's)", ["Rate", "Worst of 5", "Mean"], rows)


def _edges(table: pd.DataFrame) -> set[tuple[str, str]]:
    return set(zip(table["parent"], table["child"], strict=True))


def _log_ratios(table: pd.DataFrame) -> np.ndarray:
    return np.log(
        [table[child] / table[parent] for child, parent in DEFAULT_TREE.items() if parent]
    ).ravel()
