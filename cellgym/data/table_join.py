"""Joining tables of labels or coordinates to the cells of a data set."""

from pathlib import Path

import pandas as pd
from anndata import AnnData

from cellgym.data.barcodes import SEQUENCE
from cellgym.data.columns import PLAIN_AXIS, put_columns
from cellgym.data.joins import Join, matching_rows, report_join
from cellgym.data.tables import read_table
from cellgym.messages import InputError, listing


def join_tables(adata: AnnData, paths: list[Path], sample_key: str | None) -> list[Join]:
    joins: list[Join] = []
    joined: dict[str, pd.DataFrame] = {}  # by the name that coordinates with none would get
    for path in paths:
        table = read_table(path)
        key = _barcode_column(table, adata.obs_names, path)
        table = table[table[key].notna()].set_index(key)
        # The samples may be just what this table brings; if not, it must not replace them.
        rows = matching_rows(
            adata, table, path, None if sample_key in set(table) - set(adata.obs) else sample_key
        )
        table = table.drop(columns=[sample_key] if sample_key in adata.obs else [], errors="ignore")
        found = table.reset_index(drop=True).reindex(rows).reset_index(drop=True)
        name = "".join(c if c.isalnum() else "_" for c in path.name.split(".")[0])
        for earlier, other in joined.items():
            both = found.columns.intersection(other.columns)
            if len(both) and not (found[both].notna() & other[both].notna()).any(axis=None):
                name, found = (
                    earlier,
                    other.where(other.notna(), found).join(found.drop(columns=both)),
                )
                break  # one table for each sample
            differ = (found[both] != other[both]).any() & ~both.str.fullmatch(PLAIN_AXIS)
            if differ.any():
                raise InputError(
                    f"{str(path)!r} and an earlier table disagree in {listing(both[differ])}."
                )
        else:
            name += "_" * (name in joined)
        joined[name] = found
        joins.append(report_join(path, rows, len(table)))
    for name, columns in joined.items():
        put_columns(adata, columns, name)
    return joins


def _barcode_column(table: pd.DataFrame, cells: pd.Index, path: Path) -> str:
    def likeness(column: str) -> tuple[bool, bool, bool, bool]:
        values = table[column].dropna().astype(str)
        is_text = not values[:100].str.fullmatch(r"[-+\d.,eE]+").all()
        is_sequence, exact = values[:100].str.contains(SEQUENCE).any(), values.isin(cells).any()
        return exact and is_text, is_sequence, exact, is_text and values.nunique() > len(values) / 2

    key = max(table.columns, key=likeness)
    if key in cells or SEQUENCE.search(key):
        raise InputError(f"{str(path)!r} needs a header row, but it starts with the cell {key!r}.")
    return key
