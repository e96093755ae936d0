"""Showing training as it goes, in a bar and in TensorBoard."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from tqdm.auto import tqdm

from cellgym.velocity.training import Report


@contextmanager
def progress_of(
    name: str, steps: int, shown: bool, logs: str | os.PathLike[str] | None
) -> Iterator[Report]:
    with ExitStack() as stack:
        bar = stack.enter_context(tqdm(desc=name, total=steps, unit="step", disable=not shown))
        writer = None
        reached: dict[str, int] = {}

        def report(stage: str, step: int, losses: dict[str, float]) -> None:
            nonlocal writer
            reached[stage] = step
            bar.update(sum(reached.values()) - bar.n)
            if logs is None:
                return
            if writer is None:  # made late, so that a refused input leaves no empty run
                from torch.utils.tensorboard import SummaryWriter

                runs = (Path(logs) / f"{name}_{n}" for n in count(1))
                writer = stack.enter_context(SummaryWriter(next(r for r in runs if not r.exists())))
            for term, loss in losses.items():
                writer.add_scalar(f"{stage}/{term}", loss, step)

        yield report
        bar.update(steps - bar.n)  # it may have stopped early
