"""From any fitted model and its data to the summary that suits it."""

from typing import Any

from parsimon.inference.certificate import Certificate
from parsimon.reporting.common import Summary
from parsimon.reporting.fit import FitSummary
from parsimon.reporting.graph import graph_summary
from parsimon.reporting.line import is_series, is_several
from parsimon.reporting.several import SeveralSummary
from parsimon.reporting.signal import SignalSummary
from parsimon.reporting.survival import SurvivalSummary


def summarise(model: Any, certificate: Certificate, X: Any, y: Any, **details: Any) -> Summary:
    """`details` are further fields of the summary."""
    if model.result_.kind == "graph":
        return graph_summary(model)(model, certificate, X, **details)
    if hasattr(model.result_, "baseline"):
        return SurvivalSummary(model, certificate, X, y, **details)
    if is_several(model):
        return SeveralSummary(model, certificate, X, y, **details)
    if is_series(model) and certificate.series is not None:
        return SignalSummary(model, certificate, X, y, **details)
    return FitSummary(model, certificate, X, y, **details)
