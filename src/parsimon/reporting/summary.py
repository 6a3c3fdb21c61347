"""From any fitted model and its data to the summary that suits it."""

from typing import Any

import numpy as np

from parsimon.estimators.display import output_names
from parsimon.estimators.graph_base import GraphModel
from parsimon.inference.certificate import Certificate
from parsimon.reporting.common import column_spreads
from parsimon.reporting.fit import FitSummary
from parsimon.reporting.graph import GraphSummary
from parsimon.reporting.signal import SignalSummary, is_series, signal_positions
from parsimon.runtime.names import distinct

Summary = FitSummary | GraphSummary | SignalSummary


def summarise(model: Any, certificate: Certificate, X: Any, y: Any) -> Summary:
    if isinstance(model, GraphModel):
        return GraphSummary(model, certificate, X=X)
    if is_series(model):
        order, name = getattr(model.penalty, "order", 0), getattr(y, "name", None)
        return SignalSummary(model, certificate, order, signal_positions(model), np.asarray(y, dtype=float), name)
    is_named = hasattr(y, "columns") and not hasattr(model, "classes_")
    outputs = list(map(str, y.columns)) if is_named else output_names(model)
    return FitSummary(model, certificate, distinct(outputs), column_spreads(model, X), X=X, y=y)
