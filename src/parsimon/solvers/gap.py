"""The duality gap: an upper bound on how far an objective is above the best possible."""

from typing import NamedTuple

import numpy as np

from parsimon.penalties.base import Term
from parsimon.runtime.jit import kernel
from parsimon.runtime.types import Array
from parsimon.solvers.objective import Restriction

ROUNDING = 4e-15  # of a product, relative to the sizes that go into it


class Checked(NamedTuple):
    gaps: Array  # in the objective's units
    gradients: Array  # in all coefficients
    factors: Array  # by which each was scaled to be dual feasible
    outside_excess: Array  # how far coefficients outside the working set push the dual norm past alpha, in proportion


@kernel
def _shrink(gradients: Array, rounding: Array, norms: Array, out: Array) -> None:
    for point in range(len(gradients)):
        for j in range(len(norms)):
            limit = rounding[point] * norms[j]
            out[point, j] = gradients[point, j] - np.minimum(np.maximum(gradients[point, j], -limit), limit)


def check_points(
    restriction: Restriction, term: Term, local: Term, coefs: Array, alphas: Array, norms: Array, magnitude: float,
    duals: Array | None = None,
) -> Checked:  # fmt: skip
    """Gaps of the whole problem at points on a working set. `local` is the penalty there, `norms` its columns'."""
    coords = restriction.coords
    allowance = alphas * (0.0 if term.needs_multipliers else term.threshold / 100)
    _, gradients, divergence = restriction.dual_points(coefs, local.null, allowance, duals)
    pairing = np.vecdot(coefs, gradients.take(coords, axis=1))
    gradients, least_norms, offsets = term.reduce(gradients, alphas)
    inside, lenient = gradients.take(coords, axis=1), np.empty(coefs.shape)
    # A gradient entry is known only to the rounding of its product, which at a tiny alpha would hide the optimum.
    rounding = ROUNDING * (magnitude + (np.abs(coefs) @ norms if duals is None else 0 * alphas))
    _shrink(inside, rounding, norms, lenient)
    gradients[:, coords] = lenient
    dual_norms = np.maximum(term.dual_norm(gradients), least_norms)
    if term.is_whole and not term.needs_multipliers and (dual_norms > alphas * (1 + 1e-10)).any():
        # Such a dual norm sums entries, and their rounding with them.
        waves = rounding[-1] * norms * np.cos(np.linspace(0, 3 * np.pi, len(coords)))
        dual_norms -= np.minimum(term.dual_norm(waves[None])[0], 1e-6 * alphas)
    factors, conjugates = term.dual_point(gradients, dual_norms, alphas)
    gradients[:, coords] = inside
    gaps = divergence(factors) + alphas * local.value(coefs) + factors * (pairing + offsets) + conjugates
    is_whole = len(coords) == gradients.shape[1]
    outside_excess = 0 * alphas if is_whole else dual_norms / np.maximum(local.dual_norm(lenient), alphas) - 1
    return Checked(np.maximum(gaps, 0), gradients, factors, outside_excess)
