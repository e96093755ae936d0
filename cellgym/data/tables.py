"""Text tables, as R, Loupe and spreadsheets save them."""

import csv
import gzip
import re
from collections import Counter
from pathlib import Path

import pandas as pd

from cellgym.messages import InputError, listing

SEPARATORS = "\t;,| "  # in order of preference: a label may hold any later one
MISSING = ["", "NA", "N/A", "#N/A", "NaN", "nan"]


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
    except (UnicodeError, EOFError, gzip.BadGzipFile) as error:
        raise InputError(f"{name} is not UTF-8 text; save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise InputError(f"{name} has a quote that is never closed: {error}") from error

    numbered = [(line, row) for line, row in numbered if any(row)]
    if len(numbered) < 2:
        raise InputError(f"{name} has no rows of cells.")
    width = Counter(len(row) for _, row in numbered[1:]).most_common(1)[0][0]
    # Titles and comments come before the header, which R may leave one name short.
    first = next(
        i for i, (_, row) in enumerate(numbered) if not _is_title(row, numbered[i + 1 :][:1])
    )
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
    if table.shape[1] < 2:
        raise InputError(f"{name} needs a column of barcodes and at least one more.")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise InputError(f"{name} has several columns named {listing(twice)}.")
    return table.drop_duplicates()


def _separator(lines: list[str]) -> str:
    sample = [re.sub(r'"[^"]*"', "", line).strip("\n ") for line in lines[:200] if line.strip()]
    common = (s for s in SEPARATORS if sum(s in line for line in sample) > 0.7 * len(sample))
    return next(common, ",")


def _is_title(row: list[str], following: list[tuple[int, list[str]]]) -> bool:
    if not following:
        return False
    after = following[0][1]
    # A lone name heads R's table of one column only if the next row is no header itself.
    is_data = len(after) == 2 and bool(re.search(r"\d|[ACGT]{8}", after[0]))
    alone = not any(row[1:]) and not (len(row) == 1 and is_data)
    return alone or (row[0].startswith("#") and len(row) != len(after))
