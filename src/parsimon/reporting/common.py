"""Pieces that every summary uses."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.layout import as_input
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.inference.certificate import Certificate, Finding
from parsimon.inference.support.finding import support_record
from parsimon.runtime.types import Array


def finite(value: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return value if math.isfinite(value) else None


def certificate_record(certificate: Certificate) -> dict[str, Any]:
    return {
        "unique": certificate.unique,
        "dependent": certificate.dependent,
        "margin": finite(certificate.margin),
        "alpha_interval": [finite(end) for end in certificate.alpha_interval],
        "kinds": certificate.kinds,
    } | support_record(certificate)


def with_findings(table: pd.DataFrame, findings: Iterable[Finding]) -> pd.DataFrame:
    """`table` with a status and a reason for each row."""
    return pd.concat([table, pd.DataFrame(list(findings), table.index, Finding._fields)], axis=1)


def column_spreads(model: SparseLinearModel, X: Any) -> Array:
    """The standard deviation of each column that has a coefficient, or with no X, ones."""
    if X is None or model._layout is None:
        return np.ones(len(model.coef_names_))
    matrix = model._layout.encode(as_input(X))
    return np.asarray(matrix.summarise(np.ones(matrix.shape[0]), with_sd=True).sd)
