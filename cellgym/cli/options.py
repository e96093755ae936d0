"""The options that several commands share, and how to read them."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cellgym.messages import InputError

if TYPE_CHECKING:
    from anndata import AnnData


def _expanded(path: Path) -> Path:
    return path.expanduser()  # a shell leaves the ~ in --out=~/results


DataFile = Annotated[
    Path, Argument(metavar="DATA", help=".h5ad, .zarr, .loom, or 10x .h5 or folder. Never changed.")
]
OptionalDataFile = Annotated[
    Path | None, Argument(metavar="[DATA]", help="As for run; by default, simulated tissue.")
]
Table = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="A CSV of labels or coordinates to join. Repeatable."),
]
Loom = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="Spliced and unspliced counts to join. Repeatable."),
]
Layer = Annotated[
    str | None, Option(metavar="NAME", help="The expression to use: a layer, X or raw.")
]
Kind = Annotated[
    str | None, Option(metavar="counts|log", help="What it holds, if that is unclear.")
]
Out = Annotated[Path, Option(metavar="DIR", help="The folder for the results.", callback=_expanded)]
Clusters = Annotated[
    str | None, Option(metavar="KEY", help="The obs column of cluster labels, or kmeans[:N].")
]
Root = Annotated[
    list[str] | None,
    Option(metavar="LABEL", help="The cluster or cell where development begins. Repeatable."),
]
Lineage = Annotated[
    list[str] | None,
    Option(metavar="NAME[=A,B]", help="A cluster, or a name for several. Repeatable."),
]
Gene = Annotated[list[str] | None, Option(metavar="NAME", help="A gene to reward. Repeatable.")]
Embedding = Annotated[
    str | None,
    Option(metavar="KEY[:I,J]", help="The obsm key of a 2-D embedding, and its columns."),
]
Latent = Annotated[
    str | None, Option(metavar="KEY", help="An obsm key, or pca, lda, ica, fa, nmf or diffmap[:N].")
]
Time = Annotated[
    str | None,
    Option(metavar="KEY|velocity", help="An obs column, or RNA velocity's time, as pseudotime."),
]
CaptureTime = Annotated[
    str | None, Option(metavar="KEY", help="The obs column of collection times.")
]
Sample = Annotated[
    str | None, Option(metavar="KEY", help="The obs column of samples or replicates.")
]
VelocityWeight = Annotated[
    float, Option(metavar="W", min=0, max=1, help="The reward for a move along RNA velocity.")
]
Grid = Annotated[int, Option(metavar="N", help="Nodes along the embedding's longer side.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**32 - 1, help="The random seed.")]
Steps = Annotated[
    int | None, Option(metavar="N", min=1, help="Steps of training; each agent has its default.")
]
Revisit = Annotated[str, Option(metavar="terminate|allow", help="What a revisit does.")]
Start = Annotated[str, Option(metavar="root|all", help="Where training episodes start.")]
Observation = Annotated[str, Option(metavar="latent|node|cell", help="What the agent sees.")]
Slip = Annotated[float, Option(metavar="P", help="The chance that a move goes astray.")]


def parse_lineages(
    texts: list[str] | None, adata: "AnnData | None", cluster_key: str | None
) -> dict[str, list[str]]:
    """Read ``NAME`` and ``NAME=A,B``. A real label wins over a comma or = inside it."""
    from cellgym.data.cells import Cells

    labels: list[str] = []
    if adata is not None:
        cells = Cells(adata, cluster_key=cluster_key)
        labels = cells.labels if cells.keys["cluster_key"] in adata.obs else []
    lineages: dict[str, list[str]] = {}
    for text in texts or []:
        name, equals, members = text.partition("=")
        if text in labels or not equals:
            name = members = text
        known = lineages.setdefault(name.strip(), [])
        known += _split_labels(members, labels)
    return lineages


def parse_edges(texts: list[str] | None, labels: list[str]) -> list[tuple[str, str]]:
    """Read ``A>B`` or ``A->B``. Real labels win over a > inside them."""
    edges = []
    for text in texts or []:
        cuts = [
            (text[: m.start()].strip(), text[m.end() :].strip()) for m in re.finditer(">", text)
        ]
        cuts += [(a[:-1].strip(), b) for a, b in cuts if a.endswith("-")]
        if not cuts:
            raise InputError(f"Write an edge in quotes as 'PARENT>CHILD', not {text!r}.")
        edges.append(max(cuts, key=lambda cut: sum(name in labels for name in cut)))
    return edges


def _split_labels(text: str, labels: list[str]) -> list[str]:
    parts, found = text.split(","), []
    while parts:
        joins = (",".join(parts[:n]) for n in range(len(parts), 0, -1))
        spellings = (spelling for join in joins for spelling in (join, join.strip()))
        label = next((spelling for spelling in spellings if spelling in labels), parts[0].strip())
        found += [label] if label else []
        parts = parts[label.count(",") + 1 :]
    return found
