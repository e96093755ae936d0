"""Playing whole episodes of a task, to measure an actor's discounted return."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from cellgym.agents.greedy import best_action
from cellgym.agents.unwrapping import masks_of
from cellgym.env.batch import Batch
from cellgym.env.single import CellFateEnv
from cellgym.env.task import Task
from cellgym.messages import InputError

Actor: TypeAlias = Callable[[Batch], np.ndarray]


def play(task: Task, actor: Actor, starts: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return the discounted return of one episode from each start, all played side by side."""
    batch = Batch(task, len(starts))
    batch.seed([np.random.default_rng(seed)] * batch.size)
    batch.begin(True, starts)
    returns, discount = np.zeros(batch.size), 1.0
    while not batch.episodes.ended.all():
        returns += discount * batch.step(actor(batch))[0]
        discount *= task.gamma
    return returns


def by_preference(preferences: np.ndarray) -> Actor:
    """Take each node's preferred move, among those that the masks allow."""
    return lambda batch: best_action(preferences[batch.episodes.node], batch.action_masks())


def at_random(seed: int) -> Actor:
    """Take any move that the masks allow."""
    rng = np.random.default_rng(seed)

    def act(batch: Batch) -> np.ndarray:
        masks = batch.action_masks()
        return best_action(rng.random(masks.shape, dtype=np.float32), masks)

    return act


class Predictor:
    """Calls a ``predict`` method with whichever of SB3's arguments it takes."""

    def __init__(self, agent: Any, *, deterministic: bool, masks: bool) -> None:
        if not callable(getattr(agent, "predict", None)):
            raise InputError(f"An agent needs a predict method; {type(agent).__name__} has none.")
        self._predict = agent.predict
        parameters = inspect.signature(agent.predict).parameters
        self._accepts = set(parameters) - (set() if masks else {"action_masks"})
        if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            self._accepts |= {"state", "episode_start", "deterministic"}
        self._deterministic = deterministic
        self.uses_masks = "action_masks" in self._accepts
        self.begin()

    def begin(self) -> None:
        self._state, self._first = None, True

    def __call__(self, observation: Any, masks: np.ndarray) -> np.ndarray:
        """Return actions for a batch of observations, or an action for one."""
        arguments = {
            "state": self._state,
            "episode_start": np.full(masks.shape[:-1] or 1, self._first),
            "deterministic": self._deterministic,
            "action_masks": masks,
        }
        answer = self._predict(
            observation, **{key: arguments[key] for key in arguments.keys() & self._accepts}
        )
        actions, self._state = answer if isinstance(answer, tuple) else (answer, None)
        self._first = False
        return np.asarray(actions)

    def takes_batches(self, task: Task) -> bool:
        """Find out by trying. An error that is not about batches will come again, unhidden."""
        rows = task.observations.rows
        try:
            # Two sizes, so that no mix-up of axes can pass for a batch.
            for size in (2, 3):
                self.begin()
                if self(rows[:size].copy(), np.ones_like(task.legal[:size])).shape != (size,):
                    return False
        except Exception:
            return False
        finally:
            self.begin()
        return True

    def act(self, batch: Batch) -> np.ndarray:
        return self(batch.observe(), batch.action_masks())


def play_singly(env: gym.Env, agent: Predictor, starts: np.ndarray, seed: int = 0) -> np.ndarray:
    """As ``play``, but through an env's wrappers. The rewards counted are still the task's."""
    core: Any = env.unwrapped
    rewards: list[float] = []

    def recording_step(action: int) -> Any:
        outcome = type(core).step(core, action)
        rewards.append(outcome[1])
        return outcome

    returns = np.zeros(len(starts))
    core.step = recording_step
    try:
        for i, node in enumerate(starts):
            rewards.clear()
            agent.begin()
            observation, _ = env.reset(seed=None if i else seed, options={"node": node})
            ended = False
            while not ended:
                action = agent(observation, masks_of(env))
                observation, _, terminated, truncated, _ = env.step(action.squeeze()[()])
                ended = terminated or truncated
            returns[i] = np.dot(rewards, core.gamma ** np.arange(len(rewards)))
    finally:
        del core.step
    return returns


def one_episode(agent: Any, task: Task) -> list[int]:
    """Return the nodes that an agent visits from the earliest node of the root."""
    env, start = CellFateEnv(task), task.roots[task.landscape.time[task.roots].argmin()]
    play_singly(env, Predictor(agent, deterministic=True, masks=True), np.array([start]))
    return env.path


def returns_of(
    agent: Predictor, env: Any, bare: Task | None, starts: np.ndarray, seed: int
) -> np.ndarray:
    """Play an agent side by side where both it and the env allow, and otherwise singly."""
    if bare is not None:
        if agent.takes_batches(bare):
            return play(bare, agent.act, starts, seed)
        env = CellFateEnv(bare)
    if not isinstance(env, gym.Env):
        raise InputError(
            "A vector env with wrappers cannot be started on chosen nodes; "
            "give a single env with the same wrappers."
        )
    return play_singly(env, agent, starts, seed)
