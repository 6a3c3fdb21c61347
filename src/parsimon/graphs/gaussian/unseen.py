"""What the rest of a row says of the latent variables in its gaps: the E step for a Gaussian copula.

An answer only places its latent variable in an interval. Each is moved to its mean there, given the row's other
answers, as in expectation propagation. What they say of it is taken to be normal, with Bethe's variance.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from parsimon.data.imputation import conditionals, scattered
from parsimon.data.whitening import sums_by
from parsimon.graphs.gaussian.margins import BATCH_ENTRIES, Margins, density
from parsimon.runtime.threads import slices
from parsimon.runtime.types import TINY, Array, Indices

_FARTHEST = 8.0  # standard deviations: an answer that is yet more surprising counts as this one
_STABLE = 1.8  # all cells move at once, which diverges where an eigenvalue of the scaled precision passes 2


class Expected(NamedTuple):
    """Of the gaps, in the order of `np.nonzero`."""

    rows: Indices
    columns: Indices
    scores: Array
    below: Array  # (gaps, cuts): the chance of lying under each of the cuts of `Margins.steps`
    latent_spread: Array  # (columns, columns): the mean covariance of the latent variables within a row's gaps
    spread: Array  # and of their scores

    def shares_below(self, shares: Array) -> Array:
        """(columns, cuts): the share of all rows that have a gap there, and are expected under each cut."""
        totals = np.zeros((len(self.spread), self.below.shape[1]))
        totals[: self.columns.max() + 1] = sums_by(self.columns, self.below.T * shares[self.rows]).T
        return totals


class Unseen:
    """For the `gappy` rows. Each call of `expected` goes on from the last."""

    def __init__(self, margins: Margins, gappy: Indices, shares: Array) -> None:
        codes = margins.levels.codes[gappy]
        self._gappy, self._codes, self._shares, self._is_gap = gappy, codes, shares[gappy], codes < 0
        variances = _truncated(margins.lower, margins.upper)[1]
        self._means, self._variances = (np.append(values, 0.0)[codes] for values in (margins.means, variances))
        self._messages = self._variances.copy()  # the variance of each, were its neighbours known

    def expected(self, margins: Margins, precision: Array) -> Expected:
        scale = precision.diagonal() ** -0.5
        damping = max(np.linalg.eigvalsh(precision * scale * scale[:, None])[-1] / _STABLE, 1.0)
        parts = slices(len(self._codes), BATCH_ENTRIES // len(precision))
        found = [self._of(part, margins, precision, damping) for part in parts]
        rows, columns, scores, below, latent, spread = zip(*found, strict=True)
        by_gap = (np.concatenate(values) for values in (rows, columns, scores, below))
        return Expected._make([*by_gap, sum(latent), sum(spread)])

    def _of(self, part: slice, margins: Margins, precision: Array, damping: float) -> Expected:
        is_gap, size, steps = self._is_gap[part], len(precision), margins.steps
        means, variances, shares = self._means[part].copy(), self._variances[part], self._shares[part]
        pulls, own = means @ precision, np.tile(precision.diagonal(), (len(means), 1))
        spreads, blocks = np.zeros(means.shape), []
        for rows, columns, covariances in conditionals(is_gap, precision):
            links = precision[columns]
            slopes = covariances @ links
            means[rows, columns] = -np.einsum("nij,nj->ni", covariances, pulls[rows, columns])
            own[rows[:, 0]] -= np.einsum("nij,nij->nj", links, slopes)
            covariances += (slopes * variances[rows]) @ slopes.mT
            spreads[rows, columns] = np.sqrt(np.einsum("nii->ni", covariances))
            blocks.append((rows, columns, covariances * shares[rows, None]))
        self._move(part, margins, means @ precision, own, precision, damping)

        gaps = is_gap.nonzero()
        distances = (steps.cuts[gaps[1]] - means[gaps][:, None]) / spreads[gaps][:, None]
        heights = steps.heights[gaps[1]]
        below, gains = ndtr(distances), np.zeros(means.shape)
        gains[gaps] = np.vecdot(heights, density(distances)) / spreads[gaps]  # of the expected score, in the mean
        latent, spread = np.zeros((2, size, size))
        for rows, columns, covariances in blocks:
            gain = gains[rows, columns]
            latent += scattered(covariances, columns, size)
            spread += scattered(covariances * gain[:, :, None] * gain[:, None], columns, size)
        scores = np.vecdot(heights, steps.shares[gaps[1]] - below)
        return Expected(self._gappy[part][gaps[0]], gaps[1], scores, below, latent, spread)

    def _move(self, part: slice, margins: Margins, pulls: Array, own: Array, precision: Array, damping: float) -> None:
        """The answers' latent variables. `own` is the diagonal of their precision, once the gaps are summed out."""
        is_seen, codes, means = ~self._is_gap[part], self._codes[part], self._means[part]
        couplings = (precision - np.diag(precision.diagonal())) ** 2
        cavity = np.maximum(own - self._messages[part] @ couplings, 1.0)  # a precision: that of the margin is 1
        root, centres = np.sqrt(cavity), means - pulls / cavity
        low, high = (margins.lower[codes] - centres) * root, (margins.upper[codes] - centres) * root
        shifts, variances = _truncated(low, high)
        variances *= is_seen / cavity
        means += is_seen * (centres + shifts / root - means) / (1 + variances * np.maximum(damping * own - cavity, 0))
        self._variances[part] = variances
        self._messages[part] = variances / (1 + variances * np.maximum(own - cavity, 0))


def _truncated(low: Array, high: Array) -> tuple[Array, Array]:
    """The mean and variance of a standard normal variable within these ends."""
    signs = np.where(low + high > 0, -1.0, 1.0)  # the lower tail keeps its digits
    low, high = np.minimum(signs * low, signs * high), np.maximum(signs * low, signs * high)
    excess = np.minimum(high + _FARTHEST, 0)
    low, high = low - excess, high - excess
    mass, first, last = ndtr(high) - ndtr(low) + TINY, density(low), density(high)
    means = np.clip((first - last) / mass, low, high)
    variances = np.clip(1 + (low * first - high * last) / mass - means**2, 0, np.minimum((high - low) ** 2, 1))
    return signs * (means + excess), variances
