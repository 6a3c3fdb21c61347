"""The size of a signal's noise, also where rounding or rare counts leave most neighbours equal."""

import math

import numpy as np
from scipy.special import ndtri

from parsimon.runtime.types import TINY, Array

_TRIM = 4.5  # standard deviations
_ROUNDING = 1e-12  # of the largest value
_COMMON_TIES = 0.25  # with fewer, a fit of half as many pieces as points still leaves most of the noise
_COMMON_BLIPS = 0.02  # fewer may be outliers on a signal that has no noise


def rounding_of(values: Array) -> float:
    return _ROUNDING * float(np.abs(values).max(initial=0)) + TINY


def _usual(sizes: Array, untied: Array) -> Array:
    """Without the few that are far larger than the rest. The median leaves out ties, which would make it zero."""
    return sizes[sizes <= _TRIM * np.median(untied) / ndtri(0.75)]


def has_ties(differences: Array, values: Array) -> bool:
    """Whether many of these differences of `values` are zero."""
    return int(np.count_nonzero(np.abs(differences) <= rounding_of(values))) > _COMMON_TIES * len(differences)


def noise_level(differences: Array, values: Array) -> float:
    """From differences of `values`, scaled to the noise's variance. The few that span a change are left out."""
    sizes, floor = np.abs(differences), rounding_of(values)
    if not len(sizes):
        return math.inf
    if not len(untied := sizes[sizes > floor]):
        return floor
    return max(math.sqrt(np.mean(_usual(sizes, untied) ** 2)), floor)


def least_variance(y: Array) -> float:
    """Below this a criterion does not take the noise's variance. It is zero unless neighbours often tie.

    Noise that is mostly zero is a train of blips, and a fit with a piece for each leaves no residual. Blips of one
    height that come one time in fifty have tails no heavier than a Gaussian of variance `height**2 / 8`, and rarer
    ones have lighter tails still (Kearns and Saul 1998).
    """
    moves, rounding = np.diff(y), rounding_of(y)
    if not has_ties(moves, y):
        return 0.0
    sizes, is_turn = np.abs(moves), (moves[1:] > 0) != (moves[:-1] > 0)
    heights = np.minimum(sizes[1:], sizes[:-1])[is_turn]
    if not len(heights := heights[heights > rounding]):  # then the steps are the signal itself
        return 0.0
    if len(heights) < _COMMON_BLIPS * len(y):
        return float(sizes[sizes > rounding].min() ** 2 / 8)
    squares = _usual(heights, heights) ** 2
    return float((squares / squares.sum()) @ squares / 8)  # the tall blips make the tails, so they count the most
