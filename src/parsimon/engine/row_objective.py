"""A loss of the linear predictor, evaluated on the rows of a design."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from parsimon.data.block import Block, Curvature, cross_product
from parsimon.data.design import Design
from parsimon.data.matrix import add_up
from parsimon.engine.objective import FEW_COEFFICIENTS, DualPoints, Objective, Restriction
from parsimon.engine.screening import Screen, screened
from parsimon.engine.simplex import has_few_rows
from parsimon.losses.base import Loss
from parsimon.losses.rowwise import Rowwise
from parsimon.numerics.cholesky import copy_submatrix
from parsimon.numerics.dense import LONG
from parsimon.numerics.subspace import Subspace
from parsimon.quadratic.model import Model
from parsimon.quadratic.products import DesignHessian
from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import map_shares, map_threads, slices
from parsimon.runtime.types import Array, Indices

_CACHE_ENTRIES = 2**15
_SUSPECT_ENTRIES = 2**20
_THREADED_SLOPES = 2**20
THREADED_BLOCK = 2**21  # entries, whose pass repays handing it to threads
_FUSED_BLOCK = 2**16  # entries; fewer are still in the cache for a second pass
_FEW_ROWS = 128
_TALL = 50  # rows for each column
_LARGEST_BATCH = 2**24
_BALANCED = 2e-15  # of the norms in a product


def _curvature(loss: Loss, predict: Callable[[], Array]) -> Curvature:
    """At one point. For least squares and for kinks it is the same everywhere, so nothing need be predicted."""
    if loss.is_quadratic or not loss.is_smooth:
        return loss.curvature(zero := np.zeros((1, *loss.targets.shape)), zero)
    return loss.curvature(eta := predict(), loss.evaluate(eta)[1])


class RowObjective(Objective):
    resolution = 1e-27

    def __init__(self, design: Design, loss: Loss) -> None:
        self.design, self.loss = design, loss
        self.size = design.units.width * loss.outputs
        self.is_quadratic, self.has_kinks = loss.is_quadratic, not loss.is_smooth
        self.point_entries = self.size + 6 * loss.targets.size
        matrix = design.matrix
        self.is_forgiving = loss.is_smooth and self.size <= FEW_COEFFICIENTS
        self.suits_simplex = self.has_kinks and loss.outputs == 1 and has_few_rows(matrix.shape[0], matrix.is_sparse)
        self.design_in_memory = None if matrix.is_chunked else design
        self.is_light = loss.targets.size <= _FEW_ROWS
        self.is_wide = matrix.shape[1] > matrix.shape[0]
        self.keeps_columns = matrix.shape[0] > _TALL * matrix.shape[1] and not matrix.is_sparse and loss.outputs == 1
        self.batch_entries = min(max(self.batch_entries, matrix.entries), _LARGEST_BATCH)
        is_plain = loss.is_smooth and not matrix.is_sparse and (loss.is_quadratic or loss.outputs == 1)
        gram_work = (2e7 if loss.is_quadratic else 8e6) * is_plain  # other losses build many Gram matrices
        self.whole_limit = max(40, int(np.sqrt(gram_work / matrix.shape[0])))
        # Dense working sets cost their size squared, for the Gram matrix; sparse ones only their size.
        self.room = int(np.sqrt((10 if loss.is_quadratic else 2) * self.size))
        self.room = max(self.room, 30, self.size // 16 * matrix.is_sparse)
        is_large = not matrix.is_sparse and matrix.entries > 700_000 and matrix.shape[1] > 40
        # Long, narrow designs have our own threads, which BLAS's would hold up as they spin.
        is_large &= matrix.shape[0] < LONG or matrix.shape[1] > 1000
        self.suits_threads = is_large or math.prod(matrix.shape) < 5000  # BLAS does not use them on so little

    def restrict(self, coords: Indices, previous: Restriction | None = None) -> Restriction:
        if not isinstance(previous, RowRestriction) or self.loss.outputs > 1:
            return RowRestriction(self.loss, coords, self.design.block(coords), self.design)
        position = np.full(self.size, -1)
        position[previous.coords] = np.arange(len(previous.coords))
        kept = position[coords]
        kept = kept[kept >= 0]
        if self.design.matrix.is_sparse:
            restriction = RowRestriction(self.loss, coords, self.design.block(coords), self.design)
        else:
            room = self._with_room(previous, kept, len(coords))
            room[len(kept) : len(coords)] = self.design.block(coords[len(kept) :]).columns
            block = Block(room[: len(coords)], np.arange(len(coords)), 1)
            restriction = RowRestriction(self.loss, coords, block, self.design)
            restriction.room = room
        known = None if previous.fixed_model is None else previous.fixed_model.known_gram
        if known is not None and len(kept) > len(coords) // 4 and not restriction.block.is_sparse:
            restriction.lent = known, kept
        return restriction

    def _with_room(self, previous: "RowRestriction", kept: Indices, count: int) -> Array:
        """Room for `count` columns or more, of which the first are the kept ones. If it can, it moves none."""
        columns, room = previous.block.columns, previous.room
        previous.room = None
        if room is not None and len(room) >= count and np.array_equal(kept, np.arange(len(columns))):
            return room
        room = np.empty((min(self.size, 4 * count) if self.keeps_columns else count, columns.shape[1]))
        columns.take(kept, axis=0, out=room[: len(kept)], mode="clip")
        return room

    def predict(self, coef: Array) -> Array:
        """The predictors at one point, from all of its coefficients."""
        used = np.union1d(np.flatnonzero(coef), [0])
        return self.design.predict(used, coef[None, used])

    def column_norms(self, coef: Array) -> Array:
        units = self.design.units
        if units.is_standardized and units.intercept:
            return np.ones(self.size)
        centre, _, sd = self.design.matrix.summarise(self.loss.weights, True)
        norms = np.hypot(np.asarray(sd), centre * (not units.intercept)) * (1.0 if units.scale is None else units.scale)
        return np.append(norms, [1.0] * units.intercept).repeat(self.loss.outputs)

    def design_model(self, coords: Indices) -> Model:
        return Model.of(self.design, coords, Curvature(np.tile(self.loss.weights, (self.loss.outputs, 1))))

    def expected_hessian(self, coef: Array) -> DesignHessian:
        eta = np.zeros((1, *self.loss.targets.shape)) if self.loss.is_residual else self.predict(coef)
        return DesignHessian(self.design, self.loss.information(eta))


class _ExtendedModel(Model):
    """Builds its Gram matrix, if asked for one, from the part that the last working set already had."""

    lent: tuple[Array, Indices] | None = None

    def build_gram(self) -> Array:
        if self.lent is None or self.block is None or self.curvature is None:
            return super().build_gram()
        (known, kept), self.lent = self.lent, None
        columns, count = self.block.columns, len(kept)
        gram = np.empty((columns.shape[0],) * 2)
        copy_submatrix(known, kept, gram)
        gram[count:] = cross_product(columns[count:], self.curvature.diagonal[0], columns)
        gram[:count, count:] = gram[count:, :count].T
        return gram


class RowRestriction(Restriction):
    def __init__(self, loss: Loss, coords: Indices, block: Block, design: Design | None) -> None:
        """The design is needed only for gradients outside the working set."""
        self.loss, self.coords, self.block, self.design = loss, coords, block, design
        self.fixed_model: Model | None = None
        self.lent: tuple[Array, Indices] | None = None
        self.room: Array | None = None  # its columns are the first of these

    @cached_property
    def rowwise(self) -> Rowwise | None:  # type: ignore[override]
        return None if self.block.is_sparse else Rowwise.of(np.ascontiguousarray(self.block.columns), self.loss)

    def __sizeof__(self) -> int:
        """Dask's workers count their memory by this."""
        return 8 * (self.block.entries + 3 * self.loss.targets.size)

    def evaluate(self, coef: Array) -> tuple[float, Array]:
        if self.block.columns.size < _FUSED_BLOCK or self.rowwise is None:
            values, derivative = self.loss.evaluate(self.block.predict(coef[None]))
            self.derivative = derivative[0]
            return values[0], self.block.correlate(derivative)[0]
        self.derivative = np.empty(self.loss.targets.shape)
        of_share = partial(self.rowwise.evaluate, np.require(coef, float, ["C", "W"]), self.derivative[0])
        return add_up(map_shares(of_share, self.derivative.size, self.block.columns.size > THREADED_BLOCK))

    def values(self, coefs: Array) -> Array:
        return self.loss.evaluate(self.block.predict(coefs))[0]

    def model(self, coef: Array) -> Model:
        if self.fixed_model is not None:
            return self.fixed_model
        curvature = _curvature(self.loss, lambda: self.block.predict(coef[None]))
        model = _ExtendedModel(*self.block.uncoupled(curvature))
        assert model.curvature is not None
        self._curvature = model.curvature if model.block is self.block else curvature
        model.lent, self.lent = self.lent, None
        if self.loss.is_quadratic:
            self.fixed_model = model
        return model

    def modelled_change(self, steps: Array) -> Array:
        return self._curvature.times(self.block.predict(steps))

    def kinks(self) -> tuple[Block, Loss] | None:
        return None if self.loss.is_smooth else (self.block, self.loss)

    def reach(self, step: Array) -> float:
        return 0.0 if self.loss.is_residual else float(np.abs(self.block.predict(step[None])).max())

    def dual_points(
        self, coefs: Array, free: Subspace, screen: Screen | None = None, duals: Array | None = None
    ) -> DualPoints:
        if duals is None and self.is_intercept(free) and self.loss.profiles_intercept:
            return self.correlated(*self.loss.at_best_intercept(self.block.predict(coefs)), screen)
        slopes = Slopes(self, coefs, free, duals)
        return slopes.dual_points(None if slopes.is_balanced else free.newton_steps(*slopes.free_system()), screen)

    def is_intercept(self, free: Subspace) -> bool:
        if self.design is None or not self.design.units.intercept or not free.dimension or self.loss.outputs > 1:
            return False
        return self.coords[free.coords].tolist() == [self.design.units.features]

    def correlated(
        self, values: Array, dual: Array, divergence: Callable[[Array], Array], screen: Screen | None
    ) -> DualPoints:
        design, coords = self.design, self.coords
        inside = self.block.correlate(dual)  # exact, and centred entry by entry, so that no digits are lost
        if design is None or len(coords) == design.units.width * design.outputs:
            gradients = np.empty(inside.shape)
        elif screen is None or (outlook := screened(design, coords, dual, screen)) is None:
            gradients = design.correlate(dual)
        else:
            suspects = outlook.seen[len(coords) :]
            parts = slices(len(suspects), _SUSPECT_ENTRIES * design.matrix.shape[1] // design.matrix.entries)
            outside = [design.block(suspects[part]).correlate(dual) for part in parts if len(suspects)]
            return DualPoints(values, np.concatenate([inside, *outside], axis=1), divergence, outlook)
        gradients[:, coords] = inside
        return DualPoints(values, gradients, divergence)


class Slopes:
    """The loss's derivative at several points, on its way to being dual feasible. Each result is a mean over rows."""

    def __init__(self, restriction: RowRestriction, coefs: Array, free: Subspace, duals: Array | None) -> None:
        self._restriction, self._loss, self._free = restriction, restriction.loss, free
        self._eta = restriction.block.predict(coefs)
        self._values, self._derivative = np.empty(len(coefs)), np.empty(self._eta.shape)

        def evaluate(part: slice) -> None:
            self._values[part], self._derivative[part] = self._loss.evaluate(self._eta[part])

        self._in_parts(evaluate)
        self._dual = self._derivative if duals is None else duals

    def _in_parts(self, function: Callable[[slice], None]) -> None:
        """A few points at a time, so that the temporaries of a tall problem stay in the cache."""
        if self._eta.size <= _CACHE_ENTRIES:
            return function(slice(None))
        parts = list(slices(len(self._eta), _CACHE_ENTRIES // self._loss.targets.size))
        map_threads(function, parts, None if self._eta.size > _THREADED_SLOPES else 1)
        return None

    @cached_property
    def _block(self) -> Block:
        block, coords = self._restriction.block, self._free.coords
        return block if np.array_equal(coords, np.arange(len(block.column_of))) else block.take(coords)

    @cached_property
    def _curvature(self) -> Curvature:
        # The points between the ends lie between them, near enough for so short a step.
        ends = slice(None, None, max(len(self._eta) - 1, 1) if self._eta.size > _THREADED_SLOPES else 1)
        return self._loss.curvature(self._eta[ends], self._dual[ends])

    @property
    def is_balanced(self) -> bool:
        """Whether the gradient in the unpenalised directions is known to be only rounding."""
        if not self._free.dimension:
            return True
        if not (self._free.is_plain and self._restriction.is_intercept(self._free)):
            return False
        flat = self._dual[:, 0]
        return bool((flat.sum(axis=1) ** 2 <= _BALANCED**2 * flat.shape[1] * np.vecdot(flat, flat)).all())

    def free_system(self) -> tuple[Array, Array]:
        """The Hessian and the gradients in the unpenalised directions."""
        return Model(self._block, self._curvature).on(self._free), self._block.correlate(self._dual)

    def _moved(self, steps: Array | None) -> Array:
        """A linearised Newton step stays inside the conjugate's domain."""
        if steps is None:
            return self._loss.confine(self._dual)
        moved, curvature = self._block.predict(steps), self._curvature

        def move(part: slice) -> None:
            moved[part] = self._loss.confine(self._dual[part] - curvature.times(moved[part]))

        self._in_parts(move)
        return moved

    def _divergence(self, dual: Array, factors: Array) -> Array:
        totals = np.empty(len(dual))

        def bound(part: slice) -> None:
            change = factors[part, None, None] * dual[part]
            change -= self._derivative[part]
            totals[part] = self._loss.divergence(self._eta[part], self._derivative[part], change)

        self._in_parts(bound)
        return totals

    def divergence(self, steps: Array | None, factors: Array) -> Array:
        return self._divergence(self._moved(steps), factors)

    def dual_points(self, steps: Array | None, screen: Screen | None = None) -> DualPoints:
        dual = self._moved(steps)
        return self._restriction.correlated(self._values, dual, partial(self._divergence, dual), screen)
