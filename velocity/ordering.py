"""A first time for every cell: its distance, along the neighbour graph, from an origin."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from cellgym.data.neighbours import Neighbours, nearest
from cellgym.messages import notice
from cellgym.velocity.lag import LagTest

DECISIVE = 3.0  # standard errors
CANDIDATES = 16
DIFFERENT = 0.5  # orderings that correlate less than this tell different stories
EARLY = 0.25  # of a piece's length


@dataclass(frozen=True)
class Direction:
    """Why time runs the way it does.

    ``margin`` is how far the splicing kinetics favour this ordering over its best rival, in
    standard errors. It is negative where they favour the rival.
    """

    source: Literal["kinetics", "root", "capture times"]
    margin: float

    @property
    def decided(self) -> bool:
        return self.source != "kinetics" or self.margin >= DECISIVE

    @property
    def contradicted(self) -> bool:
        return self.margin <= -DECISIVE

    def __str__(self) -> str:
        return f"direction from the {self.source}; kinetic margin {self.margin:.1f} standard errors"


class Candidate(NamedTuple):
    time: np.ndarray
    votes: np.ndarray
    is_tip: bool


class Piece:
    """Cells that the neighbour graph connects, and the origins that they might have."""

    def __init__(
        self, rows: np.ndarray, values: np.ndarray, states: np.ndarray, graph: sparse.csr_matrix
    ) -> None:
        self.rows, self.graph = rows, graph[rows][:, rows]
        self.test = LagTest(values[:, rows], states[rows], self.graph)

    def distances(self, origins: np.ndarray | int) -> np.ndarray:
        return csgraph.dijkstra(self.graph, indices=origins, min_only=True)

    @cached_property
    def candidates(self) -> list[Candidate]:
        """Spread origins over the piece, furthest first, which finds its tips."""
        groups, pool = self.test.groups, self.test.pool
        from_first = nearest_origin = self.distances(0)
        found: list[Candidate] = []
        for _ in range(min(CANDIDATES, pool.shape[0])):
            group = (pool @ nearest_origin).argmax()
            time = self.distances(int(np.where(groups == group, nearest_origin, -1).argmax()))
            if not found:
                from_first = nearest_origin = time
            # A tip has no way onwards: nothing near it lies much further from the first tip.
            level, around = pool @ from_first, pool @ time
            reach = 0.15 * level.max()
            onwards = level[around < around[group] + reach].max() - level[group]
            is_tip = not found or onwards < reach / 3
            found.append(Candidate(time, self.test.votes(time), bool(is_tip)))
            nearest_origin = np.minimum(nearest_origin, time)
        return found

    def ordered(
        self, roots: list[np.ndarray], capture: np.ndarray | None
    ) -> tuple[np.ndarray, Direction]:
        """Order by the roots (masks over all cells), or else capture times, or else kinetics."""
        origins = [self._deepest(root[self.rows]) for root in roots if self.holds(root)]
        if origins:
            time = self.distances(np.array(origins))
            return time, Direction("root", self._margin(time, given=True))
        if capture is not None:
            fits = [agreement(each.time, capture[self.rows]) for each in self.candidates]
            if max(fits) > max(0.1, DECISIVE / np.sqrt(len(self.rows))):
                time = self.candidates[int(np.argmax(fits))].time
                return time, Direction("capture times", self._margin(time, given=True))

        # An origin in mid-tissue must be clearly better than any at a tip.
        tip = max((each for each in self.candidates if each.is_tip), key=_support)
        best = max(self.candidates, key=_support)
        time = best.time if self.test.margin(best.votes, tip.votes) >= DECISIVE else tip.time
        return time, Direction("kinetics", self._margin(time))

    def holds(self, root: np.ndarray) -> bool:
        return bool(root[self.rows].sum() >= 0.2 * root.sum())

    def _margin(self, time: np.ndarray, *, given: bool = False) -> float:
        votes, tips = self.test.votes(time), (each for each in self.candidates if each.is_tip)
        rivals = [each.votes for each in tips if agreement(each.time, time) < DIFFERENT]
        # Plain reversal is enough to doubt the kinetics, but only another origin can refute a user.
        rivals += [] if given and rivals else [-votes]
        return min(self.test.margin(votes, rival) for rival in rivals)

    def _deepest(self, root: np.ndarray) -> int:
        """Return the root's cell that is furthest from where other cells take over."""
        share = (self.test.pool @ root.astype(float))[self.test.groups]
        core, outside = share >= share.max() / 2, np.flatnonzero(share < share.max() / 10)
        depth = self.distances(outside) if len(outside) else self.candidates[0].time
        return int(np.where(root & core, depth, -1).argmax())


def order_cells(
    values: np.ndarray,
    states: np.ndarray,
    neighbours: Neighbours,
    roots: list[np.ndarray],
    capture: np.ndarray | None,
) -> tuple[np.ndarray, Direction]:
    """Return each cell's distance from its origin, and the direction of the leading piece."""
    lengths = np.linalg.norm(states[neighbours.index] - states[:, None], axis=2) + 1e-6
    graph = neighbours.matrix(lengths.astype(float), len(states))
    graph = graph.maximum(graph.T)
    count, labels = csgraph.connected_components(graph)
    pieces = [Piece(np.flatnonzero(labels == i), values, states, graph) for i in range(count)]
    orders = {piece: piece.ordered(roots, capture) for piece in pieces}

    def precedence(piece: Piece) -> tuple[bool, float, int]:
        known = np.empty(0) if capture is None else capture[piece.rows]
        known = known[np.isfinite(known)]
        captured = np.median(known) if len(known) else np.inf
        return orders[piece][1].source != "root", captured, -len(piece.rows)

    first, *others = sorted(pieces, key=precedence)
    time = np.full(len(states), np.nan)
    time[first.rows], direction = orders[first]
    if (
        not direction.decided
        and others
        and precedence(first)[1] < precedence(others[-1])[1] < np.inf
    ):
        direction = Direction("capture times", direction.margin)  # they lie between the pieces
        exit_cell = nearest(states[others[0].rows], states[first.rows], 1).distance.argmin()
        to_exit = first.distances(int(exit_cell))
        time[first.rows] = to_exit.max() - to_exit
    if others:
        notice(
            f"The cells fall into {count} unconnected pieces. Those with no root of their own are "
            "placed in time by where they come closest to the others."
        )
    while others:
        contacts = {piece: _contact(piece, time, states) for piece in others}
        piece = min(others, key=lambda each: (precedence(each)[:2], contacts[each].gap))
        others.remove(piece)
        time[piece.rows] = _joined(piece, *orders[piece], contacts[piece], time, bool(roots))
    return time - time.min(), direction


def agreement(time: np.ndarray, other: np.ndarray) -> float:
    """Return Pearson's r over the cells where ``other`` is known, or 0 if either is constant."""
    known = np.isfinite(other)
    if not known.any() or np.ptp(other[known]) == 0 or np.ptp(time[known]) == 0:
        return 0.0
    return float(np.corrcoef(time[known], other[known])[0, 1])


def _support(candidate: Candidate) -> float:
    return float(candidate.votes.sum())


class Contact(NamedTuple):
    """Where a piece comes closest to the cells that have a time already."""

    cell: int  # within the piece
    gap: float
    time: float  # on the other side


def _contact(piece: Piece, time: np.ndarray, states: np.ndarray) -> Contact:
    timed = np.flatnonzero(np.isfinite(time))
    closest = nearest(states[timed], states[piece.rows], 1)
    cell = int(closest.distance.argmin())
    return Contact(cell, closest.distance[cell, 0], time[timed[closest.index[cell, 0]]])


def _joined(
    piece: Piece,
    own: np.ndarray,
    direction: Direction,
    contact: Contact,
    time: np.ndarray,
    rooted: bool,
) -> np.ndarray:
    """Run a piece onwards from its contact, unless there is clear evidence of something else."""
    origin, test, outwards = np.nanmin(time), piece.test, piece.distances(contact.cell)
    begins_here = own[contact.cell] < EARLY * own.max()
    begins_there = contact.time - origin < EARLY * (np.nanmax(time) - origin)
    if direction.source == "root":
        return origin + own
    contrary = test.margin(test.votes(own), test.votes(outwards)) >= DECISIVE
    if direction.decided and begins_here and begins_there and not rooted:
        return origin + own  # two lineages that are alike only at their roots
    if direction.decided and not begins_here and (contrary or direction.source != "kinetics"):
        upstream = begins_there and not rooted
        return own - own[contact.cell] + contact.time - contact.gap if upstream else origin + own
    return contact.time + contact.gap + outwards
