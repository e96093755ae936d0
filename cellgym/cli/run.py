"""``cellgym run``: from a file to fate maps, their analyses and a report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cellgym.cli import options as o
from cellgym.cli.output import Output
from cellgym.cli.velocity import time_key
from cellgym.messages import silenced

if TYPE_CHECKING:
    from anndata import AnnData

OWN = ["result.h5ad", "report.html", "pseudotime.png", "intensities.png"]
OWN += ["intensities_" + "[0-9]" * digits + ".png" for digits in (1, 2, 3, 4)]


def output_of(out: Path) -> Output:
    from cellgym.analysis.record import TABLES

    return Output(out, "run", OWN, [f"{name}.csv" for name in ("cells", *TABLES)])


def run(
    data: o.DataFile,
    out: o.Out,
    clusters: o.Clusters = None,
    root: o.Root = None,
    lineage: o.Lineage = None,
    gene: o.Gene = None,
    score: Annotated[
        list[str] | None,
        Option(
            metavar="KEY", help="A numeric obs column to reward, or lda for its topics. Repeatable."
        ),
    ] = None,
    embedding: o.Embedding = None,
    latent: o.Latent = None,
    batch: Annotated[
        str | None, Option(metavar="KEY", help="The obs column of batches to align.")
    ] = None,
    time: o.Time = None,
    capture_time: o.CaptureTime = None,
    root_marker: Annotated[
        str | None, Option(metavar="GENE", help="A gene of the earliest cells, in place of a root.")
    ] = None,
    condition: Annotated[
        str | None,
        Option(metavar="KEY", help="The obs column of conditions or time points to compare."),
    ] = None,
    sample: o.Sample = None,
    reference: Annotated[
        str | None, Option(metavar="LABEL", help="The condition to compare with.")
    ] = None,
    start: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="The cluster or cell where trajectories begin. Repeatable."),
    ] = None,
    also_embedding: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="An embedding to check the results on. Repeatable."),
    ] = None,
    velocity_weight: o.VelocityWeight = 0.0,
    grid: o.Grid = 50,
    agent: Annotated[
        str, Option(metavar="NAME", help="Whose values to map: exact, q, a2c, dqn or module:Class.")
    ] = "exact",
    steps: o.Steps = None,
    observation: o.Observation = "latent",
    table: o.Table = None,
    loom: o.Loom = None,
    layer: o.Layer = None,
    kind: o.Kind = None,
    seed: o.Seed = 0,
) -> None:
    """Map fates, find decision points and drivers, and write a report."""
    from cellgym.agents.catalogue import recipe_for
    from cellgym.analysis.design import Design, require_condition
    from cellgym.analysis.everything import analyse
    from cellgym.analysis.fate import fate
    from cellgym.data.cells import Cells
    from cellgym.data.reading import read
    from cellgym.landscape.landscape import require_grid

    output_of(out).check(data, *table or [], *loom or [])
    require_condition(condition, reference)
    adata = read(data, tables=table, looms=loom, sample_key=sample)
    lineages = o.parse_lineages(lineage, adata, clusters)
    # A wrong name is refused before any fitting.
    cells = Cells(adata, cluster_key=clusters, embedding=embedding, layer=layer, kind=kind)
    with silenced():
        named = [label for labels in lineages.values() for label in labels]
        cells.check_names(named if cells.keys["cluster_key"] in adata.obs else [], gene or [])
        if condition is not None:
            Design.of(cells, condition, sample, reference)
        if start and cells.keys["cluster_key"] in adata.obs:
            cells.root(start)
        for key in also_embedding or []:
            Cells(adata, embedding=key)
    require_grid(grid)
    if agent != "exact":
        recipe_for(agent)
    policy: dict[str, Any] = {
        "agent": agent,
        "steps": steps,
        "observation": observation,
        "seed": seed,
    }
    fate(
        adata,
        cluster_key=clusters,
        root=root,
        lineages=lineages,
        genes=gene,
        scores=score,
        batch_key=batch,
        layer=layer,
        kind=kind,
        capture_time=capture_time,
        root_marker=root_marker,
        embedding=embedding,
        latent=latent,
        time_key=time_key(
            time, adata, cluster_key=clusters, root=root, capture_time=capture_time, seed=seed
        ),
        velocity_weight=velocity_weight,
        grid=grid,
        **policy,
    )
    comparison: dict[str, Any] = {
        "condition_key": condition,
        "sample_key": sample if condition else None,
        "reference": reference,
    }
    tables = analyse(adata, **comparison, embeddings=also_embedding, start=start, **policy)
    save_results(adata, tables, out)


def save_results(adata: "AnnData", tables: dict[str, Any], out: Path) -> None:
    from cellgym.analysis.record import cell_table
    from cellgym.data.files import write_csv, write_h5ad
    from cellgym.report.maps import fate_figures
    from cellgym.report.page import page
    from cellgym.report.style import save_png

    with output_of(out).writing() as folder:
        for name, table in {"cells": cell_table(adata), **tables}.items():
            write_csv(table, folder / f"{name}.csv")
        (folder / "report.html").write_text(page(adata), encoding="utf-8")
        for name, figure in fate_figures(adata):
            save_png(figure, folder / name)
        write_h5ad(adata, folder / "result.h5ad")
