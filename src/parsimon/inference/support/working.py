"""The likelihood of dependent rows: least squares on whitened working responses, as in estimating equations."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.responses import combined, inner
from parsimon.data.whitening import Whitening, lengths, sums_by
from parsimon.inference.support.likelihoods import LeastSquares, Likelihood
from parsimon.inference.support.pool import Fit
from parsimon.inference.support.projection import ROUNDING
from parsimon.inference.support.unevenness import Unevenness, score_variances
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.errors import Unsupported
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import Array, Indices

_BATCH_ENTRIES, _LEAST_BATCH = 2**23, 8  # columns are whitened so many at a time, so that X may stay where it is
_MOST_COEFFICIENTS = 10_000
_PROBES = 48  # random vectors, which give each column's length to a fifth: enough for a screen


class Spread(NamedTuple):
    """What one member's effect rests on."""

    rows: Unevenness
    clusters: Unevenness | None
    stretches: Unevenness | None  # of time
    freedom: float  # of the variance that the model of the noise gives it
    disagreement: float  # between its effects within and between clusters, in standard errors
    within: float  # its effect within clusters, in standard errors; positive if it has the sign of the whole


class Working(LeastSquares):
    def __init__(self, base: Likelihood, whitening: Whitening) -> None:
        """`base` is expanded at a fit."""
        self._base, self.whitening, self.design = base, whitening, base.design
        self.curvature, pulls, _ = base.working()
        self.weights, self.targets, self.has_free_noise = base.weights, base.targets, base.has_free_noise
        rows, width = len(self.weights), base.width
        self.observations = max(base.observations - whitening.used * min(base.observations / rows, 1), 1) * width
        if whitening.clusters and not whitening.clusters.within:
            self.observations = min(self.observations, whitening.clusters.sets.count * width)
        self._responses = whitening.apply(pulls / self.curvature.root())
        sizes = np.sqrt(lengths(self._responses))
        self._responses /= sizes[:, None, None]
        self.unit = base.unit * sizes[0]
        self.pulls = self._transposed(self._responses)
        self.total = inner(self._responses, self._responses) + ROUNDING * np.eye(len(pulls))

    def coords(self, columns: Indices) -> Indices:
        return self._base.coords(columns)

    def _rooted(self, coords: Indices, coefs: Array) -> Array:
        return self.curvature.root_times(self.design.predict(coords, coefs))

    def _transposed(self, whitened: Array) -> Array:
        return self.curvature.root_transposed(self.whitening.transposed(whitened))

    def normal_equations(self, coords: Indices, is_wide: bool) -> tuple[Any, Array]:
        if len(coords) > _MOST_COEFFICIENTS:
            raise Unsupported(f"with dependent rows, a test takes at most {_MOST_COEFFICIENTS:,} coefficients at once")
        products = []
        for part in slices(len(coords), max(_BATCH_ENTRIES // self.curvature.diagonal.size, _LEAST_BATCH)):
            checkpoint()
            columns = self._rooted(coords[part], np.eye(len(coords[part])))
            weighted = np.concatenate([self._transposed(self.whitening.columns(columns)), self.pulls])
            products.append(self.design.total(lambda rows, values: rows.block(coords).correlate(values), weighted))
        responses = len(self.pulls)
        if not products:
            return np.empty((0, 0)), np.empty((responses, 0))
        gram = np.concatenate([rows[:-responses] for rows in products])
        return (gram + gram.T) / 2, products[0][-responses:]

    def beside(self, coords: Indices, spans: Array, effects: Array) -> tuple[Array, Array, Array]:
        basis, rng = self.whitening.apply(self._rooted(coords, spans)), np.random.default_rng(0)
        residuals = self._responses - combined(effects.T, basis)
        products = self.design.correlate(self._transposed(np.concatenate([residuals, basis])))
        left = np.zeros(products.shape[1])
        for part in slices(_PROBES, max(_BATCH_ENTRIES // max(residuals[0].size, len(left)), _LEAST_BATCH)):
            probes = rng.standard_normal((part.stop - part.start, *residuals.shape[1:]))
            probes -= combined(inner(probes, basis), basis)
            left += np.square(self.design.correlate(self._transposed(probes))).sum(axis=0) / _PROBES
        scores, loadings = np.split(products, [len(residuals)])
        return scores, loadings, np.maximum(left, 1e-9 * np.square(loadings).sum(axis=0))

    def by_row(self, fit: Fit) -> tuple[Array, Array, Array]:
        basis = self.whitening.apply(self._rooted(*fit.coefficients()))
        return basis, basis, self._responses - combined(fit.effects.T, basis)

    def spreads(self, fit: Fit, counts: Array, directions: Array) -> list[Spread]:
        """For the score in each direction."""
        whitening, rooted = self.whitening, self._rooted(*fit.coefficients())
        basis, found = whitening.apply(rooted), []
        residuals = self._responses - combined(fit.effects.T, basis)
        for direction, variance in zip(directions, score_variances(self, fit, directions), strict=True):
            checkpoint()
            along = combined(direction, basis)
            leave_out = partial(_jackknife, along, residuals, basis, variance)
            clusters = leave_out(whitening.clusters.sets.labels, 1.0) if whitening.clusters else None
            stretches = None if whitening.stretches is None else leave_out(whitening.stretches, 1.0)
            freedom = whitening.freedom(combined(direction, rooted)[None])[0]
            size = float(np.vdot(along, self._responses))
            hausman = self._hausman(along, residuals, size, variance)
            found.append(Spread(leave_out(None, counts), clusters, stretches, float(freedom), *hausman))
        return found

    def _hausman(self, along: Array, residuals: Array, size: float, variance: float) -> tuple[float, float]:
        """A cause that clusters differ in shows between them only."""
        if not ((clusters := self.whitening.clusters) and clusters.within):
            return 0.0, math.inf
        means = clusters.sets.means(along)
        share = np.vdot(means, means) / (np.vdot(along, along) + TINY)
        if not 1e-9 < share < 1 - 1e-6:
            return 0.0, math.inf
        excess = np.vdot(means, clusters.sets.means(residuals))
        within = (size * (1 - share) - excess) / math.sqrt(variance * (1 - share))
        return float(excess / math.sqrt(variance * share * (1 - share))), float(within)


def _jackknife(
    along: Array, residuals: Array, basis: Array, variance: float, labels: Indices | None, counts: Any
) -> Unevenness:
    """Leaving out each block, or each row. A block's leverage is taken along the effect."""

    def totals(values: Array) -> Array:
        return values if labels is None else sums_by(labels, values)

    shares, terms = (totals((along * other).sum(axis=(0, 1))) for other in (along, residuals))
    loadings = totals(np.einsum("son,kon->skn", along, basis))
    spare = np.maximum(1 - np.square(loadings).sum(axis=(0, 1)) / counts / (shares + TINY), ROUNDING)
    # With the noise that the model expects, the jackknife runs high by the mean of `1 / spare`.
    bias = shares.sum() / ((shares / spare).sum() + TINY)
    rows = (shares.sum() ** 2 + TINY) / ((shares**2 / counts).sum() + TINY)
    return Unevenness(float(bias * ((terms / spare) ** 2 / counts).sum() / variance), float(rows))
