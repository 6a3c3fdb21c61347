"""Differences in the mixed model's edges. Each group regresses a node on all the others, without a penalty.

The coefficients are the model's couplings, so groups that differ only in means, scales or shares have the same ones.
"""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, softmax, stdtrit

from parsimon.estimators.graphical import GraphicalLasso
from parsimon.graphs.base import Nodewise
from parsimon.inference.comparison.contrasts import EdgeTests, SampledUnits, correlation_contrasts, some_of
from parsimon.inference.support.partials import Partials, partials_of
from parsimon.runtime.errors import Unsupported, counted
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import TINY, Array, Indices

_FEWEST_CASES = 10  # of a level in each group, for its couplings to be compared
_ROWS_PER_COEFFICIENT = 4
_PRIOR = 1.0  # rows' worth, which keeps a coefficient finite where levels separate
_LONGEST_STEP, _SETTLED, _MOST_STEPS = 3.0, 1e-5, 100  # the first two are changes in log odds


class _Estimate(NamedTuple):
    """Of an edge's couplings in one group, for columns of unit variance."""

    values: Array
    covariance: Array  # under the model
    influences: Array  # (values, rows)


def _rows(problem: Any) -> Nodewise:
    """They are complete, so nothing need stand in for them."""
    noise, layout = problem.noise, problem.layout
    values = problem.indicators[problem.used]
    return Nodewise(values, layout.sources, problem.part.weights, noise, noise.observations, layout.levels)


def _level_codes(groups: Sequence[Nodewise], node: int) -> tuple[Array, Array]:
    """A row for each level: whitened contrasts among those that both groups have often, and indicators of the rest."""
    counts = np.array([rows.noise.counts @ rows.values[:, rows.node_of == node] for rows in groups if rows.noise])
    is_common = counts.min(axis=0) >= _FEWEST_CASES
    is_common &= is_common.sum() > 1
    shares = counts.sum(axis=0)[is_common] / counts.sum(axis=0)[is_common].sum()
    contrasts = np.zeros((len(is_common), max(len(shares) - 1, 0)))
    if len(shares):
        basis = np.linalg.svd(np.sqrt(shares)[None])[2][1:].T / np.sqrt(shares)[:, None]
        contrasts[is_common] = basis * np.where(basis[-1] < 0, -1, 1)  # with two levels, the second is the higher
    others = np.flatnonzero(~is_common)
    return contrasts, np.eye(len(is_common))[:, others if len(shares) else others[1:]]


class _NodeFits:
    """In one group."""

    def __init__(self, rows: Nodewise, codes: dict[int, tuple[Array, Array]]) -> None:
        self._weights = rows.weights * rows.observations / rows.weights.sum()
        self._codes, self._fits = codes, dict[int, Any]()
        self._given = [rows.values[:, rows.node_of == node] for node in range(rows.node_of.max() + 1)]
        blocks, compared = [], []
        for node, values in enumerate(self._given):
            block = values @ np.hstack(codes[node]) if node in codes else values
            varies = np.ptp(block, axis=0) > 0
            block = (block - np.average(block, 0, rows.weights))[:, varies]
            blocks.append(block if node in codes else block / np.sqrt(np.average(block**2, 0, rows.weights)))
            compared.append(codes[node][0].shape[1] if node in codes else int(varies.sum()))
        self.features, starts = np.hstack(blocks), np.cumsum([0, *(block.shape[1] for block in blocks)])
        self._node_of = np.repeat(np.arange(len(blocks)), np.diff(starts))
        self.compared = [start + np.arange(count) for start, count in zip(starts, compared, strict=False)]
        self.spare = rows.observations - self.features.shape[1]
        if rows.observations < (needed := _ROWS_PER_COEFFICIENT * (self.features.shape[1] + 1)):
            raise Unsupported(f"these columns and levels need {counted(needed, 'complete row')} in each group")

    def can_fit(self, node: int) -> bool:
        coefficients = len(self.compared[node]) * np.count_nonzero(self._node_of != node)
        return bool(_ROWS_PER_COEFFICIENT * coefficients <= self._weights.sum())

    def estimate(self, node: int, other: int) -> _Estimate:
        """From the regression of `node`. The values go by the lower node's contrasts, and then by the higher's."""
        columns = np.flatnonzero(self._node_of != node)
        if node not in self._fits:
            checkpoint()
            design = np.column_stack([self.features[:, columns], np.ones(len(self.features))])
            self._fits[node] = design, *(self._multinomial if node in self._codes else self._linear)(node, design)
        design, coef, covariance, slopes = self._fits[node]
        places = np.arange(len(coef))[:, None] * coef.shape[1] + np.searchsorted(columns, self.compared[other])
        places = (places if node < other else places.T).ravel()
        values, own = coef.ravel()[places], covariance[np.ix_(places, places)]
        influences = np.einsum("kor,ro->kr", covariance[places].reshape(len(places), *coef.shape) @ design.T, slopes)
        if node not in self._codes:  # the noise's standard deviation divides them, and is estimated too
            squares = slopes[:, 0] ** 2 / self._weights
            influences -= np.outer(values, squares / squares.sum() - self._weights / self._weights.sum()) / 2
            own = own + np.outer(values, values) / (2 * self.spare)
        return _Estimate(values, own, influences)

    def _linear(self, node: int, design: Array) -> tuple[Array, Array, Array]:
        """The coefficients over the noise's standard deviation, their covariance, and each row's weighted residual."""
        target, weighted = self.features[:, self.compared[node][0]], design.T * self._weights
        inverse = np.linalg.pinv(weighted @ design, hermitian=True)
        coef = inverse @ (weighted @ target)
        residuals = target - design @ coef
        noise = np.sqrt(self._weights @ residuals**2 / self.spare) + TINY
        return coef[None] / noise, inverse, (self._weights * residuals / noise)[:, None] * self._widening

    def _multinomial(self, node: int, design: Array) -> tuple[Array, Array, Array]:
        """As `_linear`, among the rows that have one of the common levels."""
        contrasts = self._codes[node][0]
        is_common = contrasts.any(axis=1)
        weights, observed = self._weights * (self._given[node] @ is_common), self._given[node] @ contrasts
        levels, coef = contrasts[is_common], np.zeros((contrasts.shape[1], design.shape[1]))
        for _ in range(_MOST_STEPS):
            chances = softmax(design @ coef.T @ levels.T, axis=1)
            means = chances @ levels
            spreads = np.einsum("rl,la,lb->abr", chances, levels, levels) - means.T[:, None] * means.T
            information = np.block([[(design.T * (weights * cell)) @ design for cell in row] for row in spreads])
            covariance = np.linalg.inv(information + _PRIOR * np.eye(coef.size))
            slopes = weights[:, None] * (observed - means)
            step = (covariance @ (slopes.T @ design - _PRIOR * coef).ravel()).reshape(coef.shape)
            if (reach := np.abs(design @ step.T @ levels.T).max()) < _SETTLED:
                break
            coef += step * min(1, _LONGEST_STEP / reach)
        return coef, covariance, slopes * self._widening

    @property
    def _widening(self) -> float:
        """Residuals are smaller than the noise."""
        return float(np.sqrt(self._weights.sum() / self.spare))


def mixed_contrasts(problems: Sequence[Any], pairs: Indices, units: SampledUnits) -> Iterator[EdgeTests]:
    """Of those pairs that both groups have enough rows for."""
    groups = list(map(_rows, problems))
    codes = {node: _level_codes(groups, node) for node in groups[0].categorical}
    fits = [_NodeFits(rows, codes) for rows in groups]
    widths = np.min([list(map(len, fit.compared)) for fit in fits], axis=0)
    pairs = pairs[(widths[pairs] > 0).all(axis=1)]
    has_levels = np.isin(pairs, list(codes)).any(axis=1)
    if len(numeric := pairs[~has_levels]):
        plain = [_partials(problem, fit.features) for problem, fit in zip(problems, fits, strict=True)]
        columns = [np.array([[fit.compared[node][0] for node in pair] for pair in numeric]) for fit in fits]
        yield correlation_contrasts(plain, numeric, units, columns)
    counts = np.concatenate([problem.noise.counts for problem in problems])
    for pair, is_sampled in zip(rest := pairs[has_levels], np.isin(range(len(rest)), some_of(len(rest))), strict=True):
        # The simpler end is regressed on the other. Ends that are alike both are, so their order cannot matter.
        costs = [widths[node] * (node in codes) for node in pair]
        ends = list(compress([pair, pair[::-1]], np.equal(costs, min(costs))))
        if all(fit.can_fit(node) for fit in fits for node, _ in ends):
            estimates = [_mean([fit.estimate(*end) for end in ends]) for fit in fits]
            yield _wald(pair, estimates, units, counts, sum(fit.spare for fit in fits), is_sampled)


def _partials(problem: Any, features: Array) -> Partials:
    model = GraphicalLasso(frequency_weights=problem.part.are_counts)
    return partials_of(model.problem(features, **problem.part.row_values))


def _mean(estimates: Sequence[_Estimate]) -> _Estimate:
    return _Estimate(*(np.mean(parts, axis=0) for parts in zip(*estimates, strict=True)))


def _wald(
    pair: Indices, estimates: Sequence[_Estimate], units: SampledUnits, counts: Array, spare: float, is_sampled: bool
) -> EdgeTests:
    """The difference must be clear both under the model and by the spread of the units' own influences."""
    first, second = estimates
    difference, size = second.values - first.values, len(first.values)
    roots = np.split(np.sqrt(counts), [first.influences.shape[1]]) if units.size == len(counts) else [1.0, 1.0]
    influences = units.sums(1, second.influences / roots[1]) - units.sums(0, first.influences / roots[0])
    modelled = first.covariance + second.covariance
    whitened = np.linalg.solve(np.linalg.cholesky(modelled), influences)
    squares = np.square(whitened).sum(axis=0)
    freedom = 2 * float(squares.sum() ** 2 / (squares @ squares + TINY))  # Satterthwaite's
    freedom = min(freedom, int(np.count_nonzero(squares)) - 1)
    if units.size == len(counts):
        freedom *= counts.mean()
    tests = [(modelled, spare), (influences @ influences.T, max(freedom, size))]
    chance = max(_hotelling(difference, *test) for test in tests)

    def ends(tail: float) -> Array:
        """An edge of several numbers has no interval."""
        half = max(-stdtrit(own, tail / 2) * np.sqrt(variance[0, 0]) for variance, own in tests)
        return difference + np.array([[-half], [half]]) if size == 1 else np.full((2, 1), np.nan)

    sizes = [
        [values[0] if size == 1 else np.linalg.norm(values)] for values in (first.values, second.values, difference)
    ]
    alone = min(_hotelling(own.values, own.covariance, spare) for own in estimates)
    sample = whitened[: size * is_sampled]
    return EdgeTests(pair[None], np.array(sizes), np.array([chance]), np.array([alone]), np.array([size]), ends, sample)


def _hotelling(values: Array, covariance: Array, freedom: float) -> float:
    size, square = len(values), float(values @ np.linalg.pinv(covariance, hermitian=True) @ values)
    return float(fdtrc(size, freedom - size + 1, max(square, 0) * (freedom - size + 1) / (size * freedom)))
