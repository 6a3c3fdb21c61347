"""`Responses`: generalised least squares, with the noise's clusters, dates and memory estimated from the residuals."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from parsimon.data.schedule import Schedule
from parsimon.data.serial import is_white
from parsimon.data.whitening import Filter, Sets, Shared, Whitening
from parsimon.numerics.arma import first_order
from parsimon.numerics.autoregression import LONGEST_LAG, Autoregression, burg
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

FALSE_ALARM = 0.002  # the chance that one test takes independent rows for dependent ones
LAG_PRICE = 2.0  # Akaike's: once there is dependence, a lag too many costs less than one too few
_REFITS = 2  # of the coefficients and the dependence in turn
_LEFT_IN = (0.3, 0.6, 1.0)  # shares of the shared effects
_DEPENDENT = 1e-9  # an eigenvalue, on a unit diagonal, that is only rounding
_NEWTON_STEPS, _NEWTON_TOL = 30, 1e-4  # for the variance of shared effects, which is far less sure than that
_LEAST_FREEDOM = 0.01
_LEAST_VARIANCE = 1e-10  # within sets, of that between them


def orthonormalizer(gram: Array, least: float) -> Array:
    """Its columns are orthonormal under `gram`. On a unit diagonal, an eigenvalue up to `least` counts as zero."""
    scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    sizes, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    return scale[:, None] * vectors[:, sizes > least] / np.sqrt(sizes[sizes > least])


def orthonormal(vectors: Array) -> tuple[Array, Array]:
    """A basis of their span, and the matrix that makes it from them."""
    turn = orthonormalizer(inner(vectors, vectors), _DEPENDENT).T
    return combined(turn, vectors), turn


def inner(left: Array, right: Array) -> Array:
    return _flat(left) @ _flat(right).T


def combined(weights: Array, vectors: Array) -> Array:
    """A sum of the vectors for each row of `weights`."""
    return (weights @ _flat(vectors)).reshape(len(weights), *vectors.shape[1:])


def _flat(vectors: Array) -> Array:
    return vectors.reshape(len(vectors), math.prod(vectors.shape[1:]))


class Residuals(NamedTuple):
    values: Array  # not whitened
    basis: Array  # of the whitened columns
    squares: float  # of the whitened residuals


@dataclass(frozen=True, eq=False)
class Responses:
    """What is to be explained, with every row times its root weight, so that independent noise would be even."""

    values: Array  # (responses, outputs, rows)
    roots: Array  # (outputs, rows)
    targets: Array  # (targets, rows): y as it was given
    schedule: Schedule
    observations: float
    width: int = 1  # how many of the outputs are free
    alarm: float = FALSE_ALARM

    def residuals(self, columns: Array, whitening: Whitening) -> Residuals:
        (basis, turn), whitened = orthonormal(whitening.columns(columns)), whitening.apply(self.values)
        effects = inner(whitened, basis)
        squares = np.square(whitened - combined(effects, basis)).sum() + 1e-14 * np.square(whitened).sum()
        return Residuals(self.values - combined(effects @ turn, columns), basis, float(squares) + TINY)

    def deviance(self, columns: Array, whitening: Whitening) -> float:
        """Minus twice the Gaussian log-likelihood, up to a constant."""
        return self._deviance(self.residuals(columns, whitening).squares, whitening)

    def _deviance(self, squares: float, whitening: Whitening) -> float:
        fit = (self.observations - whitening.used) * math.log(squares)
        return self.width * len(self.values) * (fit + sum(stage.log_determinant for stage in whitening.stages))

    def rises(self, columns: Array, whitening: Whitening) -> Array:
        """In the deviance, if each column leaves."""
        (basis, turn), whitened = orthonormal(whitening.columns(columns)), whitening.apply(self.values)
        effects, total = inner(whitened, basis), np.square(whitened).sum()
        left = max(total - np.square(effects).sum(), 1e-12 * total) + TINY
        squares = np.square(effects @ turn).sum(axis=0) / (np.square(turn).sum(axis=0) + TINY)
        return (self.observations - whitening.used) * self.width * len(self.values) * np.log1p(squares / left)

    def estimate(self, columns: Array, has_dates: bool, price: float = math.inf) -> Whitening:
        """For the noise beside these columns. It has a memory if some lags gain `price` each, in deviance."""
        whitening = Whitening()
        for _ in range(_REFITS):
            checkpoint()
            values, basis, _ = self.residuals(columns, whitening)
            whitening = self.effects(values, basis, Whitening(), has_dates)
            if filters := self._filters(values, whitening, price):
                options = [self.effects(values, basis, Whitening((each,)), has_dates) for each in filters]
                whitening = min(options, key=lambda option: self._score(values, option))
            if not whitening.stages:
                break
        return whitening

    def _filters(self, residuals: Array, effects: Whitening, price: float) -> list[Filter]:
        """Those worth comparing: none, if the noise shows no memory."""
        if price == math.inf:
            return []
        errors, schedule = effects.apply(residuals), self.schedule
        processes = [self.memory(errors, price)]
        if effects.stages and processes[0].order:
            # Taking out the shared effects takes some of the memory with it, and leaving them in adds to it.
            processes += [self.memory(errors + share * (residuals - errors), price) for share in _LEFT_IN]
        filters = [Filter(process, schedule) for process in processes if process.order]
        if schedule.series is not None:
            return filters
        arma = first_order(residuals[..., schedule.order].ravel(), LAG_PRICE)[0]
        if arma.smoothing > 0:
            smoothed = Filter(Autoregression.like(arma.autocovariances(LONGEST_LAG + 1)), schedule, is_smoothed=True)
            gain = self._score(errors, effects) - self._score(errors, effects.then(smoothed))
            if smoothed.process.order and gain > price - 2 * LAG_PRICE:
                filters.append(smoothed)
        return filters

    def _score(self, residuals: Array, whitening: Whitening) -> float:
        """Akaike's criterion."""
        fit = self._deviance(np.square(whitening.apply(residuals)).sum() + TINY, whitening)
        return fit + LAG_PRICE * sum(stage.parameters for stage in whitening.stages)

    def memory(self, values: Array, price: float) -> Autoregression:
        return burg(values[..., self.schedule.order], self.schedule.ages, LAG_PRICE, price)

    # Effects that rows share

    @cached_property
    def clusters(self) -> Sets | None:
        labels = self.schedule.clusters
        return None if labels is None else Sets(labels, self.roots, "cluster")

    @cached_property
    def varies_in_clusters(self) -> bool:
        """If the target does not, as with a patient's diagnosis, only the clusters' means can bear on it."""
        if (labels := self.schedule.clusters) is None:
            return True
        some_row = np.empty(labels.max() + 1, dtype=int)
        some_row[labels] = np.arange(len(labels))
        return bool((self.targets != self.targets[:, some_row[labels]]).any())

    def _shared(self, sets: Sets, values: Array, basis: Array, within: float = 1.0) -> tuple[Shared, float]:
        """By the method of Paule and Mandel. Also the chance of so large an effect, were there none."""
        means, used = sets.means(values), float(np.square(sets.means(basis)).sum())
        freedom = max(sets.count * self.width - used, _LEAST_FREEDOM)
        spare = max((self.observations - sets.count) * self.width - len(basis) + used, _LEAST_FREEDOM)
        squares = np.square(means).mean(axis=0)
        inside = np.square(values - sets.spread(means)).sum() / len(values) / spare
        inside = max(inside, _LEAST_VARIANCE * squares.mean(), TINY)
        chance, ratio = float(fdtrc(freedom, spare, squares.sum() / freedom / inside)), 0.0
        for _ in range(_NEWTON_STEPS):  # Newton's method on the reciprocal, which is nearly linear
            scaled = squares / inside / (1 + ratio * sets.masses)
            if (excess := scaled.sum() / freedom - 1) < _NEWTON_TOL:
                break
            ratio += excess * scaled.sum() / (scaled * sets.masses / (1 + ratio * sets.masses)).sum()
        between = 1 / np.sqrt(1 + ratio * sets.masses)
        return Shared(sets, between, within, freedom / self.width), chance

    def _by_cluster(self, values: Array, basis: Array, before: Whitening) -> Shared:
        assert self.clusters is not None
        sets = replace(self.clusters, loadings=before.apply(self.roots))
        return self._shared(sets, values, basis, float(self.varies_in_clusters))[0]

    def _by_date(self, values: Array, basis: Array) -> tuple[Shared, float]:
        assert self.schedule.dates is not None
        stage, chance = self._shared(Sets(self.schedule.dates, self.roots, "date"), values, basis)
        dates = Schedule(stage.sets.count)
        process = burg(stage.between * stage.sets.means(values), dates.ages, LAG_PRICE)
        if not process.order:
            return stage, chance
        between = stage.between * math.sqrt(process.variances[0])
        return replace(stage, between=between, across=Filter(process, dates)), chance

    def effects(self, values: Array, basis: Array, before: Whitening, has_dates: bool) -> Whitening:
        """With stages for the clusters and the dates. Each is estimated without the other's effects."""
        values, schedule = before.apply(values), self.schedule
        dates = self._by_date(values, basis)[0] if has_dates else None
        found = before
        if self.clusters is not None:
            clusters = self._by_cluster(dates.apply(values) if dates else values, basis, before)
            found, values = replace(before.then(clusters), clusters=clusters), clusters.apply(values)
        if dates:
            found = found.then(self._by_date(values, basis)[0])
        is_in_time = dates or (before.stages and schedule.series is None)
        return replace(found, stretches=schedule.stretches) if is_in_time else found

    def shares_dates(self, columns: Array) -> bool:
        """Whether rows of one date have noise in common, beside these columns."""
        if self.schedule.dates is None or not self.varies_in_clusters:
            return False
        values, basis, _ = self.residuals(columns, Whitening())
        values = self.effects(values, basis, Whitening(), False).apply(values)
        stage, chance = self._by_date(values, basis)
        means = stage.sets.means(values)
        return chance < math.sqrt(self.alarm) or not is_white(means, np.arange(stage.sets.count), self.alarm).all()
