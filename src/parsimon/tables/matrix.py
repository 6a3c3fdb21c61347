"""A table that is a correlation or covariance matrix, and not rows of data."""

import numpy as np
import pandas as pd

from parsimon.tables.columns import to_labels
from parsimon.tables.table import Table, category_columns

_STATISTICS = 5  # rows that may come with a matrix, such as the means and the sample size


def as_symmetric(table: Table, identifiers: pd.DataFrame, rounding: float = 1e-5) -> pd.DataFrame | None:
    """None if it is not one. One triangle is enough, and rows that carry the columns' names may be in any order."""
    frame, names = table.frame, table.frame.columns
    if not 2 <= len(names) <= len(frame) <= len(table.header) + _STATISTICS or category_columns(frame):
        return None
    values = frame.to_numpy(float)
    for column in [table.row_names, *(identifiers[name] for name in identifiers)]:
        if column is not None and (labels := pd.Index(to_labels(column))).is_unique and names.isin(labels).all():
            values = values[labels.get_indexer(names)]
            break
    if len(values) != len(names) or not (values.diagonal() > 0).all():
        return None
    values, scale = np.where(np.isnan(values), values.T, values), np.sqrt(values.diagonal())
    if not (np.abs(values - values.T) <= rounding * np.outer(scale, scale)).all():
        return None
    return pd.DataFrame((values + values.T) / 2, names, names)


def least_eigenvalue(matrix: pd.DataFrame) -> float:
    """Of the correlations, so that units play no part."""
    scale = np.sqrt((values := matrix.to_numpy()).diagonal())
    return float(np.linalg.eigvalsh(values / scale / scale[:, None])[0])
