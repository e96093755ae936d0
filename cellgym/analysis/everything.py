"""Every analysis that a result allows, with default settings."""

from typing import Any

import pandas as pd
from anndata import AnnData

from cellgym.analysis.conditions import conditions
from cellgym.analysis.decisions import decision_points
from cellgym.analysis.design import require_condition
from cellgym.analysis.distortion import distortion
from cellgym.analysis.drivers import drivers
from cellgym.analysis.markers import agreement, has_counts, markers
from cellgym.analysis.metrics import metrics
from cellgym.analysis.record import DRIVERS_FOLLOWED, TABLES, table_of
from cellgym.analysis.stability import stability
from cellgym.analysis.study import Study
from cellgym.analysis.trajectories import trajectories
from cellgym.analysis.trends import trends, weighted_pseudotime
from cellgym.data.names import Names, as_names


def analyse(
    adata: AnnData,
    *,
    condition_key: str | None = None,
    sample_key: str | None = None,
    reference: str | None = None,
    embeddings: Names | None = None,
    start: Names | None = None,
    seed: int = 0,
    **policy: Any,
) -> dict[str, pd.DataFrame]:
    """Run every function of ``cellgym.tl`` that the data allows, and return the tables by name.

    The arguments are those of ``conditions``, ``stability`` and ``trajectories``. Here the table of
    trajectories also holds the mean expression of the mapped genes and of the best drivers.
    """
    require_condition(condition_key, sample_key, reference)
    study = Study.of(adata)
    genes = study.genes
    if condition_key is not None:
        conditions(study, condition_key, sample_key, reference=reference)
    if study.lineages:
        decision_points(study)
        if study.cells.expression.matrices:
            ranked, labels = drivers(study), study.cells.expression.best().genes.labels
            best = ranked["gene"][ranked["rank"] <= DRIVERS_FOLLOWED]
            genes = as_names([*genes, *best[~best.isin(labels[labels.duplicated()])]])
        if has_counts(study):
            markers(study)
        agreement(study)
    trends(study, genes)
    weighted_pseudotime(study)
    walks = trajectories(study, start, genes=genes, seed=seed, **policy)
    stability(study, embeddings=embeddings, seed=seed)
    if study.cells.has_latent:
        distortion(study)
    metrics(study)

    tables = {name: table_of(adata, name) for name in TABLES if name in adata.uns["cellgym"]}
    along = walks.to_df().add_prefix("expression_").reset_index(drop=True)
    return tables | {"trajectories": tables["trajectories"].join(along)}
