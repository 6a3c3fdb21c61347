"""A problem that the general engine solves, whether its loss comes from rows or is the user's own."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from parsimon.engine.composite import Composite, Point
from parsimon.engine.interval import FAR, NEAR, NearWitness
from parsimon.engine.noise_bound import noise_bound_gap, solve_noise_bound
from parsimon.engine.objective import Objective
from parsimon.engine.path_loop import least_alpha, solve_path, without_penalty
from parsimon.engine.reach import Reach
from parsimon.engine.solution import Limits, Stretch
from parsimon.engine.witness import TIGHT, Witness, dependent_columns, find_witness, gap_at
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.base import Coefficients, Penalty, Term
from parsimon.penalties.items import Items
from parsimon.problems.base import Candidate, Interval, LinearProblem, Proof, Solution
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.cached import cached_property
from parsimon.runtime.names import distinct
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array, Indices, Mask

_LARGEST_REFIT = 2000
_LARGEST_FULL_FIT = 600
_ROWS_TO_STOP_EARLY = 300
_FEW_COLUMNS = 50  # with fewer a deep grid is cheap, so that its end need not depend on how the rows are counted
_OVERFITTED = 4.0  # held-out loss over training loss: in least squares, half as many parameters as rows
_LARGEST_TANGENT = 1000  # dimensions
_NEAR_STEPS = 500  # for each refit of a costly bracket


def _place(indices: Indices, values: Array, out: Array) -> None:
    out.reshape(-1)[indices] = values


def losses_along(objective: Objective, stretch: Stretch) -> Array:
    used = stretch.coefs.any(axis=0)
    return objective.restrict(stretch.coords[used]).values(stretch.coefs[:, used])


@dataclass(eq=False, kw_only=True)
class GeneralProblem(LinearProblem):
    stride = 25
    gap_kind = "bound"

    penalty: Penalty
    coefficients: Coefficients
    term: Term  # the penalty on those, without the user's constraints
    constraints: tuple[Array, Array] | None  # on the flat coefficients of the columns of X, in their units
    noise_bound: float | None = None

    @property
    @abstractmethod
    def engine(self) -> Composite: ...

    @abstractmethod
    def deviance(self, value: float) -> float:
        """Of a fit with this loss."""

    def user_constraints(self) -> tuple[Array, Array]:
        """On all of `coefficients`."""
        assert self.constraints is not None
        (rows, right), layout = self.constraints, self.coefficients
        rows = rows.reshape(len(rows), -1, layout.outputs)
        if layout.copies is not None:
            rows = rows[:, layout.copies]
        return np.pad(rows, [(0, 0), (0, layout.intercept), (0, 0)]).reshape(len(rows), -1), right

    def dense(self, point: Point) -> Array:
        return point.dense(self.engine.objective.size)

    # The path

    def top_alpha(self) -> float:
        return least_alpha(self.engine)

    def alpha_max(self) -> float:
        top = self.top_alpha()
        return top if self.engine.term.empties or not self.engine.empty.scale else np.inf

    @property
    def _usual_depth(self) -> float:
        return 1e-2 if self.coefficients.features >= max(self.observations, _FEW_COLUMNS) else 1e-3

    @property
    def depth(self) -> float:
        term = self.engine.term
        return self._usual_depth * (1 if term.empties else 1e-3) * term.extra_depth

    def path(
        self, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        return solve_path(self.engine, alphas, limits, start, progress)

    def within_noise(self, limits: Limits) -> Stretch | None:
        return None if self.noise_bound is None else solve_noise_bound(self.engine, self.noise_bound, limits)

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self.engine, self.observations, self._usual_depth)

    def falls_short(self, stretch: Stretch) -> bool:
        engine, point = self.engine, stretch.point(-1)
        if not (engine.empty.scale and engine.term.count):
            return False
        dimension = engine.term.face(self.dense(point)).subspace.dimension
        is_saturated = 2 * dimension > self.observations * engine.loss.outputs
        if is_saturated and engine.term.empties and engine.units.features >= self.observations:
            return False
        dual = None if stretch.dual is None else stretch.dual[None]
        return self._reach.falls_short(point, dual, may_refit=not is_saturated and dimension <= _LARGEST_REFIT)

    # The rules for alpha

    def overfitted(self, stretch: Stretch, held_out: Array) -> Mask:
        # With fewer columns than rows the noise runs out of them, and a faint signal may still enter after that.
        # With few rows, the held-out loss can rise by chance before a dense truth is found.
        if not self.engine.objective.is_wide or self.part.size < _ROWS_TO_STOP_EARLY:
            return super().overfitted(stretch, held_out)
        return _OVERFITTED * losses_along(self.engine.objective, stretch) < held_out

    @property
    def parameters(self) -> int:
        return self.engine.term.count

    @cached_property
    def _closed_refit(self) -> Callable[[Any], float] | None:
        engine = self.engine
        return engine.term.closed_refit(engine.at_zero) if engine.loss.is_quadratic else None

    @cached_property
    def largest_dimension(self) -> float:
        half = min(self.observations / 2, self.part.size - 1) * self.engine.loss.outputs
        return max(half if self._closed_refit else min(half, _LARGEST_REFIT), self.engine.term.null.dimension)

    def least_loss(self, subspace: Subspace, start: Array) -> float:
        return self.engine.refit(subspace, start).loss

    def _refit_deviance(self, subspace: Subspace, coef: Array) -> float:
        subspace = subspace.holding(coef)
        return self.deviance(self.least_loss(subspace, coef[subspace.coords]))

    def candidate(self, point: Point) -> Candidate:
        coef = self.dense(point)
        face = self.engine.term.face(coef)
        key = face.pattern if face.is_fixed else None
        if gain := self._closed_refit:
            return Candidate(key, face.subspace.dimension, lambda: self.deviance(self.engine.empty.scale - gain(face)))
        return Candidate(key, face.subspace.dimension, lambda: self._refit_deviance(face.subspace, coef))

    def least_deviance(self) -> float:
        engine = self.engine
        if engine.objective.size > min(self.largest_dimension, _LARGEST_FULL_FIT):
            return self.deviance(0.0)
        return self._refit_deviance(without_penalty(engine).term.null, self.dense(engine.empty.point))

    # What was found

    def export(self, stretch: Stretch) -> list[Solution]:
        indices, slopes, intercepts = self.engine.to_user(stretch.coords, stretch.coefs)
        indices, slopes = self.engine.add_copies(indices, slopes)
        return [Solution(partial(_place, indices, row), level) for row, level in zip(slopes, intercepts, strict=True)]

    def describe(self, point: Point) -> Any:
        return self.penalty.describe(self.engine.term.face(self.dense(point)), self.engine.features, self.names)

    def penalised(self, point: Point) -> Array | None:
        return self.engine.penalised(point)

    def point_of(self, result: Any) -> Point:
        return self.engine.from_user(result.slopes, np.atleast_1d(result.intercept), result.alpha, result.penalised)

    @cached_property
    def items(self) -> Items:
        return self.penalty.items(self.coefficients, self.term)

    def pattern(self, point: Point) -> bytes:
        return self.engine.term.face(self.dense(point)).pattern

    def prove(self, point: Point, tol: float) -> Proof:
        alpha, coef, bound = point.alpha, self.dense(point), self.noise_bound
        engine = self.engine if alpha else without_penalty(self.engine)
        gap, dual = gap_at(engine, engine.point(coef, alpha or 1.0))
        witness = find_witness(engine, coef, alpha or 1.0, dual)
        face, margin = witness.face, witness.margin
        is_solved_afresh = dual is None and face.is_fixed
        if not is_solved_afresh and gap > 10 * max(tol, TIGHT) and bound is None:
            margin = -np.inf
        is_checkable = face.subspace.dimension <= GRAM_LIMIT or not face.is_fixed
        has_one_penalty = bound is not None and dual is not None  # then so has every solution
        dependent = np.arange(0)
        if margin >= 0 and is_checkable:
            span = face.solution_span(witness.excess, TIGHT if dual is None else 10 * TIGHT)
            is_checkable = span.dimension <= GRAM_LIMIT
            if is_checkable:
                dependent = dependent_columns(engine, span, dual, witness.gradient if has_one_penalty else None)

        def interval() -> tuple[Interval, str]:
            if not alpha or not is_checkable or has_one_penalty:
                return (alpha, alpha), "bracket"
            return self._interval(witness, is_unique=not len(dependent))

        margin_kind = "exact" if face.gauge_is_exact and dual is None else "bound"
        names = self.names
        return Proof(
            gap if bound is None else noise_bound_gap(self.engine, coef, bound),
            float(margin),
            margin >= 0 and is_checkable and not len(dependent),
            interval,
            [names[j] if j < len(names) else distinct(["the intercept"], names)[0] for j in dependent.tolist()],
            self.gap_kind,
            margin_kind if is_checkable else "estimate",
        )

    def _interval(self, witness: Witness, is_unique: bool) -> tuple[Interval, str]:
        engine, face = self.engine, witness.face
        if engine.term.empties and face.subspace.dimension == engine.term.null.dimension:
            return (least_alpha(engine), np.inf), "exact"
        if face.subspace.dimension == engine.objective.size and not face.pattern:  # as in a ridge
            return (0.0, np.inf), "exact"
        if face.is_flat and engine.objective.is_quadratic:
            return NearWitness(engine, witness).interval(), "exact" if is_unique and face.gauge_is_exact else "bracket"
        has_tangent = engine.loss.is_smooth and face.is_fixed and not engine.term.needs_multipliers
        if has_tangent and face.subspace.dimension <= _LARGEST_TANGENT:
            near = NearWitness(engine, witness)
            search = {"guess": near.interval(), "is_chunked": self.is_chunked}
            return self.bracket(witness.point, Limits(), FAR, near.holds, **search)
        if face.is_fixed or engine.loss.is_quadratic:
            return self.bracket(witness.point, Limits(), FAR)
        return self.bracket(witness.point, Limits(max_iter=_NEAR_STEPS), NEAR)
