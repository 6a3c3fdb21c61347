"""A `Penalty` is what the user writes; a `Term` is that penalty on the coefficients of one problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from parsimon.data.layout import Layout
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.barrier import Barrier, NormBarrier
from parsimon.penalties.bounds.box import Box
from parsimon.penalties.face import Face, Optimality
from parsimon.penalties.items import Items
from parsimon.penalties.others import Others
from parsimon.penalties.presentation import Presentation
from parsimon.quadratic.model import Effort, Goal, Model, QuadraticSolver
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import Unsupported
from parsimon.runtime.types import Array, Indices, Mask


@dataclass(frozen=True)
class Coefficients:
    """How a problem's coefficients are laid out: feature `j` in output `k` at `j * outputs + k`, intercepts last."""

    layout: Layout
    outputs: int
    intercept: bool
    copies: Indices | None = None  # the column of X behind each feature, if the penalty has them repeat
    is_signal: bool = False  # whether X is the identity
    adjusted: int = 0  # columns between the features and the intercept, which are as free as it is

    @property
    def features(self) -> int:
        return len(self.layout.sources if self.copies is None else self.copies)

    @property
    def width(self) -> int:
        return self.features + self.adjusted + self.intercept

    @property
    def size(self) -> int:
        return self.width * self.outputs

    def spread(self, per_feature: Array, for_intercept: Any) -> Array:
        """One entry for each coefficient, from one for each feature."""
        extra = self.adjusted + self.intercept
        return (np.append(per_feature, [for_intercept] * extra) if extra else per_feature).repeat(self.outputs)


class Reduced(NamedTuple):
    """Gradients less what multipliers take up, with the multipliers' share of the dual norm and of the conjugate."""

    gradients: Array
    norms: Array | float
    offsets: Array | float


class Equations(NamedTuple):
    """`rows @ coef == right`, with orthonormal rows."""

    rows: Array
    right: Array


class Term(ABC):
    """`coefs` and `gradients` have one row for each point of a path; `value` also takes a single point."""

    free: Indices  # the unpenalised coefficients
    count: int  # how many parameters selection chooses among
    threshold: float  # a typical size of gradient entry, at alpha 1, at which a coefficient enters
    grain: float = 1.0  # how many coefficients typically enter together
    empties: bool = True  # whether a large enough alpha gives the empty model
    extra_depth: float = 1.0  # how much further than usual a default grid must reach
    is_whole: bool = False  # whether it ties the coefficients together, so that there can be no working set
    leaps: bool = False  # whether its solver reaches a distant alpha sooner without waypoints
    can_snap: bool = True  # whether a short step within a face's subspace stays on the face
    differences: Any = None  # the `Differences` whose l1 norm it is in each output, if it is one
    equations: Equations | None = None  # the constraints
    box: Box | None = None  # the bounds
    takes_bounds: bool = False  # whether it has `solver_within`
    lasso_weights: Array | None = None  # the reciprocals of its weights, if it is a plain weighted l1 norm
    elastic_weights: tuple[Array, Array] | None = None  # those of l1 and of the ridge, if it is no more than those
    needs_multipliers: bool = False  # whether its dual points come from its solver

    @cached_property
    def null(self) -> Subspace:
        """The directions in which the penalty does not change."""
        return Subspace(self.free)

    @property
    def bare(self) -> "Term":
        """Without constraints or bounds."""
        return self

    def around(self, term: "Term") -> "Term":
        """Another penalty, under this one's constraints and bounds."""
        return term

    def items(self, coefficients: Coefficients) -> Items:
        """What the penalty selects among. There is no default: a verdict on the wrong items would be false."""
        raise Unsupported(f"{type(self).__name__} does not say what it selects")

    def specialised(self, coefficients: Coefficients) -> "Term":
        """The same penalty, with a quicker solver if its form has one."""
        return self

    def closed_refit(self, at_zero: Callable[[], tuple[Model, Array]]) -> Callable[[Any], float] | None:
        """For least squares, given its Hessian and gradient: a formula for what a face's refit gains, if any."""
        return None

    def anchor(self, size: int, is_empty: bool = True) -> Array:
        """A feasible point that predicts little; with `is_empty`, in `null` if there is one there."""
        return np.zeros(size)

    def allowed(self, size: int) -> Mask:
        """The coefficients that are not excluded."""
        return self.pressure(np.zeros(size), 1.0) >= 0

    def fresh(self) -> Self:
        """This penalty, with no memory of earlier solves."""
        return self

    @abstractmethod
    def take(self, coords: Indices) -> Self:
        """The penalty on these coefficients, with all others at zero."""

    @abstractmethod
    def value(self, coefs: Array) -> Any: ...

    @abstractmethod
    def dual_norm(self, gradients: Array) -> Array:
        """Over the penalised coefficients."""

    @abstractmethod
    def pressure(self, gradient: Array, alpha: float) -> Array:
        """How hard each coefficient is pushed to be nonzero: above 1 it must move, and below 0 it never can.

        Coefficients that enter together have equal pressure.
        """

    def hold(self, pressure: Array) -> int:
        """Spread infinite pressure to coefficients that enter together, and count those that have it."""
        return int(np.count_nonzero(pressure == np.inf))

    def reduce(self, gradients: Array, alphas: Array) -> Reduced:
        return Reduced(gradients, 0.0, 0.0)

    def may_enter(self, least: Array, most: Array) -> Mask:
        """At alpha 1, with each gradient entry between these. The others can be left out of the dual point."""
        return self.pressure(np.maximum(-least, most), 1.0) >= 1

    def bound_forces(self, alphas: Array) -> Array | None:
        """What bounds add to the gradient at each alpha, if only their solver can tell."""
        return None

    def empty_alpha(self, gradient: Array) -> tuple[float, bool]:
        """An alpha at which the empty model is the solution, and whether it is the least."""
        return float(self.dual_norm(gradient[None])[0]), True

    def along_face(self, coefs: Array, vectors: Array) -> Array:
        """Each vector projected on the face of each point: (points, vectors, coefficients)."""
        projected = np.zeros((len(coefs), *vectors.shape))
        for out, coef in zip(projected, coefs, strict=True):
            face = self.face(coef).subspace
            out[:, face.coords] = face.expand(face.reduce(vectors[:, face.coords].T)).T
        return projected

    def align(self, known: Optimality, gradient: Array, alpha: float) -> None:  # noqa: B027
        """Refit the multipliers to the loss's gradient at a solution."""

    def feasible(self, size: int) -> Subspace:
        """The directions that the constraints leave."""
        return Subspace(np.arange(size))

    def is_met(self, coef: Array, slack: float = 1e-13) -> bool:
        """Whether each constraint holds, to this fraction of the sizes in its sum."""
        return True

    @property
    def barrier_rows(self) -> int:
        return self.count

    def barrier(self, size: int) -> Barrier:
        rows = self.face(np.zeros(size)).inactive_rows()
        assert rows is not None
        return NormBarrier(rows.matrix.toarray() * rows.weights[:, None], rows.labels)

    def removable(self, is_small: Mask) -> Mask:
        """Of these small coefficients, with a row for each point, the ones that may stand for zeros."""
        return is_small

    def tidy(self, coefs: Array, negligible: Array, norms: Array) -> None:  # noqa: B027
        """Remove a solver's slack from its solutions, in place. `negligible` is a size for each point."""

    def dual_point(self, gradients: Array, norms: Array, alphas: Array) -> tuple[Array, Array]:
        """The factor that makes each gradient dual feasible, and the conjugate of `alpha * penalty` there."""
        return alphas / np.maximum(norms, alphas), np.zeros(len(alphas))

    @abstractmethod
    def solver(self, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver: ...

    def hinges(self, model: Model) -> Any:
        """Its `Hinges`, if a change of basis that suits these columns makes it a weighted l1 norm. Else None."""
        return None

    def steps_along_line(self) -> tuple[Indices, Array] | None:
        """If it weighs only the steps of a signal: the coefficients in their order, and the weight of each step."""
        return None

    def solver_within(self, box: Box, model: Model, goal: Goal, effort: Effort) -> QuadraticSolver:
        """One that keeps within bounds by itself, from a start that is within them."""
        raise NotImplementedError

    @abstractmethod
    def face(self, coef: Array) -> Face: ...


class WholeTerm(Term):
    """A penalty that ties coefficients together. Its only working set is all of them."""

    is_whole = True

    def take(self, coords: Indices) -> Self:
        return self

    def pressure(self, gradient: Array, alpha: float) -> Array:
        return np.full(len(gradient), np.inf)


class Penalty(BaseEstimator, ABC):
    """Parameters only, so that `clone` and `set_params` work, and so `penalty__name` in a grid search."""

    must_be_pinned: ClassVar[bool] = False  # whether a direction that neither X nor it sees is an error
    is_in_noise_units: ClassVar[bool] = False  # whether alpha is meant to be the standard deviation of a score

    def term(self, coefficients: Coefficients) -> Term:
        return self.bind(coefficients).specialised(coefficients)

    def items(self, coefficients: Coefficients, term: Term) -> Items:
        """`term` is this penalty on those coefficients."""
        return term.items(coefficients)

    def describe(self, face: Face, features: Indices, names: Any) -> Any:
        """For `structure_`."""
        return face.describe(features, names)

    def without(self, others: Others) -> "Penalty":
        """Stated for the other columns alone, if its arguments may cover those that are adjusted for too."""
        return self

    def differences(self, layout: Layout) -> Any:
        """Its `Differences`, if it is the l1 norm of differences that a direct solver knows. Else None."""
        try:
            return self.term(Coefficients(layout, 1, False, self.copies(layout))).differences
        except ValueError:  # it needs several outputs; any other cause comes up again when it is bound to the data
            return None

    @property
    def is_order_open(self) -> bool:
        """Whether the signal is to choose between levels and lines."""
        return False

    def with_slopes(self) -> "Penalty":
        """What it becomes if it left the order open, and the signal calls for lines."""
        return self

    def is_shared(self, outputs: int) -> bool:
        """Whether so many series along a line change together under it."""
        return False

    def leaves_constant(self, layout: Layout) -> bool:
        """Whether adding one number to all coefficients is free, so that a signal needs no intercept."""
        found = self.differences(layout)
        return found is not None and found.leaves_constant

    def copies(self, layout: Layout) -> Indices | None:
        """The column of X behind each feature, if the penalty needs some columns more than once."""
        return None

    @abstractmethod
    def bind(self, coefficients: Coefficients) -> Term:
        """Check the parameters against the data's shape."""

    def presentation(self) -> type[Presentation]:
        """How a fit under this penalty is printed, tabulated and drawn."""
        return Presentation
