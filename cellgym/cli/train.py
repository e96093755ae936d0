"""``cellgym train``: one agent on one task."""

import glob
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cellgym.cli import options as o
from cellgym.cli.output import Output, print_tensorboard_command
from cellgym.cli.velocity import time_key
from cellgym.messages import InputError

if TYPE_CHECKING:
    from cellgym.env.task import Task


def train(
    out: o.Out,
    data: o.OptionalDataFile = None,
    clusters: o.Clusters = None,
    root: o.Root = None,
    lineage: o.Lineage = None,
    gene: o.Gene = None,
    punish: Annotated[
        list[str] | None, Option(metavar="NAME", help="A gene that costs reward. Repeatable.")
    ] = None,
    mode: Annotated[
        str, Option(metavar="decision|contribution", help="Reward early or late nodes most.")
    ] = "decision",
    embedding: o.Embedding = None,
    latent: o.Latent = None,
    time: o.Time = None,
    shaping: Annotated[
        str | None, Option(metavar="KEY|velocity", help="An obs column as a shaping potential.")
    ] = None,
    velocity_weight: o.VelocityWeight = 0.0,
    grid: o.Grid = 50,
    revisit: o.Revisit = "terminate",
    start: o.Start = "root",
    observation: o.Observation = "latent",
    slip: o.Slip = 0.0,
    agent: Annotated[str, Option(metavar="NAME", help="q, a2c, dqn or module:Class.")] = "a2c",
    steps: o.Steps = None,
    table: o.Table = None,
    loom: o.Loom = None,
    sample: o.Sample = None,
    layer: o.Layer = None,
    kind: o.Kind = None,
    seed: o.Seed = 0,
) -> None:
    """Train an agent on one reward, and score it."""
    from cellgym.agents.catalogue import recipe_for
    from cellgym.data.reading import read
    from cellgym.env.options import make_task

    _output_of(out).check(data, *table or [], *loom or [])
    recipe_for(agent)
    if data is None and (table or loom):
        raise InputError("--table and --loom need a DATA file to join to.")
    adata = None if data is None else read(data, tables=table, looms=loom, sample_key=sample)
    lineages = o.parse_lineages(lineage, adata, clusters)
    if adata is not None:
        time, shaping = (
            time_key(key, adata, cluster_key=clusters, root=root, seed=seed)
            for key in (time, shaping)
        )
    rules: dict[str, Any] = {"mode": mode, "revisit": revisit, "start": start}
    rules |= {"observation": observation, "slip": slip}
    task = make_task(
        adata,
        cluster_key=clusters,
        root=root,
        target=[label for labels in lineages.values() for label in labels],
        genes=gene,
        punish=punish,
        embedding=embedding,
        latent=latent,
        layer=layer,
        kind=kind,
        time_key=time,
        shaping=shaping,
        velocity_weight=velocity_weight,
        grid=grid,
        **rules,
    )
    train_and_report(task, agent, steps, seed, out)


def train_and_report(task: "Task", name: str, steps: int | None, seed: int, out: Path) -> None:
    from cellgym.agents import catalogue, evaluate, node_values, solve
    from cellgym.agents.episodes import one_episode
    from cellgym.report.learning import save_agent_picture

    recipe, logs = catalogue.recipe_for(name), out / "tensorboard"
    agent = recipe.build(task, seed=seed, tensorboard_log=str(logs))
    catalogue.train(agent, steps or recipe.steps, progress_bar=True)
    evaluation = evaluate(agent, task)
    print(f"{name}: {evaluation}")

    with _output_of(out).writing() as folder:
        if hasattr(agent, "save"):
            agent.save(str(folder / "model"))
        saved = [file.name for file in sorted(folder.iterdir())]
        values = solve(task).values, node_values(agent, task)
        save_agent_picture(task, *values, one_episode(agent, task), folder / "agent.png")
        summary = {"agent": name, "seed": seed, "score": evaluation.score, **asdict(evaluation)}
        summary = {k: None if v != v else v for k, v in summary.items()}  # JSON has no NaN
        (folder / "score.json").write_text(json.dumps(summary | {"model": saved}, indent=2) + "\n")

    if logs.exists():
        print_tensorboard_command(logs)


def _output_of(out: Path) -> Output:
    return Output(
        out, "train", ["agent.png", *_earlier_model(out)], ["score.json", "model.zip", "model.npz"]
    )


def _earlier_model(out: Path) -> list[str]:
    """Name what an earlier run's agent saved, which may be anything, as glob patterns."""
    try:
        names = json.loads((out / "score.json").read_text())["model"]
    except (OSError, ValueError, KeyError, TypeError):
        return []
    return [glob.escape(Path(name).name) for name in names]
