"""The tasks of the benchmark. Changing any of them, or the simulator, needs a new ``VERSION``."""

from dataclasses import dataclass
from typing import Any

from cellgym.data.cells import Data, open_data
from cellgym.data.fields import by_slot, put_fields
from cellgym.data.simulator import DEFAULT_TREE, simulate
from cellgym.env.options import make_task
from cellgym.env.rewards import MODES
from cellgym.env.task import Task
from cellgym.messages import InputError, require_choice

VERSION = 1


@dataclass(frozen=True)
class Tissue:
    tree: dict[str, str | None]
    n_cells: int
    target: str
    grid: int
    seed: int


TISSUES = {
    "easy": Tissue({"Stem": None, "A": "Stem", "B": "Stem"}, 1500, "A", grid=25, seed=101),
    "medium": Tissue(DEFAULT_TREE, 3000, "Fate C", grid=50, seed=102),
    "hard": Tissue(
        {"Stem": None, "A": "Stem", "P": "Stem", "B": "P", "Q": "P", "C": "Q", "D": "Q", "E": "D"},
        n_cells=8000,
        target="E",
        grid=80,
        seed=103,
    ),
}


def simulated_tasks(names: list[str], **options: Any) -> dict[str, Task]:
    """Return all four rewards on each named tissue."""
    tasks: dict[str, Task] = {}
    for name in names:
        require_choice("tissue", name, TISSUES)
        tissue = TISSUES[name]
        data = simulate(tissue.n_cells, tree=tissue.tree, seed=tissue.seed)
        markers = data.var.query("role == 'marker' and cell_type == @tissue.target")
        goals = {tissue.target: [tissue.target]}, [markers["true_on"].idxmin()]
        tasks |= tasks_of(name, data, *goals, root="Stem", grid=tissue.grid, **options)
    return tasks


def tasks_of(
    name: str, data: Data, lineages: dict[str, list[str]], genes: list[str], **options: Any
) -> dict[str, Task]:
    """Return both modes for each lineage and gene. ``options`` are those of ``make_task``."""
    goals: dict[str, Any] = {lineage: {"target": labels} for lineage, labels in lineages.items()}
    goals |= {gene: {"genes": [gene]} for gene in genes}
    if not goals:
        raise InputError("Name at least one lineage or gene to reward.")
    adata = open_data(data)
    tasks = {}
    for goal, reward in goals.items():
        for mode in MODES:
            tasks[f"{name}/{goal}/{mode}"] = task = make_task(adata, mode=mode, **reward, **options)
            # A missing embedding or latent space is worth computing only once.
            task.observations.space()
            if computed := task.landscape.cells.computed:
                adata = adata.copy()
                put_fields(adata, **by_slot(computed))
    return tasks
