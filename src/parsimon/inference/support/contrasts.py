"""Differences that noise cannot make, for any D.

Once `lam` bounds the dual norm of the noise's gradient, it moves the estimate of a difference, `v' gradient`, by at
most `lam * penalty(v)`. That holds for every `v` at once, so it does not matter that the fit chose the regions.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from parsimon.data.noise import Noise
from parsimon.engine.chunked_objective import row_objective
from parsimon.engine.composite import Composite
from parsimon.inference.support.noise import upper_quantile
from parsimon.numerics.linalg import solve_semidefinite
from parsimon.numerics.subspace import Subspace
from parsimon.numerics.tolerances import TINY
from parsimon.penalties.gauges import Rows
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import Array, Mask

_LARGEST_FACE = 600
_RIDGE = 1e-10  # of the diagonal
_DETERMINED = 1e-12  # of its variance: a contrast with less left is fixed by those that were set to zero


def firm_rows(problem: Composite, coef: Array, noise: Noise, level: float) -> Mask:
    """Which rows of the penalty stay nonzero, once those that may be zero have been set to it, the weakest first."""
    term: Any = problem.term.bare.fresh()
    rows: Rows = term.rows
    is_active, design, everything = term.face(coef).is_active.copy(), problem.rows, np.arange(len(coef))
    eta, values = design.predict(everything, coef[None]), problem.loss.outputs * noise.counts.sum()
    loss, used = problem.loss.smoothed(eta), term.subspace_without(~is_active).dimension
    if used >= values or not is_active.any():
        return np.zeros(len(is_active), dtype=bool)
    restriction, derivative = row_objective(design, loss).restrict(everything), loss.evaluate(eta)[1]
    residuals = derivative
    if noise.whitening.stages:  # a fit takes up much of what rows share, so its residuals would understate it
        residuals = loss.evaluate(design.predict(everything, problem.empty.point.dense(len(coef))[None]))[1]

    def draw(rng: np.random.Generator) -> float:
        flipped = noise.redrawn(residuals, rng)
        return float(term.empty_alpha(restriction.dual_points(coef[None], term.null, None, flipped).gradients[0])[0])

    lam = upper_quantile(draw, level / 2) * np.sqrt(values / (values - used))
    sizes, most = np.abs(rows.matrix @ coef), min(_LARGEST_FACE, max(values / 2, term.null.dimension))
    while (face := term.subspace_without(~is_active)).dimension > most and is_active.any():
        is_active &= sizes > np.quantile(sizes[is_active], 0.2)
    face = face.widened(everything)
    basis = sp.eye_array(len(coef), format="csr") if face.basis is None else face.basis
    hessian = restriction.model(coef).on(Subspace(everything, basis))
    responses = loss.curvature(eta, derivative).times(eta) - derivative  # working ones, weighted
    # A direction that the data do not see gets a huge variance, and so goes first.
    sizes = hessian.diagonal()
    hessian = hessian + np.diag(_RIDGE * np.maximum(sizes, np.median(sizes) if len(sizes) else 0.0))
    on_face = rows.matrix[is_active] @ basis
    # The edges along one boundary are one contrast.
    on_face, kind = np.unique(on_face.toarray() if sp.issparse(on_face) else on_face, axis=0, return_inverse=True)
    moves = solve_semidefinite(hessian, on_face.T)
    estimates = face.reduce(design.correlate(responses)[0]) @ moves
    weights = np.bincount(kind, rows.weights[is_active])
    is_active[is_active] = _eliminated(estimates, on_face @ moves, lam * weights)[kind]
    return is_active


def _eliminated(estimates: Array, covariance: Array, allowances: Array) -> Mask:
    alive, floors = np.arange(len(estimates)), _DETERMINED * covariance.diagonal() + TINY
    while True:
        checkpoint()
        is_left = covariance.diagonal() > floors[alive]
        alive, estimates, covariance = alive[is_left], estimates[is_left], covariance[is_left][:, is_left]
        weak = np.flatnonzero(np.abs(estimates) <= np.abs(covariance) @ allowances[alive])
        if not len(weak):
            return np.isin(np.arange(len(floors)), alive)
        row = weak[(estimates[weak] ** 2 / covariance.diagonal()[weak]).argmin()]
        gain = covariance[row] / covariance[row, row]
        estimates, covariance = estimates - gain * estimates[row], covariance - np.outer(gain, covariance[row])
