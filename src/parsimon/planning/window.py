"""The guarantees that follow from the constants: Theorem 3.4 of Lee, Sun and Taylor, and its corollaries."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from parsimon.planning.diagnosis import TIE, Figure
from parsimon.planning.family import Family
from parsimon.planning.hessian import FaceInverse
from parsimon.planning.ranks import NuclearFamily
from parsimon.quadratic.products import HessianOperator
from parsimon.runtime.types import Array

# From the strong convexity at the truth: radii of balls, and on each the strong convexity and Lipschitz constant.
Balls = Callable[[float], tuple[Array, Array, Array]]
RADII = np.geomspace(1e-6, 0.999, 200)  # to try, as fractions of the largest that could be of use


def everywhere(lipschitz: float) -> Balls:
    return lambda convexity: (np.array([np.inf]), np.array([convexity]), np.array([lipschitz]))


@dataclass(frozen=True)
class Conditions:
    """What the guarantees need to know of the loss and of the noise."""

    balls: Balls | None = None  # None if nothing is known of how the Hessian varies
    sigma: float | None = None  # the score's variance proxy is `sigma**2 * proxy / samples`
    proxy: HessianOperator | None = None  # the default is Q
    samples: float = math.nan
    level: float = 0.05
    score_norm: float | None = None  # replaces sigma
    is_quadratic: bool = False
    is_asymptotic: bool = False  # whether the score is sub-Gaussian only in the limit


def guarantees(
    family: Family, inverse: FaceInverse | None, figures: dict[str, Figure], conditions: Conditions
) -> tuple[dict[str, Figure], list[str]]:
    """More figures, and notes on them."""
    known = {name: figure.value for name, figure in figures.items()}
    uniform, is_nuclear = known.get("uniform_irrepresentability", math.inf), isinstance(family, NuclearFamily)
    is_uniform = uniform < 1 - TIE and not is_nuclear
    tau = 1 - (uniform if is_uniform else known["irrepresentability"])
    if tau <= TIE or not known.get("kappa_ic", math.inf) < math.inf:
        return {}, []
    if not (is_uniform or is_nuclear or family.face.is_flat):
        return {}, ["Uniform irrepresentability is not shown to be below 1, so the verdict holds only in the limit."]
    subgradient = known.get("kappa_penalty", math.nan)  # its length on the model subspace
    if not (is_uniform or is_nuclear):
        subspace = family.face.subspace
        subgradient = float(np.linalg.norm(subspace.reduce(family.face.centre(family.coef[subspace.coords]))))
    kappa = known["kappa_ic"] or 1.0  # any upper bound will do
    spread, signal = subgradient + tau * known["kappa_norm"] / (4 * kappa), family.signal()
    convexity, top = _best_ball(conditions.balls, known, spread, tau, kappa)
    slope = spread / convexity
    keeps_pattern = signal / (family.reach * slope) if slope else math.inf  # below this alpha
    if is_nuclear and slope:
        if not conditions.is_quadratic:
            return {}, []
        curvature = family.hessian.largest_eigenvalue()
        keeps_pattern = min(keeps_pattern, 3 * signal * tau**2 / (16 * curvature * slope**2))
        # The estimate is this much further from the truth than the linearised problem's solution may be.
        slope *= 1 + math.sqrt(4 * keeps_pattern / (3 * signal * convexity))
    high = top if is_uniform else float(np.minimum(top, keeps_pattern))
    is_rate = math.isnan(top)
    found, notes = {"error_per_alpha": Figure(slope, "estimate" if is_rate else "bound")}, []
    if is_rate:
        notes.append("How the Hessian varies is not known, so the figures that rest on it are rates, not guarantees.")
        top, high = math.inf, math.inf if is_uniform else keeps_pattern

    score, samples = _score(family, conditions), conditions.samples
    if score is None:
        return found, notes
    kind = "estimate" if is_rate or score.kind == "estimate" else "bound"
    low = 4 * kappa * score.value / tau
    found |= {
        "score_norm": score,
        "alpha_window": Figure((low, high), kind),
        "error_bound": Figure(slope * low, kind),
        "detectable_signal": Figure(family.reach * slope * low, kind),
    }
    if is_nuclear and spread:
        radius = spread / convexity * low
        second_order = 16 * curvature * radius**2 / (3 * low * tau**2 or 1.0)
        found["detectable_signal"] = Figure(max(2 * radius, second_order), kind)
    if samples > 0:  # the lower end falls as one over the root of the sample size
        found["samples_needed"] = Figure(float(np.floor(samples * (low / min(top, keeps_pattern)) ** 2) + 1), kind)
    if is_uniform and conditions.is_quadratic:
        sharper = math.nan
        if inverse is not None and conditions.score_norm is None and conditions.sigma is not None:
            sharper = conditions.sigma * family.leftover_bound(inverse, conditions.level) / (tau * math.sqrt(samples))
        found["alpha_no_false"] = Figure(float(np.fmin(sharper, low / 4)), kind)
    if not low < high:
        del found["error_bound"]
        if not low < top:
            del found["detectable_signal"]
        notes.append("The window of alpha is empty: at this sample size the theorem promises nothing.")
    return found, notes


def _best_ball(
    balls: Balls | None, known: dict[str, float], spread: float, tau: float, kappa: float
) -> tuple[float, float]:
    """The strong convexity on the ball that allows the largest alpha, and that alpha: NaN if it is not known."""
    if not spread:  # the model subspace is a point
        return math.inf, math.inf
    if balls is None:
        return known["strong_convexity"], math.nan
    radii, convexities, lipschitz = balls(known["strong_convexity"])
    with np.errstate(divide="ignore"):
        tops = convexities**2 * tau / (8 * lipschitz * spread**2 * kappa * known["kappa_dual"])
    tops = np.minimum(tops, radii * convexities / spread)
    return float(convexities[tops.argmax()]), float(tops.max())


def _score(family: Family, conditions: Conditions) -> Figure | None:
    if conditions.score_norm is not None:
        return Figure(conditions.score_norm, "exact")
    if conditions.sigma is None or not conditions.samples > 0:
        return None
    bound = family.score_bound(conditions.proxy or family.hessian, conditions.level)
    kind = "estimate" if conditions.is_asymptotic else "bound"
    return Figure(conditions.sigma * bound / math.sqrt(conditions.samples), kind)
