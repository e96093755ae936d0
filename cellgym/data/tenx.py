"""10x matrix folders, as Cell Ranger writes them and as GEO serves them."""

import re
from pathlib import Path

import anndata
import pandas as pd
from anndata import AnnData
from scipy.io import mminfo

from cellgym.data.limits import require_plausible, require_within
from cellgym.messages import InputError, listing, notice


def read_matrix_folder(path: Path) -> AnnData:
    """Read each sample's three files, which may have a prefix and may be gzipped.

    scanpy's reader knows only Cell Ranger's own names. Several samples are stacked.
    """
    matrices = [path] if path.is_file() else _matrices_in(path)
    if len(matrices) == 1:
        return _read_sample(matrices[0])
    names = [_prefix(file).strip("_-. ") or file.parent.name for file in matrices]
    if len(set(names)) < len(names) or any(
        re.search(r"(?<![a-z])(raw|unfiltered)(?![a-z])", name.lower()) for name in names
    ):
        raise InputError(f"Name one of the matrices in {str(path)!r}: {listing(matrices)}.")
    samples = dict(zip(names, map(_read_sample, matrices), strict=True))
    first = samples[names[0]]
    for name, sample in samples.items():
        if not sample.var.equals(first.var):
            raise InputError(f"{name!r} and {names[0]!r} have different genes; name one matrix.")
        sample.obs_names = f"{name}_" + sample.obs_names
    notice(f"Stacking {listing(names)}, which obs['sample'] tells apart.")
    return anndata.concat(samples, label="sample", merge="first")


def _matrices_in(folder: Path) -> list[Path]:
    for pattern in ("*", "*/*"):
        files = (file for file in sorted(folder.glob(pattern)) if not file.name.startswith("."))
        # Of a file and its gzipped twin, one is enough.
        found = {
            str(f).removesuffix(".gz"): f for f in files if re.search(r"\.mtx(\.gz)?$", f.name)
        }
        if found:
            return list(found.values())
    raise InputError(
        f"{str(folder)!r} is no .zarr folder, and has no matrix.mtx. "
        f"It holds {listing(sorted(file.name for file in folder.iterdir()))}."
    )


def _prefix(matrix: Path) -> str:
    return re.sub(r"(matrix)?\.mtx(\.gz)?$", "", matrix.name)


def _read_sample(matrix: Path) -> AnnData:
    n_genes, n_cells, entries, *_ = mminfo(matrix)
    require_within({"cells": n_cells, "genes": n_genes}, repr(str(matrix)))
    require_plausible(16 * entries, matrix.stat().st_size, repr(str(matrix)))
    barcodes, genes = _beside(matrix, "barcodes"), _beside(matrix, "features|genes")
    if (len(genes), len(barcodes)) != (n_genes, n_cells):
        raise InputError(
            f"{str(matrix)!r} has {n_genes:,} genes × {n_cells:,} cells, but the lists beside it "
            f"have {len(genes):,} and {len(barcodes):,} lines. They must have no header."
        )
    var = pd.DataFrame({"gene_ids": genes[0].to_numpy()}, genes.get(1, genes[0]).to_numpy())
    obs = pd.DataFrame(index=barcodes[0].to_numpy())
    adata = AnnData(anndata.io.read_mtx(matrix).X.T.tocsr(), obs, var)
    # Antibodies and guides are left out, as by scanpy.
    is_gene = genes.get(2, genes[0]).eq("Gene Expression").to_numpy()
    return adata[:, is_gene].copy() if is_gene.any() and not is_gene.all() else adata


def _beside(matrix: Path, role: str) -> pd.DataFrame:
    ending, names = rf"[_.-]?({role})\.(tsv|txt)(\.gz)?", sorted(matrix.parent.iterdir())
    files = [file for file in names if re.fullmatch(re.escape(_prefix(matrix)) + ending, file.name)]
    shared = [file for file in names if re.search(ending + "$", file.name)]
    files = files or (shared if role != "barcodes" and len(shared) == 1 else [])
    if not files:
        wanted = f"{_prefix(matrix)}{role.split('|')[0]}.tsv"
        raise InputError(f"{str(matrix)!r} needs {wanted!r} or its .gz beside it.")
    return pd.read_csv(files[0], sep="\t", header=None, dtype=object, keep_default_na=False)
