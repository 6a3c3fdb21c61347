"""Least squares from its sufficient statistics, for data with few columns: the rows are read once."""

import numpy as np

from parsimon.engine.objective import FEW_COEFFICIENTS, DualPoints, Objective, Restriction
from parsimon.engine.screening import Screen
from parsimon.numerics.subspace import Subspace
from parsimon.quadratic.model import Model, SharedGram
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array, Indices

_FEW_PRODUCTS = 20_000  # below this, skipping the zeros costs more than it saves


class GramObjective(Objective):
    is_quadratic = True
    resolution = 1e-15

    def __init__(self, moments: Array, outputs: int) -> None:
        """`moments` is the mean outer product of the rows of `[design, y]`."""
        width = len(moments) - outputs
        self.gram = np.ascontiguousarray(moments[:width, :width])
        self.linear = moments[:width, width:].ravel()
        self.constant = float(moments[width:, width:].trace()) / 2
        self.outputs, self.size = outputs, width * outputs
        self.point_entries = 3 * self.size
        self.whole_limit, self.room, self.is_forgiving = 600, 200, self.size <= FEW_COEFFICIENTS

    def restrict(self, coords: Indices, previous: Restriction | None = None) -> "GramRestriction":
        return GramRestriction(self, coords)

    def expected_hessian(self, coef: Array) -> "GramHessian":
        return GramHessian(self)

    def gradients(self, coords: Indices, coefs: Array) -> Array:
        """Of the quadratic part alone, in all coefficients."""
        if self.outputs == 1 and coefs.size * self.size < _FEW_PRODUCTS:
            return coefs @ self.gram.take(coords, axis=0)
        used = coefs.any(axis=0)
        columns, outputs = np.divmod(coords[used], self.outputs)
        if self.outputs == 1:
            return coefs[:, used] @ self.gram[columns]
        columns, position = np.unique(columns, return_inverse=True)
        spread = np.zeros((len(coefs), self.outputs, len(columns)))
        spread[:, outputs, position] = coefs[:, used]
        return (spread @ self.gram[columns]).transpose(0, 2, 1).reshape(len(coefs), -1)

    def model(self, coords: Indices) -> Model:
        if self.outputs > 1:
            columns, column_of = np.unique(coords // self.outputs, return_inverse=True)
            shared = SharedGram(self.gram[columns].take(columns, axis=1), column_of, coords % self.outputs)
            return Model(None, None, known_shared=shared)
        is_whole = len(coords) == self.size and (coords[1:] > coords[:-1]).all()
        return Model(None, None, self.gram if is_whole else self.gram.take(coords, axis=0).take(coords, axis=1))


@kernel
def _values(coefs: Array, coords: Indices, gradients: Array, linear: Array, constant: float, out: Array) -> None:
    """From the gradients of the quadratic part, which become those of the whole."""
    for point in range(len(coefs)):
        for j in range(len(linear)):
            gradients[point, j] -= linear[j]
        total = 0.0
        for i in range(len(coords)):
            total += coefs[point, i] * (gradients[point, coords[i]] - linear[coords[i]])
        out[point] = max(constant + total / 2, 0.0)


class GramRestriction(Restriction):
    def __init__(self, objective: GramObjective, coords: Indices) -> None:
        self.coords, self._objective = coords, objective
        self._model: Model | None = None

    def _values_and_gradients(self, coefs: Array) -> tuple[Array, Array]:
        objective = self._objective
        gradients = np.ascontiguousarray(objective.gradients(self.coords, coefs))
        values = np.empty(len(coefs))
        _values(np.ascontiguousarray(coefs), self.coords, gradients, objective.linear, objective.constant, values)
        return values, gradients

    def evaluate(self, coef: Array) -> tuple[float, Array]:
        values, gradients = self._values_and_gradients(coef[None])
        return values[0], gradients[0].take(self.coords)

    def values(self, coefs: Array) -> Array:
        return self._values_and_gradients(coefs)[0]

    def model(self, coef: Array) -> Model:
        self._model = self._model or self._objective.model(self.coords)
        return self._model

    def dual_points(
        self, coefs: Array, free: Subspace, screen: Screen | None = None, duals: Array | None = None
    ) -> DualPoints:
        values, gradients = self._values_and_gradients(coefs)
        # The dual point is the residual after a step. These are its products with the residual, and with itself.
        cross = square = np.zeros(len(coefs))
        coords = self.coords[free.coords]
        # Once the columns are centred, the intercept's slope is exactly zero.
        if free.dimension and np.count_nonzero(slopes := gradients.take(coords, axis=1)):
            steps = free.newton_steps(self._objective.model(coords).on(free), slopes)
            change = self._objective.gradients(coords, steps)
            cross, square = np.vecdot(steps, slopes), np.vecdot(steps, change.take(coords, axis=1))
            gradients -= change

        def divergence(factors: Array) -> Array:
            return (1 - factors) ** 2 * values + factors * (1 - factors) * cross + factors**2 * square / 2

        return DualPoints(values, gradients, divergence)


class GramHessian(HessianOperator):
    def __init__(self, objective: GramObjective) -> None:
        self._objective, self.size, self.copies = objective, objective.size, objective.outputs

    @classmethod
    def of(cls, gram: Array, outputs: int = 1) -> "GramHessian":
        return cls(GramObjective(np.pad(gram, (0, outputs)), outputs))

    def times(self, coords: Indices, vectors: Array) -> Array:
        if not vectors.any():
            return np.zeros((self.size, vectors.shape[1]))
        return self._objective.gradients(coords, vectors.T).T

    def model(self, coords: Indices) -> Model:
        return self._objective.model(coords)
