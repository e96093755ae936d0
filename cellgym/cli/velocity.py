"""``cellgym velocity``: from spliced and unspliced counts to time and velocity."""

from typing import Annotated, Any

from typer import Option

from cellgym.cli import options as o

FIGURES = ["stream", "time", "3d", "genes"]
WRITTEN = ["result.h5ad", "velovae.npz", "rates.csv", *(f"velocity_{name}.png" for name in FIGURES)]


def velocity(
    data: o.DataFile,
    out: o.Out,
    clusters: o.Clusters = None,
    root: o.Root = None,
    capture_time: Annotated[
        str | None, Option(metavar="KEY", help="The obs column of collection times.")
    ] = None,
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
    seed: o.Seed = 0,
) -> None:
    """Fit RNA velocity, and a time for each cell."""
    from cellgym.data.cells import Cells
    from cellgym.data.fields import by_slot, put_fields
    from cellgym.data.files import read, staged, write_csv, write_h5ad
    from cellgym.report.velocity import velocity_figures
    from cellgym.velocity import VeloVAE

    o.prepare_output(out, data, WRITTEN)
    adata = read(data)
    cells = Cells(adata, cluster_key=clusters, embedding=embedding, seed=seed)
    cells.check_names([], gene or [])
    variant: dict[str, Any] = {"likelihood": likelihood, "full_vb": full_vb}
    variant |= {"continuity": continuity, "seed": seed}
    model = VeloVAE(adata, cluster_key=clusters, root=root, capture_time=capture_time, **variant)
    model.train(progress_bar=True, tensorboard_log=out / "tensorboard").annotate()

    with staged(out, replaces=WRITTEN) as folder:
        for name, figure in velocity_figures(cells, gene or []):
            figure.savefig(folder / name)
        put_fields(adata, **by_slot(cells.computed))
        model.save(folder / "velovae.npz")
        write_csv(model.rates(days).reset_index(names="gene"), folder / "rates.csv")
        write_h5ad(adata, folder / "result.h5ad")
        files = [out / file.name for file in sorted(folder.iterdir())]

    cell_count, gene_count = adata.obs["velovae_fitted"].sum(), adata.var["velocity_genes"].sum()
    print(f"Fitted {cell_count:,} cells and {gene_count:,} genes: {model.direction}.")
    o.print_files(files)
    o.print_tensorboard_command(out / "tensorboard")
