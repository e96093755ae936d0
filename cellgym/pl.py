"""Plots, in scanpy's manner. Each draws on ``ax`` or on a new figure, and returns the axes."""

from cellgym.report.charts import plot_agreement as agreement
from cellgym.report.charts import plot_commitment as commitment
from cellgym.report.charts import plot_conditions as conditions
from cellgym.report.charts import plot_drivers as drivers
from cellgym.report.charts import plot_stability as stability
from cellgym.report.charts import plot_trends as trends
from cellgym.report.charts import plot_weighted_pseudotime as weighted_pseudotime
from cellgym.report.maps import plot_decision_points as decision_points
from cellgym.report.maps import plot_map as embedding
from cellgym.report.maps import plot_trajectories as trajectories
from cellgym.report.page import write_report as report

__all__ = [
    "agreement",
    "commitment",
    "conditions",
    "decision_points",
    "drivers",
    "embedding",
    "report",
    "stability",
    "trajectories",
    "trends",
    "weighted_pseudotime",
]
