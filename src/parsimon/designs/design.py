"""X as the solvers see it: shifted, scaled, and with a last column of ones for the intercept."""

from dataclasses import dataclass

import numpy as np

from parsimon.designs.block import Block
from parsimon.designs.matrix import ColumnSummary, Matrix
from parsimon.designs.moments import Moments
from parsimon.runtime.types import Array, Indices


@dataclass(frozen=True)
class Units:
    """The solvers' column `j` is `(X[:, j] - shift[j]) * scale[j]`. A scale of zero takes a constant column out."""

    features: int
    intercept: bool
    shift: Array | None = None
    scale: Array | None = None

    @classmethod
    def of(cls, summary: ColumnSummary, intercept: bool) -> "Units":
        constant = summary.constant
        if summary.sd is not None:
            scale = np.divide(1.0, summary.sd, out=np.zeros(len(constant)), where=~constant & (summary.sd > 0))
        else:
            scale = np.where(constant, 0.0, 1.0) if intercept and constant.any() else None
        return cls(len(constant), intercept, summary.centre if intercept and summary.centre.any() else None, scale)

    @property
    def width(self) -> int:
        return self.features + self.intercept

    def gram(self, moments: Moments, offset: Array) -> Array:
        """The mean of outer products of `[design, y - offset]`, from the moments of `[X, y]`."""
        p = self.features
        mean = moments.mean - np.concatenate([np.zeros(p) if self.shift is None else self.shift, offset])
        gram = moments.scatter / moments.weight
        if mean.any():
            gram += np.outer(mean, mean)
        if self.scale is not None:
            scale = np.concatenate([self.scale, np.ones(len(offset))])
            gram *= scale
            gram *= scale[:, None]
            mean = mean * scale
        if not self.intercept:
            return gram
        return np.insert(np.insert(gram, p, mean, axis=0), p, np.insert(mean, p, 1.0), axis=1)


def summary_of(moments: Moments, features: int, with_sd: bool) -> ColumnSummary:
    variance = np.maximum(moments.scatter.diagonal()[:features], 0) / moments.weight
    return ColumnSummary(moments.mean[:features], variance == 0, np.sqrt(variance) if with_sd else None)


@dataclass(frozen=True)
class Design:
    matrix: Matrix
    units: Units
    outputs: int

    def block(self, coords: Indices) -> Block:
        """The columns behind these coefficients."""
        columns, slots = coords, np.arange(len(coords))
        if self.outputs > 1:
            columns, position = np.unique(coords // self.outputs, return_inverse=True)
            slots = position * self.outputs + coords % self.outputs
        return Block(self.matrix.columns(columns, self.units.shift, self.units.scale), slots, self.outputs)

    def correlate(self, derivatives: Array) -> Array:
        """The gradient in every coefficient, for each of several derivatives in the predictors. One pass over X."""
        units, flat = self.units, derivatives.reshape(-1, derivatives.shape[-1])
        out = np.empty((len(flat), units.width))
        features = out[:, : units.features]
        self.matrix.correlate(flat, features)
        if units.intercept:
            out[:, -1] = totals = flat.sum(axis=1)
            # Dual points sum to zero, and then the shift moves nothing but rounding.
            if units.shift is not None and (np.abs(totals) > 1e-15 * np.abs(flat).sum(axis=1)).any():
                features -= np.outer(totals, units.shift)
        if units.scale is not None:
            features *= units.scale
        if self.outputs == 1:
            return out
        return out.reshape(-1, self.outputs, units.width).transpose(0, 2, 1).reshape(len(derivatives), -1)
