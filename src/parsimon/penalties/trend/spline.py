"""Trend filtering: the l1 norm of higher differences, whose fits are discrete splines."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.polynomial import Chebyshev, chebyshev

from parsimon.penalties.differences.structure import (
    VALUE_ROUNDING,
    SignalFit,
    Structure,
    plain,
    weighted_mean,
    weights_or_ones,
)
from parsimon.penalties.trend.bsplines import BSplines, Quadratic, jumps
from parsimon.penalties.trend.knot_search import Knots, KnotSearch, with_ridge
from parsimon.penalties.trend.spline_dual import pinned_dual
from parsimon.runtime.errors import check_count
from parsimon.runtime.types import Array, Indices, Sparse

_MANY_POINTS, _BIN = 20_000, 16  # so long a signal starts from the knots of a shorter one
_ROUGH_SHARE = 1e-3  # of the tolerance, for that one: its steps cost little


class Spline(Structure):
    """Differences of order `order + 1` at increasing positions `x` (Tibshirani 2014).

    Beyond the observed points the fit continues as a polynomial. Between them, order 1 fills in a straight line.
    Higher orders fill in with the spline itself; where several are optimal, with the first that the search meets.

    The gap is that of the spline which the values round: rows of `D` between knots count as zero.
    """

    is_line = True

    def __init__(self, x: Array, order: int) -> None:
        self.x, self.order = np.array(x, float), check_count("order", order)
        if self.x.ndim != 1 or not len(self.x) or not np.isfinite(self.x).all() or (np.diff(self.x) <= 0).any():
            raise ValueError("x must be a vector of finite positions that increase.")
        self.size = len(self.x)
        self._spacings = np.ones((self.order, self.size))
        for lag in range(1, self.order + 1):
            self._spacings[lag - 1, :-lag] = (self.x[lag:] - self.x[:-lag]) / lag

    @property
    def positions(self) -> Array:
        return self.x

    @property
    def changes(self) -> int:
        return max(0, self.size - self.order - 1)

    @property
    def unit_strength(self) -> float:
        return float(np.median(np.diff(self.x))) ** self.order if self.rows else 1.0

    def without_sparsity(self) -> "Spline":
        return self

    def among(self, points: Indices) -> Sparse:
        return Spline(self.x[points], self.order).matrix

    def dimension(self, signs: Array) -> int:
        return int(np.count_nonzero(signs)) + self.size - self.rows

    def _build_matrix(self) -> Sparse:
        matrix = sp.eye_array(self.size, format="csr")
        if not self.rows:
            return matrix[:0]
        for lag, spacing in enumerate(self._spacings, 1):
            matrix = sp.diags_array(1 / spacing[:-lag]) @ (matrix[1:] - matrix[:-1])
        return sp.csr_array(matrix[1:] - matrix[:-1])

    def differences(self, theta: Array) -> Array:
        out = jumps(self._spacings, theta)
        # The entries of a row alternate in sign, so this vector gives the sum of their sizes.
        worst = np.full(self.size, VALUE_ROUNDING * np.abs(theta).max())
        worst[::2] *= -1
        out[np.abs(out) <= np.abs(jumps(self._spacings, worst))] = 0.0
        return out

    def null_basis(self) -> Array:
        unit = 2 * (self.x - self.x[0]) / (np.ptp(self.x) or 1.0) - 1
        return np.linalg.qr(chebyshev.chebvander(unit, min(self.order, self.size - 1)))[0]

    def basis(self, signs: Array) -> Sparse:
        if not self.rows:
            return sp.eye_array(self.size, format="csr")
        return BSplines(self._spacings, np.flatnonzero(signs)).matrix()

    def _interpolate(self, y: Array, weights: Array) -> Array:
        """The polynomial of least degree through at most `order + 1` observed points."""
        observed = weights > 0
        centre, count = weighted_mean(y, weights), int(observed.sum())
        if count <= 1:
            return np.full(self.size, centre)
        shifted = self.x - self.x[observed][0]
        values = centre + Chebyshev.fit(shifted[observed], y[observed] - centre, count - 1)(shifted)
        return np.where(observed, y, values)

    def _centred(self, y: Array, weights: Array) -> tuple[Array, float]:
        """`y` less its mean, with straight lines across the missing points, and that mean."""
        centre, observed = weighted_mean(y, weights), weights > 0
        if observed.all():
            return y - centre, centre
        return np.interp(self.x, self.x[observed], y[observed] - centre), centre

    def refit(self, y: Array, weights: Array | None, signs: Array, strength: float = 0.0) -> Array:
        weights, knots = weights_or_ones(weights, self.size), np.flatnonzero(signs)
        if np.count_nonzero(weights) <= self.order + 1 and not (len(knots) and strength):
            return self._interpolate(y, weights)
        (y, centre), positive = self._centred(y, weights), with_ridge(weights)
        splines, dual = BSplines(self._spacings, knots), float(strength) * signs[knots]
        face = splines.restrict(Quadratic(self._spacings, positive[None], positive * y))
        coef = face.minimise(dual)
        # Refinement undoes the ridge, and the squared condition number of the normal equations.
        for _ in range(1 if positive is weights else 3):
            coef += face._replace(linear=splines.correlate(weights * (y - splines.combine(coef)))).minimise(dual)
        return centre + splines.combine(coef)

    def gauge(self, z: Array, signs: Array) -> float:
        if np.all(signs):
            return 0.0
        knots = np.flatnonzero(signs)
        z, splines = z - self.refit(z, None, signs), BSplines(self._spacings, knots)
        return float(np.abs(pinned_dual(self._spacings, plain(z), splines, knots, np.zeros(len(knots)))).max())

    def _solve_on(self, points: Indices, y: Array, weights: Array, *settings: Any) -> SignalFit:
        """Solve on some of the points, and carry that spline over to the rest, which adds nothing to the penalty."""
        fit = Spline(self.x[points], self.order)._solve(y[points], weights[points], *settings)
        signs, inside = np.zeros(self.rows, np.int8), np.zeros(self.size)
        signs[points[fit.warm.rows + 1] - 1] = inside[points[0] : points[-1] + 1] = 1
        return fit._replace(values=self.refit(np.interp(self.x, self.x[points], fit.values), inside, signs))

    def _rough_knots(self, y: Array, weights: Array, strength: float, tolerance: float, max_iter: int) -> Knots | None:
        """Those of the means of bins of points, for a start."""
        firsts = np.arange(0, self.size, _BIN)
        masses = np.add.reduceat(weights, firsts)
        middles = self.x[np.minimum(firsts + _BIN // 2, (firsts + self.size) // 2)]
        means = np.add.reduceat(weights * y, firsts) / masses
        knots = (
            Spline(middles, self.order)._solve(means, masses, strength, tolerance * _ROUGH_SHARE, max_iter, None).warm
        )
        if knots is None:
            return None
        return knots._replace(rows=knots.rows * _BIN + ((self.order + 2) * _BIN - self.order - 1) // 2)

    def _solve(
        self, y: Array, weights: Array | None, strength: float, tolerance: float | None, max_iter: int, warm: Any
    ) -> SignalFit:
        weights = weights_or_ones(weights, self.size)
        observed = np.flatnonzero(weights)
        if len(observed) <= self.order + 1:
            return SignalFit(self._interpolate(y, weights), 0.0, 0, None)
        centred, centre = self._centred(y, weights)
        if strength == 0:
            return SignalFit(np.where(weights > 0, y, centre + centred), 0.0, 0, None)
        needed = observed if self.order == 1 else np.arange(observed[0], observed[-1] + 1)
        if len(needed) < self.size:
            return self._solve_on(needed, y, weights, strength, tolerance, max_iter, warm)
        if tolerance is None:
            tolerance = self._default_tolerance(y, weights)
        if warm is None and self.size >= _MANY_POINTS and len(observed) == self.size:
            warm = self._rough_knots(centred, weights, strength, tolerance, max_iter)
        start = None if warm is None else warm.take(warm.rows < self.rows)
        fit = KnotSearch(self._spacings, centred, weights, strength).run(start, tolerance, max_iter)
        return fit._replace(values=centre + fit.values)
