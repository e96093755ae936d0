"""From a sample of cells to the tensors that training needs, and the direction of time."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from cellgym.messages import InputError
from cellgym.velocity.counts import Sample
from cellgym.velocity.networks import HORIZON
from cellgym.velocity.observed import Observed
from cellgym.velocity.ordering import DECISIVE, Direction, agreement, order_cells
from cellgym.velocity.preprocessing import Preprocessing, choose_genes, neighbours_among
from cellgym.velocity.settings import Settings

FEWEST_CELLS = 30
ORDER_STD = 0.05 * HORIZON  # how far the kinetics may move a cell from its place on the graph


class Prepared(NamedTuple):
    preprocessing: Preprocessing
    features: np.ndarray  # reference cells × components, in units of time; the encoder's input
    observed: Observed
    direction: Direction


def prepare(
    sample: Sample,
    genes: pd.Index,
    settings: Settings,
    roots: list[np.ndarray],
    capture: np.ndarray | None,
    device: torch.device,
) -> Prepared:
    rows, counts = sample
    if len(rows) < FEWEST_CELLS:
        raise InputError(
            f"Only {len(rows)} cells have both spliced and unspliced counts; "
            f"velocity needs {FEWEST_CELLS}."
        )
    poisson = settings.likelihood == "poisson"
    if poisson and any((layer.data % 1).any() for layer in counts):
        raise InputError(
            "The Poisson model needs whole-number counts, but the layers have fractions. "
            "Give raw counts, or use the Gaussian model."
        )
    masks = [np.isin(rows, root) for root in roots]
    if not all(mask.any() for mask in masks):
        raise InputError("A root has no cell with both spliced and unspliced counts.")
    capture = None if capture is None else capture[rows]

    columns = choose_genes(counts, settings.n_genes)
    columns = columns[np.argsort(genes[columns], kind="stable")]  # whatever the file's order
    preprocessing, (values, sizes) = Preprocessing.fit(counts, columns, genes)
    reference = preprocessing.reference
    neighbours = neighbours_among(reference, reference)
    distance, direction = order_cells(
        values, neighbours.mean(reference), neighbours, masks, capture
    )
    _check(direction, distance, capture)

    per_distance = np.float32(HORIZON / distance.max())
    prior = _time_prior(neighbours.mean(distance[:, None])[:, 0] * per_distance, capture)
    features = reference * per_distance
    moments = np.stack([neighbours.mean(layer) for layer in values])
    scale = np.maximum(moments.std(axis=1), 1e-3 * moments.mean(axis=1) + 1e-12)
    moments /= scale[:, None]
    shuffled = np.random.default_rng(settings.seed).permutation(len(rows))
    held_out, training = np.split(shuffled, [max(2, round(settings.held_out * len(rows)))])

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array.astype(np.float32, copy=False), device=device)

    observed = Observed(
        tensor(neighbours.mean(features)),
        tensor(moments),
        tensor(scale),
        tensor(np.rint(values * sizes[..., None])) if poisson else None,
        tensor(sizes),
        tensor(prior[0]),
        tensor(prior[1]),
        torch.as_tensor(training, device=device),
        torch.as_tensor(held_out, device=device),
    )
    return Prepared(preprocessing, features, observed, direction)


def _check(direction: Direction, distance: np.ndarray, capture: np.ndarray | None) -> None:
    if not direction.decided:
        raise InputError(
            "The splicing kinetics cannot tell which way time runs: their margin is "
            f"{direction.margin:.1f} standard errors, and {DECISIVE:g} are needed. "
            "Name a root with root= (--root)."
        )
    if direction.contradicted:
        warnings.warn(
            f"The splicing kinetics contradict the {direction.source}, by {-direction.margin:.1f} "
            f"standard errors. Time follows the {direction.source}.",
            stacklevel=4,
        )
    if capture is not None and (fit := agreement(distance, capture)) < -0.1:
        warnings.warn(
            f"Time from the {direction.source} runs against the capture times (r = {fit:.2f}).",
            stacklevel=4,
        )


def _time_prior(order: np.ndarray, capture: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Multiply a Gaussian around each cell's place on the graph by one around its capture time."""
    precision = np.full(len(order), ORDER_STD**-2)
    total = order * precision
    if capture is not None and len(points := np.unique(capture[np.isfinite(capture)])) > 1:
        known = np.isfinite(capture)
        spread = 0.525 * HORIZON * np.gradient(points) / np.ptp(points)
        own = np.maximum(spread, ORDER_STD)[np.searchsorted(points, capture[known])] ** -2
        total[known] += own * HORIZON * (capture[known] - points[0]) / np.ptp(points)
        precision[known] += own
    return total / precision, precision**-0.5
