"""Text tables, as R, Loupe and spreadsheets save them."""

import csv
import gzip
import re
import zlib
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pandas as pd

from cellgym.data.barcodes import SEQUENCE
from cellgym.messages import InputError, listing

SEPARATORS = "\t;,| "  # in order of preference: a label may hold any later one
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan"]


def read_table(path: Path) -> pd.DataFrame:
    """Return every column as text, with NaN for what is missing."""
    name = repr(str(path))
    if not path.is_file():
        raise InputError(f"There is no file {name}.")
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            lines = file.readlines()
        if any("\0" in line for line in lines[:3]):
            raise UnicodeError
        reader = csv.reader(lines, delimiter=_separator(lines), skipinitialspace=True)
        numbered = [(reader.line_num, [field.strip() for field in row]) for row in reader]
    except (UnicodeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{name} is damaged, or is not UTF-8 text; save it as 'CSV UTF-8'."
        ) from error
    except csv.Error as error:
        raise InputError(f"{name} has a quote that is never closed: {error}") from error

    numbered = [(line, row) for line, row in numbered if any(row)]
    if len(numbered) < 2:
        raise InputError(f"{name} has no rows of cells.")
    width = Counter(len(row) for _, row in numbered[1:]).most_common(1)[0][0]
    first = _header_row([row for _, row in numbered[:50]])
    (_, header), *body = numbered[first:]
    header = [""] * (width - len(header)) + header if len(header) == width - 1 else header
    for line, row in body:
        if any(row[len(header) :]) or any("\n" in field for field in row):
            raise InputError(
                f"Line {line} of {name} does not fit its header of {len(header)} columns. "
                "Look for a stray quote, or a separator in a label with no quotes."
            )
    rows = [(row + [""] * len(header))[: len(header)] for _, row in body if row != header]
    table = pd.DataFrame(rows, columns=header, dtype=object)
    table = table.mask(table.isin(MISSING))
    table = table.loc[:, table.notna().any().to_numpy() | (table.columns != "")]
    if table.shape[1] < 2 or table.isna().all(axis=None):
        raise InputError(f"{name} needs a column of barcodes and at least one more.")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise InputError(f"{name} has several columns named {listing(twice)}.")
    return table.drop_duplicates()


def _separator(lines: list[str]) -> str:
    """Choose one that most lines have, and if possible the header too."""
    sample = [re.sub(r'"[^"]*"', "", line).strip("\n ") for line in lines[:200] if line.strip()]
    common = [s for s in SEPARATORS if sum(s in line for line in sample) > 0.7 * len(sample)]
    header = sample[_above_the_barcodes(sample) or 0] if sample else ""
    return next(iter([s for s in common if s in header.strip() and s != " "] or common), ",")


def _above_the_barcodes(lines: list[str]) -> int | None:
    return next((max(0, i - 1) for i, line in enumerate(lines[:50]) if SEQUENCE.search(line)), None)


def _header_row(rows: list[list[str]]) -> int:
    """Titles and comments come before the header."""
    if (found := _above_the_barcodes([" ".join(row) for row in rows])) is not None:
        return found
    for i, (row, after) in enumerate(pairwise(rows)):
        # R leaves the header one name short, so a lone name may head a table of one column.
        heads_one = len(row) == 1 and len(after) == 2 and re.search(r"\d", after[0])
        if not row[0].startswith("# ") and (any(row[1:]) or heads_one):
            return i
    return 0
