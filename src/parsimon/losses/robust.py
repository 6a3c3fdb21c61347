"""What the losses that withstand outliers share: quantiles, ties, and the size at which a residual is gross."""

import numpy as np

from parsimon.runtime.types import Array

_GROSS = 10  # times the upper quartile of the residuals: Laplace noise passes it once in a million
_TIED = 0.1  # ties matter once this share of the rows has one value, or the values are as few as this share
_SHARE_ROUNDING = 1e-13  # of a running sum of the weights


def weighted_quantile(values: Array, weights: Array, q: float) -> float:
    """Where the quantiles fill an interval, its middle. The weights sum to 1."""
    order = np.argsort(values)
    ends = np.searchsorted(weights[order].cumsum(), [q - _SHARE_ROUNDING, q + _SHARE_ROUNDING])
    return float(values[order[np.minimum(ends, len(values) - 1)]].mean())


def median_size(values: Array) -> float:
    """From a few thousand of them."""
    return float(np.median(np.abs(values[:: 1 + len(values) // 5000]))) if len(values) else 0.0


def typical_size(values: Array) -> float:
    """The median size of those that are not zero, or 1."""
    return median_size(values[np.abs(values) > 1e-9 * median_size(values)]) or 1.0


def _tie_step(y: Array) -> float:
    values, counts = np.unique(y, return_counts=True)
    gaps = np.diff(values)
    gaps = gaps[gaps > 1e-12 * np.abs(values[1:])]
    is_tied = counts.max() > max(_TIED * len(y), 2) or len(values) < _TIED * len(y)
    return float(gaps.min()) if is_tied and len(gaps) else 0.0


def tie_steps(targets: Array) -> Array:
    """For each output, as a column: the distance between its closest values, if ties are common, and else zero."""
    return np.array([[_tie_step(y)] for y in targets])


def without_gross(residuals: Array, weights: Array, steps: Array) -> Array:
    """With a gross outlier counted only up to where it becomes one. `steps` is from `tie_steps`."""
    sizes = np.abs(residuals)
    if (weights == weights[0]).all():  # selection is far quicker than the sort that weights need
        quartile = np.quantile(sizes, 0.75, axis=-1, keepdims=True, method="inverted_cdf")
    else:
        quartile = np.quantile(sizes, 0.75, axis=-1, keepdims=True, method="inverted_cdf", weights=weights)
    limit = _GROSS * np.maximum(quartile, steps)
    return np.clip(residuals, -limit, limit)
