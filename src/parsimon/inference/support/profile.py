"""Intervals that follow the likelihood where it is far from quadratic, and Firth's fit where it has no maximum."""

import math
from typing import NamedTuple

import numpy as np

from parsimon.data.design import Design
from parsimon.data.responses import combined, orthonormalizer
from parsimon.engine.chunked_objective import row_objective
from parsimon.inference.support.projection import DEPENDENT
from parsimon.losses.base import Loss
from parsimon.numerics.line_search import backtrack
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import EPS, TINY, Array, Indices

_EXACT, _ROUGH = 1e-8, 2e-3  # what a Newton step may still gain, at the estimate and at an end of an interval
_NEAR_QUADRATIC = 0.15  # of the rise at an end: within it, the cubic term is all that need be allowed for
_ON_TARGET = 0.01  # of that rise
_MOST_STEPS, _MOST_TRIES = 100, 20
_DIFFERENCE = 0.02  # in a predictor: second differences over it keep four digits
_BATCH_ENTRIES = 2**20
_WORK, _MOST_ENDS = 3e8, 60  # the ends that are followed, times a Hessian's operations. The rest are Wald's


class _Place(NamedTuple):
    position: Array
    value: float
    gradient: Array
    root: Array  # its columns are orthonormal under the Hessian

    def conditional(self, normal: Array) -> Array:
        """The move that raises `normal @ position` by 1, at the least cost."""
        along = self.root @ (normal @ self.root)
        return along / (normal @ along)


class Profile:
    """Minus the log-likelihood of some coefficients, less half the log determinant of its Hessian if `is_firth`."""

    def __init__(self, design: Design, loss: Loss, coords: Indices, observations: float, best: Array | None) -> None:
        """`best` is the unpenalised fit, or None if that lies at infinity."""
        self._design, self._loss, self._observations, self.is_firth = design, loss, observations, best is None
        self._restriction = row_objective(design, loss).restrict(coords)
        self._origin = np.zeros(len(coords)) if best is None else best
        gram = observations * self._restriction.model(self._origin).gram
        self._basis = orthonormalizer(gram, DEPENDENT)
        self._best = self._descend(self._at(np.zeros(self._basis.shape[1])), _EXACT)
        self.values = self._values(self._best.position)

    def _values(self, positions: Array) -> Array:
        return self._origin + positions @ self._basis.T

    def _at(self, position: Array) -> _Place:
        checkpoint()
        values, basis = self._values(position), self._basis
        loss, gradient = self._restriction.evaluate(values)
        sizes, vectors = np.linalg.eigh(self._observations * basis.T @ self._restriction.model(values).gram @ basis)
        sizes = np.maximum(sizes, EPS * max(sizes[-1], 1.0))
        value, root = self._observations * loss, vectors / np.sqrt(sizes)
        if self.is_firth:
            value -= np.log(sizes).sum() / 2
            gradient = gradient - self._bending(values, (basis @ root).T) / 2
        return _Place(position, float(value), self._observations * gradient @ basis, root)

    def _bending(self, values: Array, directions: Array) -> Array:
        """The gradient's second derivatives along these, summed. That is the gradient of the log determinant."""
        coords, evaluate = self._restriction.coords, self._loss.evaluate
        eta = self._design.predict(coords, values[None])
        slopes, total = evaluate(eta)[1], np.zeros(eta.shape)
        for part in slices(len(directions), max(_BATCH_ENTRIES // eta.size, 1)):
            moves = self._design.predict(coords, directions[part])
            steps = np.abs(moves).max(axis=(1, 2)) / _DIFFERENCE + TINY
            moves /= steps[:, None, None]
            total += combined(steps[None] ** 2, evaluate(eta + moves)[1] + evaluate(eta - moves)[1] - 2 * slopes)
        return self._design.total(lambda rows, total: rows.block(coords).correlate(total)[0], total)

    def _descend(self, place: _Place, enough: float, normal: Array | None = None) -> _Place:
        """By Newton's method, without a change in `normal @ position`."""

        def trial_at(length: float) -> _Place:
            return self._at(place.position + length * step)

        def is_acceptable(trial: _Place, length: float) -> bool:
            return trial.value <= place.value - length * gain / 4

        for _ in range(_MOST_STEPS):
            step = -place.root @ (place.gradient @ place.root)
            if normal is not None:
                step -= (normal @ step) * place.conditional(normal)
            gain = -float(place.gradient @ step)
            if not gain > enough or (trial := backtrack(trial_at, is_acceptable, tries=_MOST_TRIES)[0]) is None:
                break
            place = trial
        return place

    def _end(self, normal: Array, distance: float, rise: float) -> float:
        """How far `normal @ position` can grow before the least value has risen so much. `distance` is a guess."""
        best, near, far = self._best, 0.0, math.inf
        start = best
        for _ in range(_MOST_TRIES):
            shift = distance - normal @ (start.position - best.position)
            place = self._descend(self._at(start.position + shift * start.conditional(normal)), _ROUGH, normal)
            risen = max(place.value - best.value, 0.0)
            if abs(risen - rise) < _ON_TARGET * rise:
                break
            near, far = (distance, far) if risen < rise else (near, distance)
            if risen < 2 * rise:  # further out, the Hessian is a poor guide
                start = place
            slope = max(float(place.gradient @ place.conditional(normal)), EPS)
            guess = distance + 2 * (math.sqrt(rise * risen) - risen) / slope  # the root of the rise is nearly linear
            distance = min(guess if near < guess < far else (near + far) / 2, 3 * distance)
        return distance

    def reaches(self, contrasts: Array, halves: Array) -> Array:
        """Below and above each estimate: where the value has risen as much as a quadratic would at `halves`."""
        best = self._best
        normals = np.stack([-contrasts, contrasts], axis=1).reshape(-1, contrasts.shape[1]) @ self._basis
        distances, loadings = halves.repeat(2), normals @ best.root
        variances = np.square(loadings).sum(axis=1) + TINY
        rises, is_open = distances**2 / variances / 2, np.ones(len(normals), dtype=bool)
        if not self.is_firth:
            ends = self._values(best.position + (distances / variances)[:, None] * loadings @ best.root.T)
            parts = slices(len(ends), max(_BATCH_ENTRIES // self._loss.targets.size, 1))
            losses = np.concatenate([self._restriction.values(ends[part]) for part in parts])
            shares = (self._observations * losses - best.value) / rises
            is_open = ~(np.abs(shares - 1) < _NEAR_QUADRATIC)
            distances[~is_open] /= np.sqrt(shares[~is_open])
        most = int(np.clip(_WORK / (self._loss.targets.size * len(self.values) ** 2), 2, _MOST_ENDS))
        for index in np.flatnonzero(is_open)[:most].tolist():
            distances[index] = self._end(normals[index], distances[index], rises[index])
        return distances.reshape(-1, 2)
