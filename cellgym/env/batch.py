"""Many episodes of one task: the core of both vector envs and of evaluation."""

from collections.abc import Sequence

import numpy as np

from cellgym.env.kernels import Episodes, Table, begin_all, fill_masks, step_all
from cellgym.env.task import Task
from cellgym.landscape.grid import N_ACTIONS
from cellgym.messages import require_range

MOST_COPIES = 1_000_000
DRAWS = 512  # random numbers held ready for each copy, memory allowing


class Batch:
    """Copies of a task. Each has its own generator, so it replays the single env of its seed."""

    def __init__(self, task: Task, size: int) -> None:
        require_range("The number of envs", size, 1, MOST_COPIES, whole=True)
        self.task = task
        self.size = size
        self.table = Table.of(task)
        self.episodes = Episodes.of(self.table, size)
        self._generators: list[np.random.Generator | None] = [None] * size
        self._uniforms = np.zeros((size, min(DRAWS, max(16, 4_000_000 // size))))
        self._used = np.full(size, self._uniforms.shape[1])
        self._in_stock = 0

    def seed(self, seeds: Sequence[int | np.random.Generator | None]) -> None:
        """Reseed each copy whose entry is not None."""
        for i, seed in zip(range(self.size), seeds, strict=True):
            if seed is not None:
                self._generators[i] = np.random.default_rng(seed)
                self._used[i] = self._uniforms.shape[1]
                self._in_stock = 0

    def begin(self, which: np.ndarray | bool, nodes: np.ndarray | None = None) -> None:
        """Begin new episodes in these copies, on ``nodes`` or at random."""
        waiting = self.episodes.ended & np.logical_not(which)
        self.episodes.ended[:] = which
        starts = np.full(self.size, -1 if nodes is None else nodes, dtype=np.int64)
        begin_all(self.table, self.episodes, starts, *self._stock())
        self.episodes.ended[:] = waiting

    def step(
        self, actions: np.ndarray, *, begin_ended: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return rewards, terminations and truncations."""
        actions = np.asarray(actions)
        if actions.shape != (self.size,) or actions.dtype.kind not in "iu":
            raise ValueError(
                f"Expected {self.size} whole-number actions, got {actions.dtype} {actions.shape}."
            )
        actions = np.ascontiguousarray(actions, dtype=np.int64)
        if actions.view(np.uint64).max() >= N_ACTIONS:  # unsigned, so negatives are caught too
            raise ValueError(f"Actions run from 0 to {N_ACTIONS - 1}.")
        outcome = np.zeros(self.size), np.zeros(self.size, bool), np.zeros(self.size, bool)
        step_all(self.table, self.episodes, actions, begin_ended, *self._stock(), *outcome)
        return outcome

    def observe(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return new observations of these copies."""
        seen, row = self.task.observations, self.episodes.node[which]
        if seen.random:
            uniforms, used = self._stock()
            draws = uniforms[np.arange(self.size)[which], used[which]]
            used[which] += 1
            row = seen.first[row] + (draws * seen.count[row]).astype(int)
        return seen.rows.take(row, axis=0)

    def action_masks(self) -> np.ndarray:
        masks = np.empty((self.size, N_ACTIONS), dtype=bool)
        fill_masks(self.table, self.episodes, masks)
        return masks

    def _stock(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the random numbers and how many each copy has used, with one left for each."""
        if self._in_stock == 0:
            width = self._uniforms.shape[1]
            for i in np.flatnonzero(self._used > 0.9 * width).tolist():
                generator = self._generators[i] = self._generators[i] or np.random.default_rng()
                row, used = self._uniforms[i], self._used[i]
                row[: width - used] = row[used:]
                generator.random(out=row[width - used :])
                self._used[i] = 0
            self._in_stock = width - int(self._used.max())
        self._in_stock -= 1
        return self._uniforms, self._used
