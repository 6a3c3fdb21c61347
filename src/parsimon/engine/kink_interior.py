"""Primal-dual interior steps for a weighted sum of absolute residuals, plus other terms that each step solves exactly.

A residual is `above - below`, and its slope lies between -1 and 1. On the central path, `above * (1 - slope)` and
`below * (1 + slope)` both equal `mu`. Linearising those two equations leaves a weighted least-squares problem. Each
slope stops short of its own bound, with no common step length. That takes far fewer steps but need not converge, so
the caller must have a safe method to fall back on.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

_CENTRING = 0.2  # of the mean complementarity, for the next mu
_CAUTION, _MOST_CENTRING = 0.25, 0.7  # it rises with how far the last step took a slope past its bound
_LAST_MU = 0.8  # of the gap wanted
_TO_BOUND = 0.9  # the share of its distance from a bound that a slope may go in one step
_LARGEST_START = 0.8  # of a slope near its kink
_MOST_STEPS = 40
_PATIENCE = 8  # steps in which the gap must halve

# From each row's slope and curvature, and the gap aimed for as a multiple of the one wanted: the residuals' change.
Step = Callable[[Array, Array, float], Array]


class Interior(NamedTuple):
    """Widths are in the units of the residuals."""

    first_mu: float
    least_width: float  # of a kink: it caps the curvature, as a proximal term on the slopes
    gap: float  # the weighted mean over the rows, at which to stop

    def follow(self, residuals: Array, slopes: Array, weights: Array, step: Step) -> Array | None:
        """Update `residuals`, and return slopes that are optimal for the other terms, or None. `weights` sum to 1."""
        last_mu = _LAST_MU * self.gap
        mu = max(self.first_mu, last_mu)
        central = residuals / (mu + np.hypot(mu, residuals))
        slopes = np.where(np.abs(residuals) > 2 * mu, central, slopes.clip(-_LARGEST_START, _LARGEST_START))
        best_gap, best_step, excess = np.inf, 0, 1.0
        for count in range(_MOST_STEPS):
            checkpoint()
            headroom, legroom, spare = 1 - slopes, 1 + slopes, mu / (1 + np.abs(slopes))
            above, below = np.maximum(residuals, 0) + spare, np.maximum(-residuals, 0) + spare
            centring = min(_CENTRING + _CAUTION * (excess - 1), _MOST_CENTRING)
            mu = max(centring * float(weights @ (above * headroom + below * legroom)) / 2, last_mu)
            curvature = 1 / (above / headroom + below / legroom + self.least_width)
            targets = slopes + curvature * (residuals - mu / headroom + mu / legroom)
            change = step(targets, curvature, mu / last_mu)
            residuals += change
            targets += curvature * change
            excess = max(float(np.abs(targets).max()), 1.0)
            gap = float(weights @ (np.abs(residuals) - targets * residuals / excess))
            if gap <= self.gap and mu == last_mu:
                return targets / excess
            if gap < best_gap / 2:
                best_gap, best_step = gap, count
            elif count - best_step >= _PATIENCE or not np.isfinite(gap):
                break
            slopes = np.minimum(np.maximum(targets, slopes - _TO_BOUND * legroom), slopes + _TO_BOUND * headroom)
        return None
