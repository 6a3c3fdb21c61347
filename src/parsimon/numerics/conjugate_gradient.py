"""Preconditioned conjugate gradients, on arrays of any shape."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

Product: TypeAlias = Callable[[Array], Array]

_FLAT = 1e-15  # of the preconditioner's curvature: a direction with less has only rounding


def conjugate_gradient(
    product: Product, precondition: Product, right: Array, reduction: float, most: int, *, is_excess: bool = False
) -> tuple[Array, bool]:
    """Solve `A x = right` until the preconditioned residual has fallen by `reduction`, and say whether it did.

    It stops at a direction without positive curvature. `precondition` must return a new array. With `is_excess`,
    `product` is by `A - M`, where `precondition` is by the pseudoinverse of `M`, and the system is solved in the range
    of `M`.
    """
    solution, residual = np.zeros(right.shape), right.copy()
    direction = precondition(residual)
    image = right.copy()  # `M @ direction`
    size = np.vdot(residual, direction)
    target = max(reduction**2 * size, 0.0)
    for step in range(most):
        if size <= target:
            break
        checkpoint()
        change = product(direction)
        if is_excess:
            change = change + image
        curvature = np.vdot(direction, change)
        if curvature <= _FLAT * size:
            return (solution if step else direction), False
        solution += size / curvature * direction
        residual -= size / curvature * change
        smoothed = precondition(residual)
        size, before = np.vdot(residual, smoothed), size
        direction = smoothed + size / before * direction
        if is_excess:
            image = residual + size / before * image
    return solution, bool(size <= target)
