"""The pseudolikelihood's products where edges are few, so that BLAS would mostly multiply zeros."""

import numpy as np

from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.types import Array, Indices, Mask

SPARSE_SHARE = 0.12  # of the entries: with more, BLAS is quicker


@kernel
def _add_products(left: Array, right: Array, out: Array) -> None:
    for i in range(len(left)):
        for k in range(len(right)):
            amount = left[i, k]
            if amount != 0:
                for j in span(0, right.shape[1]):
                    out[i, j] += amount * right[k, j]


def times(left: Array, right: Array) -> Array:
    """`left @ right`, where `left` may be mostly zero."""
    if np.count_nonzero(left != 0) > SPARSE_SHARE * left.size:
        return left @ right
    out = np.zeros((len(left), right.shape[1]))
    _add_products(np.ascontiguousarray(left), np.ascontiguousarray(right), out)
    return out


@helper
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in span(0, len(first)):
        total += first[i] * second[i]
    return total


@kernel
def wanted_products(rows: Array, features: Array, is_wanted: Mask, out: Array) -> None:
    """`out[node, :, j] = rows[node] @ features[j]`, where `is_wanted[node, j]`."""
    for node in range(len(rows)):
        for j in range(len(features)):
            for level in range(rows.shape[1] * is_wanted[node, j]):
                out[node, level, j] = _dot(rows[node, level], features[j])


@kernel
def linear_block(moments: Array, regressors: Indices, own: int, slopes: Array, precision: float, out: Array) -> None:
    """The Hessian of one linear regression, in which the coefficient of feature `own` is minus the precision."""
    for a in range(len(regressors)):
        for b in range(len(regressors)):
            first, second = regressors[a], regressors[b]
            cross = slopes[first] * (second == own) + slopes[second] * (first == own)
            out[a, b] = (moments[first, second] + cross) / precision


@kernel
def multinomial_block(
    covariances: Array, features: Array, regressors: Indices, contrast_of: Indices, scratch: Array, out: Array
) -> None:
    """The Hessian of one multinomial regression. `covariances` are between contrasts, for each row."""
    for a in range(len(regressors)):
        for b in range(a + 1):
            if not b or contrast_of[b] != contrast_of[b - 1]:
                covariance, feature = covariances[contrast_of[a], contrast_of[b]], features[regressors[a]]
                for i in span(0, len(scratch)):
                    scratch[i] = covariance[i] * feature[i]
            out[a, b] = out[b, a] = _dot(scratch, features[regressors[b]])
