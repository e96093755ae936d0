"""Sorting the columns of a table or loom into labels, numbers and coordinates."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.data.fields import put_fields
from cellgym.messages import InputError, listing

MOST_NUMBERED_LABELS = 100
PLAIN_AXIS = re.compile(r"_?(?:(umap|tsne)[ _.-])?([xy])(?:[ _.]coordinate)?", re.I)
_AXIS = re.compile(
    r"_?(?:x_)?([\w.]*?(?:umap|t.?sne)[a-z.]*?|pca?|harmony|phate)[ _.-]?(\d+)", re.I
)


def put_columns(adata: AnnData, columns: pd.DataFrame, source: str | None = None) -> None:
    """Add columns to obs, but coordinates such as UMAP_1 and UMAP_2 to obsm.

    If all that a table named ``source`` has is two or three numbered columns of fractions, they are
    coordinates too.
    """
    columns = columns.set_axis(adata.obs_names).rename(columns=lambda c: str(c).replace("/", "_"))
    parsed = {name: _numbers(values) for name, values in columns.items()}
    numbers = {name: values for name, values in parsed.items() if values is not None}
    spaces = _named_axes(list(columns), source or "xy")
    fractions = [
        name
        for name, values in numbers.items()
        if name[-1:].isdecimal() and (values.dropna() % 1).any()
    ]
    if source and not spaces and len(fractions) == columns.shape[1] in (2, 3):
        spaces = {source.lower(): fractions}

    obs, obsm = {}, {}
    for space, names in spaces.items():
        if {*names} <= {*numbers}:
            obsm[f"X_{space}"] = np.column_stack([numbers[name] for name in names])
            # Columns that were only guessed to be coordinates may be wanted as scores.
            columns = columns.drop(
                columns=[n for n in names if _AXIS.fullmatch(n) or PLAIN_AXIS.fullmatch(n)]
            )
        elif source and _AXIS.fullmatch(names[0]):
            text = columns[names].stack().dropna()
            odd = text[pd.to_numeric(text.str.replace(",", "."), errors="coerce").isna()]
            raise InputError(
                f"The coordinates {listing(names)} must be numbers, not {listing(odd, 3)}."
            )
    for name, values in columns.drop(columns="", errors="ignore").items():
        if pd.api.types.is_numeric_dtype(values):
            obs[name] = values.to_numpy()
        elif name in numbers and values.nunique() > min(MOST_NUMBERED_LABELS, len(values) / 2):
            obs[name] = numbers[name].to_numpy()
        else:
            obs[name] = pd.Categorical(values)
    put_fields(adata, obs=obs, obsm=obsm)


def _named_axes(names: list[str], default: str) -> dict[str, list[str]]:
    axes: dict[str, dict[int, str]] = {}
    for name in names:
        if found := _AXIS.fullmatch(name):
            space = re.sub(r"^pc$", "pca", re.sub(r"\W", "", found[1].lower()))
            axes.setdefault(space, {})[int(found[2])] = name
        elif found := PLAIN_AXIS.fullmatch(name):
            axes.setdefault((found[1] or default).lower(), {})["xy".index(found[2].lower())] = name
    return {space: [own[i] for i in sorted(own)] for space, own in axes.items() if len(own) > 1}


def _numbers(column: pd.Series) -> pd.Series | None:
    """Read a column as numbers, if it is that. A comma is decimal, unless it could group digits."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    text = column.dropna().astype(str)
    if not text[:20].str.fullmatch(r"[-+−\d.,eE]+|-?[Ii]nf").all():
        return None
    if text.str.contains(",").any() and text.str.fullmatch(r"0|-?[1-9]\d{0,2}(,\d{3})*").all():
        return None
    grouped = text.str.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+")
    if (
        grouped.any()
        and text[~grouped].str.fullmatch(r"\d{1,3}").all()
        and (text[~grouped].str.len() == 3).any()
    ):
        raise InputError(
            f"In the column {column.name!r}, the point in {text[grouped].iloc[0]!r} could be "
            "decimal or mark thousands. Save the numbers with no thousands separator."
        )
    try:
        return column.str.replace(",", ".").str.replace("−", "-").astype(float)
    except (ValueError, AttributeError):
        return None
