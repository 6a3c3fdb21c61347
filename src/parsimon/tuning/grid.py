"""Grids of alphas."""

from numbers import Integral
from typing import Any

import numpy as np

from parsimon.runtime.errors import check_count
from parsimon.runtime.types import Array
from parsimon.solvers.study import Fitter

DEFAULT_COUNT = 100
MOST_EXTENSIONS = 4  # of a default grid, each by a third


def read_alphas(alphas: Any) -> int | Array:
    """A number of alphas, or the alphas themselves in the order given."""
    if alphas is None or isinstance(alphas, Integral):
        return DEFAULT_COUNT if alphas is None else check_count("alphas", alphas)
    try:
        values = np.array(alphas, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        raise ValueError(f"alphas must be a count or a list of numbers; got {alphas!r}.") from None
    if values.ndim != 1 or not len(values):
        raise ValueError(f"alphas must be a flat list with at least one number; got shape {values.shape}.")
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        raise ValueError(f"alphas[{bad.argmax()}] is {values[bad.argmax()]:g}; each must be finite, and zero or more.")
    return values


def grid_size(alphas: int | Array) -> int:
    return alphas if isinstance(alphas, int) else len(alphas)


def default_grid(fitter: Fitter, count: int) -> Array:
    """Even in log alpha, from the empty model down."""
    return (fitter.top_alpha() or 1.0) * np.geomspace(1, fitter.depth, count)


def continue_grid(alphas: Array, count: int) -> Array:
    """The next `count` alphas, at the same spacing."""
    return alphas[-1] * (alphas[1] / alphas[0]) ** np.arange(1, count + 1)
