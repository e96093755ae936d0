"""Callbacks that wake once for each roll-out, and so cost the fast paths nothing."""

from collections.abc import Callable

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from tqdm.auto import tqdm


class RolloutCallback(BaseCallback):
    """Calls ``on_rollout(model)`` after each roll-out, and stops learning once it returns False."""

    def __init__(self, on_rollout: Callable[..., bool]) -> None:
        super().__init__()
        self._on_rollout = on_rollout
        self.going = True

    def _on_rollout_end(self) -> None:
        self.going = self._on_rollout(self.model)

    def _on_step(self) -> bool:
        return self.going


class ProgressBar(RolloutCallback):
    def __init__(self) -> None:
        super().__init__(self._advance)

    def _on_training_start(self) -> None:
        self._first = self.model.num_timesteps
        total = self.locals["total_timesteps"] - self._first
        self._bar = tqdm(desc=type(self.model).__name__, total=total, unit="step", unit_scale=True)

    def _advance(self, model: object) -> bool:
        self._bar.update(min(self.model.num_timesteps - self._first, self._bar.total) - self._bar.n)
        return True

    def _on_training_end(self) -> None:
        self._bar.close()


def watches_steps(callback: BaseCallback) -> bool:
    """Say whether a callback must hear of every step."""
    if type(callback) is CallbackList:
        return any(map(watches_steps, callback.callbacks))
    if type(callback) is ConvertCallback:
        return callback.callback is not None
    return not isinstance(callback, RolloutCallback)
