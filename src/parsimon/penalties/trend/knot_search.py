"""Trend filtering by an active set of knots, many of which come and go in each step.

A step adds a knot at every peak of the dual beyond its bound, then drops knots until each jump has the sign of its
dual (support reduction: Groeneboom, Jongbloed and Wellner 2008). Only the adding looks at the data.
"""

from typing import NamedTuple

import numpy as np

from parsimon.penalties.differences.structure import SignalFit
from parsimon.penalties.trend.bsplines import BSplines, Quadratic, adjoint, jumps
from parsimon.penalties.trend.spline_dual import peaks, pinned_dual, running_dual
from parsimon.runtime.jit import kernel
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, Array, Indices, Mask

_RIDGE = 1e-14  # of a typical weight: enough to fix a missing point, and too little to move the others
_DRIFT = 1e-3  # of the dual's excess: more rounding than this could misplace a peak
_PATIENCE = 4  # steps that change nothing
_SLACK = 1e-12  # a dual this little beyond its bound is on it
# Moving a knot by a row can matter less than the tolerance. This near the end, a few more steps make the knots exact.
_NEARLY_EXACT, _POLISHES = 1e-3, 12


class Knots(NamedTuple):
    rows: Indices
    signs: Array
    sizes: Array  # of the jumps, in the direction of their signs

    def take(self, which: Indices | Mask) -> "Knots":
        return Knots(self.rows[which], self.signs[which], self.sizes[which])

    def key(self) -> int:
        return hash(self.rows.tobytes())

    def adding(self, rows: Indices, signs: Array) -> "Knots":
        both = Knots(*map(np.concatenate, zip(self, (rows, signs, np.zeros(len(rows))), strict=True)))
        return both.take(np.argsort(both.rows, kind="stable"))


class _Iterate(NamedTuple):
    knots: Knots
    values: Array
    residual: Array
    objective: float


def with_ridge(weights: Array) -> Array:
    """Weights under which every face has a minimiser: missing points between observed ones get a tiny one."""
    if weights.all():
        return weights
    observed = np.flatnonzero(weights)
    out, inside = weights.copy(), slice(observed[0], observed[-1])
    out[inside][weights[inside] == 0] = _RIDGE * np.median(weights[observed])
    return out


@kernel
def _retreat(sizes: Array, wanted: Array, reach: int, times: Array, keep: Mask) -> None:
    """Move `sizes` towards `wanted`, and drop each knot that is the first to vanish among those within `reach`."""
    count, first = len(sizes), np.inf
    for j in range(count):
        if wanted[j] > 0:
            times[j] = np.inf
        else:
            times[j] = sizes[j] / (sizes[j] - wanted[j]) if sizes[j] > 0 else 0.0
        first = min(first, times[j])
    for j in range(count):
        time = first
        if reach < count:
            time = np.inf
            for other in range(max(0, j - reach), min(count, j + reach + 1)):
                time = min(time, times[other])
        keep[j] = wanted[j] > 0 or times[j] > time
        sizes[j] = max(0.0, sizes[j] + min(time, 1.0) * (wanted[j] - sizes[j]))


@kernel
def _weighted_squares(weights: Array, values: Array) -> float:
    total = 0.0
    for i in range(len(values)):
        total += weights[i] * values[i] ** 2
    return total


class KnotSearch:
    """One problem. At missing points `y` is a first guess, which follows the fit so that their ridge has no effect."""

    def __init__(self, spacings: Array, y: Array, weights: Array, strength: float) -> None:
        self._spacings, self._y, self._weights, self._strength = spacings, y, weights, strength
        self._missing, self._positive_weights = np.flatnonzero(weights == 0), with_ridge(weights)
        self._loss = Quadratic(spacings, self._positive_weights[None], self._positive_weights * y)

    def _reduce(self, knots: Knots, cautious: bool) -> _Iterate:
        """The minimiser on a subset of `knots` whose jumps all have the right sign.

        Distant knots hardly interact, so they are dropped together. Only `cautious` steps, which drop one at a time
        as Lawson and Hanson do, are sure to lower the objective.
        """
        splines = BSplines(self._spacings, knots.rows)
        face = wide = splines.restrict(self._loss)
        kept, sizes, inner = np.arange(len(knots.rows)), knots.sizes.copy(), None
        while True:
            checkpoint()
            signs = knots.signs[kept]
            coef = face.minimise(self._strength * signs)
            wanted = signs * jumps(face.spacings, coef)
            if not (wanted <= 0).any():
                break
            keep = np.empty(len(kept), bool)
            reach = len(kept) if cautious else len(self._spacings) + 1
            _retreat(sizes, wanted, reach, np.empty(len(kept)), keep)
            kept, sizes = kept[keep], sizes[keep]
            inner = BSplines(wide.spacings, kept)
            face = inner.restrict(wide)
        values = splines.combine(coef if inner is None else inner.combine(coef))
        residual = self._y - values
        objective = _weighted_squares(self._weights, residual) / 2 + self._strength * wanted.sum()
        return _Iterate(Knots(knots.rows[kept], signs, wanted), values, residual, objective)

    def _gap(self, point: _Iterate, dual: Array, image: Array) -> float:
        """The gap at `dual`, scaled into its bounds, where `image = D.T @ dual`.

        That must be zero at missing points. What rounding leaves there is charged for a move by the range of the fit.
        """
        scale, knots = self._strength / max(self._strength, dual.max(), -dual.min()), point.knots
        misfit = np.abs(self._weights * point.residual - scale * image)
        stray = misfit[self._missing].sum() * np.ptp(point.values) if len(self._missing) else 0.0
        misfit[self._missing] = 0.0
        unused = np.maximum(self._strength - scale * knots.signs * dual[knots.rows], 0.0)
        return float((misfit**2 / self._positive_weights).sum() / 2 + (unused * knots.sizes).sum() + stray)

    def _balance(self, z: Array, weights: Array, splines: BSplines, signs: Array) -> Array:
        """Weighted residuals moved to meet the optimality condition on a face, free of the rounding in the values."""
        face = splines.restrict(Quadratic(self._spacings, weights[None], z))
        return z - weights * splines.combine(face.minimise(self._strength * signs))

    def _certify(self, point: _Iterate, dual: Array, tolerance: float) -> float:
        """Rounding in a large dual spoils its differences. Then the dual point is defined by the residuals instead."""
        gap = self._gap(point, dual, adjoint(self._spacings, dual))
        if gap <= tolerance:
            return gap
        (rows, signs, _), z = point.knots, self._weights * point.residual
        for count in (len(rows), 0):  # the second pass, on the polynomials alone, makes sure that a dual exists
            z = self._balance(z, self._weights, BSplines(self._spacings, rows[:count]), signs[:count])
        return min(gap, self._gap(point, running_dual(self._spacings, z), z))

    def _dual(self, point: _Iterate) -> tuple[Array, float]:
        """The dual of the face, and the fraction by which it exceeds its bound."""
        (rows, signs, _), z = point.knots, self._positive_weights * point.residual
        dual = running_dual(self._spacings, z)
        largest = max(dual.max(), -dual.min())
        drift = max(np.abs(dual[rows] - self._strength * signs).max(initial=0.0), abs(dual[-1]) - self._strength)
        if drift > _DRIFT * (largest - self._strength):
            splines = BSplines(self._spacings, rows)
            z = self._balance(z, self._positive_weights, splines, signs)
            dual = pinned_dual(self._spacings, z, splines, rows, self._strength * signs)
            largest = max(dual.max(), -dual.min())
        return dual, max(largest / self._strength - 1, 0.0)

    def _advance(self, point: _Iterate, rows: Indices, signs: Array, seen: set[int]) -> _Iterate:
        self._y[self._missing] = point.values[self._missing]
        self._loss.linear[self._missing] = self._positive_weights[self._missing] * self._y[self._missing]
        candidates = point.knots.adding(rows, signs)
        trial = self._reduce(candidates, False)
        if trial.objective > point.objective * (1 + 16 * EPS) or trial.knots.key() in seen:
            return self._reduce(candidates, True)
        return trial

    def run(self, start: Knots | None, tolerance: float, max_iter: int) -> SignalFit:
        point = self._reduce(start or Knots(np.empty(0, np.int64), np.empty(0), np.empty(0)), False)
        steps, stalls, polishes, stuck, seen = 1, 0, 0, False, set()
        while True:
            dual, excess = self._dual(point)
            rows = peaks(dual, self._strength * (1 + _SLACK), point.knots.rows)
            last = not (len(rows) or len(self._missing)) or steps >= max_iter or stalls >= _PATIENCE
            # Scaling the dual costs about this much, so until then the gap is not worth computing.
            shrinkage, penalty = excess / (1 + excess), self._strength * point.knots.sizes.sum()
            close = shrinkage * penalty + shrinkage**2 * (point.objective - penalty) <= tolerance
            if close and len(rows) and excess < _NEARLY_EXACT and polishes < _POLISHES:
                close, polishes = False, polishes + 1
            if last or close:
                gap = self._certify(point, dual, tolerance)
                if last or gap <= tolerance:
                    return SignalFit(point.values, gap, steps, point.knots)
            if stuck and len(rows):  # slight peaks beside knots can drown the highest one in rounding
                rows = rows[[np.abs(dual[rows]).argmax()]]
            seen.add(point.knots.key())
            trial = self._advance(point, rows, np.sign(dual[rows]), seen)
            # The objective alone cannot tell: the last knots may change it by less than its rounding.
            was_stuck = stuck
            stuck = trial.objective >= point.objective and trial.knots.key() in seen
            stalls += stuck and was_stuck
            point, steps = trial, steps + 1
