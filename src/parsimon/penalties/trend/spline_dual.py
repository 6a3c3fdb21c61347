"""Dual points for trend filtering: solutions of `D.T @ u = z`."""

import numpy as np

from parsimon.penalties.trend.bsplines import BSplines, adjoint
from parsimon.runtime.jit import kernel, span
from parsimon.runtime.types import Array, Indices


@kernel
def _accumulate(vector: Array, scale: Array, out: Array) -> None:
    total = 0.0
    for i in span(0, len(out)):
        total -= vector[i]
        out[i] = total * scale[i] if len(scale) else total


def running_dual(spacings: Array, z: Array) -> Array:
    """By repeated running sums. Rounding in `z` grows like `size**(order + 1)`."""
    out = np.empty(len(z) - 1)
    for spacing in [*spacings, out[:0]]:
        _accumulate(z, spacing, out)
        z, out = out, out[:-1]
    return z


def pinned_dual(spacings: Array, z: Array, splines: BSplines, knots: Indices, at_knots: Array) -> Array:
    """The same, given its values at the knots, so that rounding grows only with the distance between them.

    Those values fix the average of each running sum under each B-spline of its rung. What differs is drift.
    """
    for rung, spacing in enumerate(spacings, 1):
        sums = np.empty(len(z) - 1)
        _accumulate(z, spacing, sums)
        drift = splines.correlate(sums, rung) - adjoint(splines.spacings, at_knots, rung)
        drift /= splines.spacings[rung - 1, : len(drift)]
        z = sums - spacing[: len(sums)] * splines.combine(drift, rung)
    dual = running_dual(spacings[:0], z)
    drift = np.concatenate([[0.0], dual[knots] - at_knots, [-z.sum()]])
    return dual - np.interp(np.arange(len(dual)), np.concatenate([[-1], knots, [len(dual)]]), drift)


@kernel
def _find_peaks(dual: Array, bound: float, knots: Indices, out: Indices) -> int:
    count = start = 0
    for k in range(len(knots) + 1):
        stop = knots[k] if k < len(knots) else len(dual)
        best, height = -1, bound
        for i in range(start, stop):
            if best >= 0 and (abs(dual[i]) <= bound or (dual[i] > 0) != (dual[best] > 0)):
                out[count], best, height = best, -1, bound
                count += 1
            if abs(dual[i]) > height:
                best, height = i, abs(dual[i])
        if best >= 0:
            out[count] = best
            count += 1
        start = stop + 1
    return count


def peaks(dual: Array, bound: float, knots: Indices) -> Indices:
    """The highest row of each run, between knots, on which `dual` is beyond `bound` with one sign."""
    out = np.empty(len(dual), np.int64)
    return out[: _find_peaks(dual, bound, knots, out)]
