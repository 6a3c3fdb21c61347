"""A loss on rows that lie in chunks. It is the weighted sum of each chunk's own `RowObjective`.

The response travels to the chunks once. After that, coefficients go out, and gradients and Gram blocks come back.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from parsimon.designs.design import Design
from parsimon.designs.subspace import Subspace
from parsimon.losses.base import Loss
from parsimon.quadratic.model import Model, SharedGram
from parsimon.runtime.types import Array, Indices
from parsimon.solvers.face_fit import DIMENSION_LIMIT
from parsimon.solvers.objective import DualPoints, Restriction, newton_steps
from parsimon.solvers.row_objective import RowObjective, RowRestriction, Slopes


def row_objective(design: Design, loss: Loss) -> RowObjective:
    return (ChunkedObjective if design.matrix.is_chunked else RowObjective)(design, loss)


class ChunkedObjective(RowObjective):
    def __init__(self, design: Design, loss: Loss) -> None:
        super().__init__(design, loss)
        # A pass costs far more here than a Gram matrix of a hundred columns.
        self.whole_limit, self.room = 100, max(100, min(self.room, 500))
        self.point_entries = self.size + 2**14 * loss.outputs

    @cached_property
    def _response(self) -> tuple[Any, ...]:
        return self.design.matrix.place(self.loss.targets, self.loss.weights)

    def restrict(self, coords: Indices, previous: Restriction | None = None) -> "ChunkedRestriction":
        return ChunkedRestriction(self, coords)

    def mean(self, coords: Indices, function: Callable[..., tuple[Any, ...]], *row_values: Any) -> tuple[Any, ...]:
        """One pass. `function` gives means over the rows of a restriction; `row_values` are shares of such means."""
        kind = type(self.loss)

        def of_rows(design: Design, targets: Array, weights: Array, *values: Any) -> tuple[Any, ...]:
            share, objective = weights.sum(), RowObjective(design, kind(targets.T, weights))
            means = function(objective.restrict(coords), *(value / share for value in values))
            return tuple(share * mean for mean in means)

        return self.design.total(of_rows, *self._response, *row_values)


class ChunkedRestriction(Restriction):
    def __init__(self, objective: ChunkedObjective, coords: Indices) -> None:
        self.coords, self._objective = coords, objective
        self._fixed_model: Model | None = None

    def evaluate(self, coef: Array) -> tuple[float, Array]:
        value, gradient = self._objective.mean(self.coords, lambda rows: rows.evaluate(coef))
        return value, gradient

    def values(self, coefs: Array) -> Array:
        return self._objective.mean(self.coords, lambda rows: (rows.values(coefs),))[0]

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

        (gram,) = self._objective.mean(coords, gram_of)
        shared = SharedGram(gram, column_of, coords % loss.outputs) if is_shared else None
        model = Model(None, None, None if is_shared else gram, shared, min(len(coords), loss.targets.size))
        self._fixed_model = model if loss.is_quadratic else None
        return model

    def reach(self, step: Array) -> float:
        coords, design = self.coords, self._objective.design
        if self._objective.is_quadratic:
            return 0.0
        return float(design.total(lambda rows: np.abs(rows.block(coords).predict(step[None])).max(), combine=max))

    def dual_points(
        self, coefs: Array, free: Subspace, allowance: Array | None = None, duals: Array | None = None
    ) -> DualPoints:
        def mean(function: Callable[[Slopes], tuple[Any, ...]]) -> tuple[Any, ...]:
            def of_rows(rows: RowRestriction, duals: Array | None = None) -> tuple[Any, ...]:
                return function(Slopes(rows, coefs, free, duals))

            return self._objective.mean(self.coords, of_rows, *([] if duals is None else [duals]))

        steps = newton_steps(free, *mean(Slopes.free_system)) if free.dimension else None
        values, gradients = mean(lambda slopes: slopes.dual_points(steps)[:2])
        return DualPoints(values, gradients, lambda factors: mean(lambda at: (at.divergence(steps, factors),))[0])
