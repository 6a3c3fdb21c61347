"""An ordered weighted l1 norm on a problem's coefficients, and its faces."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import isotonic_regression

from parsimon.numerics.subspace import Subspace
from parsimon.penalties.barrier import OwlBarrier
from parsimon.penalties.base import Coefficients, Term
from parsimon.penalties.face import Face
from parsimon.penalties.items import ColumnItems
from parsimon.penalties.owl.solver import ClusterSolver, OwlDescent, owl_value, rank_clusters
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.types import Array, Indices, Mask

_MOST_CLUSTERS = 1500


class Cluster(NamedTuple):
    """Columns whose coefficients share one magnitude, `value`, in the penalised units."""

    value: float
    members: list[Any]  # with several outputs, (column, output) pairs
    signs: list[int]


def dual_ratios(vector: Array, weights: Array) -> Array:
    return np.sort(np.abs(vector))[::-1].cumsum() / weights[: len(vector)].cumsum()


class OwlTerm(Term):
    def __init__(self, weights: Array, is_penalised: Mask) -> None:
        self._all_weights, self._is_penalised = weights, is_penalised
        self.free, self.penalised = np.flatnonzero(~is_penalised), np.flatnonzero(is_penalised)
        self.count = len(self.penalised)
        self.weights, self._totals = weights[: self.count], weights[: self.count].cumsum()
        self.threshold = float(weights.mean())

    def items(self, coefficients: Coefficients) -> ColumnItems:
        return ColumnItems.each(coefficients.layout.names)

    def take(self, coords: Indices) -> "OwlTerm":
        return OwlTerm(self._all_weights, self._is_penalised[coords])

    def value(self, coefs: Array) -> Array:
        return owl_value(coefs[..., self.penalised], self.weights)

    def dual_norm(self, gradients: Array) -> Array:
        if not self.count:
            return np.zeros(len(gradients))
        sizes = np.abs(gradients[:, self.penalised] if len(self.free) else gradients)
        sizes.sort()
        # An entry below the smallest weight times a known lower bound can only lower the ratio.
        longest = max(len(row) - row.searchsorted(row[-1] * (self.weights[-1] / self.weights[0])) for row in sizes)
        return (sizes[:, : -longest - 1 : -1].cumsum(axis=1) / self._totals[:longest]).max(axis=1)

    def pressure(self, gradient: Array, alpha: float) -> Array:
        sizes = np.abs(gradient[self.penalised]) / alpha
        order = np.argsort(-sizes)
        excess = isotonic_regression(sizes[order] - self.weights, increasing=False).x
        pressure = np.full(len(gradient), np.inf)
        pressure[self.penalised[order]] = np.maximum(1 + excess / self.weights[0], 0)
        return pressure

    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        clusters = min(self.count, model.rank_bound)
        is_sparse = model.block is not None and model.block.is_sparse
        if clusters > _MOST_CLUSTERS or (is_sparse and clusters > 10 * effort.sweeps_per_alpha):
            return OwlDescent(model, self.weights, self.free, goal, effort)
        return ClusterSolver(model, self.weights, self.free, goal)

    @property
    def barrier_rows(self) -> int:
        return self.count**2

    def barrier(self, size: int) -> OwlBarrier:
        return OwlBarrier(np.eye(size)[self.penalised], self.weights)

    def face(self, coef: Array) -> "OwlFace":
        return OwlFace(self, coef)


def _indicators(free: Indices, members: Indices, starts: Indices, signs: Array) -> Subspace:
    """The span of the unpenalised coefficients and of each run of `members`, with its signs."""
    sizes = np.append(np.ones(len(free), dtype=int), np.diff(starts))
    entries = np.append(np.ones(len(free)), signs) / np.sqrt(np.repeat(sizes, sizes))
    basis = sp.csc_array(
        (entries, np.arange(len(entries)), np.append(0, sizes.cumsum())), shape=(len(entries), len(sizes))
    )
    return Subspace(np.append(free, members), basis)


class OwlFace(Face):
    is_flat = True

    def __init__(self, term: OwlTerm, coef: Array) -> None:
        self._term, self._coef = term, coef
        members, starts = rank_clusters(coef[term.penalised])
        self._members, self._clusters = term.penalised[members], starts
        self._signs, weights = np.sign(coef[self._members]), term.weights[: len(members)]
        # Among equal weights a tie is chance, and holds nothing together.
        is_loose = np.repeat(weights[starts[:-1]] == weights[starts[1:] - 1], np.diff(starts))
        self._starts = np.union1d(starts, np.flatnonzero(is_loose))
        sizes = np.diff(self._starts)
        self._means = np.repeat(np.add.reduceat(weights, self._starts[:-1]) / sizes, sizes) if len(members) else weights
        self.subspace = _indicators(term.free, self._members, self._starts, self._signs)

    def centre(self, values: Array) -> Array:
        return np.append(np.zeros(len(self._term.free)), self._signs * self._means)

    def gauge(self, excess: Array) -> float:
        term, count = self._term, len(self._members)
        zeros = term.penalised[self._coef[term.penalised] == 0]
        with np.errstate(divide="ignore", invalid="ignore"):
            worst = np.nanmax(dual_ratios(excess[zeros], term.weights[count:]), initial=0.0)
        outward, room = self._signs * excess[self._members], term.weights[:count] - self._means
        for c in np.flatnonzero(np.diff(self._starts) > 1):
            part = slice(self._starts[c], self._starts[c + 1])
            ordered = np.sort(outward[part])[::-1] - outward[part].mean()
            worst = max(worst, (ordered.cumsum()[:-1] / room[part].cumsum()[:-1]).max())
        return float(worst)

    def inequalities(self, values: Array) -> Array:
        """Each cluster stays above the next. Where the weights are equal their order is no part of the pattern."""
        sizes, weights = (self._signs * values[len(self._term.free) :])[self._starts[:-1]], self._term.weights
        level = np.cumsum(np.append(False, weights[self._starts[:-2]] != weights[self._starts[2:] - 1]))[: len(sizes)]
        if len(sizes) and level[-1] == len(sizes) - 1:
            return -np.diff(sizes, append=0.0)
        pairs = np.nonzero(level[:, None] + 1 == level)
        return np.append(sizes[pairs[0]] - sizes[pairs[1]], sizes)

    def solution_span(self, excess: Array, tolerance: float) -> Subspace:
        """Every solution is constant between the ranks at which the subgradient's running sum meets the weights'."""
        term, subgradient = self._term, self.subgradient(self._coef, excess)
        order = term.penalised[np.argsort(-np.abs(subgradient[term.penalised]), kind="stable")]
        is_tight = np.abs(subgradient[order]).cumsum() >= term.weights.cumsum() - tolerance * term.weights[0]
        starts = np.append(0, np.flatnonzero(is_tight & (len(self._members) > 0)) + 1)
        return _indicators(
            term.free, order[: starts[-1]], starts, np.where(subgradient[order[: starts[-1]]] < 0, -1.0, 1.0)
        )

    @property
    def pattern(self) -> bytes:
        order = np.argsort(self._members)
        return self._members[order].tobytes() + (self._signs * np.round(self._means, 12))[order].tobytes()

    def describe(self, features: Indices, names: Any) -> list[Any]:
        outputs = int(np.count_nonzero(features == 0))
        clusters = []
        for start, stop in zip(self._clusters[:-1], self._clusters[1:], strict=True):
            coords = self._members[start:stop].tolist()
            members = [names[j] if outputs == 1 else (names[j // outputs], j % outputs) for j in coords]
            clusters.append(
                Cluster(float(abs(self._coef[coords[0]])), members, self._signs[start:stop].astype(int).tolist())
            )
        return clusters
