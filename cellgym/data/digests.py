"""Telling whether stored results are still of the same cells."""

import pandas as pd


def digest_of_rows(table: pd.DataFrame | pd.Series, *, named: bool) -> str:
    """Sum up rows in any order, with or without their names. Saved results hold these values."""
    return f"{int(pd.util.hash_pandas_object(table, index=named).to_numpy().sum()):x}"
