"""The likelihood itself, by a sum over every categorical state."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import entr

from parsimon.graphs.gaussian.definite import log_determinant
from parsimon.graphs.mixed.coding import Coding
from parsimon.graphs.mixed.joint import STATE_LIMIT, Joint, all_states, state_count
from parsimon.graphs.mixed.likelihood import DAMPING, HessianBlock, MixedLikelihood
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array, Indices, Mask

_CHUNK_ENTRIES = 2**21


def check_states(count: int) -> None:
    if count > STATE_LIMIT:
        size = f"{count:,}" if count < 10**12 else f"about 10^{math.log10(count):.0f}"
        raise ValueError(
            f"The exact likelihood would sum over {size} categorical states; the limit is {STATE_LIMIT:,}. "
            'Use likelihood="pseudo".'
        )


class ExactLikelihood(MixedLikelihood):
    counting = 1

    def __init__(self, coding: Coding, features: Array, weights: Array) -> None:
        check_states(state_count(coding))
        super().__init__(coding, features, weights)
        self._states = all_states(coding)

    def _covariance(self, joint: Joint) -> Array:
        """Of all features, given the state."""
        covariance = np.zeros(self.moments.shape)
        covariance[np.ix_(*[self.coding.continuous] * 2)] = joint.root.T @ joint.root
        return covariance

    def _mean_moments(self, joint: Joint, probabilities: Array) -> Array:
        """The second moments of the components' means."""
        return joint.means.T @ ((self._states.T * probabilities) @ self._states) @ joint.means

    def _fit(self, matrix: Array) -> tuple[float, Joint, Array] | None:
        if (joint := Joint.of(self.coding, matrix)) is None:
            return None
        log_normaliser, probabilities = joint.over(self._states)
        return log_normaliser - float(np.vdot(matrix, self.moments)) / 2, joint, probabilities

    def evaluate(self, matrix: Array, is_wanted: Mask | None = None) -> tuple[float, Array]:
        if (fit := self._fit(matrix)) is None:
            return math.inf, matrix * math.nan
        loss, joint, probabilities = fit
        return loss, (self._mean_moments(joint, probabilities) + self._covariance(joint) - self.moments) / 2

    def hessian(self, matrix: Array, first: Indices, second: Indices, is_exact: bool) -> Iterator[HessianBlock]:
        """The covariance of the statistics: between the components, and by Isserlis's theorem within them."""
        fit = self._fit(matrix)
        assert fit is not None
        _, joint, probabilities = fit
        moments, covariance = self._mean_moments(joint, probabilities), self._covariance(joint)
        entries = np.zeros((len(first), len(first)))
        for part in slices(len(probabilities), _CHUNK_ENTRIES // (len(first) + 1)):
            means = joint.means.T @ self._states[part].T
            statistics = (means[first] * means[second] - moments[first, second, None]) * np.sqrt(probabilities[part])
            entries += statistics @ statistics.T
        total = moments + covariance
        for a, b in ((first, second), (second, first)):
            entries += covariance[first][:, a] * total[second][:, b] + moments[first][:, a] * covariance[second][:, b]
        if not is_exact:
            entries.flat[:: len(first) + 1] += DAMPING * np.isin([first, second], self.coding.discrete).all(axis=0)
        halves = np.where(first == second, 0.5, 1.0)
        yield HessianBlock(np.arange(len(first)), np.zeros(len(first), dtype=int), entries * halves * halves[:, None])

    @cached_property
    def _observed(self) -> Array:
        """The share of the rows in each state."""
        index = np.zeros(len(self.weights), dtype=int)
        for node in self.coding.categoricals:
            nearness = node.levels @ self.features[node.features] - (node.levels**2).sum(axis=1)[:, None] / 2
            index = index * len(node.levels) + nearness.argmax(axis=0)
        return np.bincount(index, self.weights, len(self._states))

    def _with_observed_margins(self, probabilities: Array) -> Array:
        """Mixed with a little of a distribution of independent nodes."""
        table = probabilities.reshape([len(node.levels) for node in self.coding.categoricals])
        margins = [np.moveaxis(table, j, 0).reshape(size, -1).sum(axis=1) for j, size in enumerate(table.shape)]
        pairs = [
            (self.coding.mean[node.columns], got) for node, got in zip(self.coding.categoricals, margins, strict=True)
        ]
        kept = min([1.0, *((shares / np.maximum(got, shares)).min() for shares, got in pairs)]) - 1e-14
        independent = np.ones(1)
        for shares, got in pairs:
            added = np.maximum(shares - kept * got, TINY)
            independent = np.outer(independent, added / added.sum()).ravel()
        return kept * probabilities + (1 - kept) * independent

    def dual(self, matrix: Array) -> tuple[float, Array, Callable[[float], float]]:
        """The dual objective is the entropy of a distribution whose moments are within alpha of the sample's."""
        if (fit := self._fit(matrix)) is None:
            return math.inf, np.zeros(matrix.shape), lambda _: -math.inf
        (loss, joint, probabilities), continuous, discrete = fit, self.coding.continuous, self.coding.discrete
        probabilities = self._with_observed_margins(probabilities)
        excess = self._mean_moments(joint, probabilities) + self._covariance(joint) - self.moments
        excess[continuous, continuous] = excess[-1] = excess[:, -1] = 0.0

        def value(factor: float) -> float:
            moments = self.moments + factor * excess
            cross = moments[np.ix_(discrete, continuous)]
            explained = cross.T @ np.linalg.lstsq(moments[np.ix_(discrete, discrete)], cross)[0]
            volume = log_determinant(2 * math.pi * math.e * (moments[np.ix_(continuous, continuous)] - explained))
            return float(entr(factor * probabilities + (1 - factor) * self._observed).sum()) + volume / 2

        return loss, excess / 2, value
