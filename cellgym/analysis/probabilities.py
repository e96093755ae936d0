"""Fate probabilities: first from the landscape, then sharpened in the latent space."""

import numpy as np

from cellgym.landscape import Landscape, flux

STAGES = 40  # of pseudotime
LOOK_AHEAD = 2  # stages
REFERENCES = 500  # later cells, for each stage
BANDWIDTH = 0.25  # of the squared distance to the fifth neighbour
PICTURE = 0.25  # the landscape's weight in a geometric mean, at each stage
CHUNK = 500  # cells, whose distances stay within the processor's cache


def fate_probabilities(landscape: Landscape, members: np.ndarray) -> np.ndarray:
    """Return cells × (lineages, then any other fate), given who belongs to each lineage already."""
    placed = landscape.projection.placed
    if not members.shape[1]:
        return np.where(placed, 1, np.nan).astype(np.float32)[:, None]
    ends = [landscape.population(own) * (landscape.share(own, "") > 0) for own in members.T]
    elsewhere, surely_elsewhere = flux.other_ends(landscape, members)
    ends.append(landscape.population(elsewhere))
    fate = landscape.projection.to_cells(flux.destinations(landscape, np.column_stack(ends)))

    arrived = np.column_stack([members, surely_elsewhere])
    decided = arrived.any(axis=1) & placed
    fate[decided] = arrived[decided] / arrived[decided].sum(axis=1, keepdims=True)
    if landscape.cells.has_latent:
        _follow_later_cells(fate, landscape, placed & ~decided)
    return fate / fate.sum(axis=1, keepdims=True)


def _follow_later_cells(fate: np.ndarray, landscape: Landscape, free: np.ndarray) -> None:
    """From the last stage to the first, let each free cell take after similar, later ones.

    Genes often show a choice before the picture does. The total of each fate in a stage stays the
    landscape's, so that the sharpening moves probability between cells and cannot drift.
    """
    latent, time = landscape.cells.latent, landscape.cell_time
    rows = landscape.cells.order_of(np.isfinite(latent.sum(axis=1) + time + fate[:, 0]))
    stage = np.minimum(time[rows] * STAGES, STAGES - 1).astype(np.int8)
    for now in reversed(range(STAGES - 1)):
        present = rows[stage == now]
        later = rows[(stage > now) & (stage <= now + LOOK_AHEAD)][:REFERENCES]
        moving = present[free[present]]
        if len(later) <= 10 or not len(moving):
            continue
        centre = latent[later].mean(axis=0)
        ahead, beside = latent[later] - centre, latent[present[: REFERENCES // LOOK_AHEAD]] - centre
        radius = np.partition(_squared_distances(ahead, ahead), 5, axis=1)[:, 5]
        scale = np.median(radius) + 1e-30

        found = []
        for part in np.array_split(moving, len(moving) // CHUNK + 1):
            own = latent[part] - centre
            distance = _squared_distances(own, ahead)
            # At a dead end, all later cells are further off than those of the same stage.
            nearby = np.partition(_squared_distances(own, beside), min(1, len(beside) - 1), axis=1)
            gap = (distance.min(axis=1) - nearby[:, min(1, len(beside) - 1)]) / scale
            trust = (1 - PICTURE) * np.exp(-np.maximum(gap - 1, 0))[:, None]
            distance -= radius / 2  # or cells of little noise would be everyone's neighbours
            closeness = (distance.min(axis=1, keepdims=True) - distance) / (BANDWIDTH * scale)
            weights = np.exp(np.maximum(closeness, -30))
            inherited = weights @ fate[later] / weights.sum(axis=1, keepdims=True)
            pooled = (inherited + 1e-9) ** trust * fate[part] ** (1 - trust)
            found.append(pooled / pooled.sum(axis=1, keepdims=True))
        sharpened = np.vstack(found)
        sharpened *= fate[moving].sum(axis=0) / (sharpened.sum(axis=0) + 1e-30)
        fate[moving] = sharpened / sharpened.sum(axis=1, keepdims=True)


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squares = a @ (-2 * b).T
    squares += np.square(a).sum(axis=1)[:, None]
    squares += np.square(b).sum(axis=1)
    return squares.clip(min=0, out=squares)
