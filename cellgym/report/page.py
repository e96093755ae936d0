"""``report.html``: one self-contained page of a result and whichever analyses it holds."""

import os
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from anndata import AnnData
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure

from cellgym.analysis.record import DRIVERS_FOLLOWED, OTHER, TABLES, table_of
from cellgym.data.files import staged
from cellgym.data.names import as_names
from cellgym.env.rewards import MODES
from cellgym.messages import silenced
from cellgym.report import charts, maps
from cellgym.report.embedding import PALETTE
from cellgym.report.style import STYLE, save_png

MOST_TARGETS = 50  # in the map's menu
MOST_CHARTED = 12  # lineages, or targets of a comparison
MISSING = 255  # values travel as bytes


def write_report(adata: AnnData, path: str | os.PathLike[str] = "report.html") -> None:
    """Write the page. ``cellgym.tl.analyse`` computes everything that it can show."""
    path, text = Path(path).expanduser(), page(adata)
    with staged(path.parent) as folder:
        (folder / path.name).write_text(text, encoding="utf-8")


def page(adata: AnnData) -> str:
    drawing = maps.Maps(adata)
    record, lineages = drawing.record, list(drawing.lineages)[:MOST_CHARTED]
    tables = {name: table_of(adata, name) for name in TABLES if name in record}
    ranked = tables.get("drivers", pd.DataFrame(columns=["lineage", "rank", "gene"]))
    best = ranked[ranked["rank"] <= DRIVERS_FOLLOWED]
    trended = tables.get("trends", pd.DataFrame(columns=["lineage", "measure", "target"]))
    trended = trended[trended["measure"] == "expression"]

    def picture(plot: Callable[..., Any], *arguments: Any, **options: Any) -> str:
        with mpl.rc_context(STYLE):
            figure, file = Figure((5.4, 3.5)), BytesIO()
            plot(*arguments, ax=figure.subplots(), **options)
            save_png(figure, file)
        return "data:image/png;base64," + b64encode(file.getvalue()).decode()

    def followed(lineage: str, genes: Any) -> list[str]:
        """Keep the genes that have a trend along this lineage."""
        return [
            gene for gene in genes if gene in set(trended["target"][trended["lineage"] == lineage])
        ]

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["text"] = _text
    return environment.get_template("page.html").render(
        adata=adata,
        drawing=drawing,
        record=record,
        settings=_settings(record),
        targets=drawing.targets,
        all_lineages=drawing.lineages,
        lineages=lineages,
        tables=tables,
        best=best,
        fragile=_fragile(tables.get("stability")),
        most_charted=MOST_CHARTED,
        data=_map_data(drawing, as_names(best["gene"][best["gene"].isin(trended["target"])])),
        picture=picture,
        followed=followed,
        charts=charts,
        maps=maps,
    )


def _map_data(drawing: maps.Maps, drivers: list[str]) -> dict[str, Any]:
    rows, cells = drawing.shown, drawing.cells
    targets, genes = (
        drawing.targets[:MOST_TARGETS],
        as_names(drawing.record["genes"])[:MOST_TARGETS],
    )
    wanted = [("pseudotime", "")]
    if "cellgym_fate" in drawing.adata.obsm and drawing.lineages:
        wanted += [("entropy", ""), *(("fate", name) for name in [*drawing.lineages, OTHER])]
    wanted += [(mode, name) for mode in MODES for name in targets]
    wanted += [("distortion", "")] * ("cellgym_distortion" in drawing.adata.obs)
    layers = [_layer(what, name, drawing.values(what, name)[rows]) for what, name in wanted]
    if genes := as_names(genes + drivers)[: 2 * MOST_TARGETS]:
        with silenced():
            levels = cells.expression.of(genes, rows).T
        layers += [_layer("expression", *pair) for pair in zip(genes, levels, strict=True)]

    labelled = bool(drawing.record["cluster_key"])
    size = np.ptp(drawing.frame, axis=0)
    return {
        "size": (size / size.max()).tolist(),
        "points": ((cells.embedding[rows] - drawing.frame[0]) / size.max()).round(4).tolist(),
        "cells": drawing.adata.obs_names[rows].astype(str).tolist(),
        "labels": cells.labels if labelled else [],
        "codes": cells.clusters.codes[rows].tolist() if labelled else [],
        "palette": [mpl.colors.to_hex(colour) for colour in PALETTE],
        "layers": layers,
    }


def _layer(what: str, target: str, values: np.ndarray) -> dict[str, Any]:
    style, known = maps.LAYERS[what], np.isfinite(values)
    low, high = (0, 1) if style.in_unit_range else (values[known].min(), values[known].max())
    codes = np.where(known, np.rint((values - low) / (high - low or 1) * (MISSING - 1)), MISSING)
    return {
        "what": what,
        "target": target,
        "meaning": style.meaning,
        "range": [float(low), float(high)],
        "colours": [mpl.colors.to_hex(colour) for colour in style.colours(np.linspace(0, 1, 32))],
        "values": b64encode(codes.astype(np.uint8).tobytes()).decode(),
    }


def _fragile(table: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return, for each result that some repeat changed a good deal, the worst repeat."""
    if table is None:
        return None
    shift = table["result"] == "decision point"
    limit = np.where(table["result"] == "drivers", 0.5, 0.9)
    agreement = table["value"].where(~shift, 1 - table["value"]).fillna(-1)
    worst = table.assign(agreement=agreement)[agreement < limit].sort_values(
        "agreement", kind="stable"
    )
    return worst.drop_duplicates(["result", "target"]).drop(columns="agreement")


def _settings(record: dict[str, Any]) -> dict[str, Any]:
    plain = {
        k: v for k, v in record.items() if not isinstance(v, pd.DataFrame | dict) and k != "digest"
    }
    analyses = record.get("analyses", {})
    return plain | {f"{name}: {k}": v for name, own in analyses.items() for k, v in own.items()}


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray | list):
        return ", ".join(map(_text, value)) or "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return "–" if np.isnan(value) else f"{value:.3g}"
    return str(value) or "–"
