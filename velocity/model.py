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
from cellgym.data.cells import Cells, Data, Names, as_names, open_data
from cellgym.messages import InputError, require_choice, require_range
from cellgym.velocity import results
from cellgym.velocity.counts import Layers
from cellgym.velocity.fitted import Fitted
from cellgym.velocity.ordering import Direction
from cellgym.velocity.preparation import prepare
from cellgym.velocity.progress import progress_of
from cellgym.velocity.settings import Settings
from cellgym.velocity.stages import TimeStage, VelocityStage
from cellgym.velocity.starts import new_network, start_kinetics, start_modes
from cellgym.velocity.training import Schedule, descend

TIME_SHARE = 0.25  # of the steps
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
        Layers(self.adata)
        cells = Cells(self.adata, cluster_key=cluster_key)
        self._roots = cells.root(root) if as_names(root) else []
        self._capture = None if capture_time is None else capture_times(self.adata, capture_time)
        self._evidence: dict[str, Any] = {
            "root": as_names(root),
            "cluster_key": cells.keys["cluster_key"] or "",
            "capture_time": capture_time or "",
        }
        self._fitted: Fitted | None = None

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise InputError("The model is not trained yet; call train() first.")
        return self._fitted

    @property
    def direction(self) -> Direction:
        """What decided the direction of time, and how strongly the kinetics agree."""
        return self.fitted.direction

    def train(
        self,
        steps: int = 240,
        *,
        batch_size: int = 192,
        learning_rate: float = 0.05,
        progress_bar: bool = False,
        tensorboard_log: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Fit the model from the start, in at most ``steps`` steps over both stages."""
        require_range("steps", steps, 4, whole=True)
        require_range("batch_size", batch_size, 1, whole=True)
        require_range("learning_rate", learning_rate, 0)
        settings, first = self.settings, int(TIME_SHARE * steps)
        with progress_of(steps, progress_bar, tensorboard_log) as report:
            prepared = prepare(self.adata, settings, self._roots, self._capture, self.device)
            observed = prepared.observed
            network = new_network(observed, settings.n_states, settings.full_vb, settings.seed)
            start_modes(network, observed, start_kinetics(network, observed))
            schedule = Schedule(first, batch_size, learning_rate)
            descend(TimeStage(network, observed, settings), schedule, settings.seed, report)
            start_kinetics(network, observed)
            schedule = Schedule(steps - first, batch_size, learning_rate)
            descend(VelocityStage(network, observed, settings), schedule, settings.seed, report)

        held_out = self.adata.obs_names[prepared.rows[observed.held_out.cpu().numpy()]]
        self._fitted = Fitted(
            settings,
            prepared.preprocessing,
            prepared.features,
            network,
            prepared.direction,
            np.array(held_out, dtype=str),
            self._evidence,
        )
        return self

    def annotate(self) -> AnnData:
        """Write the results into the model's AnnData, and return it. See docs/outputs.md."""
        results.annotate(self.adata, self.fitted)
        return self.adata

    def predict(self, data: Data) -> AnnData:
        """Return the results for any cells, as a new AnnData of the model's genes."""
        return results.predict(open_data(data), self.fitted)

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


def _device(wanted: str | torch.device | None) -> torch.device:
    return torch.device(wanted or ("cuda" if torch.cuda.is_available() else "cpu"))
