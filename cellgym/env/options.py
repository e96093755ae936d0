"""From the options that users give to a task."""

import inspect
import os
from functools import cache
from typing import Any, Literal, cast, get_args

import numpy as np
from anndata import AnnData

from cellgym.data.cells import Cells, Data
from cellgym.data.limits import require_within
from cellgym.data.names import Names, as_names
from cellgym.data.simulator import simulate
from cellgym.env.observations import Observation
from cellgym.env.rewards import MODES, Goal, Mode, flow_reward, reward_table
from cellgym.env.task import Revisit, Task
from cellgym.landscape import Landscape, load_landscape
from cellgym.landscape.roots import choose_root
from cellgym.messages import InputError, listing, require_choice, require_range

DEFAULT_ROOT = "Stem"
DEFAULT_TARGET = "Fate B"
PAPER_STEPS = 50


def make_task(
    data: "Data | None" = None,
    *,
    landscape: "str | os.PathLike[str] | None" = None,
    cluster_key: str | None = None,
    root: Names | None = None,
    target: Names | None = None,
    genes: Names | None = None,
    score: str | None = None,
    punish: Names | None = None,
    mode: Mode = "decision",
    embedding: str | None = None,
    latent: str | None = None,
    layer: str | None = None,
    kind: str | None = None,
    time_key: str | None = None,
    shaping: str | None = None,
    velocity_weight: float = 0.0,
    grid: int = 50,
    beta: float = 1.0,
    start: Literal["root", "all"] = "root",
    start_genes: Names | None = None,
    observation: Observation = "latent",
    revisit: Revisit = "terminate",
    slip: float = 0.0,
    gamma: float | None = None,
    max_steps: int | None = None,
) -> Task:
    """Build the table behind ``CellFate-v0``. These are the options of ``gym.make``.

    Args:
        data: an AnnData or any path that ``cellgym.read`` takes; by default, a simulated tissue.
        landscape: a file from ``save_landscape``, in place of the data, root and grid.
        cluster_key: the obs column of cluster labels.
        root: where development begins: a cluster, several, or one cell's name. With
            ``time_key``, velocity or capture times, it is by default the earliest cluster.
        target: the clusters that earn reward. Give these, ``genes`` or ``score``.
        genes: the genes whose mean expression earns reward.
        score: a numeric obs column that earns reward.
        punish: the genes whose mean expression costs reward.
        mode: "decision" favours the earliest rewarded nodes, "contribution" the latest.
        embedding: the obsm key of the 2-D picture that the grid covers.
        latent: the obsm key of the cell states that observations are made from.
        layer: the matrix of expression: a layer's name, "X" or "raw".
        kind: "counts" or "log", where its values do not tell.
        time_key: an obs column to use in place of the grid's pseudotime.
        shaping: an obs column that, rescaled to [0, 1], is the potential of shaped rewards.
        velocity_weight: the reward for a move straight along the cells' RNA velocity.
        grid: nodes along the longer side of the embedding.
        beta: how steeply reward depends on pseudotime.
        start: start on a random "root" node, or on "all" nodes that are not terminal.
        start_genes: start anywhere instead, in proportion to these genes' expression.
        observation: the node's mean "latent" state, its "node" number, or one real "cell".
        revisit: "terminate" ends an episode that returns to a node, with reward −1.
        slip: the probability that a move goes in a random direction.
        gamma: the discount; by default, from the length of the tissue.
        max_steps: where episodes are truncated; by default, twice the longest walk.
    """
    require_choice("start", start, ["root", "all"])
    require_choice("observation", observation, get_args(Observation))
    require_choice("revisit rule", revisit, get_args(Revisit))
    require_choice("mode", mode, MODES)
    require_range("slip", slip, 0, 1)
    if gamma is not None:
        require_range("gamma", gamma, 0, 0.9999)
    if max_steps is not None:
        require_range("max_steps", max_steps, 1, 100_000, whole=True)

    targets, rewarding, punishing, starting = map(as_names, (target, genes, punish, start_genes))
    saved = None if landscape is None else load_landscape(landscape)
    if saved and grid not in (50, saved.settings["grid"]):
        raise InputError(f"The saved landscape has a grid of {saved.settings['grid']}.")
    if saved and any(
        x is not None for x in (data, cluster_key, root, embedding, latent, time_key, layer, kind)
    ):
        raise InputError("A saved landscape has its own data, keys, root and time; give none.")
    if data is None and not saved:
        data = _default_tissue()
        root = DEFAULT_ROOT if root is None else root
        targets = targets if targets or rewarding or score else [DEFAULT_TARGET]
    keys: dict[str, Any] = {"cluster_key": cluster_key, "embedding": embedding, "latent": latent}
    cells = saved.cells if saved else Cells(cast(Data, data), **keys, layer=layer, kind=kind)
    if sum(map(bool, (targets, rewarding, score))) > 1:
        raise InputError("Reward either target clusters, genes or a score, not both.")
    if not (targets or rewarding or score):
        raise InputError(f"Name genes to reward, or a target among {listing(cells.labels)}.")
    require_within({"targets": len(rewarding + punishing + starting)})
    cells.check_names(targets, rewarding + punishing + starting)

    land = saved or Landscape(
        cells, choose_root(cells, root, time_key).names, grid=grid, time_key=time_key
    )
    if starting:
        weights = land.expression(starting).mean(axis=1) * ~land.terminal
    else:
        weights = land.root if start == "root" else ~land.terminal
    return task_for(
        land,
        Goal.of(land, target=targets, genes=rewarding, punish=punishing, score=score),
        mode,
        beta=beta,
        shaping=shaping,
        velocity_weight=velocity_weight,
        start_weights=weights,
        observation=observation,
        revisit=revisit,
        slip=slip,
        gamma=gamma,
        max_steps=max_steps,
    )


def task_for(
    landscape: Landscape,
    goal: Goal,
    mode: Mode,
    *,
    beta: float = 1.0,
    shaping: str | None = None,
    velocity_weight: float = 0.0,
    start_weights: np.ndarray | None = None,
    observation: Observation = "latent",
    revisit: Revisit = "allow",
    slip: float = 0.0,
    gamma: float | None = None,
    max_steps: int | None = None,
) -> Task:
    """Set a task on a landscape that exists already, as many tasks can share one."""
    require_rewards(beta, velocity_weight)
    weights = landscape.root if start_weights is None else start_weights
    reward = reward_table(landscape.neighbour, landscape.time, goal, mode, beta)
    if velocity_weight:
        reward = reward + velocity_weight * flow_reward(landscape)
    return Task(
        landscape,
        goal,
        reward,
        np.zeros(len(reward)) if shaping is None else landscape.rescaled(shaping),
        start=weights / weights.sum(dtype=float),
        gamma=landscape.gamma if gamma is None else float(gamma),
        max_steps=int(max_steps or max(PAPER_STEPS, 2 * landscape.longest_walk)),
        revisit=revisit,
        observation=observation,
        slip=float(slip),
    )


def require_rewards(beta: float, velocity_weight: float) -> None:
    require_range("beta", beta, 0.001, 100)
    require_range("velocity_weight", velocity_weight, 0, 1)


def task_from(task: Task | None, options: dict) -> Task:
    """Return the task that an environment's constructor was given, or the one it describes."""
    if task is not None and options:
        raise InputError(f"A ready task takes no options, but got {listing(options)}.")
    for name in options:
        require_choice("option", name, inspect.signature(make_task).parameters)
    return make_task(**options) if task is None else task


@cache
def _default_tissue() -> AnnData:
    return simulate()
