"""A single-precision copy of a dense X, for ruling columns out at half the cost or less.

Its products come with the worst-case rounding error added to their size, so whatever they rule out is ruled out.
"""

import math

import numpy as np

from parsimon.runtime.jit import kernel
from parsimon.runtime.types import TINY, Array

SKETCH_ENTRIES = range(2**17, 2**24)  # smaller gains nothing, and larger costs too much memory
_UNIT_ROUNDOFF = 2.0**-24
_WORST = 50  # typical errors: no column's is larger, so that under bounds a wrong sign can hide nothing


@kernel
def _widen(products: Array, sizes: Array, errors: Array, out: Array) -> None:
    for point in range(len(sizes)):
        for j in range(len(errors)):
            product = np.float64(products[point, j])
            out[point, j] = sizes[point] * (product + math.copysign(errors[j], product))


class Sketch:
    def __init__(self, values: Array) -> None:
        with np.errstate(all="ignore"):
            self._values = values.astype(np.float32, copy=False)
            squares = np.einsum("ij,ij->j", self._values, self._values).astype(float)
        n = len(values)
        # For a unit vector. The constant covers underflow, and the factor the rounding in the norms themselves.
        self._errors = 1.1 * (n + 4) * _UNIT_ROUNDOFF * np.sqrt(squares + n * 2e-38)
        typical = max(self._errors.mean(), self._errors.max() / _WORST)
        self.typical_error = float(typical) if n * _UNIT_ROUNDOFF < 0.01 else np.inf

    def bound(self, residuals: Array, sizes: Array, out: Array) -> None:
        """Fill the leading columns of `out` with `residuals @ X`, each entry no smaller in size than the true one."""
        units = (residuals / np.maximum(sizes, TINY)[:, None]).astype(np.float32)
        _widen(units @ self._values, sizes, self._errors, out)
