"""A landscape with its targets: what every analysis works from."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.special import entr

from cellgym.agents.exact import solve, solve_many
from cellgym.analysis.probabilities import fate_probabilities
from cellgym.analysis.recall import recall, remember
from cellgym.analysis.record import FORMAT_VERSION, cells_of, digest, lineages_of, record_of
from cellgym.data.cells import Cells
from cellgym.data.fields import by_slot, put_fields
from cellgym.data.names import as_names
from cellgym.data.sampling import some_of_each
from cellgym.env.options import task_for
from cellgym.env.rewards import Goal, Mode, arrival_reward
from cellgym.landscape import Landscape
from cellgym.landscape.projection import unit_range
from cellgym.messages import InputError, require_choice, silenced

Results: TypeAlias = "AnnData | Study"
Found = TypeVar("Found")

SAMPLED_CELLS = 20_000  # for analyses that read every gene
LEAST_OF_A_CLUSTER = 200


@dataclass(eq=False)
class Study:
    """Targets are ordered as in the results: lineages, genes, then scores."""

    landscape: Landscape
    lineages: dict[str, list[str]]
    genes: list[str]
    scores: pd.DataFrame
    rewards: dict[str, Any]  # beta and velocity_weight
    _found: dict[tuple, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, results: Results) -> Self:
        """Rebuild the study behind ``fate``'s results."""
        if isinstance(results, cls):
            return results
        if not isinstance(results, AnnData):
            raise InputError(
                f"Give the AnnData that fate returned, not a {type(results).__name__}."
            )
        record = record_of(results)
        with silenced(), warnings.catch_warnings(action="ignore"):  # fate has said it all
            cells, time_key = cells_of(results), record["time_key"] or None
            scores = cells.scores(as_names(record["scores"]))
            if record["digest"] not in ("", digest(cells, time_key, scores)):
                raise _outdated("The cells, labels, embedding or scores have")
            size = int(record["grid"])
            landscape = Landscape(
                cells, record["root"], grid=size, time_key=time_key, projection=recall(cells, size)
            )
        # Bridges follow the latent space, which no digest covers. 0.1.0 broke ties another way.
        stored = results.obs["cellgym_pseudotime"].to_numpy(float)
        same = np.allclose(landscape.cell_time, stored, atol=0.01, equal_nan=True)
        if not same and record["version"] != "0.1.0":
            raise _outdated("The latent space, the places of cells or the pseudotime have")
        remember(landscape)
        rewards = {key: float(record[key]) for key in ("beta", "velocity_weight")}
        study = cls(landscape, lineages_of(record), as_names(record["genes"]), scores, rewards)
        if record["format_version"] == 1:
            put_fields(results, **by_slot(study.fate_fields | cells.computed))
            added = {"format_version": FORMAT_VERSION, "digest": digest(cells, time_key, scores)}
            results.uns["cellgym"] = record | added | {"latent": cells.keys["latent"] or ""}
        study.fate = np.asarray(results.obsm["cellgym_fate"])
        return study

    @property
    def cells(self) -> Cells:
        return self.landscape.cells

    @property
    def adata(self) -> AnnData:
        return self.cells.adata

    @property
    def targets(self) -> list[str]:
        return [*self.lineages, *self.genes, *self.scores]

    @property
    def time(self) -> np.ndarray:
        return self.landscape.cell_time

    def once(self, find: Callable[..., Found], *settings: Any) -> Found:
        """Return ``find(self, *settings)``, which several analyses need, working it out once."""
        if (find, settings) not in self._found:
            self._found[find, settings] = find(self, *settings)
        return self._found[find, settings]

    def column(self, target: str) -> int:
        require_choice("target", target, self.targets)
        return self.targets.index(target)

    @cached_property
    def members(self) -> np.ndarray:
        """Cells × lineages: who carries one of its labels."""
        columns = [self.cells.in_clusters(labels) for labels in self.lineages.values()]
        return np.array(columns, dtype=bool).reshape(len(columns), len(self.time)).T

    @cached_property
    def goals(self) -> list[Goal]:
        land = self.landscape
        goals = [Goal.of(land, target=own, genes=[], punish=[]) for own in self.lineages.values()]
        levels = [land.expression(self.genes)] if self.genes else []
        levels += [land.levels(v.to_numpy(), repr(k))[:, None] for k, v in self.scores.items()]
        return goals + [goal for part in levels for goal in Goal.at_levels(part)]

    @cached_property
    def fate(self) -> np.ndarray:
        return fate_probabilities(self.landscape, self.members)

    @property
    def fate_fields(self) -> dict[str, np.ndarray]:
        return {"cellgym_fate": self.fate, "cellgym_entropy": entr(self.fate).sum(axis=1)}

    def values(self, goals: list[Goal], mode: Mode) -> np.ndarray:
        """Return the exact values, nodes × goals."""
        land = self.landscape
        result = np.empty((land.grid.n_nodes, len(goals)), dtype=np.float32)
        together = np.array([not (g.discrete or self.rewards["velocity_weight"]) for g in goals])
        for i, goal in enumerate(goals):
            if together[i]:
                result[:, i] = arrival_reward(land.time, goal, mode, self.rewards["beta"])
            else:
                task = task_for(land, goal, mode, **self.rewards)
                result[:, i] = solve(task).values - self.drifting
        if together.any():
            result[:, together] = solve_many(land, result[:, together])
        return result

    @cached_property
    def drifting(self) -> np.ndarray | float:
        """What the flow pays with no target at all, which says nothing about any target."""
        if not self.rewards["velocity_weight"]:
            return 0.0
        nothing = Goal.at_levels(np.zeros((self.landscape.grid.n_nodes, 1)))[0]
        return solve(task_for(self.landscape, nothing, "decision", **self.rewards)).values

    def intensities(self, values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Turn node values into intensities of all cells, or of some."""
        return unit_range(self.landscape.projection.to_cells(values, rows))

    def stored(self, mode: Mode) -> np.ndarray:
        """Return the intensities in the results, which may be an agent's."""
        return np.asarray(self.adata.obsm[f"cellgym_{mode}"])

    @cached_property
    def rows(self) -> np.ndarray:
        """The cells that analyses of genes use: all with a place and a time, or a sample."""
        order = self.cells.order_of(np.isfinite(self.time))
        labelled = self.cells.keys["cluster_key"] is not None
        groups = self.cells.clusters.codes if labelled else np.zeros(len(self.time), dtype=int)
        least = min(LEAST_OF_A_CLUSTER, SAMPLED_CELLS // (int(groups.max()) + 2))
        return some_of_each(order, SAMPLED_CELLS, groups, least)

    @cached_property
    def logged(self) -> sparse.csr_matrix:
        """Their log expression of every gene."""
        return self.cells.expression.best().logged(rows=self.rows)

    def expression(self, genes: list[str]) -> np.ndarray:
        """Return their log expression of some genes."""
        if not genes:
            return np.empty((len(self.rows), 0), dtype=np.float32)
        expression = self.cells.expression
        places = [expression.locate(gene) for gene in genes]
        if "logged" in vars(self) and all(matrix is expression.best() for matrix, _ in places):
            return self.logged[:, [column for _, column in places]].toarray()
        return expression.of(genes, self.rows)

    def gene_levels(self, columns: np.ndarray) -> np.ndarray:
        """Return nodes × these columns of ``logged``, each rescaled to [0, 1]."""
        return unit_range((self.node_weights @ self.logged[:, columns]).toarray())

    @cached_property
    def node_weights(self) -> sparse.csr_matrix:
        """Nodes × ``rows``."""
        return self.landscape.projection.weights_of_cells(among=self.rows)

    def require_lineages(self, what: str) -> None:
        if not self.lineages:
            raise InputError(f"{what} need lineages; run cellgym.fate with some.")


def _outdated(what: str) -> InputError:
    return InputError(f"{what} changed since these results were made; run cellgym.fate again.")
