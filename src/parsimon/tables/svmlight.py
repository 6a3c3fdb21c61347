"""Sparse rows in the svmlight or libsvm format. A feature's column is its index as written, so nothing is shifted."""

import codecs
import io

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from parsimon.tables.clean import find_extremes
from parsimon.tables.missing import are_named
from parsimon.tables.options import ReadOptions
from parsimon.tables.source import Source, check_cells
from parsimon.tables.table import Table

LABEL = "label"
LARGEST_INDEX = 2**24


def read_svmlight(source: Source, options: ReadOptions) -> Table:
    if options.keeps_sparse and (options.ignore or options.columns or options.categorical):
        raise ValueError("--columns, --ignore and --categorical do not apply to an svmlight file.")
    try:
        features, labels = load_svmlight_file(io.BytesIO(source.content.removeprefix(codecs.BOM_UTF8)), zero_based=True)
    except OverflowError:
        features = None
    except ValueError as error:
        raise ValueError(
            f"Cannot read {source.path} as svmlight: {str(error).rstrip('.')}. Each line needs one number as its "
            "label, and then index:value pairs with rising indices."
        ) from None
    if features is None or features.shape[1] > LARGEST_INDEX + 1:
        raise ValueError(f"{source.path} has a feature index past the limit of {LARGEST_INDEX:,}.")
    if (is_infinite := np.isinf(features.data)).any():
        place = is_infinite.argmax()
        row = np.searchsorted(features.indptr, place, side="right")
        raise ValueError(f"Feature {features.indices[place]} is infinite in row {row}.")
    for values in (labels, features.data):
        values[are_named(values, options.missing)] = np.nan
    frame = pd.DataFrame({LABEL: labels}, pd.RangeIndex(1, len(labels) + 1))
    return Table(frame, [], {LABEL}, options, sp.csr_array(features), extremes=find_extremes(frame))


def as_dense(source: Source, table: Table) -> pd.DataFrame:
    """The label, and the features that some row has."""
    assert table.features is not None
    used = np.unique(table.features.indices)
    check_cells(f"As a dense table, {source.path}", len(table.frame), len(used))
    features = pd.DataFrame(table.features[:, used].toarray(), table.frame.index, list(map(str, used)), copy=False)
    return pd.concat([table.frame, features], axis=1)
