"""What every path solver takes and gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from parsimon.engine.composite import Point
from parsimon.runtime.errors import check_count, check_number
from parsimon.runtime.types import Array, Indices


@dataclass(frozen=True)
class Limits:
    tol: float = 1e-8
    max_iter: int = 10_000
    may_stop: bool = False  # whether the caller is likely to leave the path early

    def __post_init__(self) -> None:
        check_number("tol", self.tol, strict=True)
        check_count("max_iter", self.max_iter)


class Stretch(NamedTuple):
    """Solutions at consecutive alphas, which are zero outside `coords`."""

    alphas: Array
    coords: Indices
    coefs: Any  # a row for each alpha, or whatever else its fitter uses for a solution
    gaps: Array  # as fractions of the problem's scale
    steps: int
    duals: Array | None = None  # under a loss with kinks, each solution's subgradient in the predictors
    factors: Array | None = None  # by which each solution's residuals were scaled to make its dual point

    @classmethod
    def of(cls, point: Point) -> "Stretch":
        coefs = point.values[None] if isinstance(point.values, np.ndarray) else [point.values]
        return cls(np.array([point.alpha]), point.coords, coefs, np.zeros(1), 1)

    @property
    def dual(self) -> Array | None:
        """Of the last solution."""
        return None if self.duals is None else self.duals[-1]

    def take(self, positions: Indices) -> "Stretch":
        duals, factors = (None if values is None else values[positions] for values in (self.duals, self.factors))
        return Stretch(
            self.alphas[positions], self.coords, self.coefs[positions], self.gaps[positions], self.steps, duals, factors
        )

    def point(self, i: int) -> Point:
        return Point(float(self.alphas[i]), self.coords, self.coefs[i])
