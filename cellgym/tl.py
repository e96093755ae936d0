"""Tools, in scanpy's manner. Each reads ``fate``'s results, and adds a table to their record."""

from cellgym.analysis.conditions import conditions
from cellgym.analysis.decisions import decision_points
from cellgym.analysis.distortion import distortion
from cellgym.analysis.drivers import drivers
from cellgym.analysis.everything import analyse
from cellgym.analysis.fate import fate
from cellgym.analysis.markers import agreement, markers
from cellgym.analysis.metrics import (
    cluster_scores,
    manifold_alignment,
    metrics,
    overall_score,
    principal_axis_alignment,
)
from cellgym.analysis.stability import stability
from cellgym.analysis.trajectories import trajectories
from cellgym.analysis.trends import trends, weighted_pseudotime

__all__ = [
    "agreement",
    "analyse",
    "cluster_scores",
    "conditions",
    "decision_points",
    "distortion",
    "drivers",
    "fate",
    "manifold_alignment",
    "markers",
    "metrics",
    "overall_score",
    "principal_axis_alignment",
    "stability",
    "trajectories",
    "trends",
    "weighted_pseudotime",
]
