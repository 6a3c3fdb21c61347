"""Seasons of any shape: their periods, and their values at each point."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from parsimon.numerics.pieces import without_pieces
from parsimon.numerics.seasons import harmonics
from parsimon.runtime.types import TINY, Array
from parsimon.series.models import SHORT
from parsimon.series.process import WHITE, Periodogram, Process

_FEWEST_CYCLES = 3  # a slower wave cannot be told from a drift
_MOST_SLOTS = 4  # for each point: positions sparser than this are rounded more coarsely
_MOST_HARMONICS = 60
_MOST_DIVISOR = 12  # the strongest line of a season is among its first so many harmonics
_LONGEST_WHOLE = 11_000  # steps, such as a week of minutes
_BINS = 2048  # of phase, for a period that is no whole number of steps
_MARGIN = 10.0  # over the gain of the strongest of n frequencies: chance passes it about one time in a hundred
_SLOW_GAIN = 6.0  # against a drift that was fitted to it, a sine gains about twice its number of cycles
_SURROUNDINGS = 15  # frequencies on each side of a line
_MEDIAN_GAIN = 1.39  # of a cycle that is not there
_LINE_PRICE = 7.0  # of a further harmonic, as evidence of a season
_HARMONIC_PRICE = 4.0  # Akaike's, once there is a season: a harmonic too many costs less than one too few
_REFINEMENTS = 3
_DEPENDENT = 1e-9  # of the largest singular value: a cycle of two points has no sine


class Season(NamedTuple):
    period: float  # in usual steps
    values: Array
    parameters: int

    @property
    def price(self) -> float:
        """To find its period, and what chance would gain by its further parameters, with three standard deviations."""
        size = len(self.values)
        further = max(self.parameters - 2, 0) * size / max(size - self.parameters, 1)
        return _line_price(size) + further + 3 * math.sqrt(2 * further)


def _line_price(size: int) -> float:
    return 2 * math.log(size) + _MARGIN


class Lines:
    """What a cycle of each frequency would gain, against noise like this process."""

    def __init__(self, y: Array, times: Array, process: Process, variance: float) -> None:
        self._step = max(1.0, times[-1] / (_MOST_SLOTS * len(y)))
        slots, decay = np.rint(times / self._step).astype(int), max(process.first, 0.0)
        # Without this filter the power of a drift would leak into every frequency.
        filtered = y[1:] - decay * y[:-1] if decay else y[1:]
        padding = 4 if len(y) < 5000 else 2  # frequencies for each one that the series resolves
        self._size = 2 * fft.next_fast_len(padding * (int(slots[-1]) + 1) // 2, real=True)
        powers = np.abs(fft.rfft(np.bincount(slots[1:], filtered - filtered.mean()), self._size)) ** 2
        self.gains = 2 * powers / (len(y) * variance)
        if process.is_serial:
            angles = np.linspace(TINY**0.1, np.pi, len(powers))
            self.gains /= process.spectrum(angles) * ((1 - decay) ** 2 + 4 * decay * np.sin(angles / 2) ** 2)
        self.gains[-1] /= 2
        self._lowest = math.ceil(_FEWEST_CYCLES * self._size / (slots[-1] + 1) - 0.5)
        self.gains[: self._lowest] = 0.0
        self._reach = _SURROUNDINGS * padding
        self._price = _line_price(len(y))

    @property
    def has_peak(self) -> bool:
        """Whether a line stands out, also from its surroundings, where the process may fit badly."""
        peak = int(self.gains.argmax())
        around = self.gains[max(peak - self._reach, self._lowest) : peak + self._reach]
        excess = np.median(around) / _MEDIAN_GAIN / 2 if len(around) else 1.0
        return bool(self.gains[peak] > (self._price - _MARGIN / 2) * max(excess, 1.0))

    def strongest(self) -> float:
        top = peak = int(self.gains.argmax())
        if 0 < peak < len(self.gains) - 1 and self.gains[peak - 1]:  # the top of the parabola through its neighbours
            before, middle, after = np.sqrt(self.gains[peak - 1 : peak + 2])
            top += (after - before) / (2 * (2 * middle - before - after) + TINY)
        return top / (self._size * self._step)

    def fundamental(self) -> float:
        """The frequency whose harmonics, among them the strongest line, gain the most."""
        top = self.strongest() * self._size * self._step

        def worth(divisor: int) -> float:
            lines = np.rint(top / divisor * np.arange(1, 2 * _MOST_DIVISOR + 1)).astype(int)
            gains = self.gains[lines[lines < len(self.gains)]]
            return float(np.maximum(gains - _LINE_PRICE, -1).sum()) - _MARGIN * (divisor > 1)

        divisors = range(1, max(min(_MOST_DIVISOR, int(top / self._lowest)), 1) + 1)
        return top / max(divisors, key=worth) / (self._size * self._step)


@lru_cache(maxsize=2)
def _waves(size: int) -> Array:
    return harmonics(np.arange(size), 1 / size, _MOST_HARMONICS)


class Folding:
    """A series by the phase of one period."""

    def __init__(self, times: Array, weights: Array, period: float) -> None:
        self._times, self._weights, self.period = times, weights, period
        self._is_whole = period == round(period) <= _LONGEST_WHOLE and np.abs(times - np.rint(times)).max() < 0.25
        self._size = round(period) if self._is_whole else _BINS
        self._bins = np.rint(times * (self._size / period)).astype(int) % self._size
        self._masses = np.bincount(self._bins, weights, self._size)
        self.most = max(min(int(period / 2 + 1e-9), _MOST_HARMONICS), 1)
        self._waves = _waves(self._size)[: 2 * self.most]
        self._gram = (self._waves * self._masses) @ self._waves.T

    def slow(self, y: Array) -> Array:
        """The mean over one period around each point. Near the ends it goes on in a straight line."""
        times, size, half = self._times, len(y), self.period / 2
        edges = np.concatenate([[-0.5], (times[1:] + times[:-1]) / 2, [times[-1] + 0.5]])
        sums = np.append(0, np.cumsum((y - y.mean()) * np.diff(edges)))
        centres = times.clip(half - 0.5, times[-1] + 0.5 - half)
        means = (np.interp(centres + half, edges, sums) - np.interp(centres - half, edges, sums)) / self.period
        for end, inner in (
            (0, int(np.searchsorted(times, 3 * half))),
            (-1, int(np.searchsorted(times, times[-1] - 3 * half))),
        ):
            inner = min(inner, size - 1)
            slope = (means[inner] - means[end]) / (centres[inner] - centres[end] + TINY**0.1)
            beyond = times < centres[0] if end == 0 else times > centres[-1]
            means[beyond] += slope * (times[beyond] - centres[end])
        return means + y.mean()

    def coefficients(self, y: Array, count: int) -> Array:
        """Of the first harmonics, for values without their slow part."""
        products, gram = self._waves[: 2 * count] @ np.bincount(self._bins, self._weights * y, self._size), self._gram
        return np.linalg.solve(gram[: 2 * count, : 2 * count] + _DEPENDENT * gram[0, 0] * np.eye(2 * count), products)

    def values(self, coefficients: Array) -> Array:
        return (coefficients @ self._waves[: len(coefficients)])[self._bins]

    def rates(self, coefficients: Array) -> Array:
        """The derivative of `values` by the frequency."""
        turned = coefficients.reshape(-1, 2)[:, ::-1] * [1, -1] * np.arange(1, len(coefficients) // 2 + 1)[:, None]
        return 2 * np.pi * (self._times - self._times.mean()) * self.values(turned.ravel())

    def fitted(self, y: Array, count: int) -> tuple[Array, Array]:
        """The coefficients, and what they and the slow part leave."""
        coefficients = self.coefficients(fast := y - self.slow(y), count)
        return coefficients, fast - self.values(coefficients)

    def pattern(self, y: Array) -> Array | None:
        """A value for each phase, if the harmonics cannot give that."""
        if not self._is_whole or self.period <= 2 * _MOST_HARMONICS + 1:
            return None
        return (np.bincount(self._bins, self._weights * (y - self.slow(y)), self._size) / (self._masses + TINY))[
            self._bins
        ]


def _refined(y: Array, times: Array, weights: Array, period: float) -> Folding:
    """By Gauss and Newton's method. A whole number of steps is preferred, if it does about as well."""
    folding = Folding(times, weights, period)
    for step in range(_REFINEMENTS):
        coefficients, errors = folding.fitted(y, min(folding.most, _MOST_DIVISOR * (step + 1)))
        rates = folding.rates(coefficients)
        move = (weights * rates) @ errors / ((weights * rates) @ rates + TINY)
        frequency = 1 / folding.period + np.clip(move, -0.25 / times[-1], 0.25 / times[-1])
        folding = Folding(times, weights, max(1 / frequency, 2.0))
    if abs(1 / round(folding.period) - 1 / folding.period) * times[-1] > 0.5:
        return folding
    whole, count = Folding(times, weights, round(folding.period)), folding.most
    own, wholes = (weights @ each.fitted(y, min(count, each.most))[1] ** 2 for each in (folding, whole))
    return whole if wholes <= own * (1 + _MARGIN / len(y)) else folding


def fitted_season(y: Array, times: Array, weights: Array, folding: Folding, least: float) -> Season:
    """With as many harmonics as pay, and a size that grows in a straight line if that pays."""
    size, period = len(y), folding.period
    coefficients = folding.fitted(y, folding.most)[0]
    periodogram = Periodogram(y - folding.values(coefficients), least)
    process = periodogram.best(is_first_order=True)[1]
    variance = periodogram.variance(process) * size / max(size - len(coefficients), 1)
    noise = variance * process.spectrum(2 * np.pi / period * np.arange(1, folding.most + 1))
    gains = size / 2 * (coefficients.reshape(-1, 2) ** 2).sum(axis=1) / noise
    count = int(np.cumsum(gains - _HARMONIC_PRICE).argmax()) + 1
    values, parameters = folding.values(folding.fitted(y, count)[0]), min(2 * count, math.ceil(period) - 1)
    if gains[-count // 4 :].mean() > 2 * _HARMONIC_PRICE and (pattern := folding.pattern(y)) is not None:
        values, parameters = pattern, round(period) - 1
    growth, errors = np.diff(values * (times - times.mean())), np.diff(y - values)
    rate = growth @ errors / (growth @ growth + TINY)
    if size * rate * (growth @ errors) > 2 * _MARGIN * (errors @ errors):
        values, parameters = values * (1 + rate * (times - times.mean())), parameters + 1
    return Season(period, values, parameters)


def found_season(y: Array, times: Array, weights: Array, least: float) -> Season | None:
    """The strongest, if it accounts for the series better than any process does."""
    periodogram, best, most = Periodogram(y, least), None, 0.0
    process = periodogram.best(is_first_order=True)[1]
    lines = Lines(y, times, process, periodogram.variance(process))
    frequencies = [lines.fundamental()] if lines.has_peak else []
    if process.first > 0:  # a season of few cycles passes for a drift, and then does not stand out of it
        rest = without_pieces(y, weights, times, np.zeros(1, int), 1)
        plain = Lines(rest, times, WHITE, float(rest.var()) + least)
        is_new = not frequencies or plain.gains.argmax() != lines.gains.argmax() or len(y) < SHORT
        if is_new and plain.has_peak and lines.gains[plain.gains.argmax()] > _SLOW_GAIN:
            frequencies.append(plain.strongest())
    if not frequencies and periodogram.ranked()[0][1].second < 0:  # a smooth trend hides a season, but not its moves
        moves = Periodogram(np.diff(y), least)
        process = moves.best(is_first_order=True)[1]
        lines = Lines(np.diff(y), times[:-1], process, moves.variance(process))
        frequencies = [lines.fundamental()] if lines.has_peak else []
    for frequency in frequencies:
        folding = _refined(y, times, weights, max(1 / frequency, 2.0))
        season = fitted_season(y, times, weights, folding, least)
        gain = periodogram.best()[0] - Periodogram(y - season.values, least).best()[0]
        if (surplus := gain - season.price) > most:
            best, most = season, surplus
    return best
