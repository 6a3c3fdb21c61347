"""parsimon's own types in a file.

The names on the left of each table are the format, and never change. To rename an attribute, change the right.
"""

from collections.abc import Callable
from typing import Any

from parsimon.data.layout import Layout
from parsimon.engine.composite import Point
from parsimon.estimators.graphical import GraphicalLasso
from parsimon.estimators.linear import SparseClassifier, SparseRegressor
from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.estimators.selector import SparseSelector
from parsimon.graphs.mixed.coding import Categorical, Coding
from parsimon.inference.support.estimator import SupportedModel
from parsimon.inference.support.finding import Support
from parsimon.penalties.analysis.penalty import Analysis
from parsimon.penalties.fused.penalty import Fused, Region, Segment
from parsimon.penalties.group.penalty import Group
from parsimon.penalties.l1.penalty import L1
from parsimon.penalties.nuclear.penalty import Nuclear
from parsimon.penalties.nuclear.term import LowRank
from parsimon.penalties.owl.penalty import OSCAR, OWL, SLOPE
from parsimon.penalties.owl.term import Cluster
from parsimon.penalties.trend.penalty import Trend
from parsimon.storage.kind import Kind, record
from parsimon.storage.levels import graph_for_file, linear_for_file, trend_for_file

_FIT = {
    "alpha": "alpha_",
    "alphas": "alphas_",
    "feature_names": "feature_names_in_",
    "features": "n_features_in_",
    "gap": "gap_",
    "sample_weight": "_sample_weight",
    "score_errors": "score_errors_",
    "scores": "scores_",
    "steps": "n_iter_",
    "structure": "structure_",
}
_LINEAR = _FIT | {
    "coef": "coef_",
    "coef_names": "coef_names_",
    "has_design": "_has_design",
    "has_outputs": "_has_outputs",
    "intercept": "intercept_",
    "is_completion": "_is_completion",
    "layout": "_layout",
    "noise": "noise_",
    "solution": "_solution",
}
_GRAPH = _FIT | {"edge_pairs": "_edges", "edges": "edges_", "nodes": "nodes_"}
_GAUSSIAN = _GRAPH | {"location": "location_", "precision": "precision_", "sparse_precision": "_precision"}
_MIXED = _GRAPH | {
    "coding": "_coding",
    "couplings": "couplings_",
    "fields": "fields_",
    "layout": "_layout",
    "levels": "levels_",
    "matrix": "_matrix",
}
_SUPPORTED = {"estimator": "estimator_", "refit": "refit_", "support": "support_"}
_OPTIONAL = {"coef", "feature_names", "features"}  # completion keeps factors, and a signal has no columns


def _estimator(name: str, cls: type, attributes: dict[str, str], for_file: Callable[[Any], Any] | None = None) -> Kind:
    def missing(fitted: dict[str, Any]) -> set[str]:
        return attributes.keys() - fitted.keys() - _OPTIONAL if fitted else set()

    def split(model: Any) -> dict[str, Any]:
        state = vars(for_file(model) if for_file else model)
        fitted = {key: state[attribute] for key, attribute in attributes.items() if attribute in state}
        if lacking := missing(fitted):
            raise ValueError(f"This {name} has no {attributes[min(lacking)]}. Fit it again before saving it.")
        return {"parameters": model.get_params(deep=False), "fitted": fitted}

    def build(parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
        if lacking := missing(fitted):
            raise ValueError(f"its {name} has no {min(lacking)}")
        if (weights := fitted.get("sample_weight")) is not None:  # 0.1.0 read whole numbers as counts
            parameters.setdefault("frequency_weights", bool((weights == weights.round()).all()))
        model = cls(**parameters)
        vars(model).update({attributes[key]: value for key, value in fitted.items()})
        return model

    return Kind(name, cls, split, build, {"parameters": dict, "fitted": dict})


def _penalty(name: str, cls: type) -> Kind:
    return Kind(name, cls, lambda penalty: penalty.get_params(deep=False), cls)


ESTIMATOR_KINDS = [
    _estimator("GraphicalLasso", GraphicalLasso, _GAUSSIAN),
    _estimator("MixedGraphicalModel", MixedGraphicalModel, _MIXED, graph_for_file),
    _estimator("SparseClassifier", SparseClassifier, _LINEAR | {"classes": "classes_"}, linear_for_file),
    _estimator("SparseRegressor", SparseRegressor, _LINEAR, linear_for_file),
    _estimator("SparseSelector", SparseSelector, {"estimator": "estimator_"}),
    _estimator("SupportedModel", SupportedModel, _SUPPORTED),
]
OWN_KINDS = [
    *ESTIMATOR_KINDS,
    _penalty("Analysis", Analysis),
    _penalty("Fused", Fused),
    _penalty("Group", Group),
    _penalty("L1", L1),
    _penalty("Nuclear", Nuclear),
    _penalty("OSCAR", OSCAR),
    _penalty("OWL", OWL),
    _penalty("SLOPE", SLOPE),
    Kind("Trend", Trend, trend_for_file, Trend),
    record("CategoricalNode", Categorical, "features", "columns", "levels"),
    record("Cluster", Cluster, "value", "members", "signs"),
    record("Coding", Coding, "mean", "transform", "node_of", "continuous", "categoricals", "absent"),
    record("Layout", Layout, "count", "labels", "levels", "what"),
    record("LowRank", LowRank, "rank", "left", "values", "right"),
    record("Point", Point, "alpha", "coords", "values"),
    record("Region", Region, "members", "value"),
    record("Segment", Segment, "first", "last", "value"),
    record(
        "Support", Support,
        "level", "noun", "supported", "suspects", "reasons", "twins", "missed", "intervals", "names", "untested",
    ),
]  # fmt: skip
