"""Each loss as a weighted least-squares problem near one fit, and as a deviance with critical values."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import islice, takewhile
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import fdtrc, fdtri

from parsimon.data.block import Curvature
from parsimon.data.design import Design
from parsimon.data.responses import combined
from parsimon.data.whitening import Whitening
from parsimon.engine.arrow import sparse_gram
from parsimon.engine.chunked_objective import row_objective
from parsimon.engine.face_fit import fit_subspace
from parsimon.inference.support.pool import Fit, inverse_root
from parsimon.inference.support.profile import Profile
from parsimon.inference.support.projection import ROUNDING
from parsimon.losses.base import Loss
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.lockstep import each, map_in_lockstep
from parsimon.runtime.types import Array, Indices

_MANY = 1e7  # degrees of freedom at which a noise level is as good as known
_ROWS_FOR_CHORDS = 30  # for each coefficient: with fewer, the Hessian changes much from one model to the next
_CHORD_RATE = 0.2  # of the last step's gain: a slower approach is left to Newton's method
_FEW_DIGITS = 1e8  # times a unit of deviance: the scale that a refit's tolerance is a share of
_SLIGHT_GAIN = 2e-3  # in deviance
_SHARED_REFITS, _SHARED_SIZE = 48, 150  # on data in chunks, so many refits of so many coefficients share their passes
_SURE = 6.0  # log odds; a separating fit is pulled back to this, where rows still have weight


@lru_cache(maxsize=2**16)
def critical_ratio(rank: float, spare: float, tail: float) -> float:
    """The F ratio that noise exceeds with probability `tail`."""
    return float(1 / fdtri(spare, rank, tail)) if spare > 0 else math.inf


def _rao(observations: float, responses: int, rank: int, dimension: int) -> tuple[float, float, float]:
    """The two degrees of freedom, and the scale of a fall. Exact if the rank or the responses number 1 or 2."""
    rank, spare = max(rank, 1), observations - dimension
    power = math.sqrt(((rank * responses) ** 2 - 4) / (rank**2 + responses**2 - 5)) if rank * responses > 2 else 1.0
    freedom = (spare - (responses - rank + 1) / 2) * power - rank * responses / 2 + 1
    return rank * responses, freedom if spare >= responses else 0.0, observations * power


@lru_cache(maxsize=2**14)
def _wilks_price(observations: float, responses: int, rank: int, dimension: int, tail: float) -> float:
    used, spare, scale = _rao(observations, responses, rank, dimension)
    return scale * math.log1p(critical_ratio(used, spare, tail) * used / spare) if spare > 0 else math.inf


class Ratio(NamedTuple):
    """An F statistic."""

    value: float
    rank: float
    spare: float

    def chance(self, inflation: float = 1.0, freedom: float = math.inf) -> float:
        """That noise gives as much, if its variance is `inflation` times the model's, and known to that `freedom`."""
        if not (self.spare > 0 and self.value > 0):
            return 1.0
        return float(fdtrc(self.rank, min(self.spare, freedom), self.value / max(inflation, TINY)))


class Likelihood(ABC):
    """Near the current fit, the loss is least squares with weights `curvature` and weighted responses `pulls`."""

    is_exact: bool  # whether that holds everywhere
    has_free_noise: bool  # whether the model leaves the size and the tails of the noise open
    curvature: Curvature
    pulls: Array  # (responses, outputs, rows)
    total: Array  # the responses' mean outer product
    design: Design
    weights: Array  # of the rows
    targets: Array
    observations: float
    dispersion = 0.0  # what divides a deviance; 0 if the noise's size is fitted with each model
    unit = 1.0  # of a lone response, in the targets' own
    whitening = Whitening()  # of the rows' noise
    design_effect = 1.0  # a factor of `dispersion`, if that allows for the rows' dependence in place of whitening them

    def coords(self, columns: Indices) -> Indices:
        return columns

    @property
    def width(self) -> int:
        """How many coefficients a column has."""
        return len(self.coords(np.arange(1)))

    def move_to(self, coords: Indices) -> None:  # noqa: B027
        """Expand about the refit on these coefficients, unless the expansion is exact."""

    def at(self, coords: Indices) -> Self:
        """A copy that has moved there."""
        moved = copy.copy(self)
        moved.move_to(coords)
        return moved

    def profiled(self, coords: Indices) -> tuple["Likelihood", Profile | None]:
        """As `at`, for a fit that is always finite. Also the likelihood itself, if it may be far from quadratic."""
        return self.at(coords), None

    def expect_refits(self, models: Iterable[Indices]) -> None:  # noqa: B027
        """These may be asked for, likeliest first."""

    def known_refit(self, coords: Indices) -> Array | None:
        """Its coefficients, if they are at hand and would save passes over data in chunks."""
        return None

    def refit_deviance(self, coords: Indices, fit: Fit) -> float:
        """Asked only where the expansion is not exact. `fit` is the quadratic's, on these coefficients."""
        raise NotImplementedError

    @abstractmethod
    def whitener(self, squares: Array) -> Array:
        """What gives the responses unit variance, given the residuals' mean outer product."""

    @abstractmethod
    def deviance(self, squares: Array) -> float:
        """From the residuals' mean outer product."""

    @abstractmethod
    def price(self, rank: int, dimension: int, tail: float) -> float:
        """The fall that `rank` useless directions exceed with probability `tail`. `dimension` counts them in."""

    @abstractmethod
    def ratio(self, fall: float, rank: int, dimension: int) -> Ratio:
        """A fall as an F ratio: the inverse of `price`."""

    @abstractmethod
    def noise(self, squares: Array, dimension: int) -> Array:
        """The covariance of the responses, for one observation."""

    def working(self) -> tuple[Curvature, Array, float]:
        """The expected curvature, the weighted responses under it, and how far residuals understate the noise."""
        return self.curvature, self.pulls, 1.0

    # All that the search reads from the rows

    def normal_equations(self, coords: Indices, is_wide: bool) -> tuple[Any, Array]:
        def products(design: Design, curvature: Curvature, pulls: Array) -> tuple[Any, Array]:
            block = design.block(coords)
            if is_wide and curvature.couples_rows():  # it has no zeros
                return sp.csc_array(block.gram(curvature)), block.correlate(pulls)
            return sparse_gram(block, curvature) if is_wide else block.gram(curvature), block.correlate(pulls)

        return self.design.total(products, self.curvature, self.pulls)

    def beside(self, coords: Indices, spans: Array, effects: Array) -> tuple[Array, Array, Array]:
        """For all coefficients: products with a fit's residuals and with its basis, and the squared length left."""
        fitted, design = effects.T @ spans, self.design

        def correlate_residuals(rows: Design, curvature: Curvature, pulls: Array) -> Array:
            return rows.correlate(pulls - curvature.times(rows.block(coords).predict(fitted)))

        squares, scores, loadings = each(
            design.matrix.is_chunked,
            self.squared_norms,
            lambda: design.total(correlate_residuals, self.curvature, self.pulls),
            lambda: design.hessian_times(coords, self.curvature, spans),
        )
        return scores, loadings, np.maximum(squares - np.einsum("mj,mj->j", loadings, loadings), 1e-9 * squares)

    def by_row(self, fit: Fit) -> tuple[Array, Array, Array]:
        """A fit's basis, that times the curvature, and its weighted residuals."""
        basis = self.design.predict(*fit.coefficients())
        weighted = self.curvature.times(basis)
        return basis, weighted, self.pulls - combined(fit.effects.T, weighted)

    def squared_norms(self) -> Array:
        """The diagonal of the Hessian in all coefficients."""
        if self.curvature.couples_rows() and not self.design.matrix.is_sparse:
            return self.design.squared_norms(self.curvature)
        design, own = self.design, self.curvature.own() + TINY
        scale = 1.0 if design.units.scale is None else design.units.scale
        spreads = np.zeros((design.units.width, len(own)))
        reads = [partial(design.matrix.summarise, weights, True) for weights in own]
        sums, *summaries = each(design.matrix.is_chunked, partial(design.correlate, own[None]), *reads)
        for output, summary in enumerate(summaries):
            spreads[: design.units.features, output] = (summary.sd * scale) ** 2
        sums, totals = sums.reshape(spreads.shape), own.sum(axis=1)
        return (spreads * totals + sums**2 / totals).ravel()


class LeastSquares(Likelihood):
    """Several responses may have any covariance: the test is Wilks's, and for one response the F test."""

    is_exact = has_free_noise = True

    def __init__(self, design: Design, loss: Loss, observations: float, norms: list[Array] | None = None) -> None:
        """`norms` is where `squared_norms` is kept, if several regressions on one design share it."""
        self._norms, self.targets = [] if norms is None else norms, loss.targets
        self.design, self.observations = Design(design.matrix, design.units, 1), observations
        targets = loss.targets
        weights = self.weights = loss.weights
        sizes = np.sqrt(np.maximum(targets**2 @ weights, TINY))
        targets, self.unit = targets / sizes[:, None], sizes[0]
        if len(targets) > 1:  # their leading combinations, as many as leave a covariance that can be estimated
            sizes, vectors = np.linalg.eigh((targets * weights) @ targets.T)
            count = max(1, min(int((sizes > 1e-9 * sizes[-1]).sum()), int(observations // 4)))
            targets = (vectors[:, -count:] / np.sqrt(np.maximum(sizes[-count:], TINY))).T @ targets
        self.curvature, self.pulls = Curvature(weights[None]), (targets * weights)[:, None]
        self.total = np.eye(len(targets)) * (1 + ROUNDING)

    def whitener(self, squares: Array) -> Array:
        if len(squares) == 1:
            return np.maximum(squares, ROUNDING) ** -0.5
        return inverse_root(squares + 1e3 * ROUNDING * self.total)

    def deviance(self, squares: Array) -> float:
        return -2 * self.observations * float(np.log(self.whitener(squares).diagonal()).sum())

    def price(self, rank: int, dimension: int, tail: float) -> float:
        return _wilks_price(self.observations, len(self.total), rank, dimension, tail)

    def ratio(self, fall: float, rank: int, dimension: int) -> Ratio:
        used, spare, scale = _rao(self.observations, len(self.total), rank, dimension)
        return Ratio(math.expm1(min(fall / scale, 500)) * spare / used, used, spare)

    def squared_norms(self) -> Array:
        if not self._norms:
            self._norms.append(super().squared_norms())
        return self._norms[0]

    def noise(self, squares: Array, dimension: int) -> Array:
        return (squares + ROUNDING * self.total) * self.observations / max(self.observations - dimension, 1e-9)


class Generalized(Likelihood):
    """Any other loss. The quadratic proposes models, and refits decide: the test is the likelihood ratio's."""

    is_exact = False
    _place: bytes | None  # the coefficients whose refit it is expanded about

    def __init__(self, design: Design, loss: Loss, observations: float, coef: Array) -> None:
        """`coef` is the penalised fit."""
        self.design, self.total, self.has_free_noise = design, np.zeros((1, 1)), loss.has_free_noise
        self.observations, self.weights, self.targets = observations, loss.weights, loss.outcomes
        self._outputs = loss.outputs - loss.is_shift_invariant  # the last class is the baseline
        coef = coef.reshape(-1, loss.outputs)
        self._coef = (coef - coef[:, -1:] * loss.is_shift_invariant).ravel()
        eta = row_objective(design, loss).predict(self._coef)
        self._given, self._place = loss, None
        self._round_at(eta)
        self._expand(eta, min(np.count_nonzero(self._coef) / loss.outputs, self.observations / 2))

    def coords(self, columns: Indices) -> Indices:
        return (columns[:, None] * self._loss.outputs + np.arange(self._outputs)).ravel()

    def _round_at(self, eta: Array) -> None:
        self._loss = self._given.smoothed(eta)
        self._objective = row_objective(self.design, self._loss)
        self._refits: dict[bytes, tuple[Array, float, bool]] = {}
        self._near: dict[bytes, tuple[Array, float] | None] = {}

    def _expand(self, eta: Array, columns: float) -> None:
        loss, derivative = self._loss, self._loss.evaluate(eta)[1]
        self.curvature = loss.curvature(eta, derivative)
        self.pulls = self.curvature.times(eta) - derivative
        self.dispersion = self.design_effect * loss.dispersion(derivative, self.curvature, columns, self.observations)
        self._eta, self._derivative = eta, derivative

    def working(self) -> tuple[Curvature, Array, float]:
        expected = self._loss.working_curvature(self._eta, self.curvature)
        pearson = np.sum(self._derivative**2 / np.maximum(expected.diagonal, TINY)) / self._outputs
        shortfall = 1.0 if self.has_free_noise else max(self.dispersion / pearson, 1.0)
        return expected, expected.times(self._eta) - self._derivative, shortfall

    def _refit(self, coords: Indices) -> tuple[Array, float, bool]:
        if (key := coords.tobytes()) not in self._refits:
            restriction, near = self._objective.restrict(coords), self._near.get(key)
            start = near[0] if near else self._coef[coords]
            losses = restriction.values(np.array([start, 0 * start]))
            start = start * (losses[0] <= losses[1])
            found = (start, losses[0], True)
            if len(coords):
                scale = _FEW_DIGITS * self.dispersion / self.observations
                found = fit_subspace(restriction, Subspace(coords), start, scale)[:3]
            self._refits[key] = found
        return self._refits[key]

    def expect_refits(self, models: Iterable[Indices]) -> None:
        if self.design.matrix.is_chunked:
            small = takewhile(lambda coords: len(coords) <= _SHARED_SIZE, models)
            new = (coords for coords in small if coords.tobytes() not in self._refits)
            map_in_lockstep(self._refit, list(islice(new, _SHARED_REFITS)), _SHARED_REFITS)

    def known_refit(self, coords: Indices) -> Array | None:
        values, _, is_bounded = self._refits.get(coords.tobytes(), (None, 0.0, False))
        return values if is_bounded and self.design.matrix.is_chunked else None

    def refit_deviance(self, coords: Indices, fit: Fit) -> float:
        if (key := coords.tobytes()) not in self._refits and key not in self._near:
            self._near[key] = self._by_chords(coords, fit)
        loss = near[1] if key not in self._refits and (near := self._near[key]) else self._refit(coords)[1]
        return 2 * self.observations * loss / self.dispersion

    def _by_chords(self, coords: Indices, fit: Fit) -> tuple[Array, float] | None:
        """Newton's method with the quadratic's own Hessian, if that closes in quickly: the values, and their loss."""
        if fit.pool.narrowed or not len(coords) or self.observations < _ROWS_FOR_CHORDS * len(coords):
            return None
        used, spans = fit.coefficients()
        restriction, spans = self._objective.restrict(coords), spans[:, np.searchsorted(used, coords)]
        values, last = fit.effects[:, 0] @ spans, math.inf
        while True:
            loss, gradient = restriction.evaluate(values)
            score = spans @ gradient
            values, gain = values - score @ spans, float(score @ score) / 2
            if 2 * self.observations * gain < _SLIGHT_GAIN * self.dispersion:
                return values, loss - gain
            if not gain < last * _CHORD_RATE:
                return None
            last = gain

    def move_to(self, coords: Indices) -> None:
        if coords.tobytes() == self._place and self._given.is_smooth:
            return
        (values, _, is_bounded), self._place = self._refit(coords), coords.tobytes()
        eta = self.design.predict(coords, values[None]) if len(coords) else 0 * self._loss.targets[None]
        shrinkage = 1.0
        if self._loss.for_classes and not is_bounded:
            shrinkage = min(1.0, _SURE / (np.median(np.abs(eta)) + TINY))
        self._coef = np.zeros(len(self._coef))
        self._coef[coords] = shrinkage * values
        if not self._given.is_smooth:
            self._round_at(eta)
        if not is_bounded:  # separated rows keep some curvature, or the column that separates them would look constant
            eta = self._loss.within_reach(shrinkage * eta, 2 * _SURE)
        self._expand(eta, len(coords) / self._outputs)

    def profiled(self, coords: Indices) -> tuple[Likelihood, Profile | None]:
        moved, (values, _, is_bounded) = self.at(coords), self._refit(coords)
        if self._loss.is_residual or (is_bounded and self.design.matrix.is_chunked):  # there, passes are dear
            return moved, None
        profile = Profile(self.design, self._loss, coords, self.observations, values if is_bounded else None)
        if profile.is_firth:
            moved._expand(self.design.predict(coords, profile.values[None]), len(coords) / self._outputs)
        return moved, profile

    def whitener(self, squares: Array) -> Array:
        return np.full((1, 1), self.dispersion**-0.5)

    def deviance(self, squares: Array) -> float:
        return self.observations * float(squares[0, 0]) / self.dispersion

    def _spare(self, dimension: int) -> float:
        return self.observations * self._outputs - dimension if self.has_free_noise else _MANY

    def price(self, rank: int, dimension: int, tail: float) -> float:
        return max(rank, 1) * critical_ratio(max(rank, 1), self._spare(dimension), tail)

    def ratio(self, fall: float, rank: int, dimension: int) -> Ratio:
        return Ratio(fall / max(rank, 1), max(rank, 1), self._spare(dimension))

    def noise(self, squares: Array, dimension: int) -> Array:
        return np.full((1, 1), self.dispersion)


def likelihood_of(
    design: Design, loss: Loss, observations: float, coef: Array, norms: list[Array] | None = None
) -> Likelihood:
    if loss.is_quadratic:
        return LeastSquares(design, loss, observations, norms)
    return Generalized(design, loss, observations, coef)
