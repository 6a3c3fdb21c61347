"""The exact certificate for signals and for matrix completion."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from parsimon.engine.solution import Limits
from parsimon.estimators.linear_base import SparseLinearModel
from parsimon.inference.certificate import Certificate
from parsimon.inference.interval import bracket, linear_interval
from parsimon.inference.witness import ZERO_MARGIN
from parsimon.numerics.linalg import null_vectors
from parsimon.penalties.differences.structure import weights_or_ones
from parsimon.penalties.nuclear.factors import Factors
from parsimon.penalties.nuclear.term import aligned_span
from parsimon.problems.completion import CompletionStudy
from parsimon.problems.signal import SignalFitter, SignalStudy
from parsimon.quadratic.model import GRAM_LIMIT
from parsimon.runtime.threads import slices
from parsimon.runtime.types import Array

_UNOBSERVED = "the observations do not pin down every direction that the solution could take"


def certify_signal(model: SparseLinearModel, study: SignalStudy) -> Certificate:
    fitter, alpha = study.fitter(), model.alpha_
    structure, strength, weights = fitter.structure, alpha * fitter.unit, weights_or_ones(fitter.weights, len(fitter.y))
    values = np.empty(structure.size)
    values[slice(None) if study.found.places is None else study.found.places] = model.coef_.ravel()
    (best,) = fitter.solve(np.array([alpha]), Limits(tol=1e-10))
    ours, least = (
        fitter.loss(fitted + level) + strength * structure.value(fitted)
        for fitted, level in ((values, model.intercept_), best.coefs[0])
    )
    gap, signs = fitter.relative(max(ours - least, 0.0)) + float(best.gaps[0]), structure.signs(values)
    # With every point observed the loss is strictly convex, and the solution unique whatever the margin.
    is_strict = bool(weights.all()) and not study.intercept
    is_observed = is_strict or _is_observed(fitter, signs, weights)
    margin, interval, kind = 1.0, (alpha, alpha), "bracket"
    if alpha:
        margin, interval = _signal_witness(fitter, values, model.intercept_, alpha, weights, is_observed)
        kind = "exact" if is_observed else "bracket"
        margin = margin if is_observed or gap <= 10 * model.tol else -np.inf
    is_unique = is_strict or (is_observed and margin > 0)
    kinds = {"gap": "bound", "margin": "exact" if is_observed else "estimate", "alpha_interval": kind}
    return Certificate(alpha, gap, is_unique, margin, interval, [], kinds, "" if margin < 0 else _UNOBSERVED)


def _is_observed(fitter: SignalFitter, signs: Array, weights: Array) -> bool:
    """Whether the observed points determine every vector of the face."""
    basis = fitter.structure.basis(signs)
    basis = sp.hstack([basis, np.ones((len(weights), 1))]) if fitter.study.intercept else basis
    gram = sp.csc_array(basis.T @ sp.diags_array((weights > 0) * 1.0) @ basis)
    if not gram.shape[0]:
        return True
    try:
        return bool(np.abs(splu(gram).U.diagonal()).min() > 1e-11 * gram.diagonal().max())
    except RuntimeError:
        return False


def _signal_witness(
    fitter: SignalFitter, values: Array, level: float, alpha: float, weights: Array, is_observed: bool
) -> tuple[float, tuple[float, float]]:
    structure, strength = fitter.structure, alpha * fitter.unit
    signs = structure.signs(values)
    if is_observed:
        values, level = fitter.refit(signs, strength)
    residual, pull = weights * (fitter.y - values - level), strength * (structure.matrix.T @ signs)
    room = (signs * (structure.matrix @ values))[signs != 0]
    margin = 1 - structure.gauge(residual - pull, signs) / strength
    margin = margin if abs(margin) > ZERO_MARGIN else 0.0
    if room.min(initial=0) < -1e-10 * np.abs(room).max(initial=0):
        margin = -np.inf
    if margin < 0 or not is_observed:
        return margin, (np.nan, np.nan) if margin < 0 else (alpha, alpha)
    if not signs.any():
        return margin, (alpha * (1 - margin), np.inf)
    ends, end_level = fitter.refit(signs)
    step = ends - values
    rate, change = (signs * (structure.matrix @ step))[signs != 0], weights * (step + end_level - level)

    def gauge(t: float) -> float:
        return structure.gauge(residual - t * change - (1 - t) * pull, signs) / fitter.unit

    return margin, linear_interval(alpha, 1e15 * alpha, room, rate, gauge, margin)


def certify_completion(model: SparseLinearModel, study: CompletionStudy) -> Certificate:
    fitter, alpha, factors = study.fitter(), model.alpha_, Factors(*model.structure_[1:])
    gap, margin = fitter.solver.witness(factors, model.intercept_, alpha)
    gap /= fitter.scale or 1.0
    margin = -np.inf if gap > max(10 * model.tol, 1e-7) else margin if abs(margin) > 1e-6 else 0.0

    def keeps_rank(other: float) -> bool:
        (stretch,) = fitter.solve(np.array([other]), Limits(tol=1e-7))
        return bool(stretch.coefs[0][0].rank == factors.rank)

    interval = (np.nan, np.nan)
    if margin >= 0:
        is_large = len(study.y) > 100_000  # each refit then takes seconds
        interval = (
            bracket(alpha, keeps_rank, 0.05 if is_large else 1e-3) if factors.rank else (fitter.top_alpha(), np.inf)
        )
    is_unique = margin >= 0 and (not factors.rank or (margin > 0 and _pins_factors(study, factors)))
    # Lanczos finds the residual's norm to rounding, but from a random start: it is not a proof.
    kinds = {"gap": "bound", "margin": "exact", "alpha_interval": "bracket" if factors.rank else "exact"}
    return Certificate(alpha, gap, is_unique, margin, interval, [], kinds, "" if margin < 0 else _UNOBSERVED)


def _pins_factors(study: CompletionStudy, factors: Factors) -> bool:
    """Every solution is `left Z right'` for a symmetric Z; it is unique if the observed entries determine Z."""
    size = factors.rank * (factors.rank + 1) // 2 + study.intercept
    if size > GRAM_LIMIT:
        return False
    gram, (rows, columns) = np.zeros((size, size)), (index[study.rows] for index in study.at)
    for part in slices(len(rows), 2**21 // size):
        design = aligned_span(factors.left[rows[part]], factors.right[columns[part]])
        design = np.pad(design, [(0, 0), (0, study.intercept)], constant_values=1.0)
        gram += design.T @ design
    return not null_vectors(gram).shape[1]
