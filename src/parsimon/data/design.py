"""X as the solvers see it: shifted, scaled, and with a last column of ones for the intercept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from parsimon.data.block import Block, Curvature
from parsimon.data.matrix import ColumnSummary, Matrix, add_up, side_by_side
from parsimon.data.moments import Moments
from parsimon.runtime.cached import cached_property
from parsimon.runtime.jit import kernel, span
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices

_CHUNK_ENTRIES = 2**22


@dataclass(frozen=True)
class Units:
    """The solvers' column `j` is `(X[:, j] - shift[j]) * scale[j]`. A scale of zero takes a constant column out."""

    features: int
    intercept: bool
    shift: Array | None = None
    scale: Array | None = None
    is_standardized: bool = False  # if not, coefficients keep their units, even those of constant columns
    norms: Array | None = None  # about the root mean square of the solvers' columns, if the summary tells

    @classmethod
    def of(cls, summary: ColumnSummary, intercept: bool, standardize: bool) -> "Units":
        centre, constant, sd = summary
        shift = centre if intercept and centre.any() else None
        scale = norms = None
        if sd is not None and standardize:
            scale = np.divide(1.0, sd, out=np.zeros(len(sd)), where=~constant & (sd > 0))
        elif intercept and constant.any():
            scale = np.where(constant, 0.0, 1.0)
        if sd is not None:
            norms = (sd if intercept else np.hypot(sd, centre)) * (1.0 if scale is None else scale)
        return cls(len(constant), intercept, shift, scale, standardize, norms)

    @property
    def width(self) -> int:
        return self.features + self.intercept

    def gram(self, moments: Moments, offset: Array) -> Array:
        """The mean of outer products of `[design, y - offset]`, from the moments of `[X, y]`."""
        p, size = self.features, len(moments.mean)
        mean, scale, gram = moments.mean.copy(), np.ones(size), np.empty((size + self.intercept,) * 2)
        mean[p:] -= offset
        if self.shift is not None:
            mean[:p] -= self.shift
        if self.scale is not None:
            scale[:p] = self.scale
        _mean_products(np.ascontiguousarray(moments.scatter), 1 / moments.weight, mean, scale, p, gram)
        return gram


@kernel
def _mean_products(scatter: Array, factor: float, mean: Array, scale: Array, features: int, out: Array) -> None:
    """If `out` has a row to spare, a column of ones follows the features."""
    ones = len(out) - len(mean)
    for i in range(len(mean)):
        row = out[i + ones * (i >= features)]
        for j in span(0, features):
            row[j] = (scatter[i, j] * factor + mean[i] * mean[j]) * (scale[i] * scale[j])
        for j in range(features, len(mean)):
            row[j + ones] = (scatter[i, j] * factor + mean[i] * mean[j]) * (scale[i] * scale[j])
        if ones:
            row[features] = out[features, i + (i >= features)] = mean[i] * scale[i]
            out[features, features] = 1.0


def summary_of(moments: Moments, matrix: Matrix, with_sd: bool) -> ColumnSummary:
    features = matrix.shape[1]
    mean, sd = moments.mean[:features], np.sqrt(np.maximum(moments.scatter.diagonal()[:features], 0) / moments.weight)
    return ColumnSummary(mean, sd <= matrix.rounding * np.abs(mean), sd if with_sd else None)


@dataclass(frozen=True)
class Design:
    matrix: Matrix
    units: Units
    outputs: int

    def total(self, function: Callable[..., Any], *row_values: Any, combine: Any = add_up) -> Any:
        """As `Matrix.total`, for a function of the design on each piece of the rows."""
        units, outputs = self.units, self.outputs
        return self.matrix.total(
            lambda matrix, *values: function(Design(matrix, units, outputs), *values), *row_values, combine=combine
        )

    def predict(self, coords: Indices, coefs: Array) -> Array:
        return self.total(lambda design: design.block(coords).predict(coefs), combine=side_by_side)

    def gram(self, coords: Indices, curvature: Curvature) -> Array:
        return self.total(lambda design, curvature: design.block(coords).gram(curvature), curvature)

    def squared_norms(self, curvature: Curvature) -> Array:
        """The diagonal of the Hessian in all coefficients, for an X in memory. It makes each column."""
        coords = np.arange(self.units.width * self.outputs)
        parts = slices(len(coords), _CHUNK_ENTRIES // curvature.diagonal.size)
        return np.concatenate([self.block(coords[part]).squared_norms(curvature) for part in parts])

    def hessian_times(self, coords: Indices, curvature: Curvature, vectors: Array) -> Array:
        """In all coefficients, for each row of `vectors`, which are zero outside `coords`."""

        shape = len(vectors), self.units.width * self.outputs

        def of_rows(design: Design, curvature: Curvature) -> Array:
            block, out = design.block(coords), np.empty(shape)
            for part in slices(len(vectors), _CHUNK_ENTRIES // curvature.diagonal.size):
                out[part] = design.correlate(curvature.times(block.predict(vectors[part])))
            return out

        return self.total(of_rows, curvature) if vectors.size else np.zeros(shape)

    def block(self, coords: Indices) -> Block:
        """The columns behind these coefficients. They must be in memory: where they may not be, go through `total`."""
        columns, slots = coords, np.arange(len(coords))
        if self.outputs > 1:
            columns, position = np.unique(coords // self.outputs, return_inverse=True)
            slots = position * self.outputs + coords % self.outputs
        return Block(self.matrix.columns(columns, self.units.shift, self.units.scale), slots, self.outputs)

    @cached_property
    def spreads(self) -> Array:
        """As `Matrix.spreads`, for each coefficient. The intercept, which no one would rule out, gets zero."""
        units = self.units
        spreads = self.matrix.spreads(units.shift) * (1.0 if units.scale is None else units.scale)
        return np.append(spreads, [0.0] * units.intercept).repeat(self.outputs)

    @cached_property
    def typical_spread(self) -> float:
        return float(self.spreads.mean())

    def correlate(self, derivatives: Array) -> Array:
        """The gradient in every coefficient, for each of several derivatives in the predictors. One pass over X."""
        units, flat = self.units, derivatives.reshape(-1, derivatives.shape[-1])
        out = np.empty((len(flat), units.width))
        features = out[:, : units.features]
        self.matrix.correlate(flat, features)
        if units.intercept:
            out[:, -1] = totals = flat.sum(axis=1)
            if units.shift is not None:
                features -= totals[:, None] * units.shift
        if units.scale is not None:
            features *= units.scale
        if self.outputs == 1:
            return out
        by_column = out.reshape(-1, self.outputs, units.width).transpose(0, 2, 1)
        return by_column.reshape(len(derivatives), units.width * self.outputs)
