"""Trend filtering."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.layout import Layout
from parsimon.penalties.differences.items import Differences
from parsimon.penalties.differences.term import DifferencePenalty
from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.others import Others
from parsimon.penalties.presentation import Line, PiecesPresentation, Presentation
from parsimon.penalties.trend.spline import Spline
from parsimon.runtime.errors import check_count
from parsimon.runtime.types import Array


class Trend(DifferencePenalty):
    """The l1 norm of differences of order `order + 1`, which gives pieces of polynomials of degree `order`.

    `structure_` lists the knots, as entries of `x` or else as columns. At order 0 a knot starts a new level.

    Parameters
    ----------
    order : int
        0 is piecewise constant, 1 piecewise linear.
    x : array, optional
        Each column's position, in any order; dates count in days. Columns at one position get one value. Between
        each two rounds of differences, round `k` is divided by `(x[i + k] - x[i]) / k`.
    """

    def __init__(self, order: int = 1, x: Any = None) -> None:
        self.order = order
        self.x = x

    def differences(self, layout: Layout) -> Differences:
        size, order = layout.numeric_count("Trend"), check_count("order", self.order, 0)
        positions, places, labels = np.arange(size, dtype=float), None, None
        if self.x is not None:
            if np.shape(self.x) != (size,):
                raise ValueError(f"x has shape {np.shape(self.x)}, but there are {size} points.")
            given = pd.Index(self.x)
            given = pd.to_datetime(given) if given.inferred_type == "date" else given
            positions = _as_positions(given)
            labels = given
            if not (np.diff(positions) > 0).all():
                positions, firsts, places = np.unique(positions, return_index=True, return_inverse=True)
                labels = given[firsts]
        structure = Spline(positions, order) if order else Chain(len(positions))

        def knots(values: Array, names: Sequence[Any]) -> list[Any]:
            points = np.flatnonzero(structure.signs(values)) + order // 2 + 1
            return [names[j] for j in points.tolist()] if labels is None else labels[points].tolist()

        return Differences(structure, knots, places, positions=labels)

    def without(self, others: Others) -> "Trend":
        if np.shape(self.x) != (others.whole.count,):
            return self
        return Trend(self.order, pd.Index(self.x)[others.is_kept])

    def presentation(self) -> type[Presentation]:
        return TrendPresentation


def _as_positions(x: pd.Index) -> Array:
    try:
        is_time = x.dtype.kind in "mM"
        positions = ((x - x.min()) / pd.Timedelta(days=1) if is_time else x).to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        raise ValueError(f"x must hold numbers or dates; it starts with {x[0]!r}.") from None
    if not np.isfinite(positions).all():
        raise ValueError(f"x[{np.isfinite(positions).argmin()}] is missing or infinite.")
    return positions


class TrendPresentation(PiecesPresentation):
    def line(self) -> Line:
        return Line(self.penalty.order, self.penalty.x)

    def noun(self) -> str:
        return "knot" if self.penalty.order else "change point"

    def description(self) -> str:
        if order := self.penalty.order:
            return f"the l1 norm of differences of order {order + 1} (trend filtering, with pieces of degree {order})"
        return "a fused lasso penalty (the total size of the changes in level)"
