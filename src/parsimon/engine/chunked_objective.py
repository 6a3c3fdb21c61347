"""A loss on rows that lie in chunks. It is the weighted sum of each chunk's own `RowObjective`.

The response travels to the chunks once. After that, coefficients go out, and gradients and Gram blocks come back.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.block import dense
from parsimon.data.chunked import ChunkedMatrix, Prepared
from parsimon.data.design import Design, Units
from parsimon.data.matrix import Matrix
from parsimon.engine.bulk_newton import follow_in_bulk
from parsimon.engine.face_fit import DIMENSION_LIMIT
from parsimon.engine.objective import DualPoints, Restriction
from parsimon.engine.row_objective import RowObjective, RowRestriction, Slopes
from parsimon.engine.screening import Screen
from parsimon.losses.base import Loss
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.base import Term
from parsimon.quadratic.model import Effort, Goal, Model, SharedGram
from parsimon.runtime.cached import cached_property
from parsimon.runtime.lockstep import is_in_lockstep
from parsimon.runtime.types import Array, Indices

_CHEAP_GRAM = 150  # columns: their Gram matrix costs less than another pass would
_HESSIAN_ENTRIES = 2**19  # that one job may ask of each chunk in a pass
_ALPHAS_A_HESSIAN = 4
_NEGLIGIBLE = 1e-6  # a move in the predictors whose third-order effect on the loss and its gradient is rounding
_SLIGHT = 0.01  # a reach for which a bound will do


class _Expansion(NamedTuple):
    coef: Array
    loss: float
    gradient: Array
    hessian: Array


@dataclass
class _Largest:
    """Sizes, which are averaged over the chunks by keeping the largest."""

    values: Array
    __array_ufunc__ = None

    def __add__(self, other: "_Largest") -> "_Largest":
        return _Largest(np.maximum(self.values, other.values))

    def __rmul__(self, share: float) -> "_Largest":
        return self


def _expansion(coef: Array, rows: RowRestriction) -> tuple[float, Array, Array, _Largest]:
    """With the largest entry of each coefficient's column."""
    columns = abs(rows.block.columns).max(axis=1) if len(coef) else np.empty(0)
    return *rows.evaluate(coef), rows.model(coef).gram, _Largest(np.ravel(dense(columns))[rows.block.column_of])


def _expansions(coefs: Array, anchors: Indices, rows: RowRestriction) -> tuple[Array, Array, Array]:
    losses, derivatives = rows.loss.evaluate(rows.block.predict(coefs))
    return losses, rows.block.correlate(derivatives), np.array([rows.model(coef).gram for coef in coefs[anchors]])


def row_objective(design: Design, loss: Loss) -> RowObjective:
    return (ChunkedObjective if design.matrix.is_chunked else RowObjective)(design, loss)


class ChunkedObjective(RowObjective):
    def __init__(self, design: Design, loss: Loss) -> None:
        super().__init__(design, loss)
        assert isinstance(design.matrix, ChunkedMatrix)
        self.matrix = design.matrix
        self.whole_limit, self.room = 100, max(100, min(self.room, 500))
        self.point_entries = self.size + 2**14 * loss.outputs

    @cached_property
    def response(self) -> Any:
        return self.matrix.place(*self.loss.row_values)

    def restrict(self, coords: Indices, previous: Restriction | None = None) -> "ChunkedRestriction":
        return ChunkedRestriction(self, coords)


def _restrict(
    loss: Loss, coords: Indices, units: Units, matrix: Matrix, targets: Array, weights: Array, *rest: Array
) -> tuple[float, RowRestriction]:
    """On some rows, with their share of the weight."""
    design = Design(matrix, units, len(targets))
    return weights.sum(), RowRestriction(loss.on(targets.T, weights, *rest), coords, design.block(coords), design)


def _without_design(restrict: Callable[..., Any], *given: Any) -> tuple[float, RowRestriction]:
    share, restriction = restrict(*given)
    restriction.design = None  # else it would keep its chunk of X in memory
    return share, restriction


class ChunkedRestriction(Restriction):
    def __init__(self, objective: ChunkedObjective, coords: Indices) -> None:
        self.coords, self._objective = coords, objective
        self._restrict = partial(_restrict, objective.loss.unbound(), coords, objective.design.units)
        self._fixed_model: Model | None = None
        self._held: Prepared | None = None
        self._latest: _Expansion | None = None
        self._largest = np.full(len(coords), np.inf)  # at least each entry of each coefficient's column
        self.brings_model = len(coords) <= _CHEAP_GRAM and not objective.is_quadratic

    def _hold(self) -> None:
        """Newton's method comes back to these columns many times, so the workers keep them if they can."""
        matrix, loss = self._objective.matrix, self._objective.loss
        if self._held is None and not (loss.is_quadratic or is_in_lockstep()):  # a shared pass reads X anyway
            columns = len(np.unique(self.coords // loss.outputs))
            size = 8 * (matrix.entries * columns // matrix.shape[1] + 3 * loss.targets.size)
            self._held = matrix.prepare(partial(_without_design, self._restrict), self._objective.response, size=size)

    def _mean(self, function: Callable[..., tuple[Any, ...]], *shares: Any, needs_design: bool = False) -> Any:
        """One pass. `function` gives means over the rows of a restriction, and `shares` are rows' terms of a mean."""
        restrict, count = self._restrict, 1 + len(self._objective.loss.row_values)

        def weighted(rows: tuple[float, RowRestriction], *shares: Any) -> tuple[Any, ...]:
            return tuple(rows[0] * mean for mean in function(rows[1], *(terms / rows[0] for terms in shares)))

        if self._held is not None and not (needs_design or shares):
            return self._held.total(weighted)
        return self._objective.matrix.total(
            lambda *given: weighted(restrict(*given[:count]), *given[count:]), self._objective.response, *shares
        )

    def evaluate(self, coef: Array) -> tuple[float, Array]:
        self._hold()
        if not self.brings_model:
            return self._mean(lambda rows: rows.evaluate(coef))
        near = self._near(coef) or self._keep(coef, *self._mean(partial(_expansion, coef)))
        change = near.hessian @ (step := coef - near.coef)
        return near.loss + (near.gradient + change / 2) @ step, near.gradient + change

    def _near(self, coef: Array) -> _Expansion | None:
        """The last expansion, if it is as good as one at this point."""
        if (latest := self._latest) is None:
            return None
        limit = 0.0 if self._objective.loss.is_residual else _NEGLIGIBLE  # a residual has the units of y
        return latest if np.abs(coef - latest.coef) @ self._largest <= limit else None

    def follow(self, term: Term, start: Array, alphas: Array, goal: Goal, effort: Effort) -> tuple[Array, Array] | None:
        if term.is_whole or term.needs_multipliers or len(alphas) < 2 or len(start) ** 2 > 4 * _HESSIAN_ENTRIES:
            return None
        self._hold()
        return follow_in_bulk(self._expand, term, start, alphas, goal, effort)

    def _expand(self, coefs: Array) -> Iterator[tuple[float, Array, Model]]:
        count, size = coefs.shape
        hessians = min(math.ceil(count / _ALPHAS_A_HESSIAN), max(_HESSIAN_ENTRIES // size**2, 2))
        run_of = np.arange(count) * hessians // count
        middles = (2 * np.arange(hessians) + 1) * count // (2 * hessians)
        losses, gradients, grams = self._mean(partial(_expansions, coefs, middles))
        rank = min(size, self._objective.loss.targets.size)
        for loss, gradient, run in zip(losses.tolist(), gradients, run_of, strict=True):
            yield loss, gradient, Model(None, None, grams[run], None, rank)

    def values(self, coefs: Array) -> Array:
        """Two points are a choice of starts, so the pass also brings what Newton's method will ask of the first."""
        if not (self.brings_model and len(coefs) == 2):
            return self._mean(lambda rows: (rows.values(coefs),))[0]
        values, *expansion = self._mean(lambda rows: (rows.values(coefs), *_expansion(coefs[0], rows)))
        self._keep(coefs[0], *expansion)
        return values

    def _keep(self, coef: Array, loss: float, gradient: Array, hessian: Array, largest: _Largest) -> _Expansion:
        self._latest, self._largest = _Expansion(coef.copy(), loss, gradient, hessian), largest.values
        return self._latest

    def model(self, coef: Array) -> Model:
        if self._fixed_model is not None:
            return self._fixed_model
        loss, coords = self._objective.loss, self.coords
        columns, column_of = np.unique(coords // loss.outputs, return_inverse=True)
        is_shared = loss.is_quadratic and loss.outputs > 1
        if (width := len(columns if is_shared else coords)) > DIMENSION_LIMIT:
            raise ValueError(
                f"This fit needs a Gram matrix of {width:,} coefficients; on a Dask collection the limit is "
                f"{DIMENSION_LIMIT:,}. Raise alpha, or use fewer columns."
            )

        def gram_of(rows: RowRestriction) -> tuple[Array]:
            return (rows.model(coef).shared.gram if is_shared else rows.model(coef).gram,)

        if (near := self._near(coef)) is not None:
            gram = near.hessian
        else:
            (gram,) = self._mean(gram_of)
        shared = SharedGram(gram, column_of, coords % loss.outputs) if is_shared else None
        model = Model(None, None, None if is_shared else gram, shared, min(len(coords), loss.targets.size))
        self._fixed_model = model if loss.is_quadratic else None
        return model

    def reach(self, step: Array) -> float:
        coords, design = self.coords, self._objective.design
        if self._objective.loss.is_residual:
            return 0.0
        if self._latest is not None and (bound := float(np.abs(step) @ self._largest)) < _SLIGHT:
            return bound
        return float(design.total(lambda rows: np.abs(rows.block(coords).predict(step[None])).max(), combine=max))

    def dual_points(
        self, coefs: Array, free: Subspace, screen: Screen | None = None, duals: Array | None = None
    ) -> DualPoints:
        def mean(function: Callable[[Slopes], tuple[Any, ...]], needs_design: bool = False) -> Any:
            def of_rows(rows: RowRestriction, duals: Array | None = None) -> tuple[Any, ...]:
                return function(Slopes(rows, coefs, free, duals))

            return self._mean(of_rows, *([] if duals is None else [duals]), needs_design=needs_design)

        steps = free.newton_steps(*mean(Slopes.free_system)) if free.dimension else None
        values, gradients = mean(lambda at: at.dual_points(steps)[:2], len(self.coords) < self._objective.size)
        return DualPoints(values, gradients, lambda factors: mean(lambda at: (at.divergence(steps, factors),))[0])
