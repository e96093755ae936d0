"""``VeloVAE``: construct, train, then annotate or predict."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from cellgym.data.capture import capture_times
from cellgym.data.cells import Cells, Data, open_data
from cellgym.data.names import Names, as_names
from cellgym.messages import InputError, require_choice, require_range
from cellgym.velocity import results
from cellgym.velocity.counts import Layers, Sample
from cellgym.velocity.fitted import Fitted
from cellgym.velocity.fitting import fit, fit_on_ray
from cellgym.velocity.ordering import Direction
from cellgym.velocity.preparation import prepare
from cellgym.velocity.preprocessing import distinct
from cellgym.velocity.progress import progress_of
from cellgym.velocity.settings import Settings
from cellgym.velocity.training import Schedule

TRANSCRIPTS_PER_CELL = 360_000


class VeloVAE:
    """A variational autoencoder whose decoder is the kinetics of splicing.

    Args:
        data: an AnnData, or the path of one, with spliced and unspliced counts in its layers.
        cluster_key: the obs column of labels that ``root`` refers to.
        root: where development begins: a cluster, several, or one cell's name. Without a root or
            capture times, the kinetics decide which way time runs.
        capture_time: an obs column that says when each cell was collected.
        device: by default, CUDA where there is one.
        settings: any of the attributes of ``Settings``.
    """

    def __init__(
        self,
        data: Data,
        *,
        cluster_key: str | None = None,
        root: Names | None = None,
        capture_time: str | None = None,
        device: str | torch.device | None = None,
        **settings: Any,
    ) -> None:
        for name in settings:
            require_choice("setting", name, [field.name for field in fields(Settings)])
        self.settings, self.device = Settings(**settings), _device(device)
        self.adata = open_data(data)
        Layers(self.adata, self.settings.ambiguous)
        cells = Cells(self.adata, cluster_key=cluster_key)
        self._evidence: dict[str, Any] = {
            "root": as_names(root),
            "cluster_key": cells.keys["cluster_key"] or "",
            "capture_time": capture_time or "",
        }
        self._fitted: Fitted | None = None
        self._roots(), self._capture()  # a wrong name fails now

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise InputError("The model is not trained yet; call train() first.")
        return self._fitted

    @property
    def direction(self) -> Direction:
        """What decided the direction of time, and how strongly the kinetics agree."""
        return self.fitted.direction

    def sample(self) -> Sample:
        """Read the cells that training and moments use: all, unless there are very many."""
        layers = Layers(self.adata, self.settings.ambiguous)
        return layers.sample(self.settings.max_cells, self._roots(missing_ok=True), each=30)

    def train(
        self,
        steps: int = 240,
        *,
        batch_size: int = 192,
        learning_rate: float = 0.05,
        progress_bar: bool = False,
        tensorboard_log: str | os.PathLike[str] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        ray_address: str | None = None,
        workers: int = 2,
    ) -> Self:
        """Fit the model from the start, in at most ``steps`` steps over both stages.

        Args:
            checkpoint: a file that holds the fit until it ends. The same call resumes from it.
            ray_address: a Ray cluster, or "local", on which ``workers`` share each batch.
        """
        require_range("steps", steps, 4, whole=True)
        require_range("workers", workers, 1, 16, whole=True)
        if checkpoint is not None and ray_address is not None:
            raise InputError("A fit on Ray writes no checkpoint; give one or the other.")
        settings, team = self.settings, 1 if ray_address is None else workers
        schedule = Schedule(steps, batch_size, learning_rate, settings.seed, workers=team)
        roots, capture = self._roots(), self._capture()
        sample = self.sample()
        prepared = prepare(sample, self.adata.var_names, settings, roots, capture, self.device)
        with progress_of("VeloVAE", steps, progress_bar, tensorboard_log) as report:
            if ray_address is None:
                file = None if checkpoint is None else Path(checkpoint).expanduser()
                network = fit(prepared.observed, settings, schedule, report, file)
            else:
                network = fit_on_ray(prepared.observed, settings, schedule, report, ray_address)

        held_out = distinct(self.adata.obs_names)[
            sample.rows[prepared.observed.held_out.cpu().numpy()]
        ]
        # Training saw the genes by name; results list them as the data does.
        genes = np.argsort(distinct(self.adata.var_names).get_indexer(prepared.preprocessing.genes))
        self._fitted = Fitted(
            settings,
            prepared.preprocessing.of_genes(genes),
            prepared.features,
            network.of_genes(genes),
            prepared.direction,
            np.array(held_out, dtype=str),
            self._evidence,
        )
        return self

    def annotate(self, genes: Names | None = None, *, also: Names | None = None) -> AnnData:
        """Write the results into the model's AnnData, and return it.

        The layers hold ``genes``: by default all that were fitted or, where that would be too
        large, the most dynamic and whichever of ``also`` were fitted.
        """
        shown = results.shown_genes(self.fitted, self.adata, as_names(genes))
        extra = results.fitted_genes(self.fitted, self.adata, as_names(also))
        shown = np.union1d(shown, extra[extra >= 0])
        results.annotate(self.adata, self.sample(), self.fitted, shown)
        return self.adata

    def predict(self, data: Data, genes: Names | None = None) -> AnnData:
        """Return the results for any cells, as a new AnnData of the same genes as ``annotate``."""
        adata = open_data(data)
        return results.predict(
            adata, self.fitted, results.shown_genes(self.fitted, adata, as_names(genes))
        )

    def rates(self, days: float = 1.0) -> pd.DataFrame:
        """Return each gene's rates in real units, if the process takes this many days.

        Fluxes are in transcripts a minute where the gene is near its peak, for a cell of 360,000.
        Where ``bounded``, β or γ is at a limit of the model, and the rates are not measurements.
        """
        require_range("days", days, 1e-6)
        net, genes = self.fitted.network, self.fitted.gene_table()
        minutes = 1440 * days / np.ptp(np.quantile(net.known_time.cpu().numpy(), [0.01, 0.99]))
        transcripts = TRANSCRIPTS_PER_CELL / self.fitted.preprocessing.typical_totals.sum()
        with torch.no_grad():
            tables = torch.cat([net.activity.sigmoid()[None], net.log_levels.exp()])
            peaks = tables.quantile(0.95, dim=1) * net.rates() * net.gene_scale[1]
        fluxes = peaks.cpu().numpy().T * transcripts / minutes
        table = pd.DataFrame(fluxes, genes.index, ["transcription", "splicing", "degradation"])
        table["half_life_hours"] = np.log(2) / genes["velovae_gamma"] * minutes / 60
        return table.assign(bounded=genes["velovae_rate_bounded"] > 0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file of arrays and JSON. Loading it runs no code."""
        self.fitted.save(Path(path).expanduser())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        data: "Data | None" = None,
        *,
        device: str | torch.device | None = None,
    ) -> Self:
        """Load a saved model. ``annotate`` needs ``data``; ``predict`` does not."""
        model = cls.__new__(cls)
        model.device = _device(device)
        model._fitted = fitted = Fitted.load(Path(path).expanduser(), model.device)
        model.settings, model._evidence = fitted.settings, fitted.evidence
        model.adata = AnnData() if data is None else open_data(data)
        return model

    # Rows are looked up at each use, since the user may filter the AnnData in between.
    def _roots(self, *, missing_ok: bool = False) -> list[np.ndarray]:
        if not self._evidence["root"]:
            return []
        try:
            cells = Cells(self.adata, cluster_key=self._evidence["cluster_key"] or None)
            return cells.root(self._evidence["root"])
        except InputError:
            if missing_ok:
                return []
            raise

    def _capture(self) -> np.ndarray | None:
        key = self._evidence["capture_time"]
        return capture_times(self.adata, key) if key else None


def _device(wanted: str | torch.device | None) -> torch.device:
    return torch.device(wanted or ("cuda" if torch.cuda.is_available() else "cpu"))
