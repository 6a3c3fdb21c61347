"""The group fused lasso, and its like for slopes: `sum(w * (y - fit)**2) / 2 + strength * sum of the changes' norms`.

A change is a vector, with an entry for each series. An active set holds the knots. On it, each norm `|d|` is the least
of `(|d|**2 / z + z) / 2`, which leaves a smooth convex problem in one number for each knot, solved by Newton steps
(Wytock, Sra and Kolter 2014). Running sums check all other points, in time linear in the data.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from parsimon.numerics.hinges import hinge_products, hinge_squares, hinge_sum, unit_polynomials, without_shapes
from parsimon.numerics.line_search import backtrack
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import TINY, Array, Indices

MOST_KNOTS = 1000  # the systems on them are dense
_MOST_ENTRIES = 2e7  # of those systems, if gaps give each series its own
_NEWTON_STEPS = 50
_SETTLED = 1e-11  # of the strength: how near to it the dual norms of the knots come
_RIDGE = 1e-11  # on a Hessian with a unit diagonal: neighbouring hinges are all but parallel
_ROUNDING = 1e-13  # of the objective
_MOST_STALLS = 3  # rounds that bring no better gap


class SharedFit(NamedTuple):
    knots: Indices  # the first point after each step, or each corner
    changes: Array  # (series, knots)
    values: Array  # (series, points)


class _Trial(NamedTuple):
    z: Array
    inverses: Array  # of `I + gram * z`
    duals: Array  # (series, knots)
    value: float


@dataclass(eq=False)
class SharedChanges:
    y: Array  # (series, points)
    weights: Array  # the same, or one row for all
    x: Array
    order: int

    @cached_property
    def _shapes(self) -> list[Array]:
        return unit_polynomials(self.weights, self.x, self.order)

    def fit_with(self, knots: Indices, changes: Array) -> SharedFit:
        """These changes, on each series' best polynomial."""
        sizes = np.zeros(self.y.shape)
        sizes[:, knots] = changes
        values = hinge_sum(sizes, self.x, self.order)
        for shape in self._shapes:
            values += shape * ((self.y - values) * (self.weights * shape)).sum(axis=1, keepdims=True)
        return SharedFit(knots, changes, values)

    @cached_property
    def empty(self) -> SharedFit:
        return self.fit_with(np.arange(0), self.y[:, :0])

    def loss(self, values: Array) -> float:
        return float((self.weights * (self.y - values) ** 2).sum()) / 2

    def duals(self, values: Array) -> Array:
        """Minus the loss's gradient in the change at each point."""
        residuals = without_shapes(self.y - values, self.weights, self._shapes)
        duals = hinge_products(self.weights * residuals, self.x, self.order)
        duals[:, 0] = 0.0
        return duals

    def gap(self, fit: SharedFit, duals: Array, strength: float) -> float:
        """At the residuals, scaled to be dual feasible."""
        share = min(1.0, strength / (np.linalg.norm(duals, axis=0).max() + TINY))
        penalty = strength * np.linalg.norm(fit.changes, axis=0).sum()
        slack = penalty - share * (fit.changes * duals[:, fit.knots]).sum()
        return max(float(slack), 0.0) + (1 - share) ** 2 * self.loss(fit.values)

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        weights, x, order = self.weights, self.x, self.order
        along = np.stack([hinge_products(weights * shape, x, order) for shape in self._shapes], axis=-1)
        return hinge_squares(weights, x, order), order * hinge_products(weights, x, order), along

    def _gram(self, knots: Indices) -> Array:
        """Of the knots' hinges less their polynomials, for each row of the weights."""
        squares, sums, along = (moment[:, knots] for moment in self._moments)
        later = np.maximum.outer(*[np.arange(len(knots))] * 2)
        apart = np.abs(np.subtract.outer(*[self.x[knots]] * 2))
        return squares[:, later] + apart * sums[:, later] - along @ along.transpose(0, 2, 1)

    def refit(self, knots: Indices) -> SharedFit:
        """Without the penalty."""
        inverses = np.linalg.pinv(self._gram(knots), _ROUNDING, hermitian=True)
        return self.fit_with(knots, _times(inverses, self.duals(self.empty.values)[:, knots]))

    def solve(
        self, strength: float, tolerance: float, max_iter: int, start: SharedFit | None = None, most: int = MOST_KNOTS
    ) -> tuple[SharedFit, float, int]:
        """The fit, its duality gap and the rounds that it took. Past `most` knots it raises `NoSolutionError`."""
        fit, least, rounds, stalls = start or self.empty, np.inf, 0, 0
        most = min(most, int(np.sqrt(_MOST_ENTRIES / len(self.weights))))
        while True:
            checkpoint()
            duals = self.duals(fit.values)
            gap = self.gap(fit, duals, strength)
            if gap <= tolerance or rounds == max_iter or stalls == _MOST_STALLS:
                return fit, gap, rounds
            if len(fit.knots) > most:
                raise NoSolutionError(f"With shared=True a fit may have at most {most:,} changes. Raise alpha.")
            knots = np.union1d(fit.knots, _entering(np.linalg.norm(duals, axis=0), fit.knots, strength))
            changes = np.zeros((len(self.y), len(knots)))
            changes[:, np.searchsorted(knots, fit.knots)] = fit.changes
            gram = self._gram(knots)
            changes = _on_knots(gram, duals[:, knots] + _times(gram, changes), changes, strength)
            is_used = changes.any(axis=0)
            is_same = np.array_equal(knots[is_used], fit.knots)
            stalls, least, rounds = stalls + (is_same and gap >= least), min(gap, least), rounds + 1
            fit = self.fit_with(knots[is_used], changes[:, is_used])


def _times(matrices: Array, vectors: Array) -> Array:
    """Each series' vector by its own matrix, or by the one for all."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return np.einsum("jkl,jl->jk", matrices, vectors)


def _entering(norms: Array, knots: Indices, strength: float) -> Indices:
    """Between each two knots, the point that is pushed hardest, if it must enter."""
    norms[knots] = 0.0
    starts = np.append(0, knots)
    peaks = starts + np.array([part.argmax() for part in np.split(norms, knots)])
    return peaks[norms[peaks] > strength * (1 + _SETTLED)]


def _on_knots(gram: Array, products: Array, changes: Array, strength: float) -> Array:
    """The best changes at some knots, from a start. `products` are those of y with their hinges."""

    def at(z: Array) -> _Trial:
        inverses = np.linalg.inv(np.eye(len(z)) + gram * z)
        duals = _times(inverses, products)
        return _Trial(z, inverses, duals, float(z @ (strength**2 - (products * duals).sum(axis=0))) / 2)

    def stepped(now: _Trial, norms: Array) -> _Trial | None:
        gradient, curvatures = (strength**2 - norms**2) / 2, now.inverses @ gram
        if len(gram) == 1:
            hessian = curvatures[0] * (now.duals.T @ now.duals)
        else:
            hessian = np.einsum("jkl,jk,jl->kl", curvatures, now.duals, now.duals)
        # `1 / norms` is nearly linear in z, so a step on that goes much further.
        step = _bounded_step(hessian, (strength - norms) * norms**2 / strength, now.z)
        if gradient @ step >= 0:
            step = _bounded_step(hessian, gradient, now.z)
        ceiling = now.value + _ROUNDING * abs(now.value)
        return backtrack(lambda length: at(now.z + length * step), lambda trial, _: trial.value <= ceiling, tries=12)[0]

    now = at(np.linalg.norm(changes, axis=0) / strength)
    for _ in range(_NEWTON_STEPS):
        norms = np.linalg.norm(now.duals, axis=0)
        excess = np.where(now.z > 0, np.abs(norms - strength), norms - strength)
        if excess.max() <= _SETTLED * strength or (trial := stepped(now, norms)) is None:
            break
        gain, now = now.value - trial.value, trial
        if gain <= _ROUNDING * abs(now.value):
            break
    return now.duals * now.z


def _bounded_step(hessian: Array, gradient: Array, z: Array) -> Array:
    """The Newton step that keeps z from going below zero."""
    scales = np.sqrt(np.maximum(hessian.diagonal(), _RIDGE**2 * hessian.max()) + TINY)
    unit = hessian / np.outer(scales, scales)
    values, vectors = np.linalg.eigh((unit + unit.T) / 2)
    roots = np.sqrt(np.maximum(values, _RIDGE))
    factor = (vectors * roots).T
    target = factor @ (scales * z) - (gradient / scales) @ vectors / roots
    return nnls(factor, target, maxiter=30 * len(z))[0] / scales - z
