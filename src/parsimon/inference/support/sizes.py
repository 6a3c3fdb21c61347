"""Estimates of contrasts in an unpenalised model, with intervals under the same noise that the tests allow for."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from parsimon.data.whitening import Whitening
from parsimon.inference.support.candidates import Candidates
from parsimon.inference.support.likelihoods import Likelihood, critical_ratio
from parsimon.inference.support.pool import Fit, Members
from parsimon.inference.support.projection import DEPENDENT
from parsimon.inference.support.unevenness import Unevenness, score_variances, unevenness
from parsimon.inference.support.working import Working
from parsimon.runtime.types import Array, Sparse


def errors_for(tail: float, level: float, freedom: float, checks: Iterable[Unevenness] = ()) -> float:
    """How many of the model's standard errors an interval reaches, to miss with the chance `tail`.

    As in the tests, a jackknife is noisy itself: it counts in full at `level`, and at `tail` beyond its own error.
    """
    strict = critical_ratio(1, freedom, tail)
    squares = [strict]
    for check in checks:
        squares.append(strict * check.beyond(1))
        squares.append(critical_ratio(1, check.rows + 2, level) * check.inflation)
    return math.sqrt(max(squares))


@dataclass
class Sizing:
    """The model of these `parts`."""

    candidates: Candidates
    parts: Members
    whitening: Whitening
    level: float
    has_separation: bool = field(default=False, init=False)  # whether `sizes` has needed Firth's penalty

    def sizes(self, likelihood: Likelihood, contrasts: Sparse, tails: Array) -> Array:
        """For each row over the likelihood's coefficients: the estimate and its two ends, or NaN if it has none."""
        coords = self.candidates.distinct(likelihood, self.parts)
        likelihood, profile = likelihood.profiled(coords)
        self.has_separation |= profile is not None and profile.is_firth
        if is_dependent := bool(self.whitening.stages):
            likelihood = Working(likelihood, self._whitening)
        fit = Fit(self.candidates.pool(likelihood, self.parts), self.parts)
        used, spans = fit.coefficients()
        directions = contrasts[:, used] @ spans.T
        # Along a direction that the data do not see, only the fit's slight ridge holds a contrast.
        is_seen, squares = fit.root.diagonal() ** -2 > DEPENDENT, directions**2
        is_known = squares @ ~is_seen < squares @ is_seen
        found = np.full((len(directions), 3), np.nan)
        if not is_known.any():
            return found
        directions = directions[is_known] * is_seen
        estimates = likelihood.unit * directions @ fit.effects[:, 0]
        halves = likelihood.unit * self._halves(likelihood, fit, directions[:, None], tails[is_known])
        reaches = np.column_stack([halves, halves])
        if profile and (profile.is_firth or not is_dependent):
            known = contrasts[:, coords].toarray()[is_known]
            estimates, reaches = known @ profile.values, profile.reaches(known, halves)
        found[is_known] = np.column_stack([estimates, estimates - reaches[:, 0], estimates + reaches[:, 1]])
        return found

    @property
    def _whitening(self) -> Whitening:
        """The filter for a file that is sorted by its target suits a test, but would change what is estimated."""
        whitening, noise = self.whitening, self.candidates.noise
        if not (whitening.is_sorted and noise and noise.schedule):
            return whitening
        stages = (whitening.clusters,) if whitening.clusters else ()
        return Whitening(stages, whitening.clusters, noise.schedule.stretches)

    def _halves(self, likelihood: Likelihood, fit: Fit, directions: Array, tails: Array) -> Array:
        noise, count = self.candidates.noise, len(tails)
        freedoms = np.full(count, likelihood.ratio(1.0, 1, fit.dimension).spare)
        checks: list[list[Unevenness]] = [[] for _ in range(count)]
        may_be_uneven = noise is not None and (likelihood.has_free_noise or noise.is_uneven)
        if noise and self.whitening.stages:
            spreads = likelihood.spreads(fit, noise.counts, directions)  # type: ignore[attr-defined]
            freedoms = np.minimum(freedoms, [spread.freedom for spread in spreads])
            for own, spread in zip(checks, spreads, strict=True):
                own += filter(None, [spread.clusters, spread.stretches, spread.rows if may_be_uneven else None])
        elif noise and may_be_uneven:
            checks = [[uneven] for uneven in unevenness(likelihood, fit, noise.counts, directions)]
        cases = zip(tails.tolist(), freedoms.tolist(), checks, strict=True)
        errors = [errors_for(tail, self.level, freedom, own) for tail, freedom, own in cases]
        return np.sqrt(score_variances(likelihood, fit, directions)) * errors
