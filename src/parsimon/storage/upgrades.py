"""From the parts of a value in one format to those in the next. A released step never changes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from parsimon.losses import LOSSES

Parts = dict[str, Any]

RETIRED = {"CategoricalNode", "Coding", "Point"}  # of format 1: the solvers' own types, which are read as plain parts


def _fit_from_1(parameters: Parts, fitted: Parts) -> None:
    weights = fitted["sample_weight"]
    fitted["row_values"] = {} if weights is None else {"sample_weight": weights}
    fitted.update(checksum=None, dependence="independent")
    if weights is not None:  # whole numbers were read as counts
        parameters.setdefault("frequency_weights", bool((weights == weights.round()).all()))


def _linear_from_1(parameters: Parts, fitted: Parts) -> None:
    layout, solution, outputs = fitted["layout"], fitted["solution"], np.size(fitted["intercept"])
    kind = "regression" if fitted["has_design"] else "completion" if fitted["is_completion"] else "signal"
    penalised = None
    if solution is not None:
        copies = None if parameters["penalty"] is None else parameters["penalty"].copies(layout)
        if copies is not None or parameters["standardize"]:
            penalised = np.zeros((1 + len(layout.sources if copies is None else copies), outputs))
            penalised.flat[solution["coords"]] = solution["values"]
            penalised = penalised[:-1]
    loss = LOSSES[parameters.get("loss", "logistic" if outputs == 1 else "multinomial")]
    fitted.update(kind=kind, names=fitted["coef_names"], penalised=penalised, loss=loss)
    fitted.update(
        coef=fitted.get("coef"), classes=fitted.get("classes"), layout=layout if kind == "regression" else None
    )


def _graph_from_1(parameters: Parts, fitted: Parts) -> None:
    fitted.update(
        kind="graph", names=fitted["nodes"], pairs=fitted["edge_pairs"], noise=None, layout=fitted.get("layout")
    )


def _mixed_from_1(parameters: Parts, fitted: Parts) -> None:
    _graph_from_1(parameters, fitted)
    coding = fitted["coding"]
    scales, sds = coding["transform"][:, coding["continuous"]].tocoo(), np.zeros(len(coding["mean"]))
    sds[scales.row] = 1 / scales.data
    fitted.update(means=coding["mean"], sds=sds, centred_fields=coding["transform"] @ fitted["matrix"][:-1, -1])


_FITS_FROM_1 = {
    "GraphicalLasso": _graph_from_1,
    "MixedGraphicalModel": _mixed_from_1,
    "SparseClassifier": _linear_from_1,
    "SparseRegressor": _linear_from_1,
}


def _from_1(name: str, parts: Parts) -> None:
    if name == "Layout":
        del parts["what"]
        parts.update(fills=None)
    elif name == "Support":
        parts.update(fdr=None, dependence="independent", allowance="", probabilities=[], unlocated=[])
    elif name in _FITS_FROM_1 and parts["fitted"]:
        _fit_from_1(**parts)
        _FITS_FROM_1[name](**parts)


STEPS: list[Callable[[str, Parts], None]] = [_from_1]  # each changes the parts of a type with this name, in place
FORMAT = len(STEPS) + 1
