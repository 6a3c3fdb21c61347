"""Trend filtering."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from parsimon.data.layout import Layout
from parsimon.penalties.base import Coefficients, Term
from parsimon.penalties.differences.items import Differences
from parsimon.penalties.differences.term import DifferencePenalty
from parsimon.penalties.fused.chain import Chain
from parsimon.penalties.others import Others
from parsimon.penalties.presentation import Line, PiecesPresentation, Presentation
from parsimon.penalties.trend.spline import Spline
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import check_count, check_flag, check_number
from parsimon.runtime.types import Array


class Trend(DifferencePenalty):
    """The l1 norm of differences of order `order + 1`, which gives pieces of polynomials of degree `order`.

    `structure_` lists the knots, as entries of `x` or else as columns. At order 0 a knot starts a new level.

    Parameters
    ----------
    order : int or "auto"
        0 is piecewise constant, 1 piecewise linear. For a signal, "auto" chooses between them from the data, and
        `certify` then finds changes of both level and slope.
    x : array, optional
        Each column's position, in any order; dates count in days. Columns at one position get one value. Between
        each two rounds of differences, round `k` is divided by `(x[i + k] - x[i]) / k`.
    period : float, optional
        Of a signal's season, which the tests and the default alpha allow for. It is in the units of `x`, or for dates
        a duration such as "7D". By default a season is looked for, and 0 says that there is none.
    shared : bool, optional
        With several series as the columns of y, penalise the norm of each change across them, so that they change
        together. That is the default under order "auto".
    """

    def __init__(self, order: int | str = 1, x: Any = None, period: Any = None, shared: bool | None = None) -> None:
        self.order = order
        self.x = x
        self.period = period
        self.shared = shared

    @property
    def is_order_open(self) -> bool:
        return isinstance(self.order, str) and self.order == "auto"

    def is_shared(self, outputs: int) -> bool:
        return self.is_order_open and outputs > 1 if self.shared is None else check_flag("shared", self.shared)

    def _order(self) -> int:
        return 0 if self.is_order_open else check_count("order, if not 'auto',", self.order, 0)

    def with_slopes(self) -> "Trend":
        return _Slopes(**self.get_params(deep=False))

    def bind(self, coefficients: Coefficients) -> Term:
        if not coefficients.is_signal and (self.is_order_open or self.period):
            raise ValueError("order='auto' and period are for a signal, which is fitted with X=None.")
        return super().bind(coefficients)

    def differences(self, layout: Layout) -> Differences:
        size, order = layout.numeric_count("Trend"), self._order()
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

        period = _as_period(self.period, labels is not None and labels.dtype.kind in "mM")
        return Differences(
            structure, knots, places, positions=labels, x=positions, period=period, is_order_open=self.is_order_open
        )

    def without(self, others: Others) -> "Trend":
        if np.shape(self.x) != (others.whole.count,):
            return self
        return Trend(self.order, pd.Index(self.x)[others.is_kept], self.period, self.shared)

    def presentation(self) -> type[Presentation]:
        return TrendPresentation


class _Slopes(Trend):
    """`Trend("auto")`, once it has chosen lines."""

    def _order(self) -> int:
        return 1


def _as_period(period: Any, are_dates: bool) -> float | None:
    if period is None:
        return None
    if are_dates and isinstance(period, str | timedelta | np.timedelta64):
        try:
            period = pd.Timedelta(period) / pd.Timedelta(days=1)
        except ValueError:
            raise ValueError(f"period must be a number of days, or a duration such as '7D'; got {period!r}.") from None
    return check_number("period", period)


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
    @cached_property
    def _order(self) -> int:
        """Where it was left open, the fit shows it: levels have one value more than they have knots."""
        if not self.penalty.is_order_open:
            return self.penalty.order
        each = zip(self.result.slopes.T, self.by_output(), strict=False)
        return int(any(len(np.unique(values)) > len(knots) + 1 for values, knots in each))

    def line(self) -> Line:
        return Line(self._order, self.penalty.x)

    def noun(self) -> str:
        return "knot" if self._order else "change point"

    def description(self) -> str:
        if order := self._order:
            return f"the l1 norm of differences of order {order + 1} (trend filtering, with pieces of degree {order})"
        return "a fused lasso penalty (the total size of the changes in level)"
