"""Any loss of a linear predictor, with any penalty: the problem that the general engine solves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from parsimon.data.data import Data
from parsimon.data.design import Design, Units, summary_of
from parsimon.data.moments import Moments
from parsimon.data.noise import Noise
from parsimon.data.pilot import Pilot, may_be_dependent
from parsimon.data.serial import has_memory
from parsimon.data.shared_moments import Fold, SharedMoments, parts_of_folds
from parsimon.engine.chunked_objective import row_objective
from parsimon.engine.composite import Composite
from parsimon.engine.gram_objective import GramObjective
from parsimon.engine.objective import Objective
from parsimon.engine.solution import Limits, Stretch
from parsimon.losses.base import Loss
from parsimon.losses.offset import WithOffset
from parsimon.penalties.base import Term
from parsimon.penalties.bounds.box import Box
from parsimon.penalties.constraints.term import constrain
from parsimon.penalties.items import Chosen, Items
from parsimon.penalties.l1.homotopy import VECTORS, first_columns
from parsimon.problems.adjusted import adjusted_features, are_separated, warn_of_separated_rows, with_medians
from parsimon.problems.base import HeldOut, NullModel, Point, Scorer, Solution
from parsimon.problems.bounds import bounded, check_constant_columns, exactly_at_bounds
from parsimon.problems.general import GeneralProblem, losses_along
from parsimon.problems.grid import default_grid
from parsimon.problems.loss_parameter import with_estimate
from parsimon.problems.scores import null_scores
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices, Mask

_GRAM_COLUMNS = 3000
_THREADED_ENTRIES = 100_000
_LARGEST_COPY = 2**26  # entries
_RICH_ALPHAS, _RICH_TOL, _RICH_SHARE = 16, 1e-3, 0.25  # for a rough fit with up to this many dimensions a row
_KINK_RESOLUTION = 1e-9  # of the empty model's loss: what a refit under a loss with kinks can tell from zero


@dataclass(eq=False, kw_only=True)
class Regression(GeneralProblem):
    kind = "regression"
    is_signal = False  # whether X is the identity

    loss: Loss
    standardize: bool
    bounds: Box | None = None  # on `coefficients`, in the user's units
    has_design: bool = True  # whether X is the user's
    through_origin: bool = False  # whether the intercept is only there to centre X, and is constrained to be zero
    by_moments: bool = False  # whether X is read once, into its Gram matrix
    shared: SharedMoments | None = None
    open_loss: Loss | None = None  # as it was asked for, if `loss` holds an estimate

    @classmethod
    def like(cls, other: "Regression", **changes: Any) -> Self:
        return cls(**{field.name: getattr(other, field.name) for field in fields(other)} | changes)

    def on(self, rows: Indices) -> Self:
        """Gaps are filled again, and any estimate in the loss is made again, so that held-out rows have no part."""
        return replace(self, data=self.data.filled_from(rows), rows=rows, known_noise=None).estimated()

    def only(self, rows: Indices) -> Self:
        """As if the user had given these rows and no others, so that any rule or test can run on it."""
        return replace(self.by_rows, data=self.data.only(rows), known_noise=None).estimated()

    def estimated(self) -> Self:
        return self if self.open_loss is None else with_estimate(self, self.open_loss)

    def expecting(self, alphas: int, folds: Sequence[Fold] = ()) -> Self:
        if not self._prefers_moments(alphas):
            return self.by_rows
        may_share = folds and not self.data.gaps  # each fold has its own fills
        if may_share and (part_of := parts_of_folds(folds, self.data.weights, self.data.matrix.shape[1])) is not None:
            return self.sharing(part_of)
        return self if self.by_moments else replace(self, by_moments=True)

    def _prefers_moments(self, alphas: int) -> bool:
        """Whether one product of X with itself costs less than the passes that solving at this many alphas takes."""
        matrix = self.data.matrix
        n, p = matrix.shape
        if not self.loss.is_quadratic or self.is_signal:
            return False
        if matrix.is_chunked:
            return p <= min(n, _GRAM_COLUMNS)
        most = 500 if matrix.is_sparse else min(150 + 12 * alphas, _GRAM_COLUMNS)
        return alphas > 0 and p <= min(n, most)

    def sharing(self, part_of: Indices) -> Self:
        """X is read once. After that, `on` takes only rows that are whole parts."""
        data, part_of = self.data, part_of.astype(np.uint8)
        parts = data.matrix.part_moments(part_of, data.y, data.weights, self.intercept or self.standardize)
        return replace(self, by_moments=True, shared=SharedMoments(part_of, parts))

    @property
    def by_rows(self) -> Self:
        """With an engine that reads the rows themselves."""
        return replace(self, by_moments=False, shared=None) if self.by_moments else self

    @property
    def with_design(self) -> Self:
        """With an engine that has the rows at hand, whatever it solves from."""
        return self.by_rows if self.engine.design is None else self

    @property
    def source(self) -> str:
        return self.kind if self.has_design else "signal"

    @property
    def loss_object(self) -> Loss:
        return self.loss

    def dependent_noise(self, with_design_effect: bool = False) -> Noise:
        part = self.part
        if not (self.has_design and may_be_dependent(self.noise, part.outcomes[part.schedule.order].T)):
            return self.noise
        loss = self.loss_on(part, np.zeros(part.y.shape[1]))
        residuals = loss.targets
        if not loss.is_quadratic:
            residuals = loss.evaluate(loss.best_constant()[None, :, None] + 0 * residuals)[1][0] / loss.weights
        return Pilot(part.matrix, part.outcomes.T, residuals, part.weights, self.noise).noise(with_design_effect)

    def leaves_memory(self) -> bool:
        """Not so if the columns themselves follow the rows' order, as splines do, or the levels of a sorted file."""
        problem = self.by_rows
        engine, richest = problem.engine, problem.engine.empty.point
        for point in problem.walk(default_grid(problem, _RICH_ALPHAS), Limits(_RICH_TOL), _RICH_ALPHAS // 4):
            if problem.candidate(point).dimension > _RICH_SHARE * self.part.y.size:
                break
            richest = point
        slopes = engine.slopes(problem.dense(richest)) / np.sqrt(engine.loss.weights)
        return has_memory(slopes[:, self.part.schedule.order])

    @property
    def precisions(self) -> Array:
        """Of the rows in use."""
        return self.noise.precisions

    @property
    def is_small(self) -> bool:
        return self.data.matrix.entries < _THREADED_ENTRIES

    # In the solvers' units

    def _moments(self, part: Data) -> Moments | None:
        if self.shared:
            return self.shared.of(self.data.rows if part.indices is None else part.indices)
        if self.by_moments:
            return part.matrix.moments(part.y, part.weights, self.intercept or self.standardize)
        return None

    @cached_property
    def _outputs(self) -> Indices | slice:
        """Those that these rows can fit."""
        return slice(None) if self.rows is None else self.loss.usable(self.data.y, self.rows, self.rows[:0])[0]

    def _units(self, moments: Moments | None) -> Units:
        part = self.part
        with_sd = self.standardize or self.constraints is not None or self.through_origin
        if not (self.intercept or with_sd):
            return Units(self.coefficients.features, False)
        if moments:
            summary = summary_of(moments, self.data.matrix, with_sd)
        else:
            summary = part.matrix.summarise(part.weights, with_sd)
        if self.standardize:
            summary = summary._replace(constant=summary.constant | self.data.matrix.remainders(summary))
        units = Units.of(summary, self.intercept, self.standardize)
        if self.adjusted and not self.loss.is_residual and units.shift is not None and not part.matrix.is_sparse:
            columns = adjusted_features(self.coefficients, self.adjusted)
            return replace(units, shift=with_medians(units.shift, part.matrix, columns))
        return units

    def loss_on(self, part: Data, centre: Array) -> Loss:
        targets, offsets = part.y[:, self._outputs] - centre, part.row_values.get("offset")
        if offsets is None or self.loss.is_residual:
            return self.loss.on(targets, part.weights)
        return WithOffset(self.loss).on(targets, part.weights, offsets[:, self._outputs].T)

    def _objective(self, part: Data, moments: Moments | None, units: Units, centre: Array) -> tuple[Objective, Loss]:
        loss = self.loss_on(part, centre)
        if moments:
            return GramObjective(units.gram(moments, centre), loss.outputs), loss
        return row_objective(Design(part.matrix, units, loss.outputs), loss), loss

    @cached_property
    def engine(self) -> Composite:
        """Shifts and scales come from these rows alone."""
        part, moments = self.part, self._moments(self.part)
        units, targets = self._units(moments), part.y[:, self._outputs]
        centre = np.zeros(targets.shape[1])
        if self.intercept and self.loss.is_residual and not self.through_origin:
            centre = moments.mean[units.features :] if moments else self.loss.on(targets, part.weights).best_constant()
        objective, loss = self._objective(part, moments, units, centre)
        term = self.term.fresh()
        kept: Indices | slice = slice(None)
        if loss.outputs != part.y.shape[1]:
            if term.is_whole:
                raise NoSolutionError("These rows lack a class.")
            kept = np.arange(self.coefficients.size).reshape(units.width, -1)[:, self._outputs].ravel()
            term = term.take(kept)
        term = self._constrained(self._bounded(term, units, kept), units, kept)
        engine = Composite(objective, term, loss, units, centre, self.coefficients.copies)
        engine.columns, engine.may_separate = len(self.names), bool(self.adjusted)
        engine.through_origin, engine.is_signal = self.through_origin, self.is_signal
        if self.rows is None and not (moments and part.matrix.is_sparse):  # centring as moments do would fill it
            engine.design = Design(part.matrix, units, loss.outputs)
        if self.rows is None and self.penalty.must_be_pinned and not self.is_signal:
            engine.check_pinned(self.names)
        return engine

    def _bounded(self, term: Term, units: Units, kept: Indices | slice) -> Term:
        """With the user's bounds, on the `kept` coefficients."""
        if self.bounds is None:
            return term
        if self.rows is None:
            check_constant_columns(self.bounds, self.coefficients, units)
        return bounded(term, self.bounds, self.coefficients, units, kept)

    def export(self, stretch: Stretch) -> list[Solution]:
        solutions = super().export(stretch)
        if self.bounds is None or not self.standardize:
            return solutions
        return exactly_at_bounds(solutions, self.bounds, self.coefficients)

    def warn_of_oddities(self) -> None:
        if self.adjusted and not self.loss.is_residual and self.engine.empty.escape is not None:
            warn_of_separated_rows()

    def fills(self) -> Array:
        """For a gap in each column of X: its mean over the rows in use."""
        if self.data.gaps:
            return self.data.gaps.fills
        means, part, copies = self.engine.units.shift, self.part, self.coefficients.copies
        has_medians = self.adjusted and not self.loss.is_residual
        if means is None or has_medians or not means.all():  # some column is not shifted by its mean
            means = np.empty(self.coefficients.features)
            part.matrix.correlate(part.weights[None] / part.weights.sum(), means[None])
        fills = np.zeros(len(self.names))
        fills[slice(None) if copies is None else copies] = means
        return fills

    def _constrained(self, term: Term, units: Units, kept: Indices | slice) -> Term:
        """With the user's constraints and our own, on the `kept` coefficients."""
        if units.norms is None:
            return term
        layout, outputs, spread = self.coefficients, self.coefficients.outputs, self.coefficients.spread
        is_fixed = units.is_standardized & (units.norms == 0)  # the penalty sees `sd * coef`, which is 0
        blocks = []
        if self.through_origin and units.shift is not None:  # first, since only the first row is kept exactly
            seen = np.diff(np.eye(outputs), axis=0) if self.loss.is_shift_invariant else np.eye(outputs)
            blocks.append((np.kron(np.append(-units.shift * ~is_fixed, 1.0), seen), np.zeros(len(seen))))
        if self.constraints is not None:
            rows, right = self.user_constraints()
            blocks.append((rows * ~spread(is_fixed, False), right))
        if term.is_whole and is_fixed.any():  # any other penalty leaves such a coefficient at 0 anyway
            fixed = np.flatnonzero(spread(is_fixed, False))
            blocks.append((fixed[:, None] == np.arange(layout.size), np.zeros(len(fixed))))
        if not blocks:
            return term
        rows, right = map(np.concatenate, zip(*blocks, strict=True))
        sds = None
        if units.is_standardized and units.scale is not None:
            sds = 1 / spread(np.where(is_fixed, 1.0, units.scale), 1.0)[kept]
        return constrain(term, rows[:, kept] * 1.0, right, sds, spread(units.norms, 1.0)[kept])

    # The rules for alpha

    def held_out(self, rows: Indices) -> Scorer:
        assert self.rows is not None
        rows = self.loss.usable(self.data.y, self.rows, rows)[1]
        if len(rows) and self.adjusted and self.engine.empty.escape is not None:
            rows = rows[~are_separated(self.engine, self.data.take(rows).matrix)]
        if not len(rows):
            raise NoSolutionError("No held-out row has a class that the fit has seen.")
        part, engine = self.data.take(rows), self.engine
        objective, loss = self._objective(part, self._moments(part), engine.units, engine.centre)

        def score(stretch: Stretch) -> HeldOut:
            if not loss.is_robust:
                return HeldOut(losses_along(objective, stretch))
            eta = Design(part.matrix, engine.units, loss.outputs).predict(stretch.coords, stretch.coefs)
            return HeldOut(loss.evaluate(eta)[0], loss.capped(eta))

        return Scorer(score, float(part.weights.sum()))

    @cached_property
    def _untied(self) -> Composite:
        """Among ties, chance moves a median by a whole step, and gains far more than a parameter's price."""
        loss = self.engine.loss.untied()
        return replace(self.engine, objective=row_objective(self.engine.rows, loss), loss=loss)

    def least_loss(self, subspace: Any, start: Array) -> float:
        """Under a robust loss the deviance is the log of the loss, in which one outlier would drown every gain."""
        if not self.loss.is_robust:
            return super().least_loss(subspace, start)
        values = self._untied.refit(subspace, start, self.engine.empty.scale).values
        return self._untied.capped_loss(Point(0.0, subspace.coords, values).dense(self.engine.objective.size))

    def deviance(self, value: float) -> float:
        engine, loss = self.engine, self.engine.loss
        rounding = 100 * max(engine.objective.resolution, 1e-20) if loss.is_smooth else _KINK_RESOLUTION
        return loss.deviance(max(value, rounding * engine.typical_loss), self.observations)

    def weighed(self, pilot: Callable[[Self], float], limits: Limits) -> Self:
        if not (self.noise.is_uneven and self.loss.is_smooth) or self.is_signal:  # at a kink only signs count
            return self
        by_rows = self.by_rows
        engine = by_rows.engine

        def noise_at(point: Point) -> Noise:
            slopes = engine.slopes(point.dense(engine.objective.size)) / engine.loss.weights
            return self.noise.given((slopes**2).sum(axis=0))

        cautious = min(self.noise, noise_at(engine.empty.point), key=lambda noise: noise.observations)
        alpha = pilot(replace(self, known_noise=cautious))
        return replace(self, known_noise=noise_at(by_rows.solve(alpha, limits).point(0)))

    def null_model(self, limits: Limits) -> NullModel:
        """Bounds only lower the alpha that noise needs, so they are left out unless their effect has a formula."""
        problem = self.by_rows
        if self.bounds is not None and problem.engine.term.needs_multipliers:
            problem = replace(problem, bounds=None)
        return null_scores(problem, limits)

    # Resampling

    def open_items(self, items: Items) -> Mask:
        layout, term = self.coefficients, self.term
        is_penalised = term.allowed(layout.size)
        is_penalised[term.free] = False
        return items.is_open(is_penalised[: layout.features * layout.outputs : layout.outputs])

    def chosen(self, items: Items, point: Point) -> Chosen:
        return items.chosen(point.coords, point.values, self.engine.loss.outputs, self.rows if self.is_signal else None)

    @property
    def suits_blocks(self) -> bool:
        is_tall = self.data.matrix.shape[1] <= 500 and self.part.size >= 4000
        return is_tall and self.loss.is_quadratic and not (self.is_signal or self.data.gaps)

    def homotopy(self, depth: float) -> Callable[[Indices, int, float], Indices | None] | None:
        """The first columns to enter on some rows, for the plain lasso on a dense design small enough to copy."""
        matrix, weights, reciprocals = self.data.matrix, self.data.weights, self.term.lasso_weights
        n, p = matrix.shape
        if reciprocals is None or len(self.term.free) != self.intercept or self.bounds is not None:
            return None
        if (
            not self.loss.is_quadratic
            or self.data.y.shape[1] > 1
            or self.constraints is not None
            or self.through_origin
        ):
            return None
        largest = 2**21 if self.suits_blocks else _LARGEST_COPY
        if matrix.is_sparse or matrix.is_chunked or self.data.gaps or n * p > largest:
            return None
        centre = matrix.summarise(weights, False).centre if self.intercept else None
        X, y = np.ascontiguousarray(matrix.columns(np.arange(p), centre).T), self.data.y[:, 0].copy()

        def first(rows: Indices, most: int, floor: float) -> Indices | None:
            most, shares = min(most, p, len(rows) - self.intercept), weights[rows] / weights[rows].sum()
            active, work = np.empty(most, dtype=np.int64), np.empty((VECTORS, max(p, len(rows), 2 * most + 2)))
            size = first_columns(
                X, y, rows, shares, reciprocals[:p].copy(), self.intercept, self.standardize, floor,
                0.0 if floor else depth, work, np.empty((most, p)), np.empty((most, most)), active, np.arange(most),
            )  # fmt: skip
            return active[:size] if size == most or floor else None  # only a walk can tell whether to go deeper

        return first
