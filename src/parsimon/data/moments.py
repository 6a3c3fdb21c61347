"""Means and scatter matrices of pieces of the rows, which merge without cancellation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from parsimon.runtime.types import Array


@dataclass(frozen=True)
class Moments:
    """All that least squares needs from some rows of `[X, y]`. A constant column has exactly zero scatter."""

    weight: float
    mean: Array
    scatter: Array  # the weighted sum of outer products of rows, less `mean`

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "Moments":
        """Of a few rows, which are overwritten."""
        rows -= (mean := exact_mean(rows, weights))
        rows *= np.sqrt(weights)[:, None]
        return cls(float(weights.sum()), mean, rows.T @ rows)


def merge(pieces: Sequence[Moments]) -> Moments:
    if len(pieces) == 1:
        return pieces[0]
    weights = np.array([piece.weight for piece in pieces])
    offsets = np.array([piece.mean for piece in pieces]) - pieces[0].mean
    centre = weights @ offsets / weights.sum()
    offsets -= centre
    scatter = (offsets.T * weights) @ offsets
    for piece in pieces:
        scatter += piece.scatter
    return Moments(float(weights.sum()), pieces[0].mean + centre, scatter)


def exact_mean(values: Array, weights: Array) -> Array:
    """The weighted mean down the rows, with no rounding where a column is constant."""
    return values[0] + weights @ (values - values[0]) / weights.sum()
