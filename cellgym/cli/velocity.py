"""``cellgym velocity``: from spliced and unspliced counts to time and velocity."""

from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cellgym.cli import options as o
from cellgym.cli.output import Output, print_tensorboard_command
from cellgym.messages import InputError, listing

if TYPE_CHECKING:
    from anndata import AnnData

FIGURES = ["stream", "time", "3d", "genes", "transitions", "branching"]
OWN = ["result.h5ad", "velovae.npz", *(f"velocity_{name}.png" for name in FIGURES)]


def time_key(time: str | None, adata: "AnnData", **evidence: Any) -> str | None:
    """Return the obs column that ``--time`` means, fitting velocity if the file has none."""
    from cellgym.data.keys import VELOCITY_TIME

    if time != "velocity":
        return time
    if VELOCITY_TIME not in adata.obs:
        from cellgym.velocity import VeloVAE

        model = VeloVAE(adata, **evidence)
        model.train(progress_bar=True).annotate()
        print(f"Fitted velocity: {model.direction}.")
    return VELOCITY_TIME


def edges_option(meaning: str) -> Any:
    return Option(metavar="'A>B'", help=f"{meaning} Repeatable.")


def velocity(
    data: o.DataFile,
    out: o.Out,
    clusters: o.Clusters = None,
    root: o.Root = None,
    capture_time: o.CaptureTime = None,
    embedding: o.Embedding = None,
    gene: Annotated[
        list[str] | None, Option(metavar="NAME", help="A gene to draw. Repeatable.")
    ] = None,
    likelihood: Annotated[
        str, Option(metavar="gaussian|poisson", help="Fit smoothed moments, or raw counts.")
    ] = "gaussian",
    full_vb: Annotated[bool, Option("--full-vb", help="Give the rates posteriors too.")] = False,
    continuity: Annotated[
        float, Option(metavar="W", help="The weight of predicting each cell's successors.")
    ] = 0.0,
    days: Annotated[
        float, Option(metavar="D", min=1e-6, help="How long the process takes, for rates.csv.")
    ] = 1.0,
    branching: Annotated[
        bool, Option("--branching", help="Also find the tree of cell types, and rates for each.")
    ] = False,
    fix: Annotated[list[str] | None, edges_option("An edge that the tree must have.")] = None,
    forbid: Annotated[list[str] | None, edges_option("An edge that it must not have.")] = None,
    transition: Annotated[
        list[str] | None, edges_option("A known transition, to score the result against.")
    ] = None,
    steps: Annotated[int, Option(metavar="N", min=4, help="The most steps of training.")] = 240,
    max_cells: Annotated[int, Option(metavar="N", help="The most cells to train on.")] = 20_000,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Train on this Ray cluster.")] = None,
    workers: Annotated[int, Option(metavar="N", help="Ray workers that share each batch.")] = 2,
    table: o.Table = None,
    loom: o.Loom = None,
    sample: o.Sample = None,
    layer: o.Layer = None,
    kind: o.Kind = None,
    ambiguous: Annotated[
        str, Option(metavar="spliced|unspliced|ignored", help="Where ambiguous counts go.")
    ] = "auto",
    seed: o.Seed = 0,
) -> None:
    """Fit RNA velocity, and a time for each cell. Run it again to resume an interrupted fit."""
    from cellgym.data.cells import Cells
    from cellgym.data.fields import by_slot, put_fields
    from cellgym.data.files import write_csv, write_h5ad
    from cellgym.data.reading import read
    from cellgym.report.branching import branching_figures
    from cellgym.report.style import save_png
    from cellgym.report.velocity import velocity_figures
    from cellgym.velocity import BranchingODE, VeloVAE, scorecard
    from cellgym.velocity.transitions import edges_among

    output = Output(out, "velocity", OWN, ["rates.csv", "transitions.csv", "metrics.csv"])
    output.check(data, *table or [], *loom or [])
    adata, genes, logs = (
        read(data, tables=table, looms=loom, sample_key=sample),
        gene or [],
        out / "tensorboard",
    )
    cells = Cells(
        adata, cluster_key=clusters, embedding=embedding, layer=layer, kind=kind, seed=seed
    )
    cells.check_names([], genes)
    if (fix or forbid) and not branching:
        raise InputError("--fix and --forbid shape the tree, so they need --branching.")
    if (branching or transition) and cells.keys["cluster_key"] is None:
        raise InputError(f"Name the cell types with --clusters: {listing(adata.obs.columns)}.")
    fixed, forbidden, known = (
        edges_among(cells, o.parse_edges(texts, cells.labels)) if texts else []
        for texts in (fix, forbid, transition)
    )

    variant: dict[str, Any] = {"likelihood": likelihood, "full_vb": full_vb, "seed": seed}
    variant |= {"continuity": continuity, "max_cells": max_cells, "ambiguous": ambiguous}
    model = VeloVAE(adata, cluster_key=clusters, root=root, capture_time=capture_time, **variant)
    cells.embedding  # noqa: B018 (the plots need one, and a failure now costs no fit)
    where: dict[str, Any] = {"checkpoint": out / "checkpoint.pt"}
    if ray is not None:
        where = {"ray_address": ray, "workers": workers}
    model.train(steps, progress_bar=True, tensorboard_log=logs, **where).annotate(also=genes)
    tables = {"rates": model.rates(days).reset_index(names="gene")}
    figures = velocity_figures(cells, genes)
    if branching:
        tree = BranchingODE(model, fixed=fixed, forbidden=forbidden)
        tree.train(progress_bar=True, tensorboard_log=logs).annotate()
        tables["transitions"] = tree.transitions
        figures = chain(figures, branching_figures(adata, genes))

    with output.writing() as folder:
        for name, figure in figures:
            save_png(figure, folder / name)
        put_fields(adata, **by_slot(cells.computed))
        if known:
            scores = scorecard(adata, known, embedding=cells.keys["embedding"])
            tables["metrics"] = scores.rename_axis("metric").reset_index()
        for name, rows in tables.items():
            write_csv(rows, folder / f"{name}.csv")
        model.save(folder / "velovae.npz")
        write_h5ad(adata, folder / "result.h5ad")

    fitted = adata.obs["velovae_fitted"].sum(), len(tables.pop("rates"))
    print(f"Fitted {fitted[0]:,} cells and {fitted[1]:,} genes: {model.direction}.")
    for rows in tables.values():
        print(rows.to_string(index=False, float_format="{:.3f}".format))
    print_tensorboard_command(logs)
