"""The scores of predictions: on all the rows, and with each bin of rows left out in turn, for a jackknife."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from parsimon.data.data import Data
from parsimon.losses.base import Loss
from parsimon.losses.offset import WithOffset
from parsimon.numerics.concordance import concordance
from parsimon.numerics.tolerances import SUM_ROUNDING
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError
from parsimon.runtime.types import Array, Indices

_MOST_BINS = 100  # a standard error from so many is good to 7%
_MOST_SORTED = 100_000  # rows in all: each bin costs the concordance a sort, so many rows get fewer bins
_FEWEST_BINS = 20


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.full(len(below), np.nan), where=below > 0)


def _pairs(is_case: Array, ranks: Indices, weights: Array, sets: Indices) -> Array:
    """For each row, the weight of its pairs with the other class in its set: those in the right order, and all."""
    size = len(ranks)
    keys, places = np.unique(sets * size + ranks, return_inverse=True)
    first, stop = np.searchsorted(keys, np.array([sets, sets + 1]) * size)
    at_ranks = [np.bincount(places, weights * is_in, len(keys)) for is_in in (~is_case, is_case)]
    before, other = np.pad(np.cumsum(at_ranks, axis=1), [(0, 0), (1, 0)]), np.where(is_case, 0, 1)
    known = before[other, stop] - before[other, first]
    below = (before[other, places] + before[other, places + 1]) / 2 - before[other, first]
    return weights * np.array([np.where(is_case, below, known - below), known])


@dataclass(frozen=True, eq=False)
class Answers:
    """Rows with their true targets. `eta` is (rows, outputs), and includes any offset."""

    loss: Loss
    data: Data  # its targets are the user's, with no offset taken off
    folds: Indices  # which fit predicts each row. Ranks are compared only within a fold, as fits differ in level
    units: Indices | None = None  # rows with different numbers are independent. Without them there is no jackknife

    @cached_property
    def unit_count(self) -> int:
        return self.data.size if self.units is None else int(np.count_nonzero(np.bincount(self.units)))

    @cached_property
    def bins(self) -> Indices | None:
        """Whole units, dealt at random so that no period in the rows can line up with them."""
        if self.units is None:
            return None
        places = np.unique(self.units, return_inverse=True)[1]
        count = _MOST_BINS
        if self.data.durations is not None:
            count = int(np.clip(_MOST_SORTED // self.data.size, _FEWEST_BINS, _MOST_BINS))
        return np.random.default_rng(0).permutation(self.unit_count)[places] % count

    def scores(self, eta: Array) -> dict[str, float]:
        """The leading one comes first."""
        return {name: float(values[0]) for name, values in replace(self, units=None).jackknifed(eta).items()}

    def jackknifed(self, eta: Array) -> dict[str, Array]:
        """Each score on all the rows, and then without each bin."""
        loss = self.loss
        if self.data.durations is not None:
            return {"concordance": self._concordance(eta[:, 0])}
        if loss.for_classes:
            return self._of_classes(eta)
        found = {}
        if loss.is_residual and -loss.slope_range[0] == loss.slope_range[1]:  # it aims at the middle of y
            found = self._of_squares(eta)
        if not loss.is_quadratic:
            found["deviance_explained"] = self._deviance_explained(eta)
        return found

    def predictions(self, eta: Array) -> Array:
        """In the user's terms, with one output flat."""
        values = eta if self.data.durations is not None else self.loss.mean(eta)
        return values[:, 0] if values.shape[1] == 1 else values

    @property
    def observed(self) -> Array:
        data = self.data
        return data.labels if data.durations is None else np.column_stack([data.durations, data.y])

    def trials(self, name: str) -> float:
        """For a score that is a share: as many coin tosses as have its variance when predictions are only noise."""
        weights, y = self.data.weights, self.data.y
        rows = weights.sum() ** 2 / (weights @ weights)
        shares = weights @ y / weights.sum()
        if name == "auc":  # the variance of a rank sum
            return float(3 * rows * np.sum(shares * (1 - shares)))
        return float(3 * rows * shares[0] if name == "concordance" else rows)

    @cached_property
    def _members(self) -> list[Indices]:
        """The rows of each bin."""
        if self.bins is None:
            return [np.arange(self.data.size)]
        return np.split(np.argsort(self.bins, kind="stable"), np.bincount(self.bins).cumsum()[:-1])

    def _from_bins(self, sums: Array, total: float) -> Array:
        return np.array([total]) if self.bins is None else np.append(total, total - sums)

    def _totals(self, values: Array) -> Array:
        sums = values if self.bins is None else np.bincount(self.bins, values)
        return self._from_bins(sums, sums.sum())

    def _mean(self, values: Array) -> Array:
        weights = self.data.weights
        return _ratio(self._totals(weights * values), self._totals(weights))

    def _of_squares(self, eta: Array) -> dict[str, Array]:
        """With several outputs, R² is the mean of theirs. A constant one has none."""
        errors, explained = [], []
        for y, predicted in zip(self.data.y.T, eta.T, strict=True):
            errors.append(self._mean((y - predicted) ** 2))
            if np.ptp(y):
                centred = y - np.average(y, weights=self.data.weights)
                explained.append(1 - _ratio(errors[-1], self._mean(centred**2) - self._mean(centred) ** 2))
        r2 = np.mean(explained, axis=0) if explained else np.nan * errors[0]
        return {"r2": r2, "rmse": np.sqrt(np.maximum(np.mean(errors, axis=0), 0))}

    def _of_classes(self, eta: Array) -> dict[str, Array]:
        """With more than two, the AUC is the mean over each class against the rest."""
        y = self.data.y
        if eta.shape[1] == 1:
            risks, guesses = eta, eta[:, 0] > 0
        else:
            risks, guesses = log_softmax(eta, axis=1), eta.argmax(axis=1)
        areas = [self._auc(is_case, risk) for is_case, risk in zip(y.T > 0, risks.T, strict=True)]
        defined = [area for area in areas if not np.isnan(area[0])] or areas
        return {
            "auc": np.mean([np.where(np.isnan(area), area[0], area) for area in defined], axis=0),
            "accuracy": self._mean(guesses == self.data.labels),
            "brier": self._mean(((y - self.loss.mean(eta)) ** 2).sum(axis=1)),
        }

    def _auc(self, is_case: Array, risks: Array) -> Array:
        weights, ranks = self.data.weights, np.unique(risks, return_inverse=True)[1]
        pairs = _pairs(is_case, ranks, weights, self.folds)
        totals = pairs.sum(axis=1) / 2
        if self.bins is None:
            return _ratio(*totals[:, None])
        pairs -= _pairs(is_case, ranks, weights, self.folds * _MOST_BINS + self.bins) / 2  # such a pair leaves once
        agreeing, known = (
            self._from_bins(np.bincount(self.bins, each), total) for each, total in zip(pairs, totals, strict=True)
        )
        return _ratio(agreeing, np.where(known > SUM_ROUNDING * totals[1], known, 0))

    def _concordance(self, risks: Array) -> Array:
        data = self.data
        assert data.durations is not None
        times, events = data.durations, data.y[:, 0]
        strata = data.strata[0] * (self.folds.max() + 1) + self.folds

        def among(weights: Array) -> float:
            try:
                return concordance(times, events, risks, weights, strata)
            except ValueError:  # no pair has a known order
                return np.nan

        bins = () if self.bins is None else range(len(self._members))
        return np.array([among(data.weights), *(among(data.weights * (self.bins != i)) for i in bins)])

    def _deviance_explained(self, eta: Array) -> Array:
        """Against the best constant for these rows, beside any offset."""
        loss, y, weights = self.loss, self.data.y, self.data.weights
        offsets = self.data.row_values.get("offset", np.zeros(y.shape))
        try:
            if loss.is_residual:
                constant = loss.on(y - offsets, weights).best_constant()
            else:
                constant = WithOffset(loss).on(y, weights, offsets.T).best_constant()
        except NoSolutionError:  # every count is zero
            return np.full(1, np.nan)
        both = np.array([eta.T, (constant + offsets).T])
        sums = [
            weights[rows].sum() * loss.on(y[rows], weights[rows]).evaluate(both.take(rows, axis=2))[0]
            for rows in self._members
        ]
        own, null = (self._from_bins(each, each.sum()) for each in np.transpose(sums))
        return 1 - _ratio(own, null)
