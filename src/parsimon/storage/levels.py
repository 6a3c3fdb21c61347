"""Keeping levels and row labels, which can be people's names, out of a file that has no need of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.layout import Layout, shareable
from parsimon.estimators.baseline import SurvivalResult
from parsimon.estimators.result import GraphResult, LinearResult
from parsimon.penalties.trend.penalty import Trend
from parsimon.runtime.errors import listing


def linear_for_file(result: LinearResult) -> LinearResult:
    """Without the levels and fills that play no part in its predictions."""
    layout = result.layout
    if layout is None or (not layout.levels and layout.fills is None):
        return result
    is_used = np.any(result.slopes != 0, axis=1)
    _refuse_identifiers(layout, set(layout.sources[is_used].tolist()))
    layout = layout.withholding(is_used)
    return replace(result, layout=layout, names=layout.names)


def survival_for_file(result: SurvivalResult) -> LinearResult:
    """Nor the labels of strata that may be people, as in matched pairs."""
    if (labels := result.baseline.labels) is not None:
        result = result.with_strata(shareable(labels, len(result.row_values["strata"])))
    return linear_for_file(result)


def graph_for_file(result: GraphResult) -> GraphResult:
    """A mixed graph has a parameter for every level, even of a column with no edges."""
    if result.layout is not None:
        _refuse_identifiers(result.layout, set(result.layout.levels))
    return result


def trend_for_file(penalty: Trend) -> dict[str, Any]:
    """Its parameters, without the index of a series of positions."""
    positions = penalty.x.reset_index(drop=True) if isinstance(penalty.x, pd.Series) else penalty.x
    return penalty.get_params(deep=False) | {"x": positions}


def _refuse_identifiers(layout: Layout, used: set[int]) -> None:
    names = [repr((layout.labels or range(layout.count))[j]) for j in layout.identifiers if j in used]
    if names:
        raise ValueError(
            f"Cannot save a model that uses {listing(names)}: most rows have a text of their own there, and the file "
            "would reveal it. Fit without it, or replace the text with categories that are numbers."
        )
