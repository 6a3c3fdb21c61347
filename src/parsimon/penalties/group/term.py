"""Disjoint groups of coefficients, with an optional l1 term, and their faces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.base import Term
from parsimon.penalties.face import Face, selected_names
from parsimon.penalties.gauges import Rows
from parsimon.penalties.group.kernels import Groups, group_dual_norms
from parsimon.penalties.group.solver import GroupSolver, group_curvature
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.types import Array, Indices, Mask


class GroupTerm(Term):
    """The sum over groups of `weight * norm + l1 * l1 norm`. An infinite weight excludes its group."""

    def __init__(self, labels: Indices, weights: Array, l1: Array, names: Sequence[Any] | None = None) -> None:
        """`labels` gives each coefficient's group. `names` has None for a group that is not to be reported."""
        self.names, self._given = names, (labels, weights, l1)
        # An unpenalised coefficient needs no company, and solvers move it best alone.
        is_free = (weights + l1 == 0)[labels]
        self.free = np.flatnonzero(is_free)
        self._ids, self.labels = np.unique(np.where(is_free, -1 - np.arange(len(labels)), labels), return_inverse=True)
        weights, l1 = (np.where(self._ids >= 0, values[np.maximum(self._ids, 0)], 0.0) for values in (weights, l1))
        sizes = np.bincount(self.labels)
        self.groups = Groups(np.argsort(self.labels, kind="stable"), np.append(0, sizes.cumsum()), weights, l1)
        self.is_excluded = weights == np.inf
        self.finite_weights = np.where(self.is_excluded, 0.0, weights)
        self.count = int(sizes[(self._ids >= 0) & ~self.is_excluded].sum())
        self.grain = float(sizes.mean()) if len(sizes) else 1.0
        entry = (self.groups.weights / np.sqrt(np.diff(self.groups.starts)) + self.groups.l1)[self._ids >= 0]
        self.threshold = len(entry) / (float((1 / entry).sum()) or 1.0)

    def take(self, coords: Indices) -> "GroupTerm":
        labels, weights, l1 = self._given
        return GroupTerm(labels[coords], weights, l1, self.names)

    def lengths(self, coefs: Array) -> Array:
        if coefs.ndim == 1:
            return np.sqrt(np.bincount(self.labels, coefs * coefs))
        return np.sqrt(np.add.reduceat(coefs[:, self.groups.members] ** 2, self.groups.starts[:-1], axis=1))

    def value(self, coefs: Array) -> Array:
        return self.lengths(coefs) @ self.finite_weights + np.abs(coefs) @ self.groups.l1[self.labels]

    def dual_norm(self, gradients: Array) -> Array:
        norms = np.empty(len(gradients))
        group_dual_norms(self.groups, np.ascontiguousarray(gradients), norms, np.empty(0))
        return norms

    def each_dual_norm(self, gradient: Array) -> Array:
        norms = np.empty(len(self._ids))
        group_dual_norms(self.groups, np.ascontiguousarray(gradient[None]), np.empty(1), norms)
        return norms

    def pressure(self, gradient: Array, alpha: float) -> Array:
        pressure = self.each_dual_norm(gradient) / alpha
        pressure[self._ids < 0], pressure[self.is_excluded] = np.inf, -1.0
        return pressure[self.labels]

    def hold(self, pressure: Array) -> int:
        is_held = np.zeros(len(self._ids), dtype=bool)
        is_held[self.labels[pressure == np.inf]] = True
        pressure[is_held[self.labels]] = np.inf
        return super().hold(pressure)

    def removable(self, is_small: Mask) -> Mask:
        """Without an l1 term, a group is zero only as a whole."""
        is_gone = np.logical_and.reduceat(is_small[:, self.groups.members], self.groups.starts[:-1], axis=1)
        return is_small & (is_gone | (self.groups.l1 > 0))[:, self.labels]

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        return GroupSolver(model, self.groups, self.labels, goal, effort=effort)

    def along_face(self, coefs: Array, vectors: Array) -> Array:
        return (coefs != 0)[:, None] * vectors

    def face(self, coef: Array) -> "GroupFace":
        return GroupFace(self, coef)

    def active_names(self, is_active: Array) -> list[Any]:
        assert self.names is not None
        return [self.names[g] for g in self._ids[is_active & (self._ids >= 0)].tolist() if self.names[g] is not None]


class GroupFace(Face):
    def __init__(self, term: GroupTerm, coef: Array) -> None:
        self._term, self._coef = term, coef
        self.is_active = term.lengths(coef) > 0
        l1 = term.groups.l1[term.labels]
        coords = np.union1d(np.flatnonzero(np.where(l1 > 0, coef != 0, self.is_active[term.labels])), term.free)
        self.subspace = Subspace(coords)
        self._labels, self._l1 = term.labels[coords], l1[coords]
        is_alone = np.bincount(self._labels)[self._labels] == 1
        self._weights = term.finite_weights[self._labels]
        # Alone in its group, a coefficient's norm is its size: the face is flat there, and has a sign.
        self._signs = np.sign(coef[coords]) * ((self._l1 > 0) | (is_alone & (self._weights > 0)))
        self._is_curved = ~is_alone & (self._weights > 0)
        self.is_flat = not self._is_curved.any()

    def centre(self, values: Array) -> Array:
        lengths = np.sqrt(np.bincount(self._labels, values**2))[self._labels] + TINY
        return self._l1 * self._signs + self._weights * np.where(self._is_curved, values / lengths, self._signs)

    def curvature(self, values: Array) -> Array:
        return group_curvature(values, self._labels, self._term.finite_weights) * self._is_curved

    def gauge(self, excess: Array) -> float:
        term, excess = self._term, excess.copy()
        excess[self.subspace.coords] = 0.0
        inside = self.is_active[term.labels] & (excess != 0)  # zeros within an active group answer to l1 alone
        within = np.abs(excess[inside]) / term.groups.l1[term.labels[inside]]
        return float(max(within.max(initial=0), term.each_dual_norm(excess)[~self.is_active].max(initial=0)))

    def inactive_rows(self) -> Rows:
        term, members = self._term, self._term.groups.members
        l1, weights = term.groups.l1[term.labels], term.finite_weights[term.labels]
        grouped = members[((weights > 0) & ~self.is_active[term.labels])[members]]
        alone = np.flatnonzero((l1 > 0) & (self._coef == 0) & ~term.is_excluded[term.labels])
        labels = np.unique(np.append(term.labels[grouped], len(self.is_active) + alone), return_inverse=True)[1]
        matrix = sp.eye_array(len(l1), format="csr")[np.append(grouped, alone)]
        return Rows(matrix, labels, np.append(weights[grouped], l1[alone]))

    def inequalities(self, values: Array) -> Array:
        along = np.bincount(self._labels, values * self._coef[self.subspace.coords])
        return np.concatenate(
            [(self._signs * values)[self._signs != 0], along[np.unique(self._labels[self._is_curved])]]
        )

    def solution_span(self, excess: Array, tolerance: float) -> Subspace:
        """Every solution points each group along its subgradient, so only the groups' lengths can differ."""
        term = self._term
        if not term.value(self._coef):
            return Subspace(term.free)
        subgradient = self.subgradient(self._coef, excess)
        l1, is_round = term.groups.l1[term.labels], (term.groups.weights > 0)[term.labels]
        is_tight = (self.is_active | (term.each_dual_norm(subgradient) >= 1 - tolerance))[term.labels]
        direction = np.where(is_round, np.sign(subgradient) * np.maximum(np.abs(subgradient) - l1, 0), 1.0)
        moves = is_tight & np.where(is_round, direction != 0, np.abs(subgradient) >= l1 * (1 - tolerance))
        coords = np.union1d(np.flatnonzero(moves), term.free)
        column = np.unique(np.where(is_round[coords], term.labels[coords], -1 - coords), return_inverse=True)[1]
        entries = direction[coords] / np.sqrt(np.bincount(column, direction[coords] ** 2))[column]
        return Subspace(coords, sp.csr_array((entries, (np.arange(len(coords)), column))) if len(coords) else None)

    @property
    def pattern(self) -> bytes:
        return self.subspace.coords.tobytes() + self._signs.astype(np.int8).tobytes()

    def describe(self, features: Indices, names: Any) -> list[Any]:
        if self._term.names is None:
            return selected_names(np.flatnonzero(self._coef), features, names)
        return list(dict.fromkeys(self._term.active_names(self.is_active)))
