"""The group lasso on a Hessian that is a sum of dense blocks, one for each regression of the pseudolikelihood.

Two edges interact only if they share a node, so the blocks hold about 4/p of a Gram matrix on p nodes. A solve keeps
each block's product with the step so far; a gradient entry is the sum of two entries of that image.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from parsimon.engine.gap import ROUNDING
from parsimon.graphs.mixed.likelihood import HessianBlock
from parsimon.graphs.steps import shrink_block
from parsimon.numerics.linalg import solve_definite
from parsimon.penalties.group.solver import group_curvature
from parsimon.quadratic.model import GRAM_LIMIT, NEWTON_REDUCTION, Goal, QuadraticSolver
from parsimon.runtime.jit import helper, kernel, span
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices, Mask

_SWEEPS_BETWEEN_NEWTON_STEPS = 12
_MOST_STALLS = 4
_MOST_DROPS = 20
_MOST_SWEEPS = 600
_REACH = 5.0
_ALWAYS_DIRECT = 300


class BlockSum(NamedTuple):
    """The last four have a column for each side of a coefficient. A side that is in no block has width 0."""

    entries: Array
    rows: Indices  # where the coefficient's row starts in `entries`
    bases: Indices  # where its block starts in the image
    widths: Indices
    slots: Indices  # its own place in the image, whose last entry stays zero

    @classmethod
    def of(cls, blocks: list[HessianBlock], size: int) -> "BlockSum":
        layout, row, base = np.zeros((4, size, 2), dtype=np.int64), 0, 0
        layout[3] = sum(len(block.members) for block in blocks)
        for members, sides, _ in blocks:
            width, places = len(members), np.arange(len(members))
            layout[:, members, sides] = row + width * places, base + 0 * places, width + 0 * places, base + places
            row, base = row + width**2, base + width
        return cls(np.concatenate([block.entries.ravel() for block in blocks]), *layout)

    def dense(self) -> Array:
        gram, (owners, sides) = np.zeros((len(self.rows),) * 2), np.nonzero(self.widths)
        order = np.argsort(self.slots[owners, sides])
        for k, side in zip(*np.nonzero((self.slots == self.bases) & (self.widths > 0)), strict=True):
            row, base, width = self.rows[k, side], self.bases[k, side], self.widths[k, side]
            members = owners[order[base : base + width]]
            gram[np.ix_(members, members)] += self.entries[row : row + width**2].reshape(width, width)
        return gram

    @property
    def diagonal(self) -> Array:
        return self.entries[np.where(self.widths, self.rows + self.slots - self.bases, 0)].sum(1, where=self.widths > 0)


class _Groups(NamedTuple):
    starts: Indices
    weights: Array  # 1, or 0 for a coefficient that is free
    bounds: Array  # a diagonal matrix above each group's own square of the Hessian
    slack: Array


@helper
def _move(hessian: BlockSum, k: int, step: float, image: Array) -> None:
    for side in range(2):
        row, out = hessian.entries[hessian.rows[k, side] :], image[hessian.bases[k, side] :]
        for j in span(0, hessian.widths[k, side]):
            out[j] += step * row[j]


@kernel
def _move_all(hessian: BlockSum, steps: Array, image: Array) -> None:
    for k in range(len(steps)):
        if steps[k] != 0:
            _move(hessian, k, steps[k], image)


@kernel
def _fill_bounds(hessian: BlockSum, groups: _Groups, norms: Array) -> None:
    """By Gershgorin's theorem, on the square scaled to a unit diagonal."""
    for g in range(len(groups.weights)):
        for k in range(groups.starts[g], groups.starts[g + 1]):
            total = 1e-150
            for j in range(groups.starts[g], groups.starts[g + 1]):
                entry = 0.0
                for side in range(2):
                    if hessian.widths[k, side] and hessian.bases[k, side] == hessian.bases[j, side]:
                        entry += hessian.entries[
                            hessian.rows[k, side] + hessian.slots[j, side] - hessian.bases[k, side]
                        ]
                total += abs(entry) * norms[k] / norms[j]
            groups.bounds[k] = total


@kernel
def _sweep(
    hessian: BlockSum, groups: _Groups, coef: Array, gradient: Array, image: Array, alpha: float, accuracy: float,
    pull: Array,
) -> float:  # fmt: skip
    """Update every group once. Returns the largest residual met, as a multiple of what is allowed."""
    residual = 0.0
    for g in range(len(groups.weights)):
        first, size, radius = groups.starts[g], groups.starts[g + 1] - groups.starts[g], alpha * groups.weights[g]
        for k in range(first, first + size):
            slope = gradient[k] + image[hessian.slots[k, 0]] + image[hessian.slots[k, 1]]
            pull[k - first] = groups.bounds[k] * coef[k] - slope
        shrink_block(pull, groups.bounds[first:], size, radius)
        squares = 0.0
        for k in range(first, first + size):
            step = pull[k - first] - coef[k]
            if step != 0:
                _move(hessian, k, step, image)
                coef[k] = pull[k - first]
                squares += (groups.bounds[k] * step) ** 2
        residual = max(residual, math.sqrt(squares) / (accuracy * radius + groups.slack[g]))
    return residual


class BlockSumSolver(QuadraticSolver):
    """Sweeps over the groups, which are contiguous, and a Newton step across them whenever sweeps are slow."""

    is_exact = False

    def __init__(self, hessian: BlockSum, norms: Array, labels: Indices, free: Indices, goal: Goal) -> None:
        self._hessian, self.goal = hessian, goal
        firsts = np.flatnonzero(np.diff(labels, prepend=-1))
        weights, slack = np.ones(len(labels)), goal.slack(norms, free)
        weights[free] = 0.0
        self._groups = _Groups(
            np.append(firsts, len(labels)), weights[firsts], np.empty(len(labels)), np.add.reduceat(slack, firsts)
        )
        self._sizes, self._image_size = np.diff(self._groups.starts), hessian.slots.max() + 1
        self._is_direct = len(labels) <= _ALWAYS_DIRECT
        _fill_bounds(hessian, self._groups, norms)

    def _sums(self, values: Array) -> Array:
        """For each coefficient, the sum over its group."""
        return np.add.reduceat(values, self._groups.starts[:-1]).repeat(self._sizes)

    def _read(self, image: Array) -> Array:
        return image[self._hessian.slots[:, 0]] + image[self._hessian.slots[:, 1]]

    def _times(self, step: Array) -> Array:
        image = np.zeros(self._image_size)
        _move_all(self._hessian, step, image)
        return self._read(image)

    def _stopped_at_zero(self, coef: Array, step: Array) -> Array:
        """`step`, except that a penalised group which would turn round stops at zero."""
        turns = (self._sums(coef * (coef + step)) <= 0) & (self._groups.weights > 0).repeat(self._sizes)
        return np.where(turns, -coef, step)

    def solve(self, coef: Array, gradient: Array, alpha: float, guess: Array | None = None) -> float:
        if guess is not None:
            guess = self._stopped_at_zero(coef, guess)
            coef += guess
            gradient += self._times(guess)
        start, start_gradient = coef.copy(), gradient.copy()
        residual = self._minimise(coef, gradient, alpha)
        # Where curvature is slight, the model's minimiser lies far beyond where the model holds.
        if (length := np.abs(coef - start).max() / (_REACH + np.abs(start).max())) > 1:
            coef[:] = start + (coef - start) / length
            gradient[:] = start_gradient + (gradient - start_gradient) / length
        return residual

    def _minimise(self, coef: Array, gradient: Array, alpha: float) -> float:
        image, pull = np.zeros(self._image_size), np.empty(len(coef))
        groups = self._groups._replace(slack=self._groups.slack + ROUNDING / 2 * np.abs(coef).max())
        first, best, stalls = 0.0, math.inf, 0
        for sweeps in range(1, min(self.goal.max_steps, _MOST_SWEEPS) + 1):
            checkpoint()
            residual = _sweep(self._hessian, groups, coef, gradient, image, alpha, self.goal.accuracy, pull)
            first = first or residual
            if residual <= max(1.0, NEWTON_REDUCTION * first) or stalls > _MOST_STALLS:
                break
            if sweeps % _SWEEPS_BETWEEN_NEWTON_STEPS == 0:
                gradient += self._read(image)
                image[:] = 0.0
                for _ in range(_MOST_DROPS):
                    if not (self._newton_step(coef, gradient, alpha) and self._is_direct):
                        break
                best, stalls = (residual, 0) if residual < 0.99 * best else (best, stalls + 1)
        gradient += self._read(image)
        return first

    def _newton_step(self, coef: Array, gradient: Array, alpha: float) -> bool:
        """On the nonzero groups. Returns whether it stopped at a group's zero, so that another step can go further."""
        radii, lengths = alpha * self._groups.weights.repeat(self._sizes), np.sqrt(self._sums(coef**2))
        is_active = (lengths > 0) | (radii == 0)
        ridge, along = radii / (lengths + 1e-100) * is_active, coef / (lengths + 1e-100)
        downhill = -(gradient + ridge * coef) * is_active
        if self._is_direct:
            step, support = np.zeros(len(coef)), np.flatnonzero(is_active)
            labels = np.arange(len(self._sizes)).repeat(self._sizes)[support]
            hessian = self._gram[support][:, support] + group_curvature(
                coef[support], labels, alpha * self._groups.weights
            )
            step[support] = solve_definite(hessian, downhill[support])
        else:
            step = self._conjugate_gradients(downhill, is_active, ridge, along)
        inward = (-self._sums(coef * step) / (lengths**2 + 1e-200) * (radii > 0)).max()
        for attempt in range(30):
            trial = self._stopped_at_zero(coef, step) if alpha else step
            change, ends = self._times(trial), np.sqrt(self._sums((coef + trial) ** 2))
            growth = radii @ (trial * (2 * coef + trial) / (lengths + ends + 1e-100))  # with no cancellation
            if trial @ (gradient + change / 2) + growth < 0:
                coef += trial
                gradient += change
                return bool(inward > 1 and attempt <= 1)
            step *= (1 + 1e-9) / inward if inward > 1 and not attempt else 0.5
        return False

    @cached_property
    def _gram(self) -> Array:
        return self._hessian.dense()

    def _conjugate_gradients(self, residual: Array, is_active: Mask, ridge: Array, along: Array) -> Array:
        scale = is_active / (self._groups.bounds + ridge * (1 - along**2).clip(0))
        step, direction = np.zeros(len(residual)), scale * residual
        start = size = residual @ direction
        for _ in range(200):
            checkpoint()
            product = (self._times(direction) + ridge * (direction - along * self._sums(along * direction))) * is_active
            if size <= 1e-4 * start or not (curvature := direction @ product) > 0:
                return step
            step += size / curvature * direction
            residual -= size / curvature * product
            last, size = size, residual @ (scale * residual)
            direction = scale * residual + size / last * direction
        self._is_direct = len(step) <= GRAM_LIMIT // 2  # they have proved slow
        return step
