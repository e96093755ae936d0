"""``cellgym.fate``: pseudotime, intensities and fate probabilities for every cell."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from tqdm import tqdm

from cellgym import __version__
from cellgym.analysis.recall import remember
from cellgym.analysis.record import FORMAT_VERSION, digest, storable
from cellgym.analysis.study import Study
from cellgym.analysis.valuation import Valuation
from cellgym.data.cells import Cells, Data, open_data
from cellgym.data.fields import by_slot, drop_fields, put_fields
from cellgym.data.limits import require_within
from cellgym.data.names import Names, as_names
from cellgym.env.observations import Observation
from cellgym.env.options import require_rewards, task_for
from cellgym.env.rewards import MODES, Mode
from cellgym.landscape import Landscape, flux
from cellgym.landscape.landscape import require_grid
from cellgym.landscape.roots import Root, choose_root
from cellgym.messages import InputError, listing, notice, require_seed


def fate(
    data: Data,
    *,
    cluster_key: str | None = None,
    root: Names | None = None,
    lineages: Mapping[str, Names] | Names | None = None,
    genes: Names | None = None,
    scores: Names | None = None,
    embedding: str | None = None,
    latent: str | None = None,
    batch_key: str | None = None,
    layer: str | None = None,
    kind: str | None = None,
    time_key: str | None = None,
    capture_time: str | None = None,
    root_marker: str | None = None,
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
            With no lineages, genes or scores, the tissue's terminal clusters are mapped.
        genes: genes to map, each on its own.
        scores: numeric obs columns to map, or latent spaces such as "lda", for each component.
        batch_key: an obs column of batches. Harmony aligns them in the latent space, and unless
            an embedding is named, a new one is computed from that.
        capture_time, root_marker: with no root, an obs column of collection times or a gene of the
            earliest cells, from which to propose one.
        agent: the source of values. "exact" solves for them. "q", "a2c", "dqn", "module:Class"
            or a class trains one agent for each map. An object with ``predict`` is used as it is.
        steps: how long each new agent trains.
        observation: what agents see: "latent", or what a given agent was trained on.
        seed: for agents, and for an embedding, latent space or clusters that must be computed.

    The other arguments are those of ``cellgym.env.make_task``.

    Writes:
        obs["cellgym_pseudotime"]: in [0, 1].
        obsm["cellgym_decision"], obsm["cellgym_contribution"]: cells × targets, in [0, 1].
        obsm["cellgym_fate"]: the probability of each lineage, then of any other fate.
        obs["cellgym_entropy"]: their entropy, in nats.
        uns["cellgym"]: the ``targets`` that name those columns, and every setting.
        obsm["X_pca"], obsm["X_umap"], obs["leiden"] and the like: only if they had to be computed.
    """
    require_seed(seed)
    require_rewards(beta, velocity_weight)
    adata = open_data(data)
    keys = {"cluster_key": cluster_key, "embedding": embedding, "latent": latent}
    cells = Cells(adata, **keys, batch_key=batch_key, layer=layer, kind=kind, seed=seed)
    members, gene_names, score_names = _members(lineages), as_names(genes), as_names(scores)
    require_grid(grid)
    count = len(members) + len(gene_names) + len(score_names)
    require_within({"lineages": len(members), "targets": count})
    require_within({"cells × targets": adata.n_obs * count, "grid² × targets": grid**2 * count})
    cells.check_names([label for labels in members.values() for label in labels], gene_names)
    valuation = Valuation(agent, steps, seed, observation)
    if latent or batch_key:
        cells.latent  # noqa: B018 (what was asked for is computed, even if nothing needs it)
    numbers = cells.scores(score_names)
    named = pd.Index([*members, *gene_names, *numbers])
    if named.has_duplicates:
        twice = listing(named[named.duplicated()])
        raise InputError(f"{twice} names both a lineage and a gene or score; rename one.")

    start = choose_root(cells, root, time_key, capture_time, root_marker)
    landscape = Landscape(cells, start.names, grid=grid, time_key=time_key)
    lineages_from = ""
    if named.empty:
        lineages_from, ends = _suggested(landscape, start)
        members = _members(ends)
    rewards = {"beta": beta, "velocity_weight": velocity_weight}
    study = Study(landscape, members, gene_names, numbers, rewards)

    fields = {f"cellgym_{m}": study.intensities(_values(study, m, valuation)) for m in MODES}
    fields |= {"cellgym_pseudotime": study.time, **study.fate_fields}
    pairs = [(name, label) for name, labels in members.items() for label in labels]
    settings = (
        cells.keys
        | cells.expression.settings
        | landscape.settings
        | rewards
        | {"batch_key": batch_key, "seed": seed}
    )
    record = {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "digest": digest(cells, time_key, numbers),
        "targets": np.array(study.targets, dtype=object),
        "lineages": storable(pd.DataFrame(pairs, columns=["lineage", "cluster"])),
        "lineages_from": lineages_from,
        "genes": np.array(gene_names, dtype=str),
        "scores": np.array([cells.score_key(name) for name in score_names], dtype=str),
        "root_evidence": start.evidence,
        "root_from": start.source,
        **{key: "" if value is None else value for key, value in settings.items()},
        "embedding_columns": np.array(cells.embedding_columns),
        "matrices": np.array(cells.expression.judged, dtype=str),
        "agent": valuation.name,
        "steps": valuation.steps or 0,
        "gamma": landscape.gamma,
        "bridges": np.array(landscape.bridge_names, dtype=str),
        "computed": np.array(list(cells.computed), dtype=str),
    }
    put_fields(adata, **by_slot(cells.computed | fields))
    unused = set(cells.aligned_earlier) - {*cells.keys.values(), *record["scores"]}
    drop_fields(adata, "an earlier result", obs={"cellgym_distortion"}, obsm=sorted(unused))
    adata.uns["cellgym"] = record
    remember(landscape)
    return adata


def _values(study: Study, mode: Mode, valuation: Valuation) -> np.ndarray:
    if valuation.exact:
        return study.values(study.goals, mode)
    columns = []
    for name, goal in tqdm(
        list(zip(study.targets, study.goals, strict=True)), f"{mode} maps", delay=1
    ):
        task = task_for(
            study.landscape, goal, mode, **study.rewards, observation=valuation.observation
        )
        columns.append(valuation(task, f"the {mode} map of {name!r}") - study.drifting)
    return np.column_stack(columns)


def _suggested(landscape: Landscape, root: Root) -> tuple[str, list[str]]:
    """Propose lineages, from velocity's tree of types or else the landscape, and say which."""
    cells = landscape.cells
    if "velovae_state" in cells.adata.obsm and cells.keys["cluster_key"] in cells.adata.obs:
        from cellgym.velocity.known_tree import known_transitions, leaves_of

        tree = known_transitions(cells) if root.transitions is None else root.transitions
        if leaves := [name for name in leaves_of(tree) if name in landscape.node_labels]:
            notice(f"Mapping the leaves of the transition graph: {listing(leaves)}.")
            if others := [name for name in cells.labels if name not in {*leaves, *tree["parent"]}]:
                notice(f"Leaving out {listing(others)}: too few cells, or no relatives.")
            return "transitions", leaves
    ends = [cells.labels[code] for code in flux.terminal_clusters(landscape) if code >= 0]
    if not ends:
        raise InputError(
            f"No cluster ends a branch; name a gene, or a lineage among {listing(cells.labels)}."
        )
    notice(f"Mapping the clusters that end a branch: {listing(ends)}.")
    return "landscape", ends


def _members(lineages: Mapping[str, Names] | Names | None) -> dict[str, list[str]]:
    if not isinstance(lineages, Mapping):
        return {label: [label] for label in as_names(lineages)}
    members = {str(name): as_names(labels) for name, labels in lineages.items()}
    if empty := [name for name, labels in members.items() if not labels]:
        raise InputError(f"The lineage {listing(empty)} has no clusters.")
    return members
