"""Agents by name, ours or the user's, and one way to build and train any of them."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from cellgym.env.single import CellFateEnv
from cellgym.env.task import Task
from cellgym.messages import InputError, unknown


@dataclass(frozen=True)
class Recipe:
    """How to make one kind of agent."""

    source: str | Callable[..., Any]  # "module:name", or the class or function itself
    steps: int = 200_000
    n_envs: int | None = None  # copies in a native VecEnv; None gives a Gymnasium env
    settings: dict[str, Any] = field(default_factory=dict)

    def maker(self) -> Callable[..., Any]:
        return _import(self.source) if isinstance(self.source, str) else self.source

    def build(self, task: Task, **offered: Any) -> Any:
        """Construct the agent on ``task``, with whichever of ``offered`` it accepts."""
        if self.n_envs is None:
            env: Any = CellFateEnv(task)
        else:
            env = import_module("cellgym.agents.vec_env").CellFateVecEnv(self.n_envs, task)
        maker = self.maker()
        parameters = list(inspect.signature(maker).parameters)
        leading = ["MlpPolicy", env] if parameters[:1] == ["policy"] else [env][: len(parameters)]
        offered = {"gamma": task.gamma} | offered
        known = {*parameters[len(leading) :], *getattr(maker, "also_accepts", ())}
        return maker(*leading, **{k: offered[k] for k in known & set(offered)} | self.settings)


# The best that scripts/tune_stock_agents.py finds.
STOCK_A2C = {"learning_rate": 3e-3, "n_steps": 8, "ent_coef": 0.05, "gae_lambda": 0.8}
STOCK_DQN = {
    "learning_rate": 1e-3,
    "batch_size": 512,
    "train_freq": 1,
    "n_steps": 8,
    "target_update_interval": 1000,
    "exploration_fraction": 0.05,
    "buffer_size": 100_000,
}
RECIPES = {
    "exact": Recipe("cellgym.agents:solve", 0),
    "q": Recipe("cellgym.agents:TabularQ", 2_000_000),
    "a2c": Recipe("cellgym.agents:A2C", 100_000),
    "dqn": Recipe("cellgym.agents:DQN", 100_000),
    "a2c-rollouts": Recipe("cellgym.agents:A2C", 5_000_000, 256, {"fast_path": "rollouts"}),
    "q-generic": Recipe("cellgym.agents:TabularQ", 1_000_000, 64, {"fast_path": None}),
    "a2c-generic": Recipe("cellgym.agents:A2C", 2_000_000, 256, {"fast_path": None}),
    "dqn-generic": Recipe("cellgym.agents:DQN", 500_000, 256, {"fast_path": None}),
    "sb3-a2c": Recipe("stable_baselines3:A2C", 2_000_000, 256, STOCK_A2C),
    "sb3-dqn": Recipe("stable_baselines3:DQN", 500_000, 256, STOCK_DQN),
}


def recipe_for(agent: str | Callable[..., Any]) -> Recipe:
    """Look up a name in ``RECIPES``, or describe a ``module:Class`` or a class."""
    if isinstance(agent, str) and ":" not in agent:
        if agent not in RECIPES:
            raise unknown("agent", agent, [*RECIPES, "module:Class"])
        return RECIPES[agent]
    recipe = Recipe(agent)
    recipe.maker()  # a wrong name fails now
    return recipe


def train(agent: Any, steps: int, **offered: Any) -> None:
    """Call the agent's ``learn``, if it has one, with whichever of ``offered`` it accepts."""
    if hasattr(agent, "learn"):
        known = inspect.signature(agent.learn).parameters
        agent.learn(steps, **{key: value for key, value in offered.items() if key in known})


def _import(source: str) -> Callable[..., Any]:
    module_name, _, name = source.partition(":")
    # A console script, unlike python itself, does not look in the current folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = import_module(module_name.removesuffix(".py"))
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        raise InputError(f"Cannot import the agent {source!r}: {error}.") from error
    if not callable(getattr(module, name, None)):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise unknown(f"class in {module_name}:", name, classes)
    return getattr(module, name)
