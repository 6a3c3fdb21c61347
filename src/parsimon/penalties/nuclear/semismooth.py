"""Semismooth Newton steps for a quadratic plus the nuclear norm, on a matrix small enough to decompose.

Newton's method on the fixed point of the proximal gradient step takes a few steps from a warm start, but has no
guarantee. Whenever it falters it is given a better start: by accelerated proximal gradient, for twice as long each
time, and by an interior-point method once that is the cheaper of the two.
"""

import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from parsimon.numerics.conjugate_gradient import Product, conjugate_gradient
from parsimon.penalties.nuclear.interior import central_path
from parsimon.penalties.nuclear.pairs import FlatMatrix
from parsimon.penalties.nuclear.shrinkage import Shrinkage
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, Array

_DENSE_LIMIT = 3000  # coefficients, for a Hessian that has to be built from products
_SIDES_LIMIT = 1500  # rows plus columns, for the interior-point method
_MOST_PRODUCTS = 1000
_MOST_FALTERS = 2
_CAUTION = 0.1  # the damping of a Newton step, as a multiple of the error over the size of the point
_NEAR_END = 1e-7  # of the penalty: from here on, the central path may show the face
_END = 1e-13  # and from here on it is rounding
_BURST = 10  # proximal gradient steps that count as one step


class HessianProduct:
    """A Hessian, with estimates of its largest and its mean eigenvalue. It is factorised once products cost more."""

    def __init__(self, product: Product, size: int, largest: float, typical: float, matrix: Array | None) -> None:
        self.product, self.largest, self.typical = product, largest, typical
        self._size, self._matrix, self.is_direct = size, matrix, False
        self.can_be_dense = matrix is not None or size <= _DENSE_LIMIT
        self._budget = 10 + size // 8 if matrix is not None else min(10 + size, _MOST_PRODUCTS)

    def dense(self) -> Array:
        if self._matrix is None:
            self._matrix = np.array([self.product(unit) for unit in np.eye(self._size)])
        return self._matrix

    def newton(self, shrinkage: Shrinkage, shift: float, right: Array, reduction: float) -> Array:
        """Solve the system of `Shrinkage.solve`, at least until its residual has fallen by `reduction`."""
        if not self.is_direct:
            solution, is_solved = conjugate_gradient(
                lambda vector: self.product(vector) - self.typical * vector,
                shrinkage.resolvent(shift + self.typical),
                right,
                reduction,
                self._budget,
                is_excess=True,
            )
            if is_solved or not self.can_be_dense:
                return solution
            self.is_direct = True
        return shrinkage.solve(self.dense(), shift, right)


class Iterate(NamedTuple):
    """A point of exactly low rank. `gradient - error` is minus a subgradient of the penalty there."""

    shrinkage: Shrinkage
    gradient: Array
    error: Array

    @property
    def error_size(self) -> float:
        return math.sqrt(self.error @ self.error)


Search = Generator[Iterate, None, Iterate]  # yields every point, and returns the one to go on from


class Semismooth:
    """Work is spared where an error of `enough` would do."""

    def __init__(self, hessian: HessianProduct, layout: FlatMatrix, alpha: float, enough: float) -> None:
        self._hessian, self._layout, self._alpha, self.enough = hessian, layout, alpha, enough

    def iterates(self, coef: Array, gradient: Array) -> Iterator[Iterate]:
        """Points that approach the minimiser, without end."""
        best = self._descend(coef, gradient)
        yield best
        bursts = 1
        has_interior = self._hessian.can_be_dense and self._alpha > 0 and sum(self._layout) <= _SIDES_LIMIT
        while True:
            best = yield from self._newton_steps(best)
            if has_interior and bursts * _BURST > len(coef) / 4:
                best, has_interior = (yield from self._interior(best)), False
            else:
                best, bursts = (yield from self._accelerate(best, bursts)), 2 * bursts

    def _descend(self, coef: Array, gradient: Array, step: float | None = None) -> Iterate:
        """One proximal gradient step. If it meets more curvature than was estimated, later ones are shorter."""
        checkpoint()
        hessian, length = self._hessian, step or 1 / self._hessian.largest
        shrinkage = Shrinkage(coef - length * gradient, self._layout, length, self._alpha)
        move = shrinkage.coef - coef
        change, squared = hessian.product(move), move @ move
        if move @ change > hessian.largest * squared:
            hessian.largest = float(1.1 * (move @ change) / squared)
        return Iterate(shrinkage, gradient + change, change - move / length)

    def improves(self, new: Iterate, old: Iterate) -> bool:
        """Whether the objective is lower or, where rounding hides that, the error."""
        before, after = (self._alpha * point.shrinkage.factors.values.sum() for point in (old, new))
        rise = (new.shrinkage.coef - old.shrinkage.coef) @ (new.gradient + old.gradient) / 2 + after - before
        if abs(rise) > 100 * EPS * before:
            return bool(rise < 0)
        return bool(new.error_size**2 < old.error_size**2 / 2)

    def _newton_steps(self, best: Iterate) -> Search:
        """Newton steps for as long as they work. One that seems worse is often put right by the next."""
        latest, falters, caution, mark = best, 0, _CAUTION, math.inf
        while falters <= _MOST_FALTERS:
            latest = self._newton_step(latest, caution)
            yield latest
            error = float(latest.error @ latest.error)
            if self.improves(latest, best):
                best = latest
            else:
                caution *= 10
            falters += 1
            if best is latest and error < mark / 4:
                falters, mark = 0, error
        return best

    def _newton_step(self, point: Iterate, caution: float) -> Iterate:
        """A Newton step, damped in proportion to the error so that a singular Hessian does no harm."""
        coef, error, largest = point.shrinkage.coef, point.error_size, self._hessian.largest
        if error == 0:
            return point
        shift = max(caution * error / (math.sqrt(coef @ coef) + error / largest), 8 * EPS * largest)
        reduction = min(0.1, max(error / (self._alpha + error), 0.5 * self.enough / error, 1e-4))
        move = self._hessian.newton(point.shrinkage, shift, -point.error, reduction)
        return self._descend(coef + move, point.gradient + self._hessian.product(move))

    def _accelerate(self, point: Iterate, bursts: int) -> Search:
        """Proximal gradient with momentum, restarted when it points uphill (O'Donoghue and Candes, 2015)."""
        coef, gradient, run = point.shrinkage.coef, point.gradient, 0
        for _ in range(bursts):
            for _ in range(_BURST):
                before, point = point, self._descend(coef, gradient)
                move = point.shrinkage.coef - before.shrinkage.coef
                run = 0 if (coef - point.shrinkage.coef) @ move > 0 else run + 1
                momentum = run / (run + 3)
                coef = point.shrinkage.coef + momentum * move
                gradient = point.gradient + momentum * (point.gradient - before.gradient)
            yield point
        return point

    def _interior(self, best: Iterate) -> Search:
        """Follow the central path, and leave it for the face that it points to."""
        coef, gradient = best.shrinkage.coef, best.gradient
        radius = 10 * float(np.linalg.norm(coef) + np.linalg.norm(gradient) / self._hessian.typical)
        path = central_path(self._hessian.dense(), self._layout, coef, gradient, self._alpha, radius)
        for coef, gradient, gap in path:
            point = self._descend(coef, gradient)
            if gap < _NEAR_END:
                # A long step weighs singular values against the gradient's slack, and so finds the rank sooner.
                long = math.sqrt(max(np.linalg.norm(coef) / self._alpha * self._hessian.largest, 1))
                point = self._newton_step(self._descend(coef, gradient, long / self._hessian.largest), _CAUTION)
            yield point
            if self.improves(point, best):
                best = point
            if gap < _END:
                break
        return best
