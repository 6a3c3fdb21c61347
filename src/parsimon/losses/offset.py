"""An offset: a known term of each row's predictor."""

from typing import Any

import numpy as np

from parsimon.data.block import Curvature
from parsimon.data.data import unmasked
from parsimon.data.matrix import describe_unusable, first_unusable_entry
from parsimon.losses.base import Loss, Scatter
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array

_OVERFLOW = 700.0  # its exponential is about the largest float
_NEWTON_STEPS = 1000  # more than that, since far from the answer an exponential loss moves by 1 a step
_LONGEST_STEP = 2.0
_SETTLED = 1e-13  # a step in the intercept, or a relative miss of y, that is only rounding


def read_offset(offset: Any, rows: int, outputs: int, is_dropped: Any = False) -> Array:
    """As (rows, outputs). One number serves every row, and one column every output. Dropped rows may hold anything."""
    try:
        values = unmasked(offset).astype(float)
    except (TypeError, ValueError):
        raise ValueError("offset must hold numbers.") from None
    if values.shape not in ((), (rows,), (rows, 1), (rows, outputs)):
        wanted = "one entry" if outputs == 1 else f"one entry, or {outputs},"
        raise ValueError(f"offset has shape {values.shape}, but needs {wanted} for each of the {rows} rows.")
    values = np.broadcast_to(values.reshape(rows if values.ndim else 1, -1), (rows, outputs)).copy()
    values[is_dropped] = 0.0
    if (bad := first_unusable_entry(values)) is not None:
        raise ValueError(f"offset contains {describe_unusable(values[*bad])} in row {bad[0]}.")
    return values


class WithOffset(Loss):
    """Another loss, at `eta + offsets`. A loss of the residuals has no need of it: there the offset comes off y."""

    offsets: Array  # (outputs, rows)

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        traits = (name for name, kind in Loss.__annotations__.items() if "ClassVar" in str(kind))
        self.__dict__.update({name: getattr(loss, name) for name in traits})

    def on(self, targets: Array, weights: Array, offsets: Any = None) -> Loss:
        bound = WithOffset(inner := self.loss.on(targets, weights))
        bound.targets, bound.weights, bound.outputs = inner.targets, inner.weights, inner.outputs
        bound.offsets = np.ascontiguousarray(offsets)
        return bound

    @property
    def description(self) -> str:
        return self.loss.description

    def estimated(self, eta: Array, used: float, observations: float) -> Loss:
        return self.loss.estimated(eta + self.offsets, used, observations)

    def unbound(self) -> Loss:
        return WithOffset(self.loss.unbound())

    @property
    def row_values(self) -> tuple[Array, ...]:
        return self.targets, self.weights, self.offsets

    @property
    def kernel_rows(self) -> tuple[Array, Array, Array, Array]:
        return *self.loss.kernel_rows[:3], self.offsets[0].copy()

    def best_constant(self) -> Array:
        return self._best_constant.copy()

    @cached_property
    def _best_constant(self) -> Array:
        """By Newton's method, which the limit on a step keeps from overshooting."""
        centre = self.offsets @ self.weights
        if not self.for_classes and (self.offsets.max(axis=1) - centre).max() > _OVERFLOW:
            raise NoSolutionError(
                f"offset runs from {self.offsets.min():g} to {self.offsets.max():g}, which is too wide for the "
                f"{self.name} loss. It is added to the linear predictor, so give the log of an exposure."
            )
        constant = self.loss.best_constant() - centre
        each = np.eye(self.outputs)[:, :, None] * np.ones(len(self.weights))
        limit, last = _LONGEST_STEP, np.zeros(self.outputs)
        for _ in range(_NEWTON_STEPS):
            eta = np.broadcast_to(constant[:, None], (1, *self.offsets.shape))
            derivative = self.evaluate(eta)[1]
            hessian = self.curvature(eta, derivative).times(each).sum(axis=2)
            step = -np.linalg.lstsq(hessian, derivative[0].sum(axis=1), rcond=1e-12)[0]
            if (length := np.abs(step).max()) > limit:
                limit /= 2 if step @ last < 0 else 1
                step *= limit / length
            constant, last = constant + step, step
            if length <= _SETTLED * max(1.0, np.abs(constant).max()):
                break
        return constant

    def is_fitted_by_constant(self, intercept: bool) -> bool:
        if not intercept:
            return False
        means = self.loss.mean(self.offsets.T + self.best_constant())
        return bool(np.allclose(means, self.targets.T, rtol=_SETTLED, atol=0))

    def mean(self, eta: Array) -> Array:
        return self.loss.mean(eta + self.offsets.T)

    def sample(self, eta: Array, rng: np.random.Generator, noise: Scatter) -> Array:
        return self.loss.sample(eta + self.offsets.T, rng, noise)

    def evaluate(self, eta: Array) -> tuple[Array, Array]:
        return self.loss.evaluate(eta + self.offsets)

    def curvature(self, eta: Array, derivative: Array) -> Curvature:
        return self.loss.curvature(eta + self.offsets, derivative)

    def information(self, eta: Array) -> Curvature:
        return self.loss.information(eta + self.offsets)

    def divergence(self, eta: Array, derivative: Array, change: Array) -> Array:
        return self.loss.divergence(eta + self.offsets, derivative, change)

    def within_reach(self, eta: Array, limit: float) -> Array:
        return self.loss.within_reach(eta + self.offsets, limit) - self.offsets

    def deviance(self, value: float, observations: float) -> float:
        return self.loss.deviance(value, observations)

    def slope_spread(self, value: float) -> float:
        return self.loss.slope_spread(value)

    def dispersion(self, derivative: Array, curvature: Curvature, used: float, observations: float) -> float:
        return self.loss.dispersion(derivative, curvature, used, observations)
