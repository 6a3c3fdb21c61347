"""One problem, `loss + alpha * penalty`, in the solvers' units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.design import Design, Units
from parsimon.engine.bounded_fit import balancing_forces, fit_within
from parsimon.engine.face_fit import DIMENSION_LIMIT, FaceFit, fit_subspace
from parsimon.engine.feasible_start import feasible_start
from parsimon.engine.kinks import KinkSolver
from parsimon.engine.objective import Objective
from parsimon.losses.base import Loss
from parsimon.numerics.subspace import Subspace
from parsimon.penalties.base import Term
from parsimon.penalties.bounds.box import holding_still
from parsimon.quadratic.model import Effort, Goal, Model
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError, listing
from parsimon.runtime.types import Array, Indices

_EARLIER = 1e4  # times the gain at which a fit stops: on an exponential tail, about 9 in the predictor before it
_FURTHER = 3  # such distances: the tail is then far below rounding, and far above underflow
_ALL_SEPARATED = 1e-9  # of the constant model's loss
_SPENT = 1e-9  # of a column's norm: under the loss's curvature, what is left of one that bears only on separated rows
_NO_GAP = 1e-20  # of a squared residual: what rounding leaves of the gap of a perfect fit
_REFIT_TOL, _REFIT_STEPS = 1e-11, 2000  # under a loss with kinks
_KINK_RESOLUTION = 1e-10  # of the constant model's loss: a refit to that tolerance that leaves less is perfect
_AT_KINK = 1 - 1e-9  # a row whose slope is less saturated than this has a zero residual


class Point(NamedTuple):
    """Coefficients, zero outside `coords`, that are at or near the solution for `alpha`."""

    alpha: float
    coords: Indices
    values: Any

    def dense(self, size: int) -> Array:
        coef = np.zeros(size)
        coef[self.coords] = self.values
        return coef


class EmptyModel(NamedTuple):
    """The best fit among those whose penalty is zero. It is the solution at its alpha, and above.

    Where constraints leave no such fit, it is a feasible start, and its alpha is where a grid begins.
    """

    point: Point
    gradient: Array
    scale: float  # its loss above a perfect fit's: gaps are fractions of this
    magnitude: float  # the size of a residual, against which rounding is judged
    gap: float  # in the objective's units
    is_least: bool  # whether no smaller alpha gives it
    dual: Array | None  # under a loss with kinks, its subgradient in the predictors
    least_scale: float = np.inf  # under affine constraints, the loss of a sensible fit
    escape: Array | None = None  # on the point's coordinates: a step along which some rows' loss falls without end
    spent: Indices | None = None  # then, the coefficients that bear on those rows alone: no dual point can follow them


@dataclass
class Composite:
    objective: Objective
    term: Term
    loss: Loss
    units: Units
    centre: Array  # what was taken from y, and belongs to the intercept
    copies: Indices | None = None  # the column of X behind each feature, if the penalty has them repeat
    scale: float | None = None  # what gaps are fractions of, if not this problem's own empty model
    design: Design | None = None  # the rows, if they are at hand in these units
    through_origin: bool = False  # whether a constraint holds the user's intercept at zero
    is_signal: bool = False  # whether the coefficients are the predictors
    columns: int = 0  # of X, if `copies` may leave some out
    may_separate: bool = False  # whether unpenalised columns may predict some rows perfectly

    def relative(self, gap: float) -> float:
        scale = self.empty.scale if self.scale is None else self.scale
        if scale:
            return gap / scale
        return 0.0 if gap <= _NO_GAP * (1 + self.empty.magnitude**2) else np.inf

    def check_pinned(self, names: Sequence[Any]) -> None:
        """Refuse a direction that changes neither the predictions nor the penalty."""
        null = self.term.null
        if not 0 < null.dimension <= DIMENSION_LIMIT:
            return
        model = self.objective.design_model(null.coords)
        if len(loose := np.unique(self.features[null.coords[model.loose(null)]])):
            columns = listing(repr(names[j]) if j < len(names) else "the intercept" for j in loose.tolist())
            raise ValueError(
                "Neither X nor the penalty pins down some direction of the coefficients beyond rounding, so they could "
                f"be anything along it. It involves {columns}. Drop a column that repeats another, or add an l1 term "
                "(sparsity), a constraint, or rows."
            )

    def refit(self, subspace: Subspace, start: Array, scale: float | None = None) -> FaceFit:
        """The least loss on `start` plus the subspace. `scale` is a typical loss."""
        restriction, scale = self.objective.restrict(subspace.coords), self.empty.scale if scale is None else scale
        if self.term.box is not None and np.isfinite(box := self.term.box.take(subspace.coords)).any():
            return fit_within(restriction, subspace, start, scale, box)
        if (kinks := restriction.kinks()) is None:
            return fit_subspace(restriction, subspace, start, scale)
        values, tol = start.copy(), _REFIT_TOL
        goal = Goal(tol, floor=0.0, free_floor=0.0, max_steps=_REFIT_STEPS, most_nonzero=len(start), gap=tol * scale)
        dual = KinkSolver(*kinks, subspace, goal, Effort()).solve(values, 0.0)[None]
        return FaceFit(values, float(restriction.values(values[None])[0]), True, dual)

    def _far_out(self, null: Subspace, start: Array, far: FaceFit, scale: float) -> tuple[Array, Array, Indices]:
        """Where the least loss lies at infinity: a fit whose loss is that to rounding, `escape` and `spent`."""
        if not self.may_separate or far.loss <= _ALL_SEPARATED * scale:
            remedy = "Penalise them, with a weight and an alpha above zero."
            if self.may_separate:
                remedy = "Adjust for fewer."
            raise NoSolutionError(
                "The unpenalised columns predict some rows perfectly (separation), so their coefficients have no "
                f"finite value. {remedy}"
            )
        restriction, box = self.objective.restrict(null.coords), self.term.box
        moving = null if box is None else holding_still(null, box.take(null.coords).touches(far.values))
        start = far.values + moving.expand(moving.reduce(start - far.values))
        escape = far.values - fit_subspace(restriction, moving, start, _EARLIER * scale).values
        further = far.values + _FURTHER * escape
        further = self.refit(null, further if box is None else box.take(null.coords).clip(further), scale).values
        norms = restriction.model(further).norms
        return further, escape, null.coords[norms < _SPENT * self.objective.design_model(null.coords).norms]

    def unheld(self, null: Subspace, values: Array, dual: Array | None = None) -> tuple[Subspace, Array | float]:
        """At the best fit on `null`: its directions that no bound holds, by position, and the bounds' forces."""
        free, box = null.within(null.coords), self.term.box
        if box is None or not null.dimension:
            return free, 0.0
        gradient = self.objective.restrict(null.coords).full_gradient(values, None if dual is None else dual[0])
        forces = balancing_forces(box, null, Point(0.0, null.coords, values).dense(len(gradient)), gradient)
        return holding_still(free, forces[null.coords] != 0), forces

    def scales(self, objectives: Callable[[], Array]) -> Array | float:
        """What the gaps of points with these objectives are fractions of.

        Affine constraints can make the empty model so bad that a fraction of its loss would allow any fit.
        """
        empty = self.empty
        if empty.scale <= empty.least_scale:
            return empty.scale
        return np.clip(objectives(), empty.least_scale, empty.scale)

    def has_one_subgradient(self, dual: Array | None) -> bool:
        """At the empty model. Under a loss with kinks there are many, if it has more zero residuals than directions."""
        zeros = 0 if dual is None else np.count_nonzero(self.loss.saturation(dual) < _AT_KINK)
        return bool(zeros <= self.term.null.dimension)

    def _constant_model(self, intercepts: int) -> Point:
        """On the unpenalised coordinates. Under a loss of the residuals it is zero, since y is centred."""
        null, loss = self.term.null, self.loss
        values = np.zeros(len(null.coords))
        if intercepts and not loss.is_residual:
            values[null.coords >= self.objective.size - intercepts] = loss.best_constant()
        elif self.is_signal and null.dimension and not loss.is_residual and self.term.box is None:
            # From zero, exp(eta) may be far from y.
            values = null.expand(null.reduce(loss.best_constant()[null.coords % loss.outputs]))
        return Point(0.0, null.coords, values)

    @cached_property
    def empty(self) -> EmptyModel:
        null, loss, size = self.term.null, self.loss, self.objective.size
        if null.dimension > DIMENSION_LIMIT:
            raise ValueError(f"{null.dimension:,} coefficients are unpenalised; the limit is {DIMENSION_LIMIT:,}.")
        intercepts = loss.outputs * (self.units.intercept and not self.through_origin)
        constant, anchor = self._constant_model(intercepts), self.term.anchor(size)
        _, coords, start = constant
        restriction = self.objective.restrict(coords)
        dual = escape = spent = None
        is_plain = null.dimension == intercepts and not anchor.any()
        baseline = 0.0 if is_plain else float(restriction.values(start[None])[0])
        if anchor.any():
            anchor, baseline = feasible_start(self, constant.dense(size), anchor, baseline)
            coords = np.union1d(coords, np.flatnonzero(anchor))
            start = (constant.dense(size) + anchor)[coords]
            restriction, null = self.objective.restrict(coords), null.widened(coords)
        if not is_plain:
            fit = self.refit(null, start, baseline)
            if fit.is_bounded:
                start, dual = fit.values, fit.dual
            else:
                start, escape, spent = self._far_out(null, constant.dense(size)[coords], fit, baseline)
        elif not loss.is_smooth:
            dual = loss.balanced_subgradient(np.zeros((1, *loss.targets.shape)), intercepts > 0)
        is_exact = is_plain and loss.is_smooth and not loss.is_residual  # its closed form leaves no step to take
        free, forces = (Subspace(coords[:0]), 0.0) if is_exact else self.unheld(null, start, dual)
        if spent is not None:
            free = holding_still(free, np.isin(coords, spent))
        if free.basis is not None:
            free = free.graded(restriction.model(start).norms[free.coords])
        losses, gradients, divergence, _ = restriction.dual_points(start[None], free, None, dual)
        scale = float(losses[0])
        if not self.term.empties:
            scale = max(scale, baseline) if is_plain else baseline
        magnitude = np.sqrt(2 * max(scale, baseline, 0.0)) if loss.is_smooth else 1.0
        resolution = self.objective.resolution if loss.is_smooth else _KINK_RESOLUTION
        if scale <= resolution * baseline or (is_plain and loss.is_fitted_by_constant(intercepts > 0)):
            alpha, is_least, scale, gap = 0.0, True, 0.0, 0.0
        else:
            alpha, is_least = self.term.empty_alpha(gradients[0] + forces)
            gap = 0.0 if is_exact else max(0.0, float(divergence(np.ones(1))[0]))
        is_least &= self.has_one_subgradient(dual)  # else another may do better
        point, least_scale = Point(alpha, coords, start), baseline if anchor.any() else np.inf
        return EmptyModel(point, gradients[0], scale, magnitude, gap, is_least, dual, least_scale, escape, spent)

    def slopes(self, coef: Array) -> Array:
        """The loss's derivative in each row's predictors: (outputs, rows)."""
        return self.loss.evaluate(self.objective.predict(coef))[1][0]

    def at_zero(self) -> tuple[Model, Array]:
        """The Hessian and the gradient in all coefficients."""
        zero = np.zeros(self.objective.size)
        restriction = self.objective.restrict(np.arange(len(zero)))
        return restriction.model(zero), restriction.evaluate(zero)[1]

    def capped_loss(self, coef: Array) -> float:
        return float(self.loss.capped(self.objective.predict(coef))[0])

    @cached_property
    def typical_loss(self) -> float:
        """The empty model's, less gross outliers under a robust loss: a gain is slight only if it is beside this."""
        if self.loss.is_robust:  # the outliers still leave their rounding in any difference of losses
            return max(self.capped_loss(self.empty.point.dense(self.objective.size)), 1e-6 * self.empty.scale)
        return self.empty.scale

    @property
    def rows(self) -> Design:
        assert self.design is not None
        return self.design

    @cached_property
    def features(self) -> Indices:
        """The column behind each coefficient."""
        features = np.arange(self.objective.size) // self.loss.outputs
        if self.copies is None:
            return features
        return np.append(self.copies, max(self.columns, self.copies.max() + 1))[features]

    def add_copies(self, indices: Indices, slopes: Array) -> tuple[Indices, Array]:
        """From the slopes of features, as `to_user` gives them, to those of the columns of X."""
        if self.copies is None:
            return indices, slopes
        outputs = self.loss.outputs
        indices, place = np.unique(self.features[indices] * outputs + indices % outputs, return_inverse=True)
        totals = np.zeros((len(indices), len(slopes)))
        np.add.at(totals, place, slopes.T)
        return indices, totals.T

    def _without_common_shift(self, coords: Indices, coefs: Array) -> tuple[Indices, Array]:
        """An unpenalised direction that is added to every class changes nothing, so the classes sum to zero in it."""
        null, outputs = self.term.null, self.loss.outputs
        wider = (np.unique(np.append(coords, null.coords) // outputs)[:, None] * outputs + np.arange(outputs)).ravel()
        values, null = np.zeros((len(wider), len(coefs))), null.widened(wider)
        values[np.searchsorted(wider, coords)] = coefs.T

        def common(vectors: Array) -> Array:
            return np.repeat(vectors.reshape(-1, outputs, len(coefs)).mean(axis=1), outputs, axis=0)

        shift = null.expand(null.reduce(common(values)))
        rounding = 1e-12 * np.abs(values).max()
        is_common = np.abs(shift - common(shift)).max() <= rounding  # constraints may forbid it
        return (wider, (values - shift * (np.abs(shift) > rounding)).T) if is_common else (coords, coefs)

    def to_user(self, coords: Indices, coefs: Array) -> tuple[Indices, Array, Array]:
        """In the user's units: the flat indices of the slopes in use, their values at each point, and intercepts."""
        units, outputs = self.units, self.loss.outputs
        may_shift = self.loss.is_shift_invariant and self.term.box is None
        if may_shift and self.term.null.dimension > outputs * units.intercept:
            coords, coefs = self._without_common_shift(coords, coefs)
        used = np.flatnonzero(coefs.any(axis=0))
        used = used[coords[used].argsort()]
        coords, coefs = coords[used], coefs.take(used, axis=1)
        columns, output_of = np.divmod(coords, outputs)
        count, intercepts = int(columns.searchsorted(units.features)), self.centre[None].repeat(len(coefs), axis=0)
        intercepts[:, output_of[count:]] += coefs[:, count:]
        columns, slopes = columns[:count], coefs[:, :count]
        if units.is_standardized and units.scale is not None:
            slopes = slopes * units.scale[columns]
        if units.shift is not None:
            shifts = units.shift[columns, None]
            if outputs > 1:
                shifts = shifts * (output_of[:count, None] == np.arange(outputs))
            intercepts -= slopes @ shifts
        if self.loss.is_shift_invariant:
            intercepts -= intercepts.mean(axis=1, keepdims=True)
        return coords[:count], slopes, intercepts * (not self.through_origin) + 0.0

    def point(self, coef: Array, alpha: float) -> Point:
        coords = np.arange(len(coef)) if self.term.is_whole else np.union1d(np.flatnonzero(coef), self.term.null.coords)
        return Point(alpha, coords, coef[coords])

    def measure(self, coef: Array) -> tuple[float, float]:
        """The loss and the penalty."""
        coords = np.flatnonzero(coef)
        return float(self.objective.restrict(coords).values(coef[None, coords])[0]), float(self.term.value(coef))

    def penalised(self, point: Point) -> Array | None:
        """What the penalty sees, as (features, outputs), if that is not the user's coefficients."""
        if self.copies is None and not self.units.is_standardized:
            return None
        return point.dense(self.objective.size).reshape(-1, self.loss.outputs)[: self.units.features]

    def _gives(self, penalised: Array, coef: Array) -> bool:
        """Whether these are the user's coefficients to rounding."""
        flat = np.append(penalised, np.zeros(self.loss.outputs * self.units.intercept))
        indices, slopes = self.add_copies(*self.to_user(np.arange(len(flat)), flat[None])[:2])
        return np.allclose(np.bincount(indices, slopes[0], coef.size), coef.ravel(), 1e-11, 0)

    def from_user(self, coef: Array, intercept: Array, alpha: float, penalised: Array | None = None) -> Point:
        """`coef` is (columns, outputs). `penalised` has the exact ties and latent shares that those units lose."""
        units = self.units
        scale = units.scale[:, None] if units.is_standardized and units.scale is not None else np.ones((1, 1))
        if penalised is not None and self._gives(penalised, coef):
            coef, slopes = penalised, penalised * scale
        else:
            slopes = coef if self.copies is None else coef[self.copies] / np.bincount(self.copies)[self.copies, None]
            coef = np.divide(slopes, scale, out=np.zeros(slopes.shape), where=scale > 0)
        intercept = intercept - self.centre + (0 if units.shift is None else units.shift @ slopes)
        flat = np.concatenate([coef.ravel(), intercept]) if units.intercept else coef.ravel()
        return self.point(flat, alpha)
