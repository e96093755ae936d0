"""``uns["velovae"]``: the settings and format of a velocity result."""

from typing import Any

from anndata import AnnData

from cellgym.messages import InputError

FORMAT = 1  # of results and of saved models


def velocity_record(adata: AnnData, *, needed: bool = False) -> dict[str, Any]:
    """Return the record, or an empty one if there is no result and none is ``needed``."""
    if needed and "velovae" not in adata.uns:
        raise InputError("There is no velocity; run VeloVAE(adata).train().annotate().")
    record = adata.uns.get("velovae", {})
    if (version := record.get("format_version", FORMAT)) > FORMAT:
        raise InputError(
            f"These velocity results have format {version}; upgrade cellgym to use them."
        )
    return record
