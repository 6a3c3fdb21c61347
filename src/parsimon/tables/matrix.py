"""A table that is a correlation or covariance matrix, and not rows of data."""

import numpy as np
import pandas as pd

from parsimon.tables.columns import to_labels
from parsimon.tables.table import Table, category_columns


def as_symmetric(table: Table, identifiers: pd.DataFrame) -> pd.DataFrame | None:
    """None if it is not one. One triangle is enough, and rows that carry the columns' names may be in any order."""
    frame, names = table.frame, table.frame.columns
    if len(frame) != len(names) or len(names) < 2 or category_columns(frame):
        return None
    values = frame.to_numpy(float)
    for column in [table.row_names, *(identifiers[name] for name in identifiers)]:
        if column is not None and set(labels := to_labels(column)) == set(names):
            values = values[pd.Index(labels).get_indexer(names)]
            break
    values = np.where(np.isnan(values), values.T, values)
    if not (values.diagonal() > 0).all():
        return None
    scale = np.sqrt(values.diagonal())
    if not (np.abs(values - values.T) <= 1e-5 * np.outer(scale, scale)).all():
        return None
    return pd.DataFrame((values + values.T) / 2, names, names)


def least_eigenvalue(matrix: pd.DataFrame) -> float:
    """Of the correlations, so that units play no part."""
    scale = np.sqrt((values := matrix.to_numpy()).diagonal())
    return float(np.linalg.eigvalsh(values / scale / scale[:, None])[0])
