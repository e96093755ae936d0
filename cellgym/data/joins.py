"""What joining a table and joining a loom share: finding the cells, and saying how many."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.data.barcodes import match_cells
from cellgym.messages import notice, unknown


class Join(NamedTuple):
    file: str
    cells: int
    genes: int


def matching_rows(
    adata: AnnData, obs: pd.DataFrame, path: Path, sample_key: str | None
) -> np.ndarray:
    if sample_key is not None and sample_key not in adata.obs:
        raise unknown("sample key", sample_key, adata.obs.columns)
    ours = None if sample_key is None else adata.obs[sample_key]
    folder = path.parent.name if ours is not None and path.parent.name in set(ours) else ""
    theirs = obs[sample_key] if sample_key in obs else pd.Series(f"{path.stem}|{folder}", obs.index)
    return match_cells(adata.obs_names, obs.index, repr(str(path)), ours, theirs)


def report_join(path: Path, rows: np.ndarray, offered: int, genes: int = 0) -> Join:
    count, also = int((rows >= 0).sum()), f", and {genes:,} genes" if genes else ""
    notice(f"Matched {count:,} of {len(rows):,} cells to the {offered:,} in {path.name!r}{also}.")
    return Join(path.name, count, int(genes))
