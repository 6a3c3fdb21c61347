"""The report's pictures. Each function draws on `ax`, or on a new pyplot figure, and returns the Axes."""

from parsimon.reporting.plots.coefficients import plot_clusters, plot_coefficients, plot_singular_values
from parsimon.reporting.plots.edges import plot_edges
from parsimon.reporting.plots.margins import plot_margins
from parsimon.reporting.plots.network import plot_comparison, plot_network
from parsimon.reporting.plots.path import plot_path, plot_scores
from parsimon.reporting.plots.signal import plot_signal

__all__ = [
    "plot_clusters",
    "plot_coefficients",
    "plot_comparison",
    "plot_edges",
    "plot_margins",
    "plot_network",
    "plot_path",
    "plot_scores",
    "plot_signal",
    "plot_singular_values",
]
