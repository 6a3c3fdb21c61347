"""A primal-dual interior-point method for a quadratic plus the nuclear norm, which conditioning barely slows.

`||B||_*` is the least of `tr(X) / 2` over positive semidefinite `X` with `B` as its off-diagonal block. The dual matrix
`S` has `alpha` on its diagonal and the gradient as that block. Steps are Mehrotra's, in the scaling of Nesterov and
Todd (Todd, Toh and Tutuncu, 1998), where `X` and `S` become the same diagonal matrix.

It pays with fewer rows than coefficients and a small alpha, and in completion, which the engine's barrier cannot reach.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_solve

from parsimon.penalties.nuclear.factors import decompose, spectral_norm
from parsimon.penalties.nuclear.pairs import FlatMatrix, Pairs, arrange
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import EPS, Array

_MOST_STEPS = 60
_TO_BOUNDARY = 0.98


def _symmetric(block: Array, diagonal: float) -> Array:
    rows, columns = block.shape
    return np.block([[diagonal * np.eye(rows), block], [block.T, diagonal * np.eye(columns)]])


class _NewtonSystem:
    """The factorised Newton system at one point. `misfit` is the gradient less what `S` takes it to be."""

    def __init__(self, hessian: Array, layout: FlatMatrix, scaling: Array, misfit: Array) -> None:
        length = max(layout)
        (long_axes, long), (short_axes, short) = np.linalg.qr(scaling[:length].T), np.linalg.qr(scaling[length:].T)
        long_turn, cosines, short_turn = np.linalg.svd(long_axes.T @ short_axes)
        self._long_axes, self._short_axes = long_axes @ long_turn, short_axes @ short_turn.T
        overlap = np.outer(cosines, cosines)
        self._bend = 1 / np.maximum(arrange(1 + overlap, 1 - overlap, np.ones(len(cosines)), length), EPS)
        self._pairs = Pairs(layout, long.T @ long_turn, short.T @ short_turn.T, self._bend > 0)
        self._misfit = self._pairs.project(misfit)
        system = self._pairs.system(hessian, self._bend.ravel())
        # A singular Hessian may be slightly indefinite after rounding.
        system[np.diag_indices(len(system))] *= 1 + 64 * EPS
        system[np.diag_indices(len(system))] += np.finfo(float).tiny
        self._factor = np.linalg.cholesky(system).T

    def solve(self, total: Array) -> tuple[Array, Array, Array]:
        """The steps in the coefficients and in the scaled `X` and `S`, where those two add up to `total`."""
        wanted, right = self._pairs.mix(self._long_axes.T @ total @ self._short_axes), -self._misfit
        right[: wanted.size] += (self._bend * wanted).ravel()
        solution = cho_solve((self._factor, False), right, check_finite=False)
        core = self._pairs.mix(self._bend * (wanted - solution[: wanted.size].reshape(wanted.shape)))
        half = self._long_axes @ core @ self._short_axes.T
        return self._pairs.expand(solution), total - half - half.T, half + half.T


def _reach(values: Array, primal: Array, dual: Array) -> float:
    """The length of a step that stays inside both cones."""
    lowest = np.linalg.eigvalsh(np.array([primal, dual]) / np.sqrt(np.outer(values, values))).min()
    return _TO_BOUNDARY / max(-float(lowest), _TO_BOUNDARY)


def central_path(
    hessian: Array, layout: FlatMatrix, coef: Array, gradient: Array, alpha: float, radius: float
) -> Iterator[tuple[Array, Array, float]]:
    """Points of full rank, their gradients, and the gap as a fraction of the penalty, until rounding ends the path.

    `radius` should exceed the spectral norm of the solution.
    """
    length, radius = max(layout), radius + 2 * spectral_norm(layout.tall(coef))
    scaling = inverse = np.eye(sum(layout))
    primal, dual = _symmetric(layout.tall(coef), radius), alpha * scaling
    for _ in range(_MOST_STEPS):
        checkpoint()
        try:
            primal_root, dual_root = np.linalg.cholesky(primal), np.linalg.cholesky(dual)
            left, values, right = decompose(dual_root.T @ primal_root)
            scaling = scaling @ primal_root @ right / np.sqrt(values)
            inverse = inverse @ dual_root @ left / np.sqrt(values)
            taken = layout.flat((inverse[:length] * values) @ inverse[length:].T, np.zeros(len(coef) - layout.size))
            newton = _NewtonSystem(hessian, layout, scaling, gradient - taken)
        except np.linalg.LinAlgError:
            return
        centre, gap = np.diag(values), values @ values
        _, primal_step, dual_step = newton.solve(-centre)
        reach = _reach(values, primal_step, dual_step)
        fall = min(1.0, np.vdot(centre + reach * primal_step, centre + reach * dual_step) / gap)
        cross = primal_step @ dual_step
        wanted = 2 * fall**2 * gap / len(values) * np.eye(len(values)) - cross - cross.T
        move, primal_step, dual_step = newton.solve(wanted / (values + values[:, None]) - centre)
        reach = _reach(values, primal_step, dual_step)
        coef, gradient = coef + reach * move, gradient + reach * (hessian @ move)
        primal, dual = centre + reach * primal_step, centre + reach * dual_step
        yield coef, gradient, float(np.vdot(primal, dual) / (alpha * np.vdot(scaling * values, scaling)))
