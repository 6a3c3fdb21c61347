"""One problem, `loss + alpha * penalty`, in the solvers' units."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from parsimon.designs.design import Units
from parsimon.losses.base import Loss
from parsimon.penalties.base import Term
from parsimon.penalties.face import Subspace
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices
from parsimon.solvers.face_fit import DIMENSION_LIMIT, fit_subspace
from parsimon.solvers.objective import Objective


class Point(NamedTuple):
    """Coefficients, zero outside `coords`, that are at or near the solution for `alpha`."""

    alpha: float
    coords: Indices
    values: Array

    def dense(self, size: int) -> Array:
        coef = np.zeros(size)
        coef[self.coords] = self.values
        return coef

    def on(self, coords: Indices, size: int) -> "Point":
        return Point(self.alpha, coords, self.dense(size)[coords])


class EmptyModel(NamedTuple):
    """The best fit among those whose penalty is zero. Its alpha is the smallest at which it is the solution."""

    point: Point
    gradient: Array
    scale: float  # its loss above a perfect fit's: gaps are fractions of this
    magnitude: float  # the size of a residual, against which rounding is judged
    gap: float  # in the objective's units


@dataclass
class Problem:
    objective: Objective
    term: Term
    loss: Loss
    units: Units
    offset: Array  # what was taken from y, and belongs to the intercept
    copies: Indices | None = None  # the column of X behind each feature, if the penalty has them repeat
    scale: float | None = None  # what gaps are fractions of, if not this problem's own empty model

    def relative(self, gap: float) -> float:
        scale = self.empty.scale if self.scale is None else self.scale
        return gap / scale if scale else 0.0 if gap <= 1e-20 * (1 + self.empty.magnitude**2) else np.inf

    @cached_property
    def empty(self) -> EmptyModel:
        free, outputs = self.term.free, self.loss.outputs
        if len(free) > DIMENSION_LIMIT:
            raise ValueError(f"{len(free):,} coefficients are unpenalised; the limit is {DIMENSION_LIMIT:,}.")
        restriction, values = self.objective.restrict(free), np.zeros(len(free))
        intercepts = outputs * self.units.intercept
        if intercepts and not self.loss.is_quadratic:
            values[-outputs:] = self.loss.best_constant()
        baseline = restriction.values(values[None])[0] if len(free) > intercepts else 0.0
        if len(free) > intercepts:
            values, _, is_bounded = fit_subspace(restriction, Subspace(free), values, baseline)
            if not is_bounded:
                raise NoSolutionError(
                    "The unpenalised columns predict some rows perfectly (separation), so their coefficients have no "
                    "finite value. Penalise them, with a weight and an alpha above zero."
                )
        losses, gradients, divergence = restriction.dual_points(values[None], np.arange(len(free)))
        scale, gradient = float(losses[0]), gradients[0]
        is_perfect = scale <= self.objective.resolution * baseline or self.loss.is_fitted_by_constant(intercepts > 0)
        alpha_max = 0.0 if is_perfect else float(self.term.dual_norm(gradients)[0])
        magnitude = np.sqrt(2 * max(scale, baseline))
        gap = max(0.0, float(divergence(np.ones(1))[0]))
        return EmptyModel(Point(alpha_max, free, values), gradient, 0.0 if is_perfect else scale, magnitude, gap)

    @cached_property
    def features(self) -> Indices:
        """The column behind each coefficient."""
        features = np.arange(self.objective.size) // self.loss.outputs
        return features if self.copies is None else np.append(self.copies, self.copies.max() + 1)[features]

    def add_copies(self, indices: Indices, slopes: Array) -> tuple[Indices, Array]:
        """From the slopes of features, as `to_user` gives them, to those of the columns of X."""
        if self.copies is None:
            return indices, slopes
        outputs = self.loss.outputs
        indices, place = np.unique(self.features[indices] * outputs + indices % outputs, return_inverse=True)
        totals = np.zeros((len(indices), len(slopes)))
        np.add.at(totals, place, slopes.T)
        return indices, totals.T

    def to_user(self, coords: Indices, coefs: Array) -> tuple[Indices, Array, Array]:
        """In the user's units: the flat indices of the slopes in use, their values at each point, and intercepts."""
        units, outputs = self.units, self.loss.outputs
        used = np.flatnonzero(coefs.any(axis=0))
        used = used[np.argsort(coords[used])]
        coords, coefs = coords[used], coefs[:, used]
        columns, output_of = np.divmod(coords, outputs)
        count = np.count_nonzero(columns < units.features)
        intercepts = np.tile(self.offset, (len(coefs), 1))
        intercepts[:, output_of[count:]] += coefs[:, count:]
        columns, slopes = columns[:count], coefs[:, :count]
        if units.scale is not None:
            slopes = slopes * units.scale[columns]
        if units.shift is not None:
            intercepts -= (slopes * units.shift[columns]) @ (output_of[:count, None] == np.arange(outputs))
        if self.loss.is_shift_invariant:
            intercepts -= intercepts.mean(axis=1, keepdims=True)
        return coords[:count], slopes, intercepts

    def from_user(self, coef: Array, intercept: Array, alpha: float) -> Point:
        """`coef` is (features, outputs)."""
        units = self.units
        intercept = intercept - self.offset + (0 if units.shift is None else units.shift @ coef)
        if units.scale is not None:
            coef = np.divide(coef.T, units.scale, out=np.zeros(coef.T.shape), where=units.scale > 0).T
        flat = np.concatenate([coef.ravel(), intercept]) if units.intercept else coef.ravel()
        coords = np.union1d(np.flatnonzero(flat), self.term.free)
        return Point(alpha, coords, flat[coords])
