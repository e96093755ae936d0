"""Any agent's value for each node."""

from typing import Any

import numpy as np

from cellgym.agents.episodes import Predictor, returns_of
from cellgym.agents.exact import Solution
from cellgym.agents.unwrapping import bare_task, task_of

REPEATS = 20  # episodes from each node, where chance plays a part


def node_values(agent: Any, env: Any) -> np.ndarray:
    """Return an agent's value for each node: its critic's, or else from roll-outs.

    A critic is a ``state_values(observations)`` method, or the value or Q network of an SB3 model.
    """
    task = bare_task(env)
    if task is not None:
        observations = task.observations.one_of_each(np.random.default_rng(0))
        if isinstance(agent, Solution):
            return agent.values[agent.task.observations.node_of(observations)]
        if hasattr(agent, "state_values"):
            return np.ravel(agent.state_values(observations))
        policy: Any = getattr(agent, "policy", None)
        critic = getattr(policy, "q_net", None) or getattr(policy, "predict_values", None)
        if critic is not None and not hasattr(policy, "lstm_actor"):
            values = critic(policy.obs_to_tensor(observations)[0])
            return values.detach().cpu().numpy().max(axis=1)
    return rolled_out_values(agent, env)


def rolled_out_values(agent: Any, env: Any) -> np.ndarray:
    """Return the mean discounted return of the agent's episodes from each node."""
    task = task_of(env)
    repeats = REPEATS if task.slip or task.observations.random else 1
    starts = np.tile(np.arange(task.n_nodes), repeats)
    predictor = Predictor(agent, deterministic=True, masks=True)
    return returns_of(predictor, env, bare_task(env), starts, 0).reshape(repeats, -1).mean(axis=0)
