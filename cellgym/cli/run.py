"""``cellgym run``: from a file to fate maps."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option

from cellgym.cli import options as o

if TYPE_CHECKING:
    from anndata import AnnData

WRITTEN = [
    "result.h5ad",
    "cells.csv",
    "pseudotime.png",
    "intensities.png",
    *("intensities_" + "[0-9]" * digits + ".png" for digits in (1, 2, 3)),
]


def run(
    data: o.DataFile,
    out: o.Out,
    clusters: o.Clusters = None,
    root: o.Root = None,
    lineage: o.Lineage = None,
    gene: o.Gene = None,
    embedding: o.Embedding = None,
    latent: o.Latent = None,
    time: o.Time = None,
    velocity_weight: o.VelocityWeight = 0.0,
    grid: o.Grid = 50,
    agent: Annotated[
        str, Option(metavar="NAME", help="Whose values to map: exact, q, a2c, dqn or module:Class.")
    ] = "exact",
    steps: o.Steps = None,
    observation: o.Observation = "latent",
    seed: o.Seed = 0,
) -> None:
    """Map pseudotime, and decision and contribution intensities."""
    from cellgym.analysis.intensities import fate
    from cellgym.data.cells import Cells
    from cellgym.data.files import read

    o.prepare_output(out, data, WRITTEN)
    adata = read(data)
    lineages = o.parse_lineages(lineage, adata, clusters)
    if time == "velocity":  # refuse a wrong name before fitting
        named = [label for labels in lineages.values() for label in labels]
        Cells(adata, cluster_key=clusters, embedding=embedding).check_names(named, gene or [])
    fate(
        adata,
        cluster_key=clusters,
        root=root,
        lineages=lineages,
        genes=gene,
        embedding=embedding,
        latent=latent,
        time_key=o.time_key(time, adata, clusters, root, seed),
        velocity_weight=velocity_weight,
        grid=grid,
        agent=agent,
        steps=steps,
        observation=cast(Any, observation),
        seed=seed,
    )
    o.print_files(save_results(adata, out))


def save_results(adata: "AnnData", out: Path) -> list[Path]:
    from cellgym.analysis.intensities import cell_table
    from cellgym.data.files import staged, write_csv, write_h5ad
    from cellgym.report.maps import fate_figures

    with staged(out, replaces=WRITTEN) as folder:
        write_csv(cell_table(adata), folder / "cells.csv")
        for name, figure in fate_figures(adata):
            figure.savefig(folder / name)
        write_h5ad(adata, folder / "result.h5ad")
        return [out / file.name for file in sorted(folder.iterdir())]
