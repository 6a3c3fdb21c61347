"""Monte Carlo estimates with intervals: shares, means, and how far success curves are from aligning."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from parsimon.planning.recovery import exact_interval
from parsimon.reproduce.result import LEVEL, Claim, Estimate
from parsimon.runtime.types import Array

_RESAMPLES = 2000
NEARLY_ONE = 0.9


def share(successes: int, trials: int) -> Estimate:
    lower, upper = exact_interval(np.array(successes), trials, LEVEL)
    return Estimate(successes / trials, float(lower), float(upper))


def pooled(rows: pd.DataFrame) -> Estimate:
    return share(int(rows["successes"].sum()), int(rows["trials"].sum()))


def mean(values: Array) -> Estimate:
    centre, reach = float(np.mean(values)), float(stats.sem(values) * stats.t.isf(LEVEL / 2, len(values) - 1))
    return Estimate(centre, centre - reach, centre + reach)


def half_point(sizes: Array, shares: Array) -> float:
    """Where the curve first reaches 1/2, by linear interpolation; NaN if it does not cross from below."""
    after = int(np.argmax(shares >= 0.5))
    if after == 0:
        return math.nan
    return float(np.interp(0.5, shares[after - 1 : after + 1], sizes[after - 1 : after + 1]))


def _summary(draws: Array) -> Estimate:
    """The first draw is the observed one. A few may be NaN, where a resampled curve does not cross."""
    if math.isnan(draws[0]) or np.isnan(draws).mean() > LEVEL:
        return Estimate(math.nan, math.nan, math.nan)
    return Estimate(float(draws[0]), *np.nanquantile(draws, [LEVEL / 2, 1 - LEVEL / 2]).tolist())


class Alignment(NamedTuple):
    """A spread is the ratio of the largest half point to the smallest."""

    half_points: list[Estimate]
    rescaled_half_points: list[Estimate]
    spread: Estimate
    rescaled_spread: Estimate
    remaining: Estimate  # the log of the rescaled spread, over the log of the spread

    def claim(self, statement: str) -> Claim:
        return Claim(
            statement,
            "rescaling leaves at most half of the spread, the log ratio of the largest half point to the smallest",
            f"the ratio is {self.spread} before and {self.rescaled_spread} after, which leaves {self.remaining}",
            self.remaining.within(high=0.5),
        )


def alignment(curves: list[pd.DataFrame], scales: Array, seed: int) -> Alignment:
    """Intervals come from each point's Jeffreys posterior, since a bootstrap would take 0 of 10 to be certain."""
    rng, halves = np.random.default_rng(seed), []
    for curve in curves:
        sizes, successes, trials = curve[["n", "successes", "trials"]].to_numpy().T
        resampled = rng.beta(successes + 0.5, trials - successes + 0.5, (_RESAMPLES, len(sizes)))
        halves.append([half_point(sizes, shares) for shares in [successes / trials, *resampled]])
    raw = np.array(halves)
    rescaled = raw / scales[:, None]
    before, after = np.ptp(np.log(raw), axis=0), np.ptp(np.log(rescaled), axis=0)
    remaining = np.divide(after, before, out=np.full_like(after, math.nan), where=before > 0)
    return Alignment(
        list(map(_summary, raw)),
        list(map(_summary, rescaled)),
        *map(_summary, (np.exp(before), np.exp(after), remaining)),
    )
