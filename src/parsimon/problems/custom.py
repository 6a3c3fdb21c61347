"""A loss that the user writes, such as the negative log-likelihood of an exponential family.

It is an object with `start`, coefficients in its domain, and `value(coef)`,
`gradient(coef)` and `hessian_product(coef, vector)`. Nothing gives its dual, so
fits stop on an optimality residual: the duality gap that the loss would have if it were its own quadratic model.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from parsimon.data.design import Units
from parsimon.engine.composite import Composite, EmptyModel, Point
from parsimon.engine.objective import DualPoints, Objective, Restriction
from parsimon.engine.screening import Screen
from parsimon.engine.solution import Limits, Stretch
from parsimon.losses import LOSSES
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.constraints.term import constrain
from parsimon.penalties.items import Chosen, Items
from parsimon.problems.general import GeneralProblem
from parsimon.quadratic.model import GRAM_LIMIT, Model
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import check_count, listing
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices

METHODS = ("value", "gradient", "hessian_product")
_LARGEST_HESSIAN = 1000  # coefficients: the size of each one's column costs a product


class CustomObjective(Objective):
    is_quadratic = False
    resolution = 0.0
    whole_limit = room = 30

    def __init__(self, loss: Any, shape: tuple[int, ...], copies: Indices | None) -> None:
        """`copies` gives the user's flat coefficient behind each of ours, if the penalty has them repeat."""
        self._loss, self._shape, self._copies, self._length = loss, shape, copies, math.prod(shape)
        self.size = self.point_entries = self._length if copies is None else len(copies)
        self.scale, self._level = 1.0, 0.0

    def calibrate(self, coef: Array) -> float:
        """Set the scale to what a Newton step in one coefficient would gain here, and measure values from that far
        below this one: a custom loss has no known floor. Returns the size of the value that the user computes."""
        value, gradient = self.value(coef) + self._level, self.gradient(coef)
        steepest = np.argsort(-np.abs(gradient))[:20]
        curvatures = np.array([self.product(coef, np.eye(1, self.size, j)[0])[j] for j in steepest])
        if (curvatures < 0).any():
            raise ValueError("loss.hessian_product shows negative curvature; the loss must be convex.")
        gains = np.divide(gradient[steepest] ** 2, 2 * curvatures, out=np.zeros(len(steepest)), where=curvatures > 0)
        self.scale = max(float(gains.max()), 1e-10 * abs(value), TINY)
        self._level = value - self.scale
        return abs(value)

    def _summed(self, coef: Array) -> Array:
        return (coef.copy() if self._copies is None else np.bincount(self._copies, coef)).reshape(self._shape)

    def _checked(self, name: str, values: Any) -> Array:
        vector = np.asarray(values, dtype=float).ravel()
        if len(vector) != self._length or not np.isfinite(vector).all():
            raise ValueError(f"loss.{name} must return {self._length} finite numbers wherever the value is finite.")
        return vector.copy() if self._copies is None else vector[self._copies]

    def value(self, coef: Array) -> float:
        with np.errstate(all="ignore"):
            value = float(self._loss.value(self._summed(coef)))
        return value - self._level if math.isfinite(value) else math.inf

    def gradient(self, coef: Array) -> Array:
        return self._checked("gradient", self._loss.gradient(self._summed(coef)))

    def product(self, coef: Array, vector: Array) -> Array:
        checkpoint()
        return self._checked("hessian_product", self._loss.hessian_product(self._summed(coef), self._summed(vector)))

    def restrict(self, coords: Indices, previous: Restriction | None = None) -> Restriction:
        return _CustomRestriction(self, coords)


class _CustomRestriction(Restriction):
    def __init__(self, objective: CustomObjective, coords: Indices) -> None:
        self._objective, self.coords = objective, coords

    def _dense(self, coef: Array) -> Array:
        dense = np.zeros(self._objective.size)
        dense[self.coords] = coef
        return dense

    def evaluate(self, coef: Array) -> tuple[float, Array]:
        value = self._objective.value(dense := self._dense(coef))
        return value, self._objective.gradient(dense)[self.coords] if value < math.inf else np.full(len(coef), np.nan)

    def values(self, coefs: Array) -> Array:
        return np.array([self._objective.value(self._dense(coef)) for coef in coefs])

    def _columns(self, coef: Array, directions: Array) -> Array:
        point = self._dense(coef)
        products = [self._objective.product(point, self._dense(direction)) for direction in directions]
        return np.array(products).reshape(len(directions), self._objective.size)

    def model(self, coef: Array) -> Model:
        if len(coef) > GRAM_LIMIT:
            raise ValueError(f"A custom loss takes at most {GRAM_LIMIT:,} coefficients in a working set.")
        gram = self._columns(coef, np.eye(len(coef)))[:, self.coords]
        return Model(None, None, (gram + gram.T) / 2)

    def dual_points(
        self, coefs: Array, free: Subspace, screen: Screen | None = None, duals: Array | None = None
    ) -> DualPoints:
        values = self.values(coefs)
        gradients, gains = np.zeros((len(coefs), self._objective.size)), np.where(values < np.inf, 0.0, np.inf)
        directions = np.zeros((free.dimension, len(self.coords)))
        directions[:, free.coords] = free.expand(np.eye(free.dimension)).T
        for k in np.flatnonzero(values < np.inf):
            gradient, columns = self._objective.gradient(self._dense(coefs[k])), self._columns(coefs[k], directions)
            hessian = columns[:, self.coords] @ directions.T
            step = free.reduce(free.newton_steps(hessian, gradient[None, self.coords[free.coords]])[0])
            gradients[k], gains[k] = gradient - step @ columns, step @ hessian @ step / 2
        return DualPoints(values, gradients, lambda factors: (1 - factors) ** 2 * self._objective.scale + gains)


class OwnLoss(NamedTuple):
    """What the engine and the reports ask of a loss, besides its rows."""

    outputs: int = 1
    description: str = "a custom loss"
    name: str = "custom"
    is_smooth: bool = True
    is_quadratic: bool = False
    is_shift_invariant: bool = False
    for_classes: bool = False

    def mean(self, eta: Array) -> Array:
        return eta

    def slope_spread(self, value: float) -> float:
        """In units of the Hessian, which for a likelihood is the slope's variance."""
        return 1.0


def read_start(loss: Any) -> Array:
    """Check that the object is a custom loss."""
    missing = [name for name in METHODS if not callable(getattr(loss, name, None))]
    if missing or not hasattr(loss, "start"):
        raise ValueError(
            f"loss must be one of {', '.join(map(repr, LOSSES))}, or an object with `start` and the methods "
            f"{listing(METHODS)}; got {loss!r}."
        )
    start = np.array(loss.start, dtype=float, ndmin=1)
    if start.ndim > 2 or not start.size or not np.isfinite(start).all():
        raise ValueError("loss.start must be a vector or a matrix of finite coefficients.")
    return start


@dataclass(eq=False, kw_only=True)
class Custom(GeneralProblem):
    kind = "custom"
    gap_kind = "residual"
    is_small = True

    loss: Any

    @property
    def loss_object(self) -> OwnLoss:
        return OwnLoss(description=f"a custom loss ({type(self.loss).__name__})")

    @property
    def observations(self) -> float:
        return getattr(self.loss, "n_samples", math.inf)

    @property
    def sample_size(self) -> float:
        if not hasattr(self.loss, "n_samples"):
            raise ValueError(
                "An information criterion needs loss.n_samples, the number of observations behind its mean."
            )
        return check_count("loss.n_samples", self.loss.n_samples, 2)

    @cached_property
    def engine(self) -> Composite:
        outputs, copies, start = self.coefficients.outputs, self.coefficients.copies, read_start(self.loss).ravel()
        flat = None if copies is None else (copies[:, None] * outputs + np.arange(outputs)).ravel()
        objective = CustomObjective(self.loss, self.shape, flat)
        term = self.term if self.constraints is None else constrain(self.term, *self.user_constraints())
        traits: Any = OwnLoss(outputs)
        engine = Composite(objective, term, traits, Units(objective.size // outputs, False), np.zeros(outputs), copies)
        engine.empty = _empty_model(engine, objective, start if flat is None else (start / np.bincount(flat))[flat])
        return engine

    @property
    def largest_dimension(self) -> float:
        return min(self.observations / 2, GRAM_LIMIT)

    def falls_short(self, stretch: Stretch) -> bool:
        return self.engine.objective.size <= _LARGEST_HESSIAN and super().falls_short(stretch)

    def deviance(self, value: float) -> float:
        return 2 * self.observations * value

    def least_deviance(self) -> float:
        return -np.inf

    def chosen(self, items: Items, point: Point) -> Chosen:
        return items.chosen(point.coords, point.values, self.coefficients.outputs)

    def check_rows(self, task: str) -> NoReturn:
        raise ValueError(
            f"{task} needs the rows, but a custom loss holds its own data, and has no rows to hold out. "
            "Give alpha as a number, or use 'bic' or 'ebic'."
        )

    def held_out(self, rows: Indices) -> NoReturn:
        self.check_rows("Cross-validation")

    def null_model(self, limits: Limits) -> NoReturn:
        self.check_rows("alpha='theory'")


def _empty_model(problem: Composite, objective: CustomObjective, start: Array) -> EmptyModel:
    """From the part of `start` that the penalty leaves free or, if that is outside the domain, from all of it."""
    term, null = problem.term, problem.term.null
    coef = term.anchor(len(start))
    if term.box is None:
        coef[null.coords] += null.expand(null.reduce(start[null.coords]))
    else:
        start = term.box.clip(start)
    if objective.value(coef) == math.inf:
        coef, term.empties = start, False
    if objective.value(coef) == math.inf:
        raise ValueError("loss.value is not finite at loss.start, which must lie in the loss's domain.")
    null = null.holding(coef)
    restriction, values = objective.restrict(null.coords), coef[null.coords]
    size = objective.calibrate(coef)
    values = problem.refit(null, values, max(objective.scale, size)).values
    size = objective.calibrate(Point(0.0, null.coords, values).dense(len(start)))
    free, forces = problem.unheld(null, values)
    _, gradients, divergence, _ = restriction.dual_points(values[None], free)
    alpha, is_least = term.empty_alpha(gradients[0] + forces)
    gap, magnitude = float(divergence(np.ones(1))[0]), math.sqrt(20 * max(objective.scale, size))
    return EmptyModel(Point(alpha, null.coords, values), gradients[0], objective.scale, magnitude, gap, is_least, None)
