"""The nuclear norm on a general quadratic model, with some entries left unpenalised."""

import math
from itertools import chain, islice

import numpy as np

from parsimon.numerics.conjugate_gradient import Product
from parsimon.penalties.nuclear.common import blas_for
from parsimon.penalties.nuclear.factors import Factors, spectral_norm
from parsimon.penalties.nuclear.pairs import FlatMatrix
from parsimon.penalties.nuclear.semismooth import HessianProduct, Semismooth
from parsimon.runtime.types import EPS, Array

_POWER_STEPS = 6


def _measure(hessian: Array | Product, size: int, total: int) -> tuple[HessianProduct, Array]:
    """The Hessian in units that give each unpenalised entry the mean curvature of the others, and those units."""
    product = hessian if callable(hessian) else hessian.__matmul__
    probe = np.random.default_rng(0).standard_normal(total)
    if callable(hessian):
        head = np.where(np.arange(total) < size, probe, 0)
        typical = float(head @ product(head) / (head @ head))
        free = np.array([product(np.eye(1, total, i)[0])[i] for i in range(size, total)])
    else:
        typical, free = float(hessian.diagonal()[:size].mean()), hessian.diagonal()[size:]
    typical = typical if typical > 0 else 1.0
    units = np.concatenate([np.ones(size), np.sqrt(typical / np.where(free > 0, free, typical))])

    def scaled(vector: Array) -> Array:
        return units * product(units * vector)

    largest = typical
    for _ in range(_POWER_STEPS):
        probe = scaled(probe / (np.linalg.norm(probe) or 1.0)) / typical
        largest = max(largest, typical * float(np.linalg.norm(probe)))
    matrix = None
    if not callable(hessian):
        matrix = hessian if size == total else hessian * units * units[:, None]
    return HessianProduct(scaled if matrix is None else matrix.__matmul__, total, largest, typical, matrix), units


def _residual(factors: Factors, gradient: Array, alpha: float) -> float:
    """How far the gradient is from minus a subgradient of the penalty, in the gradient's units."""
    left, values, right = factors
    size = len(left) * len(right)
    matrix = gradient[:size].reshape(len(left), len(right))
    blur = 8 * EPS * alpha * values[:1] / values  # a dense matrix fixes its smallest singular vectors only so well
    misfits = [
        np.linalg.norm(side, axis=0) - blur for side in (matrix @ right + alpha * left, matrix.T @ left + alpha * right)
    ]
    return max(spectral_norm(matrix) - alpha, float(np.concatenate([*misfits, abs(gradient[size:])]).max(initial=0.0)))


class NuclearQuadratic:
    """A Hessian in `total` coefficients, of which the first are a matrix of this shape."""

    def __init__(self, hessian: Array | Product, shape: tuple[int, int], total: int, is_direct: bool = False) -> None:
        self._layout, self._numbers = FlatMatrix(*shape), total if callable(hessian) else hessian.size
        with blas_for(self._numbers):
            self._hessian, self._units = _measure(hessian, self._layout.size, total)
        self._hessian.is_direct = is_direct

    def _factors(self, coef: Array) -> Factors:
        return Factors.of(coef[: self._layout.size].reshape(self._layout))

    def _after(self, guess: Array, factors: Factors, start: Array, slope: Array, alpha: float) -> tuple[Array, Array]:
        """The point and its gradient after a likely step that keeps the rank, if that is any better."""
        point = start + guess / self._units
        moved = self._factors(point).truncated(factors.rank)
        point[: self._layout.size] = moved.dense().ravel()
        change = self._hessian.product(point - start)
        rise = (point - start) @ (slope + change / 2) + alpha * (moved.values.sum() - factors.values.sum())
        return (point, slope + change) if rise < 0 else (start, slope)

    def minimise(
        self, coef: Array, gradient: Array, alpha: float, accuracy: float, max_steps: int, guess: Array | None = None,
        reduction: float = 0.0,
    ) -> tuple[Factors, float]:  # fmt: skip
        """Minimise the quadratic plus `alpha` times the nuclear norm, or shrink the error by `reduction`.

        `coef` and `gradient` are updated in place. Returns the matrix's factors, and the residual at the start as a
        multiple of what is allowed: `accuracy * alpha`, plus the error that rounding alone can leave in the gradient.
        If that multiple is at most one, nothing moves. If the steps run out, the best point is kept.
        """
        hessian, start, slope = self._hessian, coef / self._units, gradient * self._units
        magnitude = math.sqrt(slope @ slope) + alpha * math.sqrt(self._layout.size)

        def allowance(point: Array) -> float:
            rounding = 16 * EPS * (hessian.largest * math.sqrt(point @ point) + magnitude)
            return max(accuracy * alpha + rounding, np.finfo(float).tiny)

        with blas_for(self._numbers):
            factors = self._factors(coef)
            residual = _residual(factors, slope, alpha)
            initial = residual / allowance(start)
            if initial <= 1 or max_steps < 1:
                return factors, initial
            if guess is not None:
                start, slope = self._after(guess, factors, start, slope, alpha)
            search = Semismooth(hessian, self._layout, alpha, accuracy * alpha)
            iterates = search.iterates(start, slope)
            best = next(iterates)
            search.enough = max(search.enough, enough := reduction * min(residual, best.error_size))
            for point in chain([best], islice(iterates, max_steps)):
                if point.error_size <= max(enough, allowance(point.shrinkage.coef)):
                    best = point
                    break
                if search.improves(point, best):
                    best = point
        coef[:], gradient[:] = best.shrinkage.coef * self._units, best.gradient / self._units
        return best.shrinkage.factors, initial
