"""A penalty's face, less the directions in which a coefficient would leave its bound."""

from typing import Any

import numpy as np

from parsimon.numerics.subspace import Subspace
from parsimon.penalties.base import Term
from parsimon.penalties.bounds.box import Box, holding_still
from parsimon.penalties.face import Face, Optimality
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, DenseOrSparse, Indices


class BoundedFace(Face):
    """Where coefficients that the penalty ties are at their bounds, they can share the force in many ways.

    Such a face is not solved afresh. The gap vouches for its point, and its gauge is only known to be at most 1.
    """

    def __init__(self, term: Term, box: Box, coef: Array) -> None:
        self._term, self._box, self._coef, self._inner = term, box, coef, term.face(coef)
        inner, is_at_bound = self._inner, box.touches(coef)
        self._coords, self._unit = inner.subspace.coords, term.threshold or 1.0
        self._is_held = is_at_bound[self._coords]  # though the penalty's own face would let it move
        self._own_box = own = box.take(self._coords)
        if term.is_whole:
            self._is_shared = bool(is_at_bound.any())
        else:
            self._is_shared = inner.subspace.basis is not None and bool(self._is_held.any())
        self.is_fixed = inner.is_fixed and not self._is_shared
        self.gauge_is_exact = inner.gauge_is_exact and not (self._is_shared or self._is_held.any())
        ends = np.concatenate(own)
        self.is_flat = inner.is_flat and self.gauge_is_exact and not ends[np.isfinite(ends)].any()

    @property
    def bare(self) -> Face:
        return self._inner

    @cached_property
    def subspace(self) -> Subspace:  # type: ignore[override]
        return holding_still(self._inner.subspace, self._is_held)

    def centre(self, values: Array) -> Array:
        return self._inner.centre(values)

    def optimality(self, values: Array, alpha: float) -> Optimality:
        _, slope, multipliers = self._inner.optimality(values, alpha)
        if multipliers is not None:  # the face does not tell those of the bounds
            multipliers = np.append(multipliers, np.full(np.isfinite(self._box).sum(), np.nan))
        return Optimality(self.subspace, slope, multipliers)

    def curvature(self, values: Array) -> DenseOrSparse:
        return self._inner.curvature(values)

    def inequalities(self, values: Array) -> Array:
        rooms = np.concatenate([values - self._own_box.lower, self._own_box.upper - values])
        return np.append(self._inner.inequalities(values), rooms[np.isfinite(rooms) & ~np.tile(self._is_held, 2)])

    def _unblocked(self, excess: Array) -> Array:
        return excess * ~self._box.blocks(self._coef, excess)

    def gauge(self, excess: Array) -> float:
        if self._is_shared:
            return 1.0
        held, box = self._coords[self._is_held], self._box
        held = held[box.lower[held] < box.upper[held]]
        # A held coefficient stays while it presses on its bound. That counts as room, in units of the threshold.
        pressing = np.where(self._coef[held] >= box.upper[held], excess[held], -excess[held]) / self._unit
        return max(self._inner.gauge(self._unblocked(excess)), 1 - pressing.min(initial=1.0))

    def solution_span(self, excess: Array, tolerance: float) -> Subspace:
        if self._is_shared:
            return Subspace(np.flatnonzero(self._term.allowed(len(excess))))
        span, box = self._inner.solution_span(self._unblocked(excess), tolerance), self._box
        is_pressed = box.blocks(self._coef, excess) & (np.abs(excess) > tolerance * self._unit)
        return holding_still(span, (is_pressed | (box.lower == box.upper))[span.coords])

    @property
    def pattern(self) -> bytes:
        held = self._coords[self._is_held]
        return self._inner.pattern + held.tobytes() + (self._coef[held] >= self._box.upper[held]).tobytes()

    def describe(self, features: Indices, names: Any) -> Any:
        return self._inner.describe(features, names)
