"""The verdict on signals under many kinds of noise. A case draws once: any false finding, and the share found.

Unless its name says otherwise, a signal has 500 points, noise of variance 1 and three steps of 2, and "ebic" gives
alpha. A change point is false if its interval holds no true change. The share is NaN where there is nothing to find.
"""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from scipy.special import expit

import parsimon as pm

Rng = np.random.Generator
Draw = Callable[[Rng, int], np.ndarray]
Outcome = tuple[bool, float]
BURN_IN = 500


def arma(ar=(), ma=(), tails=None) -> Draw:
    """Of variance 1. `tails` are the degrees of freedom of Student's t."""
    top, bottom = [1.0, *ma], [1.0, *(-np.array(ar))]
    gain = np.linalg.norm(lfilter(top, bottom, np.arange(BURN_IN) == 0))

    def draw(rng, size):
        size += BURN_IN
        shocks = rng.standard_t(tails, size) * np.sqrt(1 - 2 / tails) if tails else rng.normal(size=size)
        return lfilter(top, bottom, shocks)[BURN_IN:] / gain

    return draw


def mix(first: Draw, second: Draw, share: float = 0.5) -> Draw:
    return lambda rng, size: np.sqrt(share) * first(rng, size) + np.sqrt(1 - share) * second(rng, size)


def walk(steps: Draw) -> Draw:
    return lambda rng, size: steps(rng, size).cumsum()


def wave(period: float) -> Draw:
    return lambda rng, size: np.sqrt(2) * np.sin(2 * np.pi * (np.arange(size) / period + rng.random()))


def pattern(period: int) -> Draw:
    return lambda rng, size: np.resize(rng.normal(size=period), size)


WHITE, AR6, AR9 = arma(), arma([0.6]), arma([0.9])


def outcome(certificate, truth) -> Outcome:
    return held(certificate.intervals.values(), truth)


def held(ranges, truth) -> Outcome:
    holds = np.array([(first <= truth) & (truth <= last) for first, last in ranges]).reshape(len(ranges), len(truth))
    return bool((~holds.any(axis=1)).any()), float(holds.any(axis=0).mean()) if len(truth) else np.nan


def staircase(rng, size, count, step, signs="alternate"):
    """The places of evenly spaced steps, and the signal."""
    truth = np.arange(1, count + 1) * size // (count + 1)
    jumps = np.zeros(size)
    jumps[truth] = step * ((-1) ** np.arange(count) if signs == "alternate" else rng.choice([-1, 1], count))
    return truth, jumps.cumsum()


def verdict(model, y, truth, weights=None) -> Outcome:
    return outcome(pm.certify(model.fit(None, y, sample_weight=weights), None, y), truth)


def steps(rng, noise, count=3, step=2.0, size=500, signs="alternate", loss="squared", grain=0.0) -> Outcome:
    truth, signal = staircase(rng, size, count, step, signs)
    y = signal + noise(rng, size)
    if grain:
        y = grain * np.round(y / grain)
    alpha = "ebic" if loss == "squared" and size <= 1000 else 2 * np.sqrt(size / 100) / size
    return verdict(pm.SparseRegressor(pm.Fused(), alpha, loss=loss), y, truth)


def weighted(rng, noise, kind) -> Outcome:
    truth, signal = staircase(rng, 500, 3, 2.0)
    errors, weights = noise(rng, 500), np.ones(500)
    if kind == "precisions":  # of errors on top of the noise
        weights = rng.lognormal(size=500)
        errors = (errors + rng.normal(size=500) / np.sqrt(weights)) / 2
    elif kind == "halves":
        weights[250:] = 9
        errors = errors / np.sqrt(weights)
    else:
        weights = 1.0 * (rng.random(500) > 0.2)
        weights[40:90] = weights[290:340] = 0
    return verdict(pm.SparseRegressor(pm.Fused(), "ebic"), signal + errors, truth, weights)


def irregular(rng, noise, kind, size) -> Outcome:
    """Two steps of 4, with the order and the loss left open. Weights, rows and exposures are lognormal."""
    x = np.sort(rng.choice(5 * size, size, replace=False)) if kind == "uneven positions" else np.arange(size)
    truth, masses = x[[size // 3, 2 * size // 3]], rng.lognormal(0, 1.2, size)
    y = 4.0 * ((truth[0] <= x) & (x < truth[1])) + noise(rng, x[-1] + 1)[x]
    weights, loss, known = None, "auto", {}
    if kind == "weights":
        y, weights = y + rng.normal(size=size) / np.sqrt(masses), masses
    elif kind == "repeated positions":
        x = x.repeat(np.ceil(masses).astype(int))
        y = y[x] + 1.5 * rng.normal(size=len(x))
    elif kind == "many answers at a position":
        x = x.repeat(np.ceil(7 * masses).astype(int))
        y = 1.0 * (rng.random(len(x)) < expit(0.3 * y[x] - 1))
    elif kind == "exposures":
        y, loss, known = rng.poisson(masses * np.exp(1 + 0.25 * y)), "poisson", {"offset": np.log(masses)}
    model = pm.SparseRegressor(pm.Trend("auto", x), loss=loss).fit(None, y, weights, **known)
    changes = pm.certify(model, None, y, **known).series.changes
    return held([(change.earliest, change.latest) for change in changes], truth)


def knots(rng, noise, order=1, count=2, is_uneven=False) -> Outcome:
    x = np.sort(rng.choice(2000, 500, replace=False)) if is_uneven else np.arange(500)
    truth = x[np.arange(1, count + 1) * 500 // (count + 1)]
    bends = [(-1) ** k * (x >= knot) * (6 * (x - knot) / x[-1]) ** order for k, knot in enumerate(truth)]
    y = 4 * sum(bends) + noise(rng, x[-1] + 1)[x]
    return verdict(pm.SparseRegressor(pm.Trend(order, x), "ebic"), y, truth)


def outputs(rng, noise) -> Outcome:
    truth, signal = staircase(rng, 80, 1, 3.0)
    y = np.column_stack([share * signal + noise(rng, 80) for share in (1, 0)])
    return verdict(pm.SparseRegressor(pm.Fused(), 0.05), y, truth)


def latent(rng, loss, noise=None, count=3, base=1.5) -> Outcome:
    """The noise has a standard deviation of half a step, on the scale of the link."""
    truth, eta = staircase(rng, 300, count, 1.0)
    if noise:
        eta = eta + 0.5 * noise(rng, 300)
    if loss == "logistic":
        return verdict(pm.SparseClassifier(pm.Fused(), 0.005), rng.random(300) < expit(3 * eta - 1.5), truth)
    y = rng.poisson(np.exp(base + eta)) if loss == "poisson" else rng.gamma(4, np.exp(eta))
    return verdict(pm.SparseRegressor(pm.Fused(), 0.03 if loss == "poisson" else 0.005, loss=loss), y, truth)


def image(rng, noise, step) -> Outcome:
    """32 by 32 with a square in it. Only a boundary in pure noise counts as false, and the share is of the outline."""
    blur, share = noise
    field = gaussian_filter(rng.normal(size=(96, 96)), blur, mode="wrap")
    errors = np.sqrt(share) * (field / field.std())[:32, :32] + np.sqrt(1 - share) * rng.normal(size=(32, 32))
    truth = np.pad(np.full((16, 16), step), 8).ravel()
    y = truth + errors.ravel()
    found = pm.certify(pm.SparseRegressor(pm.Fused(shape=(32, 32)), 1e-3).fit(None, y), None, y).supported
    if not step:
        return bool(len(found)), np.nan
    return False, sum(truth[i] != truth[j] for i, j in found) / 64


def case(function, *arguments, **options):
    return lambda rng: function(rng, *arguments, **options)


CASES: dict[str, Callable[[Rng], Outcome]] = {
    "independent": case(steps, WHITE),
    "independent, no step": case(steps, WHITE, count=0),
    "independent, steps of 1": case(steps, WHITE, step=1.0),
    "independent, one step of 0.5": case(steps, WHITE, count=1, step=0.5),
    "independent, 19 steps": case(steps, WHITE, count=19),
    "independent, 19 steps of random sign": case(steps, WHITE, count=19, signs="random"),
    "AR(0.3)": case(steps, arma([0.3])),
    "AR(0.6)": case(steps, AR6),
    "AR(0.9)": case(steps, AR9),
    "AR(0.9), steps of 4": case(steps, AR9, step=4.0),
    "AR(0.6), steps of 30": case(steps, AR6, step=30.0),
    "AR(0.9) plus white, steps of 10": case(steps, mix(AR9, WHITE), step=10.0),
    "a line, steps of 5": case(steps, lambda rng, size: np.linspace(0, 5, size) + WHITE(rng, size), step=5.0),
    "season of 50": case(steps, mix(wave(50), WHITE, 1 / 3)),
    "random walk, no step": case(steps, walk(WHITE), count=0),
    "AR(0.9) plus white, no step": case(steps, mix(AR9, WHITE), count=0),
    "AR(0.9) plus white": case(steps, mix(AR9, WHITE)),
    "a fifth AR(0.9), the rest white, no step": case(steps, mix(AR9, WHITE, 0.2), count=0),
    "a fifth AR(0.98), the rest white, no step": case(steps, mix(arma([0.98]), WHITE, 0.2), count=0),
    "AR(0.15), no step": case(steps, arma([0.15]), count=0),
    "AR(0.6), no step": case(steps, AR6, count=0),
    "AR(0.9), no step": case(steps, AR9, count=0),
    "MA(0.8)": case(steps, arma(ma=[0.8])),
    "AR(-0.6)": case(steps, arma([-0.6])),
    "AR(0.5, 0.3)": case(steps, arma([0.5, 0.3])),
    "AR(1.5, -0.75)": case(steps, arma([1.5, -0.75])),
    "season of 150, no step": case(steps, mix(wave(150), WHITE, 0.2), count=0),
    "pattern of 12 plus AR(0.6)": case(steps, mix(pattern(12), AR6)),
    "random walk plus noise, no step": case(steps, mix(walk(WHITE), WHITE, 0.05), count=0),
    "50 points, independent, one step": case(steps, WHITE, count=1, size=50),
    "50 points, AR(0.6), no step": case(steps, AR6, count=0, size=50),
    "50 points, random walk, no step": case(steps, walk(WHITE), count=0, size=50),
    "100 points, independent": case(steps, WHITE, size=100),
    "100 points, AR(0.6), no step": case(steps, AR6, count=0, size=100),
    "100 points, AR(0.9), no step": case(steps, AR9, count=0, size=100),
    "100 points, AR(0.9) plus white, no step": case(steps, mix(AR9, WHITE), count=0, size=100),
    "rounded, independent": case(steps, WHITE, grain=3.0),
    "rounded, AR(0.9), no step": case(steps, AR9, count=0, grain=1.0),
    "t3, independent": case(steps, arma(tails=3)),
    "t3, AR(0.6)": case(steps, arma([0.6], tails=3)),
    "t3, random walk, no step": case(steps, walk(arma(tails=3)), count=0),
    "precisions, independent": case(weighted, WHITE, "precisions"),
    "precisions, AR(0.9)": case(weighted, AR9, "precisions"),
    "one half more precise, AR(0.6)": case(weighted, AR6, "halves"),
    "gaps, AR(0.6)": case(weighted, AR6, "gaps"),
    "gaps, random walk": case(weighted, walk(WHITE), "gaps"),
    "knots, independent": case(knots, WHITE),
    "knots, AR(0.6)": case(knots, AR6),
    "knots, season of 50": case(knots, mix(wave(50), WHITE)),
    "knots, random walk, no knot": case(knots, walk(WHITE), count=0),
    "knots of order 2, AR(0.6)": case(knots, AR6, order=2),
    "knots at uneven positions, AR(0.9)": case(knots, AR9, is_uneven=True),
    "knots at uneven positions, random walk, no knot": case(knots, walk(WHITE), count=0, is_uneven=True),
    "absolute loss, independent": case(steps, WHITE, loss="absolute"),
    "absolute loss, AR(0.6)": case(steps, AR6, loss="absolute"),
    "80 points, two outputs, independent": case(outputs, WHITE),
    "80 points, two outputs, AR(0.6)": case(outputs, AR6),
    **{
        f"{loss}, {name}": case(latent, loss, noise)
        for loss in ("poisson", "logistic", "gamma")
        for name, noise in [("independent", None), ("overdispersed", WHITE), ("latent AR(0.9)", AR9)]
    },
    "poisson, rare, latent AR(0.9), no step": case(latent, "poisson", AR9, count=0, base=0.0),
    **{
        f"irregular, {kind}, {name}, {size} points": case(irregular, noise, kind, size)
        for kind in ("uneven positions", "weights", "repeated positions", "exposures", "many answers at a position")
        for size in (400, 3000)
        for name, noise in [("independent", WHITE), ("AR(0.9)", AR9)]
    },
    "image, independent": case(image, (1, 0.0), 2.0),
    "image, independent, step of 1": case(image, (1, 0.0), 1.0),
    "image, blur of 1": case(image, (1, 1.0), 4.0),
    "image, blur of 1, no square": case(image, (1, 1.0), 0.0),
    "image, blur of 3, no square": case(image, (3, 1.0), 0.0),
    "image, blur of 3 plus white, no square": case(image, (3, 0.5), 0.0),
    "100,000 points, independent": case(steps, WHITE, step=0.2, size=100_000),
    "100,000 points, AR(0.9) plus white": case(steps, mix(AR9, WHITE), step=0.5, size=100_000),
}
