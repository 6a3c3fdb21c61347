"""Weighted l1 and the elastic net."""

from typing import Any

import numpy as np

from parsimon.data.data import weight_vector
from parsimon.data.layout import Layout
from parsimon.penalties.base import Coefficients, Penalty
from parsimon.penalties.l1.term import L1Term
from parsimon.penalties.others import Others, is_by_name
from parsimon.penalties.presentation import Presentation
from parsimon.runtime.errors import check_number
from parsimon.runtime.types import Array


class L1(Penalty):
    """The sum of `weight * (l1_ratio * abs(coef) + (1 - l1_ratio) * coef**2 / 2)`.

    Parameters
    ----------
    weights : array or mapping, optional
        One for each column, or a mapping from column names, where the rest get 1. A weight of 0 leaves its column
        unpenalised, and `inf` excludes it.
    l1_ratio : float
        1 is the lasso; below 1, the elastic net.
    """

    def __init__(self, weights: Any = None, l1_ratio: float = 1.0) -> None:
        self.weights = weights
        self.l1_ratio = l1_ratio

    def bind(self, coefficients: Coefficients) -> "L1Term":
        ratio = check_number("l1_ratio", self.l1_ratio, 0, 1)
        return L1Term(coefficients.spread(_column_weights(self.weights, coefficients.layout), 0.0), ratio)

    def without(self, others: Others) -> "L1":
        return L1(others.per_column(self.weights, "weights"), self.l1_ratio)

    def presentation(self) -> type[Presentation]:
        return L1Presentation


def _column_weights(weights: Any, layout: Layout) -> Array:
    if weights is None:
        return np.ones(len(layout.sources))
    if is_by_name(weights):
        given = dict(weights)
        weights = np.ones(layout.count)
        weights[layout.positions(list(given), "weights")] = weight_vector("weights", list(given.values()))
    values = weight_vector("weights", weights)
    if len(values) != layout.count:
        raise ValueError(f"weights has {len(values)} entries, but {layout.what.format(layout.count)}.")
    return values[layout.sources]


class L1Presentation(Presentation):
    def description(self) -> str:
        name = "a lasso (l1) penalty"
        if self.penalty.l1_ratio < 1:
            name = f"an elastic-net penalty (l1 ratio {self.penalty.l1_ratio:g})"
        return name if self.penalty.weights is None else f"{name} with given weights"

    def pictures(self) -> list[str]:
        return ["coefficients", "path", "margins"]
