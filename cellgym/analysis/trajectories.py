"""Walks from any cell to a target, and the expression along them."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.agents.episodes import Predictor
from cellgym.analysis.record import store
from cellgym.analysis.study import Results, Study
from cellgym.analysis.valuation import Valuation
from cellgym.data.names import Names, as_names
from cellgym.env.observations import Observation
from cellgym.env.options import task_for
from cellgym.env.rewards import MODES, Mode
from cellgym.env.task import Task
from cellgym.messages import InputError, require_choice, require_range, require_seed


def trajectories(
    adata: Results,
    start: Names | None = None,
    targets: Names | None = None,
    *,
    genes: Names | None = None,
    n: int = 5,
    mode: Mode = "contribution",
    agent: Any = "exact",
    steps: int | None = None,
    observation: Observation | None = None,
    seed: int = 0,
) -> AnnData:
    """Follow a policy from a cell, or from ``n`` cells of a cluster, to each target.

    A walk stops where its policy would turn back or leave the tissue.

    Args:
        start: cells or clusters; by default, the root.
        targets: any that were mapped; by default the lineages or, if there are none, all.
        genes: whose expression to simulate; by default, those that were mapped.
        mode: "contribution" leads to the end of a lineage, "decision" to its beginning.
        agent, steps, observation: whose policy to follow, as in ``fate``.

    Returns an AnnData of steps × genes. ``X`` is the mean log expression of the cells around each
    step, and ``layers["drawn"]`` that of one of them, drawn at random and named in ``obs["cell"]``.
    Its ``obs`` is also written to ``uns["cellgym"]["trajectories"]``.
    """
    require_range("n", n, 1, 1000, whole=True)
    require_seed(seed)
    require_choice("mode", mode, MODES)
    study, rng = Study.of(adata), np.random.default_rng(seed)
    land, shown = study.landscape, as_names(study.genes if genes is None else genes)
    columns = [study.column(name) for name in as_names(targets) or study.lineages or study.targets]
    expression = study.expression(shown)
    names = as_names(start) or land.settings["root"]
    starts = [row for group in study.cells.root(names) for row in _starts(study, group, n)]
    valuation = Valuation(agent, steps, seed, observation)

    walks: list[pd.DataFrame] = []
    for column in columns:
        goal = study.goals[column]
        task = task_for(land, goal, mode, **study.rewards, observation=valuation.observation)
        policy = Predictor(valuation.agent_for(task), deterministic=True, masks=True)
        for row in starts:
            nodes = _walk(task, policy, land.node_near(row), rng)
            walk = {"trajectory": len(walks), "target": study.targets[column]}
            walk |= {"start": study.adata.obs_names[row], "step": range(len(nodes)), "node": nodes}
            walks.append(
                pd.DataFrame(walk).assign(arrived=goal.gain[nodes[-1]] >= goal.gain.max() / 2)
            )

    table = pd.concat(walks, ignore_index=True)
    nodes = table["node"].to_numpy()
    around = study.node_weights[nodes]
    drawn = np.array([rng.choice(near.indices, p=near.data / near.data.sum()) for near in around])
    table[["x", "y"]] = around @ study.cells.embedding[study.rows]
    table["pseudotime"] = around @ study.time[study.rows]
    table["cluster"] = land.node_labels[nodes]
    table["cell"] = study.adata.obs_names[study.rows[drawn]]
    settings = {"start": np.array(names, dtype=str), "n": n, "mode": mode, "agent": valuation.name}
    store(study.adata, "trajectories", table, **settings, seed=seed)
    obs, var = (
        table.set_axis(table.index.astype(str)),
        pd.DataFrame(index=pd.Index(shown, dtype=str)),
    )
    return AnnData(around @ expression, obs, var, layers={"drawn": expression[drawn]})


def _starts(study: Study, group: np.ndarray, n: int) -> np.ndarray:
    placed = study.landscape.projection.placed
    usable = study.cells.order_of(placed & np.isin(np.arange(len(placed)), group))
    if not len(usable):
        raise InputError("No cell of the start has a place in the embedding.")
    return usable[:n]


def _walk(task: Task, policy: Predictor, node: int, rng: np.random.Generator) -> list[int]:
    seen, path = task.observations.one_of_each(rng), [node]
    policy.begin()
    while True:
        action = int(policy(seen[node], task.legal[node]).item())
        following = int(task.next[node, action])
        if task.done[node, action] or following in path:
            return path
        path.append(node := following)
