"""Both stages in turn: on one machine, with checkpoints, or on several through Ray Train."""

import hashlib
import pickle
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cellgym import __version__
from cellgym.cluster import ray_at
from cellgym.data.files import staged
from cellgym.messages import InputError, notice
from cellgym.velocity.networks import Network
from cellgym.velocity.observed import Observed
from cellgym.velocity.settings import Settings
from cellgym.velocity.stages import TimeStage, VelocityStage
from cellgym.velocity.starts import new_network, start_kinetics, start_modes
from cellgym.velocity.training import Report, Schedule, descend

TIME_SHARE = 0.25  # of the steps
CHECKPOINT_SECONDS = 10.0


class Checkpoint:
    """A file that holds an unfinished fit. Only the very same fit resumes from it."""

    def __init__(self, path: Path, observed: Observed, settings: Settings, schedule: Schedule):
        self.path, self._written = path, time.monotonic()
        digest = hashlib.sha256(repr((__version__, settings, schedule)).encode())
        for tensor in (observed.features, observed.gene_scale, observed.prior_time):
            digest.update(tensor.cpu().numpy().tobytes())
        self._fit, self._device = digest.hexdigest(), observed.features.device

    def read(self) -> dict[str, Any]:
        """Return the saved state under its stage's name, or nothing."""
        if not self.path.exists():
            return {}
        try:
            saved = torch.load(self.path, self._device, weights_only=True)
            fit, stage, state = saved["fit"], saved["stage"], saved["state"]
        except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, TypeError) as error:
            raise InputError(
                f"{str(self.path)!r} is no checkpoint; remove or rename it."
            ) from error
        if fit != self._fit:
            notice("Starting afresh: the checkpoint is of other data or settings.")
            return {}
        notice(f"Resuming after step {state['step']} of the {stage} stage.")
        return {stage: state}

    def keep(self, stage: str, state: dict[str, Any]) -> None:
        if time.monotonic() - self._written >= CHECKPOINT_SECONDS:
            with staged(self.path.parent) as folder:
                torch.save(
                    {"fit": self._fit, "stage": stage, "state": state}, folder / self.path.name
                )
            self._written = time.monotonic()


def fit(
    observed: Observed,
    settings: Settings,
    schedule: Schedule,
    report: Report,
    checkpoint_file: Path | None = None,
) -> Network:
    checkpoint = checkpoint_file and Checkpoint(checkpoint_file, observed, settings, schedule)
    saved = checkpoint.read() if checkpoint else {}
    network = new_network(observed, settings.n_states, settings.full_vb, settings.seed)

    def run(kind: type[TimeStage | VelocityStage], steps: int) -> None:
        keep = partial(checkpoint.keep, kind.name) if checkpoint else lambda _: None
        stage = kind(network, observed, settings)
        descend(stage, replace(schedule, steps=steps), report, saved.get(kind.name), keep)

    first = int(TIME_SHARE * schedule.steps)
    if VelocityStage.name in saved:
        network.load_state_dict(saved[VelocityStage.name]["weights"])
    else:
        start_modes(network, observed, start_kinetics(network, observed))
        run(TimeStage, first)
        start_kinetics(network, observed)
    run(VelocityStage, schedule.steps - first)
    if checkpoint:
        checkpoint.path.unlink(missing_ok=True)
    return network


def fit_on_ray(
    observed: Observed, settings: Settings, schedule: Schedule, report: Report, address: str
) -> Network:
    """Run ``fit`` on each of the schedule's workers, which share every batch."""
    with ray_at(address) as ray, tempfile.TemporaryDirectory() as folder:
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer
        from ray.util.queue import Queue

        resources = ray.cluster_resources()
        if resources.get("CPU", 0) < schedule.workers:
            raise InputError(
                f"{schedule.workers} workers need as many CPUs; the cluster has fewer."
            )
        outcome = Queue(actor_options={"num_cpus": 0})
        job = {"observed": ray.put(observed.to("cpu")), "outcome": outcome}
        TorchTrainer(
            _work,
            train_loop_config=job | {"settings": settings, "schedule": schedule},
            scaling_config=ScalingConfig(
                num_workers=schedule.workers, use_gpu=resources.get("GPU", 0) >= schedule.workers
            ),
            run_config=RunConfig(storage_path=folder),
        ).fit()
        result, reports = outcome.get()
    for arguments in reports:
        report(*arguments)
    if isinstance(result, InputError):
        raise result
    return result.to(observed.features.device)


def _work(job: dict[str, Any]) -> None:
    import ray
    from ray.train.torch import get_device

    schedule = replace(job["schedule"], worker=ray.train.get_context().get_world_rank())
    observed, reports = ray.get(job["observed"]).to(get_device()), []
    try:
        result: Any = fit(observed, job["settings"], schedule, lambda *x: reports.append(x)).cpu()
    except InputError as error:
        result = error
    if schedule.worker == 0:
        job["outcome"].put((result, reports))
