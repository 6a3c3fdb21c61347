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
    return HessianProduct(scaled, total, largest, typical, matrix), units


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


def minimise(
    hessian: Array | Product,
    shape: tuple[int, int],
    coef: Array,
    gradient: Array,
    alpha: float,
    accuracy: float,
    max_steps: int,
) -> tuple[Factors, float]:
    """Minimise a quadratic plus `alpha` times the nuclear norm of the matrix at the head of `coef`.

    `coef` and `gradient` are updated in place. Returns the matrix's factors, and the residual at the start as a
    multiple of what is allowed: `accuracy * alpha`, plus the error that rounding alone can leave in the gradient. If
    that multiple is at most one, nothing moves. If the steps run out, the point with the least objective is kept.
    """
    size = shape[0] * shape[1]
    with blas_for(len(coef) if callable(hessian) else hessian.size):
        curvature, units = _measure(hessian, size, len(coef))
        start, slope = coef / units, gradient * units
        magnitude = float(np.linalg.norm(slope)) + alpha * math.sqrt(size)

        def allowance(point: Array) -> float:
            rounding = 16 * EPS * (curvature.largest * math.sqrt(point @ point) + magnitude)
            return max(accuracy * alpha + rounding, np.finfo(float).tiny)

        factors = Factors.of(coef[:size].reshape(shape))
        initial = _residual(factors, slope, alpha) / allowance(start)
        if initial <= 1 or max_steps < 1:
            return factors, initial
        search = Semismooth(curvature, FlatMatrix(*shape), alpha, accuracy * alpha)
        iterates = search.iterates(start, slope)
        best = next(iterates)
        for point in chain([best], islice(iterates, max_steps)):
            if np.linalg.norm(point.error) <= allowance(point.shrinkage.coef):
                best = point
                break
            if search.improves(point, best):
                best = point
        coef[:], gradient[:] = best.shrinkage.coef * units, best.gradient / units
        return best.shrinkage.factors, initial
