"""parsimon's own types in a file.

The names in quotes are the format. To change one, raise `FORMAT` and add a step to upgrades.py.
"""

from collections.abc import Callable
from typing import Any

from parsimon.data.layout import Layout
from parsimon.estimators.baseline import Baseline, SurvivalResult
from parsimon.estimators.graphical import GraphicalLasso
from parsimon.estimators.linear import SparseClassifier, SparseRegressor
from parsimon.estimators.mixed import MixedGraphicalModel
from parsimon.estimators.result import GaussianResult, LinearResult, MixedResult
from parsimon.estimators.selector import SparseSelector
from parsimon.estimators.survival import SparseSurvival
from parsimon.inference.support.estimator import SupportedModel
from parsimon.inference.support.finding import Support
from parsimon.losses import LOSSES
from parsimon.losses.cox import Cox
from parsimon.losses.quantile import Quantile
from parsimon.losses.tweedie import Tweedie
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
from parsimon.storage.levels import graph_for_file, linear_for_file, survival_for_file, trend_for_file

# A fit is stored as its result's fields, under their own names.
_FIT = (
    "kind", "alpha", "gap", "steps", "structure", "names", "alphas", "scores", "score_errors", "noise", "layout",
    "row_values", "checksum", "dependence",
)  # fmt: skip
_LINEAR = (*_FIT, "coef", "intercept", "classes", "penalised", "loss")
_GAUSSIAN = (*_FIT, "edges", "pairs", "precision", "location")
_MIXED = (*_FIT, "edges", "pairs", "couplings", "fields", "means", "sds", "centred_fields")
_COLUMNS = {"feature_names": "feature_names_in_", "features": "n_features_in_"}  # a signal has neither
_SUPPORTED = {"estimator": "estimator_", "refit": "refit_", "support": "support_"}


def _kind(name: str, cls: type, fitted_of: Callable[[Any], dict[str, Any]], adopt: Callable[[Any, Any], Any]) -> Kind:
    def split(model: Any) -> dict[str, Any]:
        is_fitted = any(attribute.endswith("_") and attribute != "notes_" for attribute in vars(model))
        return {"parameters": model.get_params(deep=False), "fitted": fitted_of(model) if is_fitted else {}}

    def build(parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
        model = cls(**parameters)
        if fitted:
            adopt(model, fitted)
        return model

    return Kind(name, cls, split, build, {"parameters": dict, "fitted": dict})


def _estimator(
    name: str, cls: type, result_type: type, fields: tuple[str, ...], for_file: Callable[[Any], Any]
) -> Kind:
    def fitted_of(model: Any) -> dict[str, Any]:
        state, result = vars(model), for_file(model.result_)
        columns = {key: state[attribute] for key, attribute in _COLUMNS.items() if attribute in state}
        return {field: getattr(result, field) for field in fields} | columns

    def adopt(model: Any, fitted: dict[str, Any]) -> None:
        model.adopt(result_type(**{field: fitted[field] for field in fields}))
        vars(model).update({attribute: fitted[key] for key, attribute in _COLUMNS.items() if key in fitted})

    return _kind(name, cls, fitted_of, adopt)


def _wrapper(name: str, cls: type, attributes: dict[str, str]) -> Kind:
    return _kind(
        name,
        cls,
        lambda model: {key: getattr(model, attribute) for key, attribute in attributes.items()},
        lambda model, fitted: vars(model).update({attribute: fitted[key] for key, attribute in attributes.items()}),
    )


def _parameters(name: str, cls: type) -> Kind:
    return Kind(name, cls, lambda value: value.get_params(deep=False), cls)


ESTIMATOR_KINDS = [
    _estimator("GraphicalLasso", GraphicalLasso, GaussianResult, _GAUSSIAN, graph_for_file),
    _estimator("MixedGraphicalModel", MixedGraphicalModel, MixedResult, _MIXED, graph_for_file),
    _estimator("SparseClassifier", SparseClassifier, LinearResult, _LINEAR, linear_for_file),
    _estimator("SparseRegressor", SparseRegressor, LinearResult, _LINEAR, linear_for_file),
    _estimator("SparseSurvival", SparseSurvival, SurvivalResult, (*_LINEAR, "baseline"), survival_for_file),
    _wrapper("SparseSelector", SparseSelector, {"estimator": "estimator_"}),
    _wrapper("SupportedModel", SupportedModel, _SUPPORTED),
]
OWN_KINDS = [
    *ESTIMATOR_KINDS,
    *(_parameters(f"{name} loss", type(loss)) for name, loss in LOSSES.items()),
    _parameters("quantile loss", Quantile),
    _parameters("tweedie loss", Tweedie),
    _parameters("cox loss", Cox),
    _parameters("Analysis", Analysis),
    _parameters("Fused", Fused),
    _parameters("Group", Group),
    _parameters("L1", L1),
    _parameters("Nuclear", Nuclear),
    _parameters("OSCAR", OSCAR),
    _parameters("OWL", OWL),
    _parameters("SLOPE", SLOPE),
    Kind("Trend", Trend, trend_for_file, Trend),
    record("Baseline", Baseline, "labels", "strata", "times", "log_hazards"),
    record("Cluster", Cluster, "value", "members", "signs"),
    record("Layout", Layout, "count", "labels", "levels", "fills"),
    record("LowRank", LowRank, "rank", "left", "values", "right"),
    record("Region", Region, "members", "value"),
    record("Segment", Segment, "first", "last", "value"),
    record(
        "Support", Support,
        "level", "noun", "supported", "suspects", "reasons", "twins", "missed", "intervals", "names", "untested",
        "fdr", "dependence", "allowance", "probabilities", "unlocated",
    ),
]  # fmt: skip
