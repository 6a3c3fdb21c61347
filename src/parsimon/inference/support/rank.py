"""Support for a rank: each component must stand out from the residuals of the best fit without it.

The noise to compare with is those residuals under random signs, so outputs may be correlated and variances unequal.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from parsimon.data.design import Design
from parsimon.data.noise import Noise
from parsimon.data.responses import orthonormalizer
from parsimon.engine.chunked_objective import row_objective
from parsimon.engine.composite import Composite
from parsimon.engine.face_fit import FaceFit
from parsimon.engine.refit import refit_on
from parsimon.inference.support.finding import NOISE, Assessment, Fitted, Refitted, Support, allowed_for, refitted
from parsimon.inference.support.likelihoods import LeastSquares
from parsimon.inference.support.noise import upper_quantile
from parsimon.inference.support.working import Working
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.nuclear.factors import Factors, decompose, spectral_norm
from parsimon.penalties.nuclear.term import NuclearFace, NuclearTerm
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array

ROUNDS = 100
SETTLED = 1e-4  # the fraction by which a round must lower the loss
PERFECT = 1e-12  # of the empty model's loss
MOST_USED = 0.8  # of the values: a fit with more parameters leaves too little of the noise to compare with
_DEPENDENT = 1e-10  # an eigenvalue, on a unit diagonal, that is only rounding


def supported_rank(fitted: int, stands_out: Callable[[int], bool], level: float) -> Support:
    """Tests stop at the first that fails, so only the one at the true rank can err, and they need no correction."""
    rank = next((rank for rank in range(fitted) if not stands_out(rank)), fitted)
    reasons = dict.fromkeys(range(rank, fitted), NOISE)
    return Support(
        level=level, noun="component", supported=np.arange(rank), suspects=np.arange(rank, fitted), reasons=reasons
    )


def exceeds(
    norm: Callable[[Array], float], residuals: Array, redrawn: Callable[[Array, np.random.Generator], Array],
    spare: float, level: float,
) -> bool:  # fmt: skip
    """`norm` is that of the gradient, given residuals. `spare` is their share of the noise's variance."""
    return norm(residuals) * np.sqrt(spare) > upper_quantile(lambda rng: norm(redrawn(residuals, rng)), level / 2)


def leading_factors(factors: Factors, rank: int) -> Factors:
    return Factors(factors.left[:, :rank], factors.values[:rank], factors.right[:, :rank])


def assess_rank(fitted: Fitted, level: float) -> Assessment:
    problem = fitted.problem.with_design
    engine, term, coef = problem.engine, problem.engine.term.bare, problem.dense(fitted.point)
    factors, many, noise = NuclearFace(term, coef).factors, None, problem.dependent_noise()
    if engine.loss.is_quadratic and engine.loss.outputs > 1 and not (problem.is_signal or problem.adjusted):
        many = _ManyOutputs(engine, problem.noise)
        tester = _ManyOutputs(engine, noise) if noise.whitening.stages else many
        support = supported_rank(factors.rank, partial(tester.stands_out, level=level), level)
    else:
        by_refit = _tests_by_refit(engine, term, coef, noise, problem.is_signal, level)
        support = supported_rank(factors.rank, by_refit, level)

    def refit(_: bool) -> Refitted:
        kept = leading_factors(factors, len(support.supported))
        if many and engine.term is term:
            return refitted(FaceFit(many.refit(kept), np.nan, True))
        return refitted(_alternate(engine, term, kept, coef[term.count :], problem.observations))

    return Assessment(allowed_for(support, noise.whitening), refit)


class _ManyOutputs:
    """Least squares. If the rank is `r`, singular value `r + 1` of `X'Y` is at most the norm of `X' noise`."""

    def __init__(self, problem: Composite, noise: Noise) -> None:
        design, self._loss, self._noise = problem.rows, problem.loss, noise
        self._design, self._features = Design(design.matrix, design.units, 1), design.units.features
        self._roots, whitening = np.sqrt(self._loss.weights), noise.whitening
        constant, self._targets = (
            whitening.apply(self._roots * each[:, None])[:, 0] for each in (np.ones((1, 1)), self._loss.targets)
        )
        self._constant = design.units.intercept * constant[0] / (np.linalg.norm(constant) + TINY)
        self._means, self._whitener = self._products(self._constant[None])[0], None
        if whitening.stages:  # the mean under this noise is not the one that was taken out
            self._targets -= np.outer(self._targets @ self._constant, self._constant)
        if self._features <= min(len(noise.counts) / 2, GRAM_LIMIT):
            likelihood = LeastSquares(design, self._loss, noise.observations)
            likelihood = Working(likelihood, whitening) if whitening.stages else likelihood
            gram = likelihood.normal_equations(np.arange(self._features), False)[0]
            self._whitener = orthonormalizer(gram - np.outer(self._means, self._means), _DEPENDENT)
        self._scores = self._correlate(self._targets)
        self._directions = decompose(self._scores)[0]

    def _products(self, whitened: Array) -> Array:
        weighted = self._roots * self._noise.whitening.transposed(whitened[:, None])
        return self._design.correlate(weighted)[:, : self._features]

    def _correlate(self, whitened: Array) -> Array:
        products = self._products(whitened) - np.outer(whitened @ self._constant, self._means)
        return products if self._whitener is None else products @ self._whitener

    def stands_out(self, rank: int, level: float) -> bool:
        targets, known = self._targets, self._directions[:, :rank]
        rest = targets - known @ (known.T @ targets)
        if (rest**2).sum() <= PERFECT * (targets**2).sum():
            return False

        def flipped(errors: Array, rng: np.random.Generator) -> Array:
            return errors * self._noise.flips(rng)

        return exceeds(lambda errors: spectral_norm(self._correlate(errors)), rest, flipped, 1.0, level)

    def refit(self, factors: Factors) -> Array:
        """Reduced-rank regression; with too many columns for that, regression on the fit's own leading combinations."""
        if self._whitener is None and not factors.rank:
            slopes = factors.dense()
        elif self._whitener is None:
            combined = self._design.predict(np.arange(self._features), factors.left.T)[:, 0]
            combined -= (self._means @ factors.left)[:, None]
            weighted = combined * self._loss.weights
            slopes = factors.left @ solve_semidefinite(weighted @ combined.T, weighted @ self._loss.targets.T)
        else:
            known = self._directions[:, : factors.rank]
            slopes = self._whitener @ self._scores.T @ known @ known.T
        return np.append(slopes, -self._means @ slopes) if self._design.units.intercept else slopes.ravel()


def _alternate(problem: Composite, term: NuclearTerm, factors: Factors, free: Array, observations: float) -> FaceFit:
    """A best fit of this rank, by refitting the two factors in turn."""
    (rows, columns), rank, everything = term.shape, factors.rank, np.arange(term.size)
    if not rank:
        return refit_on(problem, Subspace(term.free), observations)
    coef, loss = np.append(factors.dense(), free), np.inf
    for _ in range(ROUNDS):
        checkpoint()
        for is_left in (True, False):
            left, _, right = decompose(term.matrix(coef))
            pair = (sp.eye_array(rows), right[:, :rank]) if is_left else (left[:, :rank], sp.eye_array(columns))
            basis = sp.block_diag([sp.kron(*pair), sp.eye_array(len(free))], format="csr")
            coef = (found := refit_on(problem, Subspace(everything, basis), observations, coef)).values
        last, loss = loss, found.loss
        if loss > (1 - SETTLED) * last or loss <= PERFECT * problem.empty.scale:
            break
    return found


def _tests_by_refit(
    problem: Composite, term: NuclearTerm, coef: Array, noise: Noise, is_signal: bool, level: float
) -> Callable[[int], bool]:
    design, factors = problem.rows, NuclearFace(term, coef).factors
    loss = problem.loss.smoothed(design.predict(np.arange(term.size), coef[None]))
    objective = row_objective(design, loss)
    problem = replace(problem, objective=objective, loss=loss, term=term)
    values = noise.counts.sum() * (loss.outputs - loss.is_shift_invariant)

    def redrawn(slopes: Array, rng: np.random.Generator) -> Array:
        # With no design, the sign of a whole row changes no singular value, so each entry gets its own.
        return slopes * noise.flips(rng, loss.outputs) if is_signal else noise.redrawn(slopes, rng)

    def stands_out(rank: int) -> bool:
        used = rank * (sum(term.shape) - rank - loss.is_shift_invariant) + len(term.free)
        if used > MOST_USED * values:
            return False
        start = leading_factors(factors, rank)
        best, least, _, _ = _alternate(problem, term, start, coef[term.count :], noise.counts.sum())
        if least <= PERFECT * problem.empty.scale:
            return False
        face, derivative = NuclearFace(term, best), loss.evaluate(objective.predict(best))[1]
        spare = 1 - used / values
        return exceeds(lambda slopes: face.gauge(design.correlate(slopes)[0]), derivative, redrawn, spare, level)

    return stands_out
