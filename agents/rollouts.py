"""Compiled roll-outs of a policy given as a table, reported as SB3 would report them."""

import time
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from cellgym.agents.callbacks import watches_steps
from cellgym.agents.unwrapping import layers
from cellgym.env.kernels import (
    Episodes,
    Table,
    advance,
    allowed,
    begin,
    drawn_start,
    inlined,
    kernel,
    slipped,
)
from cellgym.env.task import Task
from cellgym.landscape.grid import N_ACTIONS


class Steps(NamedTuple):
    """What happened, as arrays of steps × envs."""

    node: np.ndarray
    action: np.ndarray
    next_node: np.ndarray
    length: np.ndarray  # of the episode so far
    reward: np.ndarray
    total: np.ndarray  # of the episode so far
    terminated: np.ndarray
    ended: np.ndarray

    @classmethod
    def empty(cls, *shape: int) -> "Steps":
        kinds = [np.int64] * 4 + [np.float64] * 2 + [np.bool_] * 2
        return cls(*(np.empty(shape, dtype=kind) for kind in kinds))


class Rollouts:
    """Plays a model's envs without calling them, which is sound only if they are bare."""

    def __init__(self, model: BaseAlgorithm, task: Task) -> None:
        self.task = task
        self.table = Table.of(task)
        self.episodes = Episodes.of(self.table, model.n_envs)
        # A resumed run must not replay the numbers that the first one drew.
        entropy = None if model.seed is None else [model.seed, model.num_timesteps]
        self.rng = np.random.default_rng(entropy)
        self._model = model
        writers = (vars(layer).get("results_writer") for layer in layers(model.env))
        self._monitor_files = [writer for writer in writers if writer is not None]

    def play(self, weights: np.ndarray, n_steps: int, *, masks: bool) -> Steps:
        """Take ``n_steps`` in each env, choosing moves in proportion to ``weights[node]``."""
        steps = Steps.empty(n_steps, self._model.n_envs)
        uniforms = self.rng.random((*steps.node.shape, 3))
        _play(self.table, self.episodes, weights.astype(np.float64), masks, uniforms, steps)
        return steps

    def report(self, steps: Steps, callback: BaseCallback) -> bool:
        """Count the steps, record finished episodes and call back. False means stop."""
        model = self._model
        assert model.ep_info_buffer is not None
        elapsed = round((time.time_ns() - model.start_time) / 1e9, 6)
        at, env = np.nonzero(steps.ended)
        model._episode_num += len(at)
        idle = not watches_steps(callback)
        if idle and not self._monitor_files:
            at, env = at[-model._stats_window_size :], env[-model._stats_window_size :]
        totals, lengths = steps.total[at, env].tolist(), steps.length[at, env].tolist()
        episodes = [{"r": r, "l": n, "t": elapsed} for r, n in zip(totals, lengths, strict=True)]
        model.ep_info_buffer.extend(episodes)
        for i, episode in zip(env.tolist(), episodes, strict=True) if self._monitor_files else ():
            self._monitor_files[i % len(self._monitor_files)].write_row(episode)
        if idle:
            model.num_timesteps += steps.node.size
            return callback.on_step()

        # Callbacks count calls, so they get one for each step, with SB3's usual locals.
        finished = iter(episodes)
        known, seen = self.task.infos, self.task.observations
        observations = seen.rows[seen.first[steps.next_node]]
        for t, (nodes, ended) in enumerate(
            zip(steps.next_node.tolist(), steps.ended.tolist(), strict=True)
        ):
            infos = [
                known[node] | ({"episode": next(finished)} if last else {})
                for node, last in zip(nodes, ended, strict=True)
            ]
            model.num_timesteps += len(nodes)
            callback.update_locals(
                {
                    "new_obs": observations[t],
                    "actions": steps.action[t],
                    "rewards": steps.reward[t],
                    "dones": steps.ended[t],
                    "infos": infos,
                }
            )
            if not callback.on_step():
                return False
        return True


@inlined
def draw_action(
    table: Table, episodes: Episodes, i: int, weights: np.ndarray, masks: bool, uniform: float
) -> int:
    """Choose a move in proportion to ``weights``, among the allowed ones if ``masks``."""
    total = 0.0
    for action in range(N_ACTIONS):
        if not masks or allowed(table, episodes, i, action):
            total += weights[action]
    remaining, chosen = uniform * total, 0
    for action in range(N_ACTIONS):
        if remaining >= 0 and (not masks or allowed(table, episodes, i, action)):
            remaining -= weights[action]
            chosen = action
    return chosen


@inlined
def take_step(
    table: Table, episodes: Episodes, i: int, action: int, uniform: float, steps: Steps, t: int
) -> None:
    """Move episode ``i`` and write down what happened."""
    steps.node[t, i], steps.action[t, i] = episodes.node[i], action
    reward, terminated = advance(table, episodes, i, slipped(action, table.slip, uniform))
    steps.reward[t, i], steps.terminated[t, i] = reward, terminated
    steps.next_node[t, i], steps.ended[t, i] = episodes.node[i], episodes.ended[i]
    steps.length[t, i], steps.total[t, i] = episodes.steps[i], episodes.total[i]


@kernel
def _play(
    table: Table,
    episodes: Episodes,
    weights: np.ndarray,
    masks: bool,
    uniforms: np.ndarray,
    steps: Steps,
) -> None:
    for t in range(uniforms.shape[0]):
        for i in range(uniforms.shape[1]):
            if episodes.ended[i]:
                begin(table, episodes, i, drawn_start(table, uniforms[t, i, 0]))
            here = weights[episodes.node[i]]
            action = draw_action(table, episodes, i, here, masks, uniforms[t, i, 1])
            take_step(table, episodes, i, action, uniforms[t, i, 2], steps, t)
