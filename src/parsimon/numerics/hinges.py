"""Steps and hinges at every point of a line, by running sums. Arrays have the points along their last axis.

The step at point `p` is 1 from there on. The hinge at `p` is `x - x[p]` from there on. They are of order 0 and 1.
"""

import numpy as np

from parsimon.runtime.types import TINY, Array


def _from_each_on(values: Array) -> Array:
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def hinge_products(values: Array, x: Array, order: int) -> Array:
    """With the step or the hinge at each point."""
    sums = _from_each_on(values)
    if not order:
        return sums
    products = np.zeros(sums.shape)
    products[..., :-1] = _from_each_on(sums[..., 1:] * np.diff(x))
    return products


def hinge_squares(weights: Array, x: Array, order: int) -> Array:
    """The weighted sum of squares of each."""
    if not order:
        return _from_each_on(weights)
    x = x - x[..., -1:]
    return hinge_products(weights * x, x, 1) - x * hinge_products(weights, x, 1)


def hinge_sum(sizes: Array, x: Array, order: int) -> Array:
    """Of the steps or hinges with these sizes."""
    sums = np.cumsum(sizes, axis=-1)
    if not order:
        return sums
    values = np.zeros(sums.shape)
    values[..., 1:] = np.cumsum(sums[..., :-1] * np.diff(x), axis=-1)
    return values


def unit_polynomials(weights: Array, x: Array, order: int) -> list[Array]:
    """A constant and, at order 1, a line, orthonormal under the weights. With too few points, one is zero."""
    mass = weights.sum(axis=-1, keepdims=True)
    shapes = [(mass > 0) / np.sqrt(mass + TINY)]
    if order:
        line = x - (weights * x).sum(axis=-1, keepdims=True) / (mass + TINY)
        is_seen = np.count_nonzero(weights, axis=-1, keepdims=True) > 1
        shapes.append(line * (is_seen / np.sqrt((weights * line**2).sum(axis=-1, keepdims=True) + TINY)))
    return shapes


def without_shapes(values: Array, weights: Array, shapes: list[Array]) -> Array:
    """The residuals from shapes that are orthonormal under the weights."""
    for shape in shapes:
        values = values - shape * (values * (weights * shape)).sum(axis=-1, keepdims=True)
    return values
