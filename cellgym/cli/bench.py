"""``cellgym bench``: tasks × agents × seeds."""

import json
import math
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cellgym.cli import options as o
from cellgym.cli.output import Output
from cellgym.messages import InputError

if TYPE_CHECKING:
    import pandas as pd


def bench(
    data: o.OptionalDataFile = None,
    out: o.Out = Path("cellgym-bench"),
    agent: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A name or module:Class. Repeatable. [default: q, a2c, dqn]"),
    ] = None,
    tissue: Annotated[
        list[str] | None, Option(metavar="easy|medium|hard", help="Repeatable. [default: all]")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", min=1, help="Runs of each agent on a task.")] = 5,
    steps: o.Steps = None,
    seconds: Annotated[
        float | None, Option(metavar="S", min=0.001, help="Stop each run after this long.")
    ] = None,
    threshold: Annotated[float, Option(metavar="SCORE", help="The score to time.")] = 0.95,
    revisit: o.Revisit = "allow",
    start: o.Start = "all",
    observation: o.Observation = "latent",
    slip: o.Slip = 0.0,
    clusters: o.Clusters = None,
    root: o.Root = None,
    lineage: o.Lineage = None,
    gene: o.Gene = None,
    embedding: o.Embedding = None,
    latent: o.Latent = None,
    table: o.Table = None,
    sample: o.Sample = None,
    layer: o.Layer = None,
    kind: o.Kind = None,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, help="Local processes. [default: one a core]")
    ] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
) -> None:
    """Compare agents on the built-in suite or on your own file. Run it again to resume."""
    from cellgym.agents.catalogue import recipe_for
    from cellgym.bench import suite, summary
    from cellgym.bench.run import Run
    from cellgym.bench.runner import perform_all
    from cellgym.data.files import write_csv
    from cellgym.data.reading import read
    from cellgym.report.learning import save_learning_curves

    output = Output(out, "bench", ["curves.png"], ["runs.csv", "summary.csv", "settings.json"])
    output.check(data, *table or [])
    agents = list(dict.fromkeys(agent or ["q", "a2c", "dqn"]))
    for name in agents:
        recipe_for(name)
    rules: dict[str, Any] = {"revisit": revisit, "start": start, "observation": observation}
    rules["slip"] = slip
    if data is None:
        if clusters or root or lineage or gene or embedding or latent or table or layer or kind:
            raise InputError("The suite's tasks are fixed; give a DATA file to set your own.")
        tasks = suite.simulated_tasks(tissue or list(suite.TISSUES), **rules)
    elif tissue:
        raise InputError("Give either a DATA file or --tissue, not both.")
    else:
        adata = read(data, tables=table, sample_key=sample)
        keys = {"cluster_key": clusters, "root": root, "embedding": embedding, "latent": latent}
        keys |= {"layer": layer, "kind": kind}
        lineages = o.parse_lineages(lineage, adata, clusters)
        tasks = suite.tasks_of(data.stem, adata, lineages, gene or [], **keys, **rules)

    runs = [Run(*which, steps, seconds) for which in product(tasks, agents, range(seeds))]
    results = perform_all(runs, tasks, out / "runs", workers=workers, ray_address=ray)
    by_run = summary.run_table(results, threshold)
    overall = summary.summary_table(by_run)
    source = f"suite version {suite.VERSION}" if data is None else data.name
    settings = {"source": source, "tasks": list(tasks), "seeds": seeds, "threshold": threshold}
    with output.writing() as folder:
        write_csv(by_run, folder / "runs.csv")
        write_csv(overall, folder / "summary.csv")
        bands = {measure: summary.curve_bands(results, measure) for measure in ("steps", "seconds")}
        save_learning_curves(bands, threshold, folder / "curves.png")
        budget = {"steps": steps, "seconds": seconds}
        (folder / "settings.json").write_text(json.dumps(settings | rules | budget, indent=2))

    print(f"{source}: {len(tasks)} tasks × {seeds} seeds, revisit={revisit}, start={start}")
    print(f"Interquartile means [95% intervals]; steps and seconds are to a score of {threshold}.")
    print(_readable(overall).to_string(index=False))


def _readable(overall: "pd.DataFrame") -> "pd.DataFrame":
    def number(value: float, style: str) -> str:
        return format(value, style) if math.isfinite(value) else "never"

    table = overall[["agent", "access"]].copy()
    styles = {
        "score": ".2f",
        "regret": ".3f",
        "agreement": ".2f",
        "steps": ",.0f",
        "seconds": ".3g",
    }
    for measure, style in styles.items():
        cells = overall[[measure, f"{measure}_low", f"{measure}_high"]].map(number, style=style)
        table[measure] = [
            middle if middle == low == high == "never" else f"{middle} [{low}, {high}]"
            for middle, low, high in cells.to_numpy()
        ]
    table["reached"] = overall["reached"].astype(str) + "/" + overall["runs"].astype(str)
    return table
