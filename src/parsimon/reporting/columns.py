"""What is known of each column: its spread, and what a certificate says of it whatever the items that were tested."""

from typing import Any

import numpy as np

from parsimon.data.block import dense
from parsimon.data.layout import as_input
from parsimon.data.matrix import ColumnSummary, side_by_side
from parsimon.estimators.display import presentation_of
from parsimon.estimators.result import LinearResult
from parsimon.inference.certificate import MISSED, Certificate, Finding
from parsimon.penalties.presentation import Presentation
from parsimon.runtime.types import Array, Indices

_TESTED = {  # by the certificate's noun, where its plural would not do
    "change point": "changes along the columns",
    "boundary": "boundaries between regions",
    "component": "the rank, which they put at {} or more",
    "row": "rows of D",
}


def column_summary(result: LinearResult, X: Any) -> ColumnSummary | None:
    """Of each column that has a coefficient. It takes a pass over X."""
    if X is None or not result.has_design:
        return None
    matrix = result.columns.encode(as_input(X))
    return matrix.summarise(np.ones(matrix.shape[0]), with_sd=True)


def column_spreads(result: LinearResult, X: Any) -> Array | None:
    summary = column_summary(result, X)
    return None if summary is None else summary.sd


def column_ranges(result: LinearResult, X: Any, columns: Indices) -> Array:
    """Of a few columns."""
    matrix = result.columns.encode(as_input(X))
    return np.ptp(matrix.total(lambda rows: dense(rows.columns(columns)), combine=side_by_side), axis=1)


def column_findings(presentation: Presentation, certificate: Certificate) -> dict[int, Finding]:
    """For each column that is selected or missed. A column has the finding of its group, or of its best group."""
    findings = certificate.findings()
    if certificate.noun == "column":
        if sources := presentation.sources():
            return {j: findings[source] for j, source in sources.items() if source in findings}
        return {int(j): finding for j, finding in findings.items()}
    items = _TESTED.get(certificate.noun, f"{certificate.noun}s").format(len(certificate.supported))
    found = dict.fromkeys(presentation.result.selected.tolist(), Finding("not tested", f"the tests are of {items}"))
    place = {item: place for place, item in enumerate(findings)}
    for j, groups in presentation.groups().items():
        if tested := [group for group in groups if group in place]:
            finding = findings[min(tested, key=place.__getitem__)]
            if j in found or finding.status == MISSED:
                found[j] = finding
    return found


def column_items(presentation: Presentation) -> dict[int, Any]:
    """For a column that is part of something larger: its category's column, or its first group."""
    return presentation.sources() | {j: groups[0] for j, groups in presentation.groups().items()}


def has_margins(model: Any) -> bool:
    """Whether each column or group has a margin of its own. Elsewhere multipliers tie them together."""
    result = model.result_
    is_smooth = result.kind != "custom" and result.loss.is_smooth
    is_free = model.constraints is None and model.bounds is None
    return is_smooth and is_free and result.alpha > 0 and "margins" in presentation_of(model).pictures()
