"""Holm's rule for many tests, with fewer of them counted where many are plainly not null (Guo, 2009)."""

import math

import numpy as np
from scipy.special import ndtr, stdtr

from parsimon.runtime.types import EPS, Array, Mask

ROWS_PER_COLUMN = 4  # with fewer, only an edge's neighbours are held fixed, and not all the other nodes
FISHER = 3  # a correlation on Fisher's scale has the tails of Student's t with so many times the degrees of freedom
_TAIL = 1.5  # standard errors: within them no test passes, and the normal law is much quicker


def normal_chances(correlations: Array, spare: float, inflation: float = 1.0) -> Array:
    """That noise gives partial correlations as large, if their variance is so many times that in normal rows."""
    ratios = np.arctanh(np.minimum(np.abs(correlations), 1 - EPS)) * math.sqrt(spare / inflation)
    chances, is_far = 2 * ndtr(-ratios), ratios > _TAIL
    chances[is_far] = 2 * stdtr(FISHER * spare, -ratios[is_far])
    return chances


def null_count(chances: Array, tests: int) -> float:
    """Half the null tests have a chance over 1/2 (Storey, 2002). This adds that count's standard error."""
    count = 2 * (np.count_nonzero(chances > 0.5) + 1) + tests - len(chances)
    return count + math.sqrt(count)


def holm(chances: Array, tests: int, nulls: float, level: float) -> Mask:
    """Which pass, of some of the `tests`, if at most `nulls` of those are null."""
    ordered = np.sort(chances)
    is_kept = np.logical_and.accumulate(ordered * np.minimum(tests - np.arange(len(ordered)), nulls) <= level)
    return chances <= ordered[is_kept].max(initial=-1)
