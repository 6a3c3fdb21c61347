"""The nuclear norm as the best of a family of ridge penalties, and Newton steps within that family.

`||B||_*` is the least of `(tr(B W^+ B') + tr W) / 2` over positive semidefinite `W`. For a given `W`, the best `B` is a
ridge regression, which is one division for each entry in the eigenvectors of the Gram matrix and of `W`. That leaves a
smooth convex function of `W`, whose Hessian is nearly diagonal in the same axes. At the solution `W^2 = B'B`.

Gradients, Hessians and barriers here are in units of `alpha / 2`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from parsimon.numerics.conjugate_gradient import Product, conjugate_gradient
from parsimon.numerics.line_search import backtrack
from parsimon.penalties.nuclear.common import duality_gap
from parsimon.penalties.nuclear.factors import decompose
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import EPS, Array

_MOST_PRODUCTS = 500
_MANY_AXES = 32  # of weight zero: beyond this, it pays to keep them out of decompositions and products
_BARRIER_FALL = 0.1
_TO_BOUNDARY = 0.95  # the share of the way to a singular W that a step may go
_LEVEL = 1 + 32 * EPS  # a ratio of values that is only rounding


class DiagonalProblem(NamedTuple):
    """A diagonal Gram matrix as a column, the products with the outputs, and the loss that no fit removes."""

    spectrum: Array
    cross: Array
    floor: float
    alpha: float


class Ridge:
    """The ridge regression for `W = axes @ diag(weights) @ axes.T`, with descending weights."""

    def __init__(self, problem: DiagonalProblem, weights: Array, axes: Array) -> None:
        self._problem, self.weights, self.axes = problem, weights, axes
        self.rank = int(np.count_nonzero(weights))
        inverse, rotated = 1 / (problem.spectrum * weights + problem.alpha), problem.cross @ axes
        self._gains = problem.spectrum * inverse
        self.dual = rotated * inverse  # minus the loss's gradient along the axes, over alpha; B is `dual * weights`
        self.value = problem.alpha / 2 * float(np.vdot(self.dual, rotated / problem.spectrum) + weights.sum())

    @cached_property
    def _moments(self) -> Array:
        return self.dual.T @ self.dual

    @cached_property
    def _slack_root(self) -> Array | None:
        """If the axes of weight zero are many and none is pushed to enter, the factor of the gradient among them."""
        rank, size = self.rank, len(self.weights)
        if not 0 < rank < size - _MANY_AXES:
            return None
        try:
            return np.linalg.cholesky(np.eye(size - rank) - self._moments[rank:, rank:])
        except np.linalg.LinAlgError:
            return None

    def _largest_moment(self) -> float:
        """The largest eigenvalue of the moments, or a bound that is as good near the solution."""
        moments, rank = self._moments, self.rank
        if self._slack_root is None:
            return float(np.linalg.eigvalsh(moments)[-1])
        inside, across = moments[:rank, :rank], moments[rank:, :rank]
        solved = lapack.dtrtrs(self._slack_root, across, lower=True)[0]
        by_complement, own = np.linalg.eigvalsh([inside + solved.T @ solved, inside])[:, -1]
        return float(min(max(by_complement, 1.0), max(own, 1.0) + np.linalg.norm(across)))

    def gap(self) -> float:
        """The duality gap. The nuclear norm is bounded by the sum of the norms of B's columns along the axes."""
        spectrum, _, floor, alpha = self._problem
        moments = self._moments
        loss = floor + alpha**2 / 2 * np.vdot(self.dual, self.dual / spectrum)
        nuclear, alignment = self.weights @ np.sqrt(moments.diagonal()), alpha * (self.weights @ moments.diagonal())
        return duality_gap(alpha, loss, float(nuclear), float(alignment), alpha * math.sqrt(self._largest_moment()))

    def _diagonal(self) -> Array:
        half = self._gains.T @ np.square(self.dual)
        return half + half.T + EPS**2 * self._gains.min()

    def _product(self, change: Array) -> Array:
        half = self.dual.T @ (self._gains * (self.dual @ change))
        return half + half.T

    def _thin_product(self, used: int, gradient: Array, towards_held: Array) -> Product:
        """`_product`, for changes and results that are zero among the axes from `used` on.

        Those axes need not make the gradient diagonal, so this adds what the rest of it costs to turn towards them.
        """
        dual, gains = self.dual, np.ascontiguousarray(self._gains[:, :used])
        inner = dual[:, :used].T @ (self._gains[:, -1:] * dual[:, :used])
        coupling = gradient[used:, used:] - np.diag(gradient.diagonal()[used:])

        def product(change: Array) -> Array:
            side, out = change[used:, :used], np.zeros(change.shape)
            half = dual.T @ (gains * (dual @ change[:, :used]))
            out[:used, :used] = half[:used] + half[:used].T
            out[used:, :used] = half[used:] + side @ inner + coupling @ side * towards_held[:used]
            out[:used, used:] = out[used:, :used].T
            return out

        return product

    @staticmethod
    def _solve(product: Product, right: Array, bend: Array, inverse: Array, reduction: float) -> Array:
        """Solve for the Hessian plus the diagonal `bend`, over the entries where the preconditioner is not zero."""
        return conjugate_gradient(
            lambda change: product(change) + bend * change, inverse.__mul__, right, reduction, _MOST_PRODUCTS
        )[0]

    def _face_gradient(self) -> Array:
        """If one of the axes of weight zero may enter, turn them so that the gradient among them is diagonal."""
        rank, dual = self.rank, self.dual
        if rank < len(self.weights) - 1 and self._slack_root is None:
            turn = np.linalg.eigh(self._moments[rank:, rank:])[1][:, ::-1]
            dual[:, rank:], self.axes = dual[:, rank:] @ turn, self.axes.copy()
            self.axes[:, rank:] = self.axes[:, rank:] @ turn
            del self._moments
        return np.eye(len(self.weights)) - self._moments

    def step(self, reduction: float) -> "Ridge | None":
        """A Newton step on the face that the diagonal of the Hessian predicts, or None if that does not descend."""
        gradient, diagonal, weights = self._face_gradient(), self._diagonal(), self.weights
        slack = gradient.diagonal()
        # As in a secular equation, it is the reciprocal of a column's norm that is nearly linear in its weight.
        stretch = np.maximum(2 * (1 - slack) / (1 + np.sqrt(1 - slack)), 1.0)
        predicted = weights - stretch * slack / diagonal.diagonal()
        free = predicted > 0
        # A step between unequal weights is taken as a rotation, which keeps the smaller from turning negative but
        # costs its slack.
        reciprocal = 1 / np.where(weights > 0, weights, np.inf)
        turning = np.maximum(1 - weights[:, None] * reciprocal, 0) * np.sqrt(reciprocal)
        towards_held = free / np.where(free, np.maximum(predicted, weights), 1)
        bend = np.maximum(slack, 0)[:, None] * np.where(free[:, None], turning**2 * free, towards_held)
        bend += bend.T
        dropped, stretch = np.diag(np.where(free, 0, -weights)), np.sqrt(stretch)
        used = len(weights) - int((free | (weights > 0))[::-1].argmax())
        is_thin = used < len(weights) - _MANY_AXES
        product = self._thin_product(used, gradient, towards_held) if is_thin else self._product
        right = -gradient - product(dropped) if dropped.any() else -gradient
        change = self._solve(product, right, bend, (free | free[:, None]) / (diagonal + bend), reduction)
        change, axes, size = dropped + change * stretch * stretch[:, None], self.axes, len(weights)
        if is_thin:  # the step turns towards no more axes than are in use
            turn, side = np.linalg.qr(change[used:, :used], "complete")
            change[used:, :used], change[:used, used:] = side, side.T
            axes, size = np.hstack([axes[:, :used], axes[:, used:] @ turn]), min(2 * used, size)
        change = change[:size, :size]
        arc = turning[:size, :size] * change

        def trial_at(length: float) -> Ridge:
            values, vectors = np.linalg.eigh(np.diag(weights[:size]) + length * change + length**2 * (arc @ arc.T))
            new_weights, new_axes, kept = np.zeros(len(weights)), axes.copy(), np.count_nonzero(free)
            new_weights[:kept] = np.maximum(values[::-1][:kept], 0)
            new_axes[:, :size] = axes[:, :size] @ vectors[:, ::-1]
            return Ridge(self._problem, new_weights, new_axes)

        return backtrack(trial_at, lambda trial, _: trial.value <= self.value * _LEVEL, tries=3)[0]

    def central_path(self, gap: float) -> Iterator[tuple["Ridge", float]]:
        """Newton steps with a log-determinant barrier, which need no guess at the face. Starts `gap` from the end.

        Each point comes with a bound on its distance from the least value, infinite until it is near the path. The
        engine's barrier method cannot stand in: it factors a system with a row for each coefficient.
        """
        size, unit = len(self.weights), self._problem.alpha / 2
        barrier = last = min(gap, self.value) / unit / size
        point = Ridge(self._problem, self.weights + barrier, self.axes)
        while barrier * unit > EPS * point.value / size:
            point, is_centred = point._barrier_step(barrier, last)
            yield point, (size * barrier * unit if is_centred else math.inf)
            last, barrier = barrier, barrier * (_BARRIER_FALL if is_centred else 1)

    def _barrier_step(self, barrier: float, last: float) -> tuple["Ridge", bool]:
        """The `last` barrier's Hessian makes the first step after a change follow the path's tangent."""
        roots, identity = np.sqrt(self.weights), np.eye(len(self.weights))
        right = self._moments - identity + np.diag(barrier / self.weights)
        bend = last / np.outer(self.weights, self.weights)
        change = self._solve(self._product, right, bend, 1 / (self._diagonal() + bend), 0.01)
        decrement = np.vdot(right, change)
        values, vectors = np.linalg.eigh(change / np.outer(roots, roots))
        unit = self._problem.alpha / 2

        def trial_at(length: float) -> Ridge:
            turn, new_roots, _ = decompose(roots[:, None] * vectors * np.sqrt(1 + length * values))
            return Ridge(self._problem, np.maximum(new_roots, EPS * new_roots[0]) ** 2, self.axes @ turn)

        def is_acceptable(trial: Ridge, length: float) -> bool:
            rise = (trial.value - self.value * _LEVEL) / unit - barrier * np.log1p(length * values).sum()
            return bool(rise <= -0.01 * length * decrement)

        longest = _TO_BOUNDARY / max(-values[0], _TO_BOUNDARY)
        trial, _ = backtrack(trial_at, is_acceptable, first=longest, tries=20)
        return trial or self, trial is None or bool(decrement < 2 * barrier)
