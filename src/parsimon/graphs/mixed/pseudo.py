"""The pseudolikelihood: a linear regression for each continuous variable, a multinomial one for each categorical."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from parsimon.graphs.mixed.coding import Categorical, Coding
from parsimon.graphs.mixed.likelihood import DAMPING, HessianBlock, MixedLikelihood
from parsimon.graphs.mixed.products import SPARSE_SHARE, linear_block, multinomial_block, times, wanted_products
from parsimon.graphs.mixed.softmax import mixture_entropy, softmax_rows
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Indices, Mask

_LOG_2PI = math.log(2 * math.pi)
_NARROW_BLOCK, _FEW_CONTRASTS = 64, 4  # up to these, a block costs less than the calls to BLAS would
_WIDEST_BLOCK = 4000  # past this, contrasts are taken not to interact, which saves memory and costs many steps


class _Batch(NamedTuple):
    """The categorical nodes with one number of levels. Logits are against each node's first level."""

    nodes: list[Categorical]
    features: Indices  # (nodes, contrasts)
    contrasts: Array  # (nodes, levels - 1, contrasts): from the linear predictors to the logits
    observed: Array  # (nodes, levels - 1, rows): the indicators
    moments: Array  # (nodes, levels - 1, size): their mean products with the features


class PseudoLikelihood(MixedLikelihood):
    counting = 2

    def __init__(self, coding: Coding, features: Array, weights: Array) -> None:
        super().__init__(coding, features, weights)
        self._batches = []
        for count in sorted({len(node.levels) for node in coding.categoricals}):
            nodes = [node for node in coding.categoricals if len(node.levels) == count]
            own = np.array([np.arange(node.features.start, node.features.stop) for node in nodes])
            levels = np.array([node.levels for node in nodes])
            contrasts = levels[:, 1:] - levels[:, :1]
            observed = (np.linalg.inv(contrasts).mT @ (features[own] - levels[:, 0, :, None])).round()
            self._batches.append(_Batch(nodes, own, contrasts, observed, self._products(observed)))

    def _products(self, rows: Array, is_wanted: Mask | None = None) -> Array:
        if is_wanted is None or np.count_nonzero(is_wanted) > SPARSE_SHARE * is_wanted.size:
            return (rows.reshape(-1, rows.shape[-1]) @ self.weighted.T).reshape(*rows.shape[:-1], -1)
        wanted_products(rows, self.weighted, is_wanted, out := np.zeros((*rows.shape[:-1], len(self.weighted))))
        return out

    def _softmax(self, batch: _Batch, matrix: Array) -> tuple[float, Array]:
        """The batch's loss, and the probabilities of all levels but the first."""
        slopes = batch.contrasts @ matrix[batch.features]
        odds = times(slopes.reshape(-1, len(matrix)), self.features).reshape(batch.observed.shape)
        log_normalisers = softmax_rows(odds, self.weights, *np.empty((2, len(self.weights))))
        return log_normalisers - float(np.vdot(slopes, batch.moments)), odds

    def _regressions(self, matrix: Array) -> tuple[float, Array, Array]:
        """The continuous nodes' loss, and each one's residual times the features, and times itself, on average."""
        own = self.coding.continuous
        precisions = -matrix[own, own]
        slopes = matrix[own] / precisions[:, None]
        products = times(slopes, self.moments)
        squares = np.einsum("sb,sb->s", products, slopes)
        return float((precisions * squares - np.log(precisions) + _LOG_2PI).sum() / 2), products, squares

    def evaluate(self, matrix: Array, is_wanted: Mask | None = None) -> tuple[float, Array]:
        own, gradient = self.coding.continuous, np.zeros(matrix.shape)
        if not (matrix[own, own] < 0).all():
            return math.inf, gradient * math.nan
        loss, gradient[own], squares = self._regressions(matrix)
        gradient[own, own] += (squares - 1 / matrix[own, own]) / 2
        for batch in self._batches:
            share, probabilities = self._softmax(batch, matrix)
            by_node = None if is_wanted is None else np.logical_or.reduce(is_wanted[batch.features], axis=1)
            products = self._products(probabilities, by_node)
            gradient[batch.features] = batch.contrasts.mT @ (products - batch.moments)
            loss += share
        return loss, gradient

    def dual(self, matrix: Array) -> tuple[float, Array, Callable[[float], float]]:
        own, gradient, fitted = self.coding.continuous, np.zeros(matrix.shape), []
        if not (matrix[own, own] < 0).all():
            return math.inf, gradient, lambda _: -math.inf
        loss, products, squares = self._regressions(matrix)
        gradient[own], squares = products, squares - products[:, -1] ** 2  # the residuals are centred
        for batch in self._batches:
            share, probabilities = self._softmax(batch, matrix)
            moments = self._products(probabilities)
            # Mixing in a little of a constant distribution makes the mean probabilities the observed shares.
            means, shares = _with_first(moments[..., -1:]), _with_first(batch.moments[..., -1:])
            kept = np.min(shares / np.maximum(means, shares), axis=1, keepdims=True)
            gradient[batch.features] = batch.contrasts.mT @ (kept * moments - batch.moments)
            fitted.append((probabilities, kept.ravel(), (shares - kept * means)[:, 1:, 0].copy(), batch.observed))
            loss += share

        def value(factor: float) -> float:
            variances = -2 * factor * products[np.arange(len(own)), own] - factor**2 * squares
            if not (variances > 0).all():
                return -math.inf
            entropy = float((np.log(variances) + 1 + _LOG_2PI).sum() / 2)
            scratch = np.empty((2, len(self.weights)))
            return entropy + sum(mixture_entropy(*parts, factor, self.weights, scratch) for parts in fitted)

        return loss, gradient, value

    def hessian(self, matrix: Array, first: Indices, second: Indices, is_exact: bool) -> Iterator[HessianBlock]:
        # A coefficient acts in the regression of each of its two features, as the slope on the other.
        twice = np.flatnonzero((first != second) & (second < len(matrix) - 1))
        members, own = np.append(np.arange(len(first)), twice), np.append(first, second[twice])
        others, sides = np.append(second, first[twice]), np.repeat([0, 1], [len(first), len(twice)])
        order = np.lexsort((others, own))
        members, own, others, sides = members[order], own[order], others[order], sides[order]
        starts = np.searchsorted(own, np.arange(len(matrix))).tolist()
        _, products, squares = self._regressions(matrix)
        continuous = self.coding.continuous
        precisions = -matrix[continuous, continuous]
        products[np.arange(len(continuous)), continuous] += (squares + 0.5 / precisions) / 2
        for feature, product, precision in zip(continuous.tolist(), products, precisions.tolist(), strict=True):
            part = slice(starts[feature], starts[feature + 1])
            entries = np.empty((part.stop - part.start,) * 2)
            linear_block(self.moments, others[part], feature, product, precision, entries)
            yield HessianBlock(members[part], sides[part], entries)
        for batch in self._batches:
            for node, contrasts, odds in zip(
                batch.nodes, batch.contrasts, self._softmax(batch, matrix)[1], strict=True
            ):
                edges = starts[node.features.start : node.features.stop + 1]
                is_whole = is_exact or edges[-1] - edges[0] <= _WIDEST_BLOCK
                if is_whole and edges[-1] - edges[0] <= _NARROW_BLOCK and len(contrasts) <= _FEW_CONTRASTS:
                    part = slice(edges[0], edges[-1])
                    entries = self._narrow_block(contrasts, odds, others[part], own[part] - node.features.start)
                    entries.flat[:: len(entries) + 1] += 0.0 if is_exact else DAMPING
                    yield HessianBlock(members[part], sides[part], entries)
                    continue
                for chosen in [np.arange(len(contrasts))] if is_whole else np.arange(len(contrasts))[:, None]:
                    part = slice(edges[chosen[0]], edges[chosen[-1] + 1])
                    regressors = [others[edges[c] : edges[c + 1]] for c in chosen]
                    entries = self._block(contrasts[:, chosen], odds, regressors)
                    entries.flat[:: len(entries) + 1] += 0.0 if is_exact else DAMPING
                    yield HessianBlock(members[part], sides[part], entries)

    def _narrow_block(self, contrasts: Array, probabilities: Array, regressors: Indices, contrast_of: Indices) -> Array:
        means = contrasts.T @ probabilities
        covariances = ((contrasts.T[:, None] * contrasts.T) @ probabilities - means[:, None] * means) * self.weights
        own = np.einsum("ccn->cn", covariances)
        np.maximum(own, 0, out=own)
        entries, scratch = np.empty((len(regressors),) * 2), np.empty(len(self.weights))
        multinomial_block(np.ascontiguousarray(covariances), self.features, regressors, contrast_of, scratch, entries)
        return entries

    def _block(self, contrasts: Array, probabilities: Array, regressors: list[Indices]) -> Array:
        """The Hessian of one multinomial regression, in which each contrast has its own regressors."""
        means, starts = contrasts.T @ probabilities, np.cumsum([0, *map(len, regressors)])
        entries = np.empty((starts[-1], starts[-1]))
        for c, rows in enumerate(regressors):
            values = self.features[rows]
            for d in range(c + 1):
                checkpoint()
                covariance = ((contrasts[:, c] * contrasts[:, d]) @ probabilities - means[c] * means[d]) * self.weights
                if c == d:
                    values *= np.sqrt(np.maximum(covariance, 0))
                    tile = values @ values.T
                else:
                    tile = values @ (self.features[regressors[d]] * covariance).T
                entries[starts[c] : starts[c + 1], starts[d] : starts[d + 1]] = tile
                entries[starts[d] : starts[d + 1], starts[c] : starts[c + 1]] = tile.T
        return entries


def _with_first(shares: Array) -> Array:
    return np.concatenate([1 - shares.sum(axis=1, keepdims=True), shares], axis=1)
