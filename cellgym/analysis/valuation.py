"""Where a task's node values come from: the exact solver, a new agent or a trained one."""

from typing import Any, get_args

import numpy as np
from gymnasium import RewardWrapper
from gymnasium.spaces import Discrete

from cellgym.agents.exact import Solution, solve
from cellgym.agents.unwrapping import active_wrappers, tasks_in
from cellgym.env.observations import Observation
from cellgym.env.task import Task
from cellgym.messages import InputError, listing, notice, require_choice


class Valuation:
    """Values tasks in the way that ``fate``'s ``agent`` argument asks."""

    def __init__(
        self, agent: Any, steps: int | None, seed: int, observation: Observation | None
    ) -> None:
        self.agent, self.steps, self.seed = agent, steps, seed
        self.exact = isinstance(agent, str) and agent == "exact"
        self.ready = hasattr(agent, "predict") and not isinstance(agent, type)
        self.name = agent if isinstance(agent, str) else _name_of(agent)
        if not (self.exact or self.ready):
            from cellgym.agents.catalogue import recipe_for

            self.recipe = recipe_for(agent)
            self.steps = steps or self.recipe.steps
        self.trained_on = [agent.task] if isinstance(agent, Solution) else tasks_in(agent)
        self.wrappers = active_wrappers(agent.env) if tasks_in(getattr(agent, "env", None)) else []
        if changing := {
            type(w).__name__ for w in self.wrappers if not isinstance(w, RewardWrapper)
        }:
            raise InputError(
                f"The agent was trained through {listing(sorted(changing))}, which may change what "
                "it sees or does. Give an object whose predict works on the unwrapped env."
            )
        self.observation = observation or self._usual_observation()
        require_choice("observation", self.observation, get_args(Observation))
        if self.exact:  # it needs no states, which are slow to average over many cells
            self.observation = "node"

    def _usual_observation(self) -> Observation:
        if self.trained_on:
            return self.trained_on[0].observation
        by_number = isinstance(getattr(self.agent, "observation_space", None), Discrete)
        return "node" if by_number else "latent"

    def agent_for(self, task: Task) -> Any:
        """Return the solution, a newly trained agent, or the given one if it fits the task."""
        if self.exact:
            return solve(task)
        if not self.ready:
            from cellgym.agents.catalogue import train

            agent = self.recipe.build(task, seed=self.seed)
            train(agent, self.steps or 0)
            return agent
        space, needed = getattr(self.agent, "observation_space", None), task.observations.space()
        if space is not None and (
            space != needed if space.shape == () else space.shape != needed.shape
        ):
            raise InputError(
                f"The agent observes {space}, but this landscape shows {needed}. "
                "Give the data, grid and observation that it was trained with."
            )
        return self.agent

    def __call__(self, task: Task, what: str) -> np.ndarray:
        from cellgym.agents.values import node_values, rolled_out_values

        agent = self.agent_for(task)
        if not self.ready:
            return node_values(agent, task)
        for own in self.trained_on:
            if not self.wrappers and np.array_equal(own.unshaped_reward, task.unshaped_reward):
                return node_values(self.agent, task) + own.potential  # which undoes any shaping
        # Its critic answers for some other reward, or for nobody knows which.
        notice(f"Valuing {what} by rolling out the given agent, which was not trained on it here.")
        return rolled_out_values(self.agent, task)


def _name_of(agent: Any) -> str:
    return getattr(agent, "__name__", type(agent).__name__)
