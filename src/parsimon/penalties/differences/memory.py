"""Whether the noise along a line has a memory or a season. The user's fit plays no part.

Changes look like memory, and memory looks like changes, so neither can be estimated first. Polynomial pieces, an
autoregression and cycles are chosen together, by their deviance plus a price for each. All prices are in deviance.
Those that are not BIC's were set by simulation, to balance false changes under drift against power without it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from parsimon.numerics.arma import INDEPENDENT, Arma, first_order, higher_order
from parsimon.numerics.autoregression import LONGEST_LAG
from parsimon.numerics.pieces import partitions, without_pieces
from parsimon.numerics.seasons import harmonics, strongest_frequency
from parsimon.penalties.differences.serial import SerialNoise, has_heavy_tails
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import TINY, Array, Indices

_FEWEST_POINTS = 12  # for each coefficient of a piece: with fewer, nothing can be learnt of the noise but its size
_THINNING = 0.75  # the next partition to be tried has at most this share of the cuts of one that lost
_EXACT = 1e-16  # of the variance between neighbours: pieces that leave less leave only rounding
_MOST_PRUNED = 10  # cuts: each round of pruning takes a pass over the series for each

_LEAST_CUT_PRICE = 11.0  # a cut that only follows a drift gains about 10 more than a model of that drift
_SMOOTHING_PRICE = 3.0  # less than BIC's: to miss a moving average costs far more than to fit a needless one
_WARINESS = 4.0  # more for each cut under a memory: a false cut hides some of it, and a missed one only adds caution

# Pieces that follow a drift have weak cuts, and leave residuals that are still correlated. True steps do neither.
_STRONG_CUT = 2.3  # times its price
_WEAKNESS_PRICE = 0.7  # for each unit of deviance by which a cut falls short of that
_CORRELATION_LAGS = 4
_CORRELATION_PRICE = 6.5  # for each standard error of the sum of that many autocorrelations
_BENEFIT_OF_DOUBT = 4.0  # for independence, and 1 more for each cut

_MOST_CYCLES = 12
_CYCLE_MARGIN = 11.0  # over the gain of the strongest of n frequencies: chance passes it about one time in a hundred
_CUTS_IN_A_SEASON = 4  # pieces that follow three cycles take at least as many
_SHARP_CUT_REBATE = 7.0  # for each cut that a season would replace, so that regular steps remain steps
_WAVY_GAIN = 9.2  # a cycle that is not there gains this much one time in a hundred
_DEPENDENT = 1e-9  # of the largest singular value: a cycle of two points has no sine


class _Account(NamedTuple):
    """Pieces and a process that together account for a series."""

    score: float
    starts: Indices  # of the pieces
    process: Arma
    residuals: Array  # times the roots of the weights

    @property
    def cuts(self) -> int:
        return len(self.starts) - 1

    @property
    def wary_score(self) -> float:
        return self.score + _WARINESS * self.cuts


class _Series:
    """All that is known of a series but its values."""

    def __init__(self, weights: Array, x: Array, order: int, sigma: float) -> None:
        self.weights, self.roots, self.x, self.order, self.variance = weights, np.sqrt(weights), x, order, sigma**2
        self.size, self.price = len(x), math.log(len(x))  # BIC's, of a parameter
        self.cycle_price = 2 * self.price + _CYCLE_MARGIN

    def cut_price(self, cuts: int) -> float:
        """Of each: to name its place in a piece of mean length, and half as much for each further coefficient."""
        log_length = math.log(self.size / max(cuts, 1))
        return max(_LEAST_CUT_PRICE, 2 * log_length) * (1 + self.order / 2)

    def residuals(self, values: Array, starts: Indices) -> Array:
        return self.roots * without_pieces(values, self.weights, self.x, starts, self.order)

    def independent(self, y: Array, starts: Indices) -> _Account:
        residuals, cuts = self.residuals(y, starts), len(starts) - 1
        deviance = self.size * math.log(residuals @ residuals + TINY)
        return _Account(deviance + cuts * self.cut_price(cuts), starts, INDEPENDENT, residuals)

    def _with(self, account: _Account, fit: Callable[[Array, float], tuple[Arma, float]], price: float) -> _Account:
        process, deviance = fit(account.residuals, price)
        # Fitted pieces make noise seem to cancel. The restricted likelihood takes back what that gains.
        deviance -= (account.cuts + 1) * (self.order + 1) * min(math.log(process.long_run_variance), 0)
        score = deviance + self.price + account.cuts * self.cut_price(account.cuts)
        return account._replace(score=score, process=process)

    def with_memory(self, account: _Account) -> _Account:
        return self._with(account, first_order, _SMOOTHING_PRICE)

    def with_long_memory(self, account: _Account) -> _Account:
        return self._with(account, higher_order, self.price)

    def correlations(self, account: _Account, count: int) -> Array:
        """Of its residuals at the first lags, in standard errors, less the bias that fitting the pieces gives them."""
        errors, fitted = account.residuals, (account.cuts + 1) * (self.order + 1)
        products = np.array([errors[lag:] @ errors[:-lag] for lag in range(1, count + 1)])
        return (self.size * products / (errors @ errors + TINY) + fitted) / math.sqrt(self.size)

    def doubt(self, account: _Account, gains: Array) -> float:
        """That independent noise around these pieces is really a drift."""
        errors = account.residuals
        gains = gains * self.size / (errors @ errors + TINY)
        weakness = np.maximum(_STRONG_CUT * self.cut_price(account.cuts) - gains, 0).sum()
        correlation = self.correlations(account, _CORRELATION_LAGS).sum() / math.sqrt(_CORRELATION_LAGS)
        return float(_WEAKNESS_PRICE * weakness + _CORRELATION_PRICE * correlation - _BENEFIT_OF_DOUBT - account.cuts)

    def search(self, y: Array) -> tuple[_Account, _Account]:
        """The best account with at most a first-order memory, and such a memory with no cuts."""
        plain = serial = _Account(np.inf, np.zeros(1, int), INDEPENDENT, y)
        most_cuts = self.size / (2 * self.order + 4)
        for starts, gains in partitions(y, self.weights, self.x, self.order, self.variance):
            cuts = len(gains)
            if cuts > most_cuts or gains.min(initial=np.inf) < self.variance * self.cut_price(cuts) / 2:
                continue
            account = self.independent(y, starts)
            if np.mean(account.residuals**2) <= _EXACT * self.variance:
                return account, account
            rival, most_cuts = self.with_memory(account), _THINNING * cuts
            if account.score <= plain.score:
                plain, plain_gains, twin, most_cuts = account, gains, rival, cuts
            if rival.wary_score <= serial.wary_score:
                serial = rival
        if serial.cuts < plain.cuts and serial.wary_score - self.price < plain.score + self.doubt(plain, plain_gains):
            return self.despite_shocks(self.pruned(y, serial), rival), rival
        # Beside the same pieces, BIC decides.
        if twin.score + bool(twin.process.smoothing) * (self.price - _SMOOTHING_PRICE) >= plain.score:
            return plain, rival
        if twin.process.long_run_variance > 1:
            return self.despite_shocks(self.pruned(y, serial), rival), rival
        return twin, rival

    def pruned(self, y: Array, account: _Account) -> _Account:
        """The partitions rank cuts as if the noise were independent, so a needed one may bring needless ones along."""
        while 1 < account.cuts <= _MOST_PRUNED:
            fewer = (np.delete(account.starts, cut + 1) for cut in range(account.cuts))
            trials = (self.with_memory(self.independent(y, starts)) for starts in fewer)
            trial = min(trials, key=lambda each: each.wary_score)
            if trial.wary_score >= account.wary_score:
                break
            account = trial
        return account

    def despite_shocks(self, best: _Account, uncut: _Account) -> _Account:
        """Gaussian deviance pays well for a cut at each large shock. Under heavy tails, Laplace's must agree."""
        if not (best.cuts and best.process.parameters):
            return best
        errors, uncut_errors = (account.process.whiten(account.residuals) for account in (best, uncut))
        if not has_heavy_tails(uncut_errors):
            return best
        gain = 2 * self.size * math.log(np.abs(uncut_errors).sum() / np.abs(errors).sum())
        return best if gain > best.cuts * (self.cut_price(best.cuts) + _WARINESS) else uncut

    def lengthened(self, best: _Account, *others: _Account) -> _Account:
        """With a longer autoregression, beside its own pieces or those of `others`, if that is better."""
        if best.process is INDEPENDENT:  # a few products tell whether Burg's method could find anything
            correlations = self.correlations(best, min(LONGEST_LAG, self.size // _FEWEST_POINTS))
            if np.cumsum(correlations**2 - self.price).max() <= 0:
                return best
            if not self.with_long_memory(best).process.long_run_variance > 1:
                others = ()
        tried = {account.cuts: account for account in (*others, best)}
        return min([best, *map(self.with_long_memory, tried.values())], key=lambda account: account.wary_score)

    @cached_property
    def times(self) -> Array:
        return (self.x - self.x[0]) / np.median(np.diff(self.x))

    def cycle(self, errors: Array) -> float:
        """The frequency that stands out of them, or 0."""
        frequency = strongest_frequency(errors, self.times)
        gain = 2 * ((harmonics(self.times, frequency) @ errors) ** 2).sum() / (errors @ errors + TINY)
        return frequency * (gain > self.cycle_price)

    def next_cycle(self, best: _Account, uncut: _Account) -> tuple[float, _Account]:
        """A frequency worth trying or 0, and the account in whose residuals it shows."""
        if frequency := self.cycle(best.process.whiten(best.residuals)):
            return frequency, best
        # A slow season may have been taken for pieces, or for a drift.
        if best.cuts >= _CUTS_IN_A_SEASON:
            return self.cycle(uncut.residuals), uncut
        if best.process.smoothing > 0:
            return self.cycle(best.residuals), best
        return 0.0, best

    def is_wavy(self, account: _Account, frequency: float) -> bool:
        """Whether a cycle shows within the pieces. Regular steps have a frequency too, but are flat in between."""
        errors, waves = account.residuals, self.residuals(harmonics(self.times, frequency), account.starts)
        explained = errors @ (np.linalg.lstsq(waves.T, errors, rcond=_DEPENDENT)[0] @ waves)
        return bool(self.size * explained > _WAVY_GAIN * (errors @ errors))

    def season(self, y: Array, frequencies: list[float], account: _Account) -> Array:
        """By generalised least squares, beside the account's pieces."""
        waves = np.vstack([harmonics(self.times, frequency) for frequency in frequencies])
        rows = np.array([account.process.whiten(self.residuals(row, account.starts)) for row in (y, *waves)])
        gram = rows @ rows.T
        return np.linalg.lstsq(gram[1:, 1:], gram[1:, 0], rcond=_DEPENDENT)[0] @ waves


def _fundamentals(frequencies: list[float], span: float) -> list[float]:
    """Without those that are within one cycle, over the whole span, of a multiple of another."""
    kept: list[float] = []
    for frequency in sorted(frequencies):
        if all(abs(frequency - round(frequency / lower) * lower) * span > 1 for lower in kept):
            kept.append(frequency)
    return kept


class Decomposition(NamedTuple):
    cuts: Indices = np.zeros(0, int)  # the first point after each
    noise: SerialNoise | None = None  # None if it is independent


def decompose(y: Array, weights: Array, x: Array, order: int, sigma: float) -> Decomposition:
    """Into pieces of this polynomial order, and noise. `sigma` is the noise's size by the neighbours' differences."""
    if len(y) < _FEWEST_POINTS * (order + 1):
        return Decomposition()
    series = _Series(weights, x, order, sigma)
    best, uncut = series.search(y)
    if best is uncut and not best.process.parameters:  # the pieces are exact
        return Decomposition(best.starts[1:])
    frequencies, season = list[float](), np.zeros(len(y))
    while len(frequencies) < _MOST_CYCLES:
        frequency, source = series.next_cycle(best, uncut)
        if not frequency:
            break
        trial_season = series.season(y, [*frequencies, frequency], source)
        trial, trial_uncut = series.search(y - trial_season)
        price = series.cycle_price
        if best.process is INDEPENDENT and not series.is_wavy(best, frequency):
            price += _SHARP_CUT_REBATE * max(best.cuts - trial.cuts, 0)
        if trial.score + price >= best.score:
            break
        frequencies.append(frequency)
        best, uncut, season = trial, trial_uncut, trial_season
    best = series.lengthened(best, uncut)
    if not (best.process.parameters or frequencies):
        return Decomposition(best.starts[1:])
    if np.ptp(weights):  # a slow part of the noise need not shrink with the weights
        even = _Series(np.ones(len(y)), x, order, sigma)
        best = even.lengthened(even.with_memory(even.independent(y - season, best.starts)))
    periods = [1 / frequency for frequency in _fundamentals(frequencies, series.times[-1])]
    noise = SerialNoise(best.process, best.process.whiten(best.residuals), season, periods, x, weights)
    return Decomposition(best.starts[1:], noise)
