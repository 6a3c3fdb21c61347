"""Each loss as a weighted least-squares problem near one fit, and as a deviance with critical values."""

import math
from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np
from scipy.special import fdtri

from parsimon.data.block import Curvature
from parsimon.data.design import Design
from parsimon.engine.chunked_objective import row_objective
from parsimon.engine.face_fit import fit_subspace
from parsimon.inference.support.sweep import inverse_root
from parsimon.losses.base import Loss
from parsimon.numerics.subspace import Subspace
from parsimon.runtime.types import Array, Indices

_MANY = 1e7  # degrees of freedom at which a noise level is as good as known
_ROUNDING = 1e-11  # of the response's mean square: no residual counts as smaller
_SURE = 6.0  # log odds; a separating fit is pulled back to this, where rows still have weight


@lru_cache(maxsize=2**16)
def critical_ratio(rank: float, spare: float, tail: float) -> float:
    """The F ratio that noise exceeds with probability `tail`."""
    return float(1 / fdtri(spare, rank, tail)) if spare > 0 else math.inf


class Likelihood(ABC):
    """Near the current fit, the loss is least squares with weights `curvature` and weighted responses `pulls`."""

    is_exact: bool  # whether that holds everywhere
    has_free_noise: bool  # whether the model leaves the size and the tails of the noise open
    curvature: Curvature
    pulls: Array  # (responses, outputs, rows)
    total: Array  # the responses' mean outer product
    design: Design
    weights: Array  # of the rows
    observations: float

    def coords(self, columns: Indices) -> Indices:
        return columns

    def move_to(self, coords: Indices) -> None:  # noqa: B027
        """Expand about the refit on these coefficients, unless the expansion is exact."""

    def refit_deviance(self, coords: Indices) -> float:
        """Asked only where the expansion is not exact."""
        raise NotImplementedError

    @abstractmethod
    def whitener(self, squares: Array) -> Array:
        """What the responses are multiplied by for `fall`, given the residuals' mean outer product."""

    @abstractmethod
    def fall(self, whitened: Array) -> Array:
        """In the deviance, for each row of squared singular values."""

    @abstractmethod
    def deviance(self, squares: Array) -> float:
        """From the residuals' mean outer product."""

    @abstractmethod
    def price(self, rank: int, dimension: int, tail: float) -> float:
        """The fall that `rank` useless directions exceed with probability `tail`. `dimension` counts them in."""

    @abstractmethod
    def noise(self, squares: Array, dimension: int) -> Array:
        """The covariance of the responses, for one observation."""


class LeastSquares(Likelihood):
    """Several responses may have any covariance: the test is Wilks's, and for one response the F test."""

    is_exact = has_free_noise = True

    def __init__(self, design: Design, loss: Loss, observations: float) -> None:
        self.design, self.observations = Design(design.matrix, design.units, 1), observations
        targets = loss.targets
        weights = self.weights = loss.weights
        targets = targets / np.sqrt(np.maximum(targets**2 @ weights, 1e-300))[:, None]
        if len(targets) > 1:  # their leading combinations, as many as leave a covariance that can be estimated
            sizes, vectors = np.linalg.eigh((targets * weights) @ targets.T)
            count = max(1, min(int((sizes > 1e-9 * sizes[-1]).sum()), int(observations // 4)))
            targets = (vectors[:, -count:] / np.sqrt(np.maximum(sizes[-count:], 1e-300))).T @ targets
        self.curvature, self.pulls = Curvature(weights[None]), (targets * weights)[:, None]
        self.total = np.eye(len(targets)) * (1 + _ROUNDING)

    def whitener(self, squares: Array) -> Array:
        if len(squares) == 1:
            return np.maximum(squares, _ROUNDING) ** -0.5
        return inverse_root(squares + 1e3 * _ROUNDING * self.total)

    def fall(self, whitened: Array) -> Array:
        return -self.observations * np.log(np.maximum(1 - whitened, _ROUNDING)).sum(axis=1)

    def deviance(self, squares: Array) -> float:
        return -2 * self.observations * float(np.log(self.whitener(squares).diagonal()).sum())

    def price(self, rank: int, dimension: int, tail: float) -> float:
        # Rao's form, which is exact where either the rank or the number of responses is 1 or 2.
        rank, count, spare = max(rank, 1), len(self.total), self.observations - dimension
        if spare < count:
            return math.inf
        power = math.sqrt(((rank * count) ** 2 - 4) / (rank**2 + count**2 - 5)) if rank * count > 2 else 1.0
        spare = (spare - (count - rank + 1) / 2) * power - rank * count / 2 + 1
        return self.observations * power * math.log1p(critical_ratio(rank * count, spare, tail) * rank * count / spare)

    def noise(self, squares: Array, dimension: int) -> Array:
        return (squares + _ROUNDING * self.total) * self.observations / max(self.observations - dimension, 1e-9)


class Generalized(Likelihood):
    """Any other loss. The quadratic proposes models, and refits decide: the test is the likelihood ratio's."""

    is_exact = False

    def __init__(self, design: Design, loss: Loss, observations: float, coef: Array) -> None:
        """`coef` is the penalised fit."""
        self.design, self.total, self.has_free_noise = design, np.zeros((1, 1)), not loss.for_classes
        self.observations, self.weights = observations, loss.weights
        self._outputs = loss.outputs - loss.is_shift_invariant  # the last class is the baseline
        coef = coef.reshape(-1, loss.outputs)
        self._coef = (coef - coef[:, -1:] * loss.is_shift_invariant).ravel()
        eta = row_objective(design, loss).predict(self._coef)
        self._given = loss
        self._round_at(eta)
        self._expand(eta, min(np.count_nonzero(self._coef) / loss.outputs, self.observations / 2))

    def coords(self, columns: Indices) -> Indices:
        return (columns[:, None] * self._loss.outputs + np.arange(self._outputs)).ravel()

    def _round_at(self, eta: Array) -> None:
        self._loss = self._given.smoothed(eta)
        self._objective = row_objective(self.design, self._loss)
        self._refits: dict[bytes, tuple[Array, float, bool]] = {}

    def _expand(self, eta: Array, columns: float) -> None:
        loss, derivative = self._loss, self._loss.evaluate(eta)[1]
        self.curvature = loss.curvature(eta, derivative)
        self.pulls = self.curvature.times(eta) - derivative
        self._dispersion = loss.dispersion(derivative, self.curvature, columns, self.observations)

    def _refit(self, coords: Indices) -> tuple[Array, float, bool]:
        if (key := coords.tobytes()) not in self._refits:
            restriction, start = self._objective.restrict(coords), self._coef[coords]
            losses = restriction.values(np.array([start, 0 * start]))
            start = start * (losses[0] <= losses[1])
            found = (start, losses[0], True)
            if len(coords):  # a deviance needs few digits, hence the large scale
                found = fit_subspace(restriction, Subspace(coords), start, 1e8 * self._dispersion / self.observations)[
                    :3
                ]
            self._refits[key] = found
        return self._refits[key]

    def refit_deviance(self, coords: Indices) -> float:
        return 2 * self.observations * self._refit(coords)[1] / self._dispersion

    def move_to(self, coords: Indices) -> None:
        values, _, is_bounded = self._refit(coords)
        eta = self.design.predict(coords, values[None]) if len(coords) else 0 * self._loss.targets[None]
        pull = min(1.0, _SURE / (np.median(np.abs(eta)) + 1e-300)) if self._loss.for_classes and not is_bounded else 1.0
        self._coef = np.zeros(len(self._coef))
        self._coef[coords] = pull * values
        if not self._given.is_smooth:
            self._round_at(eta)
        if not is_bounded:  # separated rows keep some curvature, or the column that separates them would look constant
            eta = self._loss.within_reach(pull * eta, 2 * _SURE)
        self._expand(eta, len(coords) / self._outputs)

    def whitener(self, squares: Array) -> Array:
        return np.full((1, 1), self._dispersion**-0.5)

    def fall(self, whitened: Array) -> Array:
        return self.observations * whitened.sum(axis=1)

    def deviance(self, squares: Array) -> float:
        return self.observations * float(squares[0, 0]) / self._dispersion

    def price(self, rank: int, dimension: int, tail: float) -> float:
        spare = self.observations * self._outputs - dimension if self.has_free_noise else _MANY
        return max(rank, 1) * critical_ratio(max(rank, 1), spare, tail)

    def noise(self, squares: Array, dimension: int) -> Array:
        return np.full((1, 1), self._dispersion)


def likelihood_of(design: Design, loss: Loss, observations: float, coef: Array) -> Likelihood:
    if loss.is_quadratic:
        return LeastSquares(design, loss, observations)
    return Generalized(design, loss, observations, coef)
