"""Weak dependence among classes or events: Rao and Scott's correction of the likelihood ratio.

Tests on whitened working responses lose power beside a strong effect: they are Wald's, and a few rows that the model
gets badly wrong swell their estimate of the noise. Where whitening would gain next to nothing, the likelihood is kept,
and its deviance is divided by the design effect.
"""

import copy

import numpy as np

from parsimon.data.responses import combined
from parsimon.data.whitening import Whitening, lengths
from parsimon.inference.support.pool import Fit
from parsimon.inference.support.search import Search, changed
from parsimon.inference.support.unevenness import effect_directions
from parsimon.inference.support.working import Working
from parsimon.numerics.conjugate_gradient import conjugate_gradient
from parsimon.runtime.types import Array

_MOST_LOSS = 1.15  # the information on an effect after whitening, over that in the tempered likelihood
_REDUCTION, _MOST_STEPS = 1e-2, 20  # a quadratic form is good to the square. Weak dependence takes a few steps


def tempered_if_weak(plain: Search, whitened: Search, selected: list[int]) -> Search:
    """Of these two searches, the first took the rows to be independent."""
    whitening = whitened.likelihood.whitening
    members = changed(plain.fit.members, None, *whitened.fit.members)
    if plain.likelihood.has_free_noise or not (whitening.stages and members):
        return whitened
    if whitening.used or whitening.is_sorted:  # it does not give the covariance of the noise
        return whitened
    working = Working(plain.likelihood, Whitening())
    fit = Fit(plain.candidates.pool(working, members), members)
    basis, _, residuals = working.by_row(fit)
    effects = combined(effect_directions(working, fit)[:, 0], basis)
    variance = lengths(residuals).sum() / lengths(whitening.apply(residuals)).sum()  # of a row, in innovations
    gain = max((variance * lengths(whitening.apply(effects)) / lengths(effects)).max(), 1.0)
    if gain > _MOST_LOSS:
        return whitened
    design_effect = max(*(_variance_along(effect, whitening) / variance for effect in effects), 1.0)
    if gain * design_effect > _MOST_LOSS:
        return whitened
    likelihood = copy.copy(plain.likelihood)
    likelihood.whitening, likelihood.design_effect = whitening, design_effect
    likelihood.dispersion *= design_effect
    search = Search(likelihood, plain.candidates, plain.tail, plain.strict, plain.kept)
    return search.run(list(members), selected)


def _variance_along(vector: Array, whitening: Whitening) -> float:
    """Of the noise that `whitening` gives a variance of 1, in this direction. Infinite if it is slow to find."""

    def precision_times(values: Array) -> Array:
        return whitening.transposed(whitening.apply(values))

    unit = vector[None] / np.sqrt(lengths(vector[None]))
    image, is_solved = conjugate_gradient(precision_times, np.copy, unit, _REDUCTION, _MOST_STEPS)
    return float(np.vdot(unit, image)) if is_solved else np.inf
