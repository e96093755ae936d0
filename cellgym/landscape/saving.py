"""A landscape as a file: its grid, and the places, states and labels of its cells, but no genes."""

import os
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from cellgym.data.cells import Cells
from cellgym.data.files import read_arrays, write_arrays
from cellgym.landscape.bridges import Bridge
from cellgym.landscape.grid import Grid
from cellgym.landscape.landscape import Landscape
from cellgym.landscape.projection import Projection

FORMAT = 1
NODE_ARRAYS = ("root", "neighbour", "origins", "distance", "time")


def save_landscape(landscape: Landscape, path: str | os.PathLike[str]) -> None:
    """Write arrays and JSON to one .npz file."""
    cells, time_key = landscape.cells, landscape.settings["time_key"]
    header = {"format": FORMAT, "settings": landscape.settings, "labels": cells.labels}
    header |= {"longest_walk": landscape.longest_walk}
    header |= {"bridges": [astuple(bridge) for bridge in landscape.bridges]}
    arrays = {name: getattr(landscape, name) for name in NODE_ARRAYS}
    arrays |= {f"grid.{name}": values for name, values in vars(landscape.grid).items()}
    arrays |= {"names": np.array(cells.adata.obs_names, dtype=str), "codes": cells.clusters.codes}
    arrays |= {"embedding": cells.embedding, "latent": cells.latent}
    arrays |= {"cell_time": cells.numbers(time_key)} if time_key else {}
    write_arrays(Path(path).expanduser(), header, arrays)


def load_landscape(path: str | os.PathLike[str]) -> Landscape:
    """Return the very grid that was saved, whatever this release would build from its cells."""
    return read_arrays(Path(path).expanduser(), "landscape", FORMAT, _from_arrays)


def _from_arrays(header: dict, saved: dict[str, np.ndarray]) -> Landscape:
    labels = pd.Categorical.from_codes(saved["codes"], header["labels"])
    obs = pd.DataFrame({"clusters": labels}, saved["names"].astype(object))
    if time_key := header["settings"]["time_key"]:
        obs[time_key] = saved["cell_time"]
    landscape = Landscape.__new__(Landscape)
    landscape.cells = Cells(
        AnnData(obs=obs, obsm={"X_umap": saved["embedding"], "X_pca": saved["latent"]})
    )
    landscape.settings, landscape.longest_walk = header["settings"], header["longest_walk"]
    landscape.grid = Grid(**{field.name: saved[f"grid.{field.name}"] for field in fields(Grid)})
    landscape.projection = Projection(landscape.grid, landscape.cells.order)
    landscape.bridges = [Bridge(*bridge) for bridge in header["bridges"]]
    vars(landscape).update({name: saved[name] for name in NODE_ARRAYS})
    return landscape
