"""The rows of `D` in Newton systems: their products, a band factor, and conjugate gradients on top of it."""

import math
from typing import NamedTuple

import numpy as np

from parsimon.numerics.operator import Operator, multiply
from parsimon.numerics.sparse import SparseRows
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.fused.graph import join
from parsimon.penalties.l1.kernels import GRADIENT_ROUNDING
from parsimon.quadratic.splitting import RowCurvature, bend
from parsimon.runtime.jit import kernel, plain_zero, span
from parsimon.runtime.types import Array, Indices, Mask

WORK_VECTORS = 6
_BAND_DAMPING = 1e-13  # of each diagonal entry: above the rounding of a factor
_REDUCTION = 0.1  # of the residual, by conjugate gradients: the zone changes too often for more to pay
_PINNED = 2.0  # times the trace of a correlation matrix: beside this curvature, the loss's coupling is negligible


class Band(NamedTuple):
    """An order of the coefficients in which `D' curvature D` lies within `width` of its diagonal, or nearly."""

    order: Indices
    rows: SparseRows  # with their columns in that order
    width: int
    ends: Indices  # of the groups of rows


@kernel
def multiply_rows(rows: SparseRows, vector: Array, out: Array) -> None:
    for r in range(len(out)):
        total = 0.0
        for a in span(rows.starts[r], rows.starts[r + 1]):
            total += rows.data[a] * vector[rows.indices[a]]
        out[r] = total


@kernel
def add_rows(
    rows: SparseRows, curvature: RowCurvature, group_ends: Indices, reach: int, down: int, across: int, out: Array
) -> None:
    """Add the lower triangle of `rows' curvature rows`, out to `reach` from its diagonal, with these strides."""
    data, indices, starts = rows
    diagonal, radial = curvature
    for r in range(len(diagonal)):
        for a in span(starts[r], starts[r + 1]):
            for b in span(starts[r], starts[r + 1]):
                i, j = np.int64(indices[a]), np.int64(indices[b])
                if 0 <= i - j <= reach:
                    out[i * down + j * across] += diagonal[r] * data[a] * data[b]
    first = 0
    for end in group_ends:
        for r in range(first, end):
            if radial[r] == 0:
                continue
            for a in span(starts[r], starts[r + 1]):
                for other in range(first, end):
                    for b in span(starts[other], starts[other + 1]):
                        i, j = np.int64(indices[a]), np.int64(indices[b])
                        if 0 <= i - j <= reach:
                            out[i * down + j * across] -= radial[r] * data[a] * radial[other] * data[b]
        first = end


@kernel
def tie(ends: Indices, is_zero: Mask, labels: Indices, sums: Array, coef: Array) -> None:
    """Give the mean to coefficients that rows tie together. Node 0 is the constant zero, and node `j + 1` is `j`."""
    for e in range(len(ends)):
        if is_zero[e]:
            join(labels, ends[e, 0], ends[e, 1])
    for j in range(len(coef)):
        labels[j + 1] = root = labels[labels[j + 1]]
        sums[0, root] += coef[j]
        sums[1, root] += 1
    for j in range(len(coef)):
        root = labels[j + 1]
        coef[j] = sums[0, root] / sums[1, root] if root else 0.0


@kernel
def largest_slope(
    columns: SparseRows, dual: Array, gradient: Array, coef: Array, norms: Array, allowed: Array, slope: Array
) -> float:
    """Write the slope `gradient + D' dual`, and return its size as a multiple of what is allowed, with rounding."""
    multiply_rows(columns, dual, slope)
    rounding = largest = 0.0
    for j in range(len(coef)):
        rounding += GRADIENT_ROUNDING * abs(coef[j]) * norms[j]
    for j in range(len(coef)):
        slope[j] += gradient[j]
        largest = max(largest, abs(slope[j]) / (allowed[j] + rounding * norms[j] + TINY))
    return largest


@kernel
def factor_band(band: Band, curvature: RowCurvature, diagonal: Array, factor: Array) -> None:
    """Cholesky's factor of `D' curvature D + diag(diagonal)`, with the reciprocals of its pivots.

    `factor` is zero on entry. It holds `width + 1` entries for each column, from the diagonal down.
    """
    size, width = len(diagonal), band.width
    add_rows(band.rows, curvature, band.ends, width, plain_zero() + 1, width, factor)
    for j in range(size):
        at = j * (width + 1)
        factor[at] = (1 + _BAND_DAMPING) * factor[at] + diagonal[band.order[j]]
    for j in range(size):
        at, below = j * (width + 1), min(width, size - 1 - j)
        scale = factor[at] = 1 / math.sqrt(max(factor[at], diagonal[band.order[j]]))
        for d in span(1, below + 1):
            factor[np.uint64(at) + d] *= scale
        for d in range(1, below + 1):
            entry, source, target = factor[at + d], np.uint64(at + d), np.uint64(at + d * (width + 1))
            for e in span(0, below + 1 - d):
                factor[target + e] -= entry * factor[source + e]


@kernel
def solve_band(band: Band, factor: Array, right: Array, work: Array, out: Array) -> None:
    size, width = len(right), band.width
    for j in range(size):
        work[j] = right[band.order[j]]
    for j in range(size):
        at, here = np.uint64(j * (width + 1)), np.uint64(j)
        value = work[j] = work[j] * factor[at]
        for d in span(1, min(width + 1, size - j)):
            work[here + d] -= value * factor[at + d]
    for j in range(size - 1, -1, -1):
        at, here, value = np.uint64(j * (width + 1)), np.uint64(j), work[j]
        for d in span(1, min(width + 1, size - j)):
            value -= factor[at + d] * work[here + d]
        out[band.order[j]] = work[j] = value * factor[at]


@kernel
def iterate(
    operator: Operator, band: Band, rows: SparseRows, columns: SparseRows, curvature: RowCurvature, factor: Array,
    diagonal: Array, slope: Array, most: int, work: Array, changes: Array, image: Array, step: Array,
) -> bool:  # fmt: skip
    """Add Newton's step to `step` by conjugate gradients, and say whether `most` iterations were enough.

    `diagonal` is that of the loss's Hessian. It is all that counts for a coefficient that the zone pins, so a product
    reads only the columns of the others.
    """
    residual, smoothed, direction, product, among, spare = work[0], work[1], work[2], work[3], work[4], work[5]
    size, energy, target = len(step), 1.0, 0.0
    for i in range(size):
        j = band.order[i]
        among[j] = _PINNED * size * diagonal[j] * factor[i * (band.width + 1)] ** 2 > 1
        residual[j], direction[j] = -slope[j], 0.0
    for count in range(most):
        solve_band(band, factor, residual, spare, smoothed)
        before, energy = energy, 0.0
        for j in range(size):
            energy += residual[j] * smoothed[j]
        if not count:
            target = _REDUCTION**2 * energy
        elif energy <= target:
            return True
        for j in range(size):
            direction[j] = smoothed[j] + energy / before * direction[j]
            spare[j] = direction[j] * among[j]
        multiply(operator, spare, among, image, product)
        multiply_rows(rows, direction, changes)
        bend(band.ends, curvature, changes)
        multiply_rows(columns, changes, spare)
        rise = 0.0
        for j in range(size):
            product[j] += spare[j] + (1 - among[j]) * diagonal[j] * direction[j]
            rise += product[j] * direction[j]
        if not rise > 0:
            return False
        for j in range(size):
            step[j] += energy / rise * direction[j]
            residual[j] -= energy / rise * product[j]
    return False
