"""Trend filtering by an active set of knots, many of which come and go in each step.

A step adds a knot at every peak of the dual beyond its bound, then drops knots until each jump has the sign of its
dual (support reduction: Groeneboom, Jongbloed and Wellner 2008). Only the adding looks at the data.
"""

from typing import NamedTuple

import numpy as np

from parsimon.runtime.jit import kernel
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, Array, Indices, Mask
from parsimon.signals.bsplines import BSplines, Quadratic, jumps, pull
from parsimon.signals.spline_dual import peaks, pinned_dual, running_dual
from parsimon.signals.structure import SignalFit

_TETHER = 1e-12
_PATIENCE = 6
_SLACK = 1e-12


class Knots(NamedTuple):
    rows: Indices
    signs: Array
    sizes: Array  # of the jumps, in the direction of their signs

    def take(self, which: Indices | Mask) -> "Knots":
        return Knots(self.rows[which], self.signs[which], self.sizes[which])

    def adding(self, rows: Indices, signs: Array) -> "Knots":
        both = Knots(*map(np.concatenate, zip(self, (rows, signs, np.zeros(len(rows))), strict=True)))
        return both.take(np.argsort(both.rows, kind="stable"))


class _Point(NamedTuple):
    knots: Knots
    values: Array
    residual: Array
    objective: float


def tethered(weights: Array) -> Array:
    """Weights under which every face has a minimiser: missing points between observed ones get a tiny one."""
    if weights.all():
        return weights
    observed = np.flatnonzero(weights)
    out, inside = weights.copy(), slice(observed[0], observed[-1])
    out[inside][weights[inside] == 0] = _TETHER * np.median(weights[observed])
    return out


@kernel
def _retreat(sizes: Array, wanted: Array, reach: int, times: Array, keep: Mask) -> None:
    """Move `sizes` towards `wanted`, and drop each knot that is the first to vanish among those within `reach`."""
    count, first = len(sizes), np.inf
    for j in range(count):
        times[j] = np.inf if wanted[j] > 0 else sizes[j] / (sizes[j] - wanted[j]) if sizes[j] > 0 else 0.0
        first = min(first, times[j])
    for j in range(count):
        time = first
        if reach < count:
            time = np.inf
            for other in range(max(0, j - reach), min(count, j + reach + 1)):
                time = min(time, times[other])
        keep[j] = wanted[j] > 0 or times[j] > time
        sizes[j] = max(0.0, sizes[j] + min(time, 1.0) * (wanted[j] - sizes[j]))


class KnotSearch:
    """One problem. At missing points `y` is a first guess, which follows the fit so that their tether goes slack."""

    def __init__(self, spacings: Array, y: Array, weights: Array, strength: float) -> None:
        self._spacings, self._y, self._weights, self._strength = spacings, y, weights, strength
        self._missing, self._tethered = np.flatnonzero(weights == 0), tethered(weights)
        self._loss = Quadratic(spacings, self._tethered[None], self._tethered * y)

    def _reduce(self, knots: Knots, cautious: bool) -> _Point:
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
            _retreat(sizes, wanted, len(kept) if cautious else len(self._spacings) + 1, np.empty(len(kept)), keep)
            kept, sizes = kept[keep], sizes[keep]
            inner = BSplines(wide.spacings, kept)
            face = inner.restrict(wide)
        values = splines.combine(coef if inner is None else inner.combine(coef))
        residual = self._y - values
        objective = np.einsum("i,i,i", self._weights, residual, residual) / 2 + self._strength * wanted.sum()
        return _Point(Knots(knots.rows[kept], signs, wanted), values, residual, objective)

    def _gap(self, point: _Point, dual: Array, pulled: Array) -> float:
        """The gap at `dual`, scaled into its bounds, where `pulled = D.T @ dual`."""
        scale = self._strength / max(self._strength, dual.max(), -dual.min())
        misfit = self._weights * point.residual - scale * pulled
        stray = np.abs(misfit[self._missing]).sum() * np.ptp(point.values) if len(self._missing) else 0.0
        misfit[self._missing] = 0.0
        knots = point.knots
        unused = np.maximum(self._strength - scale * knots.signs * dual[knots.rows], 0.0)
        return float((misfit**2 / np.where(self._weights > 0, self._weights, 1.0)).sum() / 2 + unused @ knots.sizes + stray)

    def _certify(self, point: _Point, dual: Array, tolerance: float) -> float:
        """Rounding in a large dual spoils its differences. Then the dual point is defined by the residual instead."""
        gap = self._gap(point, dual, pull(self._spacings, dual))
        if gap <= tolerance:
            return gap
        none = point.knots.take(slice(0))
        polynomials, z = BSplines(self._spacings, none.rows), self._weights * point.residual
        trend = polynomials.restrict(Quadratic(self._spacings, self._weights[None], z)).minimise(none.signs)
        z -= self._weights * polynomials.combine(trend)
        return min(gap, self._gap(point, running_dual(self._spacings, z), z))

    def _dual(self, point: _Point) -> tuple[Array, float]:
        """The dual of the face, and the fraction by which it exceeds its bound."""
        z, rows, at_knots = self._tethered * point.residual, point.knots.rows, self._strength * point.knots.signs
        dual = running_dual(self._spacings, z)
        excess = max(dual.max(), -dual.min()) - self._strength
        if len(rows) and np.abs(dual[rows] - at_knots).max() > 1e-3 * excess:
            dual = pinned_dual(self._spacings, z, BSplines(self._spacings, rows), rows, at_knots)
            excess = max(dual.max(), -dual.min()) - self._strength
        return dual, excess / self._strength

    def run(self, start: Knots | None, tolerance: float, max_iter: int) -> SignalFit:
        start = start or Knots(np.empty(0, np.int64), np.empty(0), np.empty(0))
        point, steps, stalls = self._reduce(start, False), 1, 0
        while True:
            dual, excess = self._dual(point)
            rows = peaks(dual, self._strength * (1 + _SLACK), point.knots.rows)
            settled = not len(rows) and not len(self._missing)
            last = settled or steps >= max_iter or stalls >= _PATIENCE
            # Scaling the dual costs about this much of the penalty, so until then the gap is not worth computing.
            if last or excess / (1 + excess) * self._strength * point.knots.sizes.sum() <= tolerance:
                gap = self._certify(point, dual, tolerance)
                if last or gap <= tolerance:
                    return SignalFit(point.values, gap, steps, point.knots)
            self._y[self._missing] = point.values[self._missing]
            self._loss.linear[self._missing] = self._tethered[self._missing] * self._y[self._missing]
            candidates = point.knots.adding(rows, np.sign(dual[rows]))
            trial = self._reduce(candidates, False)
            if trial.objective > point.objective * (1 + 16 * EPS):
                trial = self._reduce(candidates, True)
            stalls += trial.objective >= point.objective
            point, steps = trial, steps + 1
