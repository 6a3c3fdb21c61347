"""What the solvers share: the duality gap, the schedule of alphas, and conjugate gradients."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias

import numpy as np

from parsimon.runtime.threads import checkpoint, serial_blas
from parsimon.runtime.types import Array

Product: TypeAlias = Callable[[Array], Array]

DEFAULT_TOLERANCE = 1e-8  # of the empty model's loss
_SMALL_NUMBERS = 250_000
_STAGE = 0.3  # the largest fall in alpha that a warm start is trusted to bridge


def blas_for(numbers: int) -> AbstractContextManager[None]:
    """One BLAS thread for a matrix with few entries, where a second costs more than it gives."""
    return serial_blas() if numbers < _SMALL_NUMBERS else nullcontext()


def duality_gap(alpha: float, loss: float, nuclear: float, alignment: float, spectral: float) -> float:
    """The gap of least squares at the dual point made by shrinking the residual until it is feasible.

    With `Z` minus the loss's gradient at `B`, `alignment` is `<Z, B>`. `nuclear` and `spectral` bound the norms of `B`
    and of `Z` from above.
    """
    scale = alpha / spectral if spectral > alpha else 1.0
    return max(0.0, float((1 - scale) ** 2 * loss + alpha * nuclear - scale * alignment))


def stages(start: float, alpha: float) -> list[float]:
    """The alphas to pass through on the way down from `start`, both ends left out."""
    count = math.ceil(math.log(alpha / start) / math.log(_STAGE)) if 0 < alpha < start else 0
    return [start * (alpha / start) ** (i / count) for i in range(1, count)]


def conjugate_gradient(
    product: Product, precondition: Product, right: Array, reduction: float, most: int, *, is_excess: bool = False
) -> tuple[Array, bool]:
    """Solve `A x = right` until the preconditioned residual has fallen by `reduction`, and say whether it did.

    It stops at a direction without positive curvature. With `is_excess`, `product` is by `A - M`, where `precondition`
    is by the pseudoinverse of `M`, and the system is solved in the range of `M`.
    """
    solution, residual = np.zeros(right.shape), right.copy()
    direction, image = precondition(residual), right.copy()
    size = np.vdot(residual, direction)
    target = reduction**2 * size
    for step in range(most):
        if size <= max(target, 0.0):
            break
        checkpoint()
        change = product(direction) + image if is_excess else product(direction)
        curvature = np.vdot(direction, change)
        if curvature <= 1e-15 * size:
            return (solution if step else direction), False
        solution += size / curvature * direction
        residual -= size / curvature * change
        smoothed = precondition(residual)
        size, before = np.vdot(residual, smoothed), size
        direction = smoothed + size / before * direction
        if is_excess:
            image = residual + size / before * image
    return solution, bool(size <= max(target, 0.0))
