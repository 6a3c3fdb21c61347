"""Tolerances that several solvers share. One that a single file needs is named at the top of that file."""

from parsimon.runtime.types import EPS
from parsimon.runtime.types import TINY as TINY

ROOT_TINY = 1e-150  # as `TINY`, for a divisor that will be squared

# Rounding, as a share of the quantity
SUM_ROUNDING = 18 * EPS  # of a short sum of products: a change below this share of it is no change
OBJECTIVE_ROUNDING = 1e-13  # of an objective that was summed over many rows
SINGULAR = 1e-13  # of a diagonal entry: a pivot below this is rounding, and damping by this does no harm
THRESHOLD_TIE = 1e-13  # of a threshold: a gradient that passes it by less leaves its coefficient at zero
