"""What a certificate says of each column, when its own items may be groups, change points or components."""

from collections import defaultdict
from typing import Any

import numpy as np

from parsimon.data.layout import Layout
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.inference.certificate import MISSED, Certificate, Finding
from parsimon.penalties.group.penalty import Group

_UNTESTED = "not tested"
_TESTED = {
    "change point": "changes along the columns",
    "boundary": "boundaries between regions",
    "component": "the rank",
    "row": "rows of D",
    "group": "groups",
}


def column_groups(model: SparseLinearModel) -> dict[int, list[Any]]:
    """Under a group penalty, the groups that hold each column."""
    groups = defaultdict(list)
    if isinstance(model.penalty, Group):
        names, group_of, columns, _, _ = model.penalty._read(model._layout or Layout(len(model.coef_names_)))
        for column, group in zip(columns.tolist(), group_of.tolist(), strict=True):
            groups[column].append(names[group])
    return dict(groups)


def column_findings(model: SparseLinearModel, certificate: Certificate) -> dict[int, Finding]:
    """For each column that is selected or missed. A column has the finding of its group, or of its best group."""
    findings, layout = certificate.findings(), model._layout
    selected = np.flatnonzero(model._slopes().any(axis=1)).tolist()
    if certificate.noun == "column":
        if not (model.penalty is None and layout and layout.levels and layout.labels):
            return {int(j): finding for j, finding in findings.items()}
        sources = (layout.labels[j] for j in layout.sources)  # a categorical column is tested as a whole
        return {j: findings[source] for j, source in enumerate(sources) if source in findings}
    place = {item: place for place, item in enumerate(findings)}
    reason = f"the tests are of {_TESTED[certificate.noun]}"
    if certificate.noun == "component":
        reason += f", which they put at {len(certificate.supported)} or more"
    found = dict.fromkeys(selected, Finding(_UNTESTED, reason))
    for j, groups in column_groups(model).items():
        if tested := [group for group in groups if group in place]:
            finding = findings[min(tested, key=place.__getitem__)]
            if j in found or finding.status == MISSED:
                found[j] = finding
    return found
