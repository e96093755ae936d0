"""Pseudotime, and decision and contribution intensities, for every cell."""

from collections.abc import Mapping
from itertools import product
from typing import Any, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from tqdm import tqdm

from cellgym import __version__
from cellgym.agents.exact import solve
from cellgym.analysis.valuation import Valuation
from cellgym.data.cells import Cells, Data, Names, as_names, open_data
from cellgym.data.fields import by_slot, put_fields
from cellgym.env.observations import Observation
from cellgym.env.options import task_for
from cellgym.env.rewards import MODES, Goal
from cellgym.landscape import Landscape
from cellgym.landscape.projection import unit_range
from cellgym.messages import InputError, listing, notice, require_choice, require_range

FORMAT_VERSION = 1


def fate(
    data: Data,
    *,
    cluster_key: str | None = None,
    root: Names | None = None,
    lineages: Mapping[str, Names] | Names | None = None,
    genes: Names | None = None,
    embedding: str | None = None,
    latent: str | None = None,
    time_key: str | None = None,
    velocity_weight: float = 0.0,
    grid: int = 50,
    beta: float = 1.0,
    agent: Any = "exact",
    steps: int | None = None,
    observation: Observation | None = None,
    seed: int = 0,
) -> AnnData:
    """Map where cells decide on, and contribute to, each lineage and gene.

    Args:
        data: an AnnData, which is annotated and returned, or a path to read one from.
        lineages: the clusters of each named lineage, or clusters that are each a lineage.
            With velocity and no genes, they are by default the leaves of the transition graph.
        genes: genes to map, each on its own.
        agent: the source of values. "exact" solves for them. "q", "a2c", "dqn", "module:Class"
            or a class trains one agent for each map. An object with ``predict`` is used as it is.
        steps: how long each new agent trains.
        observation: what agents see: "latent", or what a given agent was trained on.
        seed: for agents, and for an embedding, latent space or clusters that must be computed.

    The other arguments are those of ``cellgym.env.make_task``.

    Writes:
        obs["cellgym_pseudotime"]: in [0, 1].
        obsm["cellgym_decision"], obsm["cellgym_contribution"]: cells × targets, in [0, 1].
        uns["cellgym"]: the ``targets`` that name those columns, and every setting.
        obsm["X_pca"], obsm["X_umap"], obs["leiden"]: only if they had to be computed.
    """
    require_range("seed", seed, 0, 2**32 - 1, whole=True)
    adata = open_data(data)
    cells = Cells(adata, cluster_key=cluster_key, embedding=embedding, latent=latent, seed=seed)
    members, gene_names = _lineage_members(lineages), as_names(genes)
    inferred = not (members or gene_names) and "velovae_state" in adata.obsm
    if not (members or gene_names or inferred):
        raise InputError(f"Name a gene to map, or a lineage among {listing(cells.labels)}.")
    if both := set(members) & set(gene_names):
        raise InputError(f"{listing(both)} names both a lineage and a gene; rename the lineage.")
    cells.check_names([label for labels in members.values() for label in labels], gene_names)
    valuation = Valuation(agent, steps, seed)
    observation = observation or valuation.observation
    require_choice("observation", observation, get_args(Observation))

    landscape = Landscape(cells, root, grid=grid, time_key=time_key)
    members = _lineage_members(_leaves(landscape)) if inferred else members
    targets = [*members, *gene_names]
    goals = [Goal.of(landscape, target=labels, genes=[], punish=[]) for labels in members.values()]
    if gene_names:
        levels = landscape.expression(gene_names).T
        goals += [Goal(level, np.zeros_like(level), discrete=False) for level in levels]

    rewards: dict[str, Any] = {"beta": beta, "velocity_weight": velocity_weight}
    # What the flow pays with no target at all says nothing about any target.
    nothing = Goal(np.zeros_like(landscape.time), np.zeros_like(landscape.time), discrete=False)
    drifting = solve(task_for(landscape, nothing, "decision", **rewards)).values
    values = {mode: np.empty((landscape.grid.n_nodes, len(goals))) for mode in MODES}
    maps = list(product(range(len(goals)), MODES))
    for i, mode in tqdm(maps, desc="Fate maps", unit="map", delay=1):
        task = task_for(landscape, goals[i], mode, **rewards, observation=observation)
        values[mode][:, i] = valuation(task, f"the {mode} map of {targets[i]!r}") - drifting

    pairs = [(name, label) for name, labels in members.items() for label in labels]
    settings = cells.keys | landscape.settings | rewards | {"seed": seed}
    record = {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "targets": np.array(targets, dtype=object),
        "lineages": pd.DataFrame(pairs, columns=["lineage", "cluster"], dtype="category"),
        "lineages_from": "transitions" if inferred else "",
        "genes": np.array(gene_names, dtype=str),
        **{key: "" if value is None else value for key, value in settings.items()},
        "agent": valuation.name,
        "steps": valuation.steps or 0,
        "gamma": landscape.gamma,
        "bridges": np.array(landscape.bridge_names, dtype=str),
        "computed": np.array(list(cells.computed), dtype=str),
    }
    record["lineages"].index = record["lineages"].index.astype(str)
    intensities = {
        f"cellgym_{mode}": unit_range(landscape.projection.to_cells(values[mode])) for mode in MODES
    }
    time = {"cellgym_pseudotime": landscape.cell_time}
    put_fields(adata, **by_slot(cells.computed | intensities | time))
    adata.uns["cellgym"] = record
    return adata


def cell_table(adata: AnnData) -> pd.DataFrame:
    """Return ``fate``'s results with one row for each cell."""
    record = adata.uns["cellgym"]
    columns = {"cell": adata.obs_names.to_numpy()}
    if record["cluster_key"]:
        columns["cluster"] = adata.obs[record["cluster_key"]].to_numpy()
    columns["pseudotime"] = adata.obs["cellgym_pseudotime"].to_numpy()
    for (i, target), mode in product(enumerate(record["targets"]), MODES):
        columns[f"{mode}_{target}"] = adata.obsm[f"cellgym_{mode}"][:, i]
    return pd.DataFrame(columns)


def _leaves(landscape: Landscape) -> list[str]:
    """Return the leaves of the transition graph that are large enough to map."""
    from cellgym.velocity.transitions import known_transitions, leaves_of

    cells = landscape.cells
    transitions = known_transitions(cells)
    leaves = [name for name in leaves_of(transitions) if name in landscape.node_labels]
    if not leaves:
        raise InputError(
            f"The cell types form no tree; name a lineage among {listing(cells.labels)}."
        )
    notice(f"Mapping the leaves of the transition graph: {listing(leaves)}.")
    if others := [name for name in cells.labels if name not in {*leaves, *transitions["parent"]}]:
        notice(f"Leaving out {listing(others)}: too few cells, or no relatives.")
    return leaves


def _lineage_members(lineages: Mapping[str, Names] | Names | None) -> dict[str, list[str]]:
    if not isinstance(lineages, Mapping):
        return {label: [label] for label in as_names(lineages)}
    members = {str(name): as_names(labels) for name, labels in lineages.items()}
    if empty := [name for name, labels in members.items() if not labels]:
        raise InputError(f"The lineage {listing(empty)} has no clusters.")
    return members
