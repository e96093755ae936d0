"""Where a task's node values come from: the exact solver, a new agent or a trained one."""

from typing import Any

import numpy as np

from cellgym.agents.exact import Solution, solve
from cellgym.agents.unwrapping import tasks_in
from cellgym.env.task import Task
from cellgym.messages import notice


class Valuation:
    """Values tasks in the way that ``fate``'s ``agent`` argument asks."""

    def __init__(self, agent: Any, steps: int | None, seed: int) -> None:
        self.agent, self.steps, self.seed = agent, steps, seed
        self.exact = isinstance(agent, str) and agent == "exact"
        self.ready = hasattr(agent, "predict") and not isinstance(agent, type)
        self.name = agent if isinstance(agent, str) else _name_of(agent)
        if not (self.exact or self.ready):
            from cellgym.agents.catalogue import recipe_for

            self.recipe = recipe_for(agent)
            self.steps = steps or self.recipe.steps

    def __call__(self, task: Task, what: str) -> np.ndarray:
        if self.exact:
            return solve(task).values
        from cellgym.agents.catalogue import train
        from cellgym.agents.values import node_values, rolled_out_values

        if not self.ready:
            agent = self.recipe.build(task, seed=self.seed)
            train(agent, self.steps or 0)
            return node_values(agent, task)
        for own in self._trained_on():
            if np.array_equal(own.unshaped_reward, task.unshaped_reward):
                return node_values(self.agent, task) + own.potential  # which undoes any shaping
        # Its critic answers for some other reward, or for nobody knows which.
        notice(f"Valuing {what} by rolling out the given agent, which was not trained on it here.")
        return rolled_out_values(self.agent, task)

    def _trained_on(self) -> list[Task]:
        return [self.agent.task] if isinstance(self.agent, Solution) else tasks_in(self.agent)


def _name_of(agent: Any) -> str:
    return getattr(agent, "__name__", type(agent).__name__)
