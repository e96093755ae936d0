"""The branching ODE: rates that are constant within each cell type, chained along their tree."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from cellgym.data.cells import Cells
from cellgym.data.fields import put_fields
from cellgym.data.keys import VELOCITY_TIME
from cellgym.messages import InputError
from cellgym.velocity.fitted import CACHED_ENTRIES
from cellgym.velocity.known_tree import digest_of_labels
from cellgym.velocity.model import VeloVAE
from cellgym.velocity.progress import progress_of
from cellgym.velocity.results import moments_of, widened
from cellgym.velocity.training import Schedule, descend
from cellgym.velocity.transitions import Edges, transition_graph
from cellgym.velocity.tree import Tree, TreeStage

RATES = ("alpha", "beta", "gamma")
START_QUANTILE = 0.05


class BranchingODE:
    """Rates for each cell type, fitted along the times of a trained ``VeloVAE``.

    The other arguments are those of ``transition_graph``, whose table is ``transitions``.
    """

    def __init__(
        self,
        model: VeloVAE,
        cluster_key: str | None = None,
        *,
        fixed: Edges = (),
        forbidden: Edges = (),
        partitions: Mapping[str, str] | None = None,
    ) -> None:
        self.model, self.adata = model, model.adata
        if self.adata.uns.get("velovae", {}).get("fit") != model.fitted.digest:
            model.annotate()
        key = cluster_key or model.fitted.evidence["cluster_key"] or None
        self.cells = cells = Cells(self.adata, cluster_key=None if key is None else str(key))
        self.transitions = transition_graph(
            self.adata,
            cells.keys["cluster_key"],
            fixed=fixed,
            forbidden=forbidden,
            partitions=partitions,
        )
        present = cells.clusters[self.adata.obs["velovae_fitted"].to_numpy()].dropna().unique()
        children = list(self.transitions["child"])
        self.types = [
            name for name in cells.labels if name in present and name not in children
        ] + children
        self._tree: Tree | None = None

    def train(
        self,
        steps: int = 300,
        *,
        batch_size: int = 192,
        learning_rate: float = 0.1,
        progress_bar: bool = False,
        tensorboard_log: Any = None,
    ) -> Self:
        self._read_cells()
        if len(np.unique(self._kind[self._kind >= 0])) < len(self.types):
            raise InputError("Some types have no cells any more; make a new BranchingODE.")
        fitted, sample = self.model.fitted, self.model.sample()
        labelled = self._kind[sample.rows] >= 0
        rows = sample.rows[labelled]
        held = np.random.default_rng(fitted.settings.seed).permutation(len(rows)) % 5 == 0
        kind, time, held_out = (self._tensor(x) for x in (self._kind[rows], self._time[rows], held))
        moments = self._tensor(moments_of(self.adata, sample, fitted)[:, labelled])
        moments /= fitted.network.gene_scale[:, None]
        tree = self._starting_tree(kind, time, moments)
        with progress_of("BranchingODE", steps, progress_bar, tensorboard_log) as report:
            schedule = Schedule(steps, batch_size, learning_rate, fitted.settings.seed)
            descend(TreeStage(tree, kind, time, moments, held_out), schedule, report)
        self._tree = tree
        return self

    @property
    def tree(self) -> Tree:
        if self._tree is None:
            raise InputError("The branching ODE is not trained yet; call train() first.")
        return self._tree

    def rates(self) -> dict[str, pd.DataFrame]:
        """Return genes × types for "alpha", "beta" and "gamma", in the units of the VeloVAE's."""
        fitted = self.model.fitted
        rates = self.tree.log_rates.detach().exp()
        rates[:, 0] *= fitted.network.gene_scale[1]
        tables = rates.cpu().numpy().transpose(1, 2, 0)
        genes = fitted.preprocessing.genes
        return {k: pd.DataFrame(x, genes, self.types) for k, x in zip(RATES, tables, strict=True)}

    @torch.no_grad()
    def annotate(self) -> AnnData:
        """Write the transitions, the rates and the fits into the model's AnnData, and return it."""
        adata, fitted = self.adata, self.model.fitted
        self._read_cells()
        tree, columns = self.tree, fitted.columns_in(adata)
        shown = np.flatnonzero(adata.var["velocity_genes"].to_numpy()[columns])
        part = Tree(
            tree.parent,
            tree.start,
            *(x[..., shown].exp() for x in (tree.log_rates, tree.log_initial)),
        )
        scales = fitted.network.gene_scale[[0, 1, 1]][:, None, shown]
        fits = np.zeros((3, adata.n_obs, len(shown)), dtype=np.float32)
        known = np.flatnonzero(self._kind >= 0)
        for rows in np.array_split(known, len(known) * len(shown) // CACHED_ENTRIES + 1):
            fit = part(self._tensor(self._kind[rows]), self._tensor(self._time[rows]))
            fits[:, rows] = (torch.stack(fit) * scales).cpu().numpy()

        names = (f"velovae_branching_{name}" for name in ("unspliced", "spliced", "velocity"))
        layers = {
            k: widened(x, columns[shown], adata.n_vars) for k, x in zip(names, fits, strict=True)
        }
        varm = {
            f"velovae_type_{name}": table.set_axis(columns).reindex(range(adata.n_vars)).to_numpy()
            for name, table in self.rates().items()
        }
        put_fields(adata, layers=layers, varm=varm)
        adata.uns["velovae"] |= {
            "transitions": self.transitions.astype({"parent": "category", "child": "category"}),
            "transitions_key": self.cells.keys["cluster_key"],
            "transitions_labels": digest_of_labels(self.cells),
            "types": np.array(self.types, dtype=object),
            "type_starts": tree.start.cpu().numpy(),
        }
        return adata

    @torch.no_grad()
    def _starting_tree(self, kind: Tensor, time: Tensor, moments: Tensor) -> Tree:
        """Start each type at the VeloVAE's mean transcription of its cells."""
        net = self.model.fitted.network
        parents = dict(zip(self.transitions["child"], self.transitions["parent"], strict=True))
        state, (alpha, beta, gamma) = self.adata.obsm["velovae_state"], net.rates()
        starts, rates, initial = [], [], []
        for number, name in enumerate(self.types):
            own = np.flatnonzero(self._kind == number)
            starts.append(np.quantile(self._time[own], START_QUANTILE if name in parents else 0.01))
            mixture = net.prototypes(self._tensor(state[own[:: len(own) // 2000 + 1]])).mean(dim=0)
            rates.append(torch.stack([net.transcription(mixture, alpha), beta, gamma]))
            lateness = (time - starts[-1]).abs() + 1e3 * (kind != number)
            initial.append(moments[:, lateness.argsort()[:10]].mean(dim=1))
        parent = np.array([self.types.index(parents.get(name, name)) for name in self.types])
        return Tree(
            self._tensor(parent),
            self._tensor(np.array(starts)),
            torch.stack(rates),
            torch.stack(initial),
        )

    def _read_cells(self) -> None:
        """Look up types and times afresh, since the user may have filtered the AnnData."""
        self.cells = Cells(self.adata, cluster_key=self.cells.keys["cluster_key"])
        self._kind = pd.Index(self.types).get_indexer(np.asarray(self.cells.clusters))
        self._time = self.cells.numbers(VELOCITY_TIME)
        self._kind[np.isnan(self._time)] = -1

    def _tensor(self, array: np.ndarray) -> Tensor:
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        return torch.as_tensor(array, device=self.model.device)
