"""A trained model: what it says about any cells, and its file."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from cellgym.data.files import read_arrays, write_arrays
from cellgym.data.neighbours import Neighbours
from cellgym.messages import InputError, listing, notice
from cellgym.velocity.counts import Layers
from cellgym.velocity.networks import FASTEST, SLOWEST, Network, Posterior, Prediction
from cellgym.velocity.ordering import Direction
from cellgym.velocity.preprocessing import Preprocessing, distinct, neighbours_among
from cellgym.velocity.record import FORMAT
from cellgym.velocity.relatives import Relatives
from cellgym.velocity.settings import Settings

DRAWS = 8  # behind a velocity's uncertainty
CACHED_ENTRIES = 400_000  # keeps the arithmetic within the processor's cache


class Encoded(NamedTuple):
    usable: np.ndarray  # cells: has both kinds of RNA; the rest is meaningless where not
    components: np.ndarray
    neighbours: Neighbours  # among the model's reference cells
    posterior: Posterior


@dataclass(frozen=True)
class Fitted:
    settings: Settings
    preprocessing: Preprocessing
    features: np.ndarray  # of the reference cells
    network: Network
    direction: Direction
    held_out: np.ndarray  # names of cells
    evidence: dict[str, str | list[str]]  # the root, its cluster key and the capture-time key

    @property
    def digest(self) -> str:
        """Tells this fit's results from any other's."""
        activity = self.network.activity.detach().cpu().numpy()
        return hashlib.sha256(activity.tobytes()).hexdigest()[:16]

    def columns_in(self, adata: AnnData) -> np.ndarray:
        """Find the model's genes. Repeated names match in their order."""
        columns = distinct(adata.var_names).get_indexer(self.preprocessing.genes)
        if (columns < 0).any():
            missing = self.preprocessing.genes[columns < 0]
            raise InputError(f"The data lacks genes that the model needs: {listing(missing)}.")
        return columns

    @torch.no_grad()
    def encode(self, adata: AnnData) -> Encoded:
        columns, preprocessing = self.columns_in(adata), self.preprocessing
        if adata.n_vars != preprocessing.n_source_genes:
            notice(
                f"The model saw {preprocessing.n_source_genes} genes, not {adata.n_vars}, "
                "so each cell's size is estimated from the fitted genes alone."
            )
        usable, components, neighbours, posteriors = [], [], [], []
        for _, counts in Layers(adata, self.settings.ambiguous).blocks():
            normalised = preprocessing.normalise(counts, columns)
            usable.append((normalised.sizes > 0).all(axis=0))
            components.append(preprocessing.components(normalised))
            neighbours.append(neighbours_among(preprocessing.reference, components[-1]))
            features = torch.as_tensor(neighbours[-1].mean(self.features))
            posteriors.append(self.network.encoder(features.to(self.network.noise.device)))
        if not any(block.any() for block in usable):
            raise InputError("No cell has both spliced and unspliced counts.")
        return Encoded(
            np.concatenate(usable),
            np.concatenate(components),
            Neighbours(*map(np.concatenate, zip(*neighbours, strict=True))),
            Posterior(*map(torch.cat, zip(*posteriors, strict=True))),
        )

    @torch.no_grad()
    def decode(
        self, posterior: Posterior, genes: np.ndarray
    ) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
        """Yield blocks of cells with their results for these genes, in normalised counts."""
        net, generator = (
            self.network.of_genes(genes),
            torch.Generator().manual_seed(self.settings.seed),
        )
        known, levels = net.prototypes(net.known_state), net.log_levels.exp()
        u_scale, s_scale = net.gene_scale
        # Draws show only the posterior's spread. What the fit misses of u and s is an error too.
        misfit = ((net.rates()[1:] * net.noise).square().sum(dim=0)) * s_scale.square()
        everyone = Relatives.of(net, posterior.time, posterior.state).rows

        def predict(block: slice, generator: torch.Generator | None) -> Prediction:
            time, state = Posterior(*(part[block] for part in posterior)).draw(generator)
            mixture = net.prototypes(state)
            earlier, _ = Relatives(everyone[:, block]).mixtures(
                net, known, time, mixture, generator
            )
            return net.predict(mixture, (earlier @ level for level in levels), net.rates(generator))

        size = max(64, CACHED_ENTRIES // max(len(s_scale), known.shape[1]))
        for block in (slice(i, i + size) for i in range(0, len(posterior.time), size)):
            mean = predict(block, None)
            velocity = mean.velocity * s_scale
            squares, cosines = torch.zeros_like(velocity), torch.zeros_like(velocity[:, 0])
            for _ in range(DRAWS):
                drawn = predict(block, generator).velocity * s_scale
                lengths = drawn.norm(dim=1) * velocity.norm(dim=1)
                cosines += (drawn * velocity).sum(dim=1) / lengths.clamp(min=1e-20)
                squares += drawn.sub_(velocity).square_()
            results: dict[str, Tensor] = {
                "velocity": velocity,
                "velovae_velocity_std": (squares / DRAWS + misfit).sqrt(),
                "velovae_unspliced": mean.unspliced * u_scale,
                "velovae_spliced": mean.spliced * s_scale,
                "velovae_transcription": mean.transcription * s_scale,
                "velovae_confidence": cosines / DRAWS,
            }
            yield block, {name: values.cpu().numpy() for name, values in results.items()}

    @torch.no_grad()
    def gene_table(self) -> pd.DataFrame:
        net = self.network
        (alpha, beta, gamma), (u_scale, s_scale) = net.rates(), net.gene_scale
        columns = {"alpha": alpha * s_scale, "beta": beta, "gamma": gamma}
        if self.settings.full_vb:
            columns |= dict(
                zip([f"log_{k}_std" for k in columns], net.rates.log_std.exp(), strict=True)
            )
        columns |= {"scaling": u_scale / s_scale, "induction": net.induction_logit.sigmoid()}
        columns |= {"sigma_u": net.noise[0] * u_scale, "sigma_s": net.noise[1] * s_scale}
        bounded = [(rate < 1.03 * SLOWEST) | (rate > 0.97 * FASTEST) for rate in (beta, gamma)]
        columns["rate_bounded"] = (bounded[0] | bounded[1]).float()
        arrays = {f"velovae_{name}": values.cpu().numpy() for name, values in columns.items()}
        return pd.DataFrame(arrays, index=self.preprocessing.genes)

    def save(self, path: Path) -> None:
        header = {"format": FORMAT, "settings": asdict(self.settings), "evidence": self.evidence}
        header["direction"] = asdict(self.direction)
        arrays = {f"network.{k}": v.cpu().numpy() for k, v in self.network.state_dict().items()}
        arrays |= vars(self.preprocessing) | {"features": self.features, "held_out": self.held_out}
        write_arrays(path, header, arrays)

    @classmethod
    def load(cls, path: Path, device: torch.device) -> Self:
        return read_arrays(path, "VeloVAE", FORMAT, partial(cls._from_arrays, device=device))

    @classmethod
    def _from_arrays(cls, header: dict, saved: dict[str, np.ndarray], device: torch.device) -> Self:
        settings = Settings(**header["settings"])
        weights = {
            name.removeprefix("network."): torch.as_tensor(values)
            for name, values in saved.items()
            if name.startswith("network.")
        }
        (n_prototypes, n_genes), (n_known, n_states) = (
            weights[name].shape for name in ("activity", "known_state")
        )
        shape = saved["features"].shape[1], n_states, n_prototypes, n_genes, n_known
        network = Network(*shape, settings.full_vb)
        network.load_state_dict(weights)
        return cls(
            settings,
            Preprocessing(**{field.name: saved[field.name] for field in fields(Preprocessing)}),
            saved["features"],
            network.to(device),
            Direction(**header["direction"]),
            saved["held_out"],
            header["evidence"],
        )
