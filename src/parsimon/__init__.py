"""Sparse and structured models, fitted exactly, with a certificate for the structure that they find."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parsimon.estimators.graphical import GraphicalLasso as GraphicalLasso
    from parsimon.estimators.linear import SparseClassifier as SparseClassifier
    from parsimon.estimators.linear import SparseRegressor as SparseRegressor
    from parsimon.estimators.mixed import MixedGraphicalModel as MixedGraphicalModel
    from parsimon.estimators.selector import SparseSelector as SparseSelector
    from parsimon.estimators.survival import SparseSurvival as SparseSurvival
    from parsimon.inference.certificate import Certificate as Certificate
    from parsimon.inference.certify import certify as certify
    from parsimon.inference.comparison.compare import compare as compare
    from parsimon.inference.evaluation.evaluate import evaluate as evaluate
    from parsimon.inference.stability import stability as stability
    from parsimon.inference.support.estimator import SupportedModel as SupportedModel
    from parsimon.inference.support.estimator import supported_model as supported_model
    from parsimon.losses.cox import Cox as Cox
    from parsimon.losses.huber import Huber as Huber
    from parsimon.losses.negative_binomial import NegativeBinomial as NegativeBinomial
    from parsimon.losses.quantile import Quantile as Quantile
    from parsimon.losses.tweedie import Tweedie as Tweedie
    from parsimon.penalties.analysis.penalty import Analysis as Analysis
    from parsimon.penalties.fused.penalty import Fused as Fused
    from parsimon.penalties.group.penalty import Group as Group
    from parsimon.penalties.l1.penalty import L1 as L1
    from parsimon.penalties.nuclear.penalty import Nuclear as Nuclear
    from parsimon.penalties.owl.penalty import OSCAR as OSCAR
    from parsimon.penalties.owl.penalty import OWL as OWL
    from parsimon.penalties.owl.penalty import SLOPE as SLOPE
    from parsimon.penalties.trend.penalty import Trend as Trend
    from parsimon.planning.diagnose import diagnose as diagnose
    from parsimon.planning.owl_guarantees import clustering_weights as clustering_weights
    from parsimon.planning.owl_guarantees import error_bound as error_bound
    from parsimon.planning.owl_guarantees import must_cluster as must_cluster
    from parsimon.planning.owl_guarantees import width_bound as width_bound
    from parsimon.planning.recovery import recovery as recovery
    from parsimon.reporting.page import report as report
    from parsimon.reporting.placement import network_layout as network_layout
    from parsimon.reporting.plots import plot_clusters as plot_clusters
    from parsimon.reporting.plots import plot_coefficients as plot_coefficients
    from parsimon.reporting.plots import plot_comparison as plot_comparison
    from parsimon.reporting.plots import plot_edges as plot_edges
    from parsimon.reporting.plots import plot_margins as plot_margins
    from parsimon.reporting.plots import plot_network as plot_network
    from parsimon.reporting.plots import plot_path as plot_path
    from parsimon.reporting.plots import plot_scores as plot_scores
    from parsimon.reporting.plots import plot_signal as plot_signal
    from parsimon.reporting.plots import plot_singular_values as plot_singular_values
    from parsimon.storage.archive import load as load
    from parsimon.storage.archive import save as save
    from parsimon.tables.frame import read_table as read_table
    from parsimon.tuning.path import Path as Path
    from parsimon.tuning.path import alpha_max as alpha_max
    from parsimon.tuning.path import path as path

# Imported on first use, so that `parsimon --help` waits for none of the numerical libraries.
_HOMES = {
    "Analysis": "penalties.analysis.penalty",
    "Certificate": "inference.certificate",
    "Cox": "losses.cox",
    "Fused": "penalties.fused.penalty",
    "GraphicalLasso": "estimators.graphical",
    "Group": "penalties.group.penalty",
    "Huber": "losses.huber",
    "L1": "penalties.l1.penalty",
    "MixedGraphicalModel": "estimators.mixed",
    "NegativeBinomial": "losses.negative_binomial",
    "Nuclear": "penalties.nuclear.penalty",
    "OSCAR": "penalties.owl.penalty",
    "OWL": "penalties.owl.penalty",
    "Path": "tuning.path",
    "Quantile": "losses.quantile",
    "SLOPE": "penalties.owl.penalty",
    "SparseClassifier": "estimators.linear",
    "SparseRegressor": "estimators.linear",
    "SparseSelector": "estimators.selector",
    "SparseSurvival": "estimators.survival",
    "SupportedModel": "inference.support.estimator",
    "Trend": "penalties.trend.penalty",
    "Tweedie": "losses.tweedie",
    "alpha_max": "tuning.path",
    "certify": "inference.certify",
    "clustering_weights": "planning.owl_guarantees",
    "compare": "inference.comparison.compare",
    "diagnose": "planning.diagnose",
    "error_bound": "planning.owl_guarantees",
    "evaluate": "inference.evaluation.evaluate",
    "load": "storage.archive",
    "must_cluster": "planning.owl_guarantees",
    "network_layout": "reporting.placement",
    "path": "tuning.path",
    "plot_clusters": "reporting.plots",
    "plot_coefficients": "reporting.plots",
    "plot_comparison": "reporting.plots",
    "plot_edges": "reporting.plots",
    "plot_margins": "reporting.plots",
    "plot_network": "reporting.plots",
    "plot_path": "reporting.plots",
    "plot_scores": "reporting.plots",
    "plot_signal": "reporting.plots",
    "plot_singular_values": "reporting.plots",
    "read_table": "tables.frame",
    "recovery": "planning.recovery",
    "report": "reporting.page",
    "save": "storage.archive",
    "stability": "inference.stability",
    "supported_model": "inference.support.estimator",
    "width_bound": "planning.owl_guarantees",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("parsimon")
    if name not in _HOMES:
        raise AttributeError(f"module 'parsimon' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"parsimon.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
