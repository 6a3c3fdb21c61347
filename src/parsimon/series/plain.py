"""The first look at a series: as steps in independent noise, and whether that leaves anything to explain."""

import math
from dataclasses import replace

import numpy as np

from parsimon.numerics.pieces import without_pieces
from parsimon.numerics.seasons import harmonics
from parsimon.penalties.differences.noise import noise_level
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array, Indices
from parsimon.series.choice import doubtful_tiers, ladder, slope_gains
from parsimon.series.levels import Levels
from parsimon.series.models import Account, Form, Series, rebate
from parsimon.series.process import WHITE, Periodogram, Process
from parsimon.series.season import Lines, Season
from parsimon.series.tails import scales, without_outliers

_EVEN = 0.05  # of their mean: weights that vary by less count as equal
_CLEAR = 25.0  # in deviance: steps that beat every process by so much need no closer look
LONGEST_FLAT_PERIOD = 24.5  # steps: a longer cycle that is flat between its jumps is taken for regular changes
_MOST_JUMPS = 3.0  # in a cycle: with more, pieces are too short to show that they are not flat
_STEPS_OF_A_SEASON = 5  # that three cycles take at least
_WAVY_GAIN = 13.8  # a cycle that is not there gains this much one time in a thousand
_TRIFLE = 0.1  # the log of the ratio by which a memory changes the variance of a long sum


class Plain:
    """A series without its seasons, as steps in independent noise. That is quick, and often all there is to it."""

    def __init__(self, series: Series, is_robust: bool) -> None:
        y, weights, self.raw = series.y, series.weights, series
        moves = np.diff(y) / np.sqrt(1 / weights[1:] + 1 / weights[:-1])
        own = scales(np.append(moves[0], moves), series.least_variance)
        self._sigma = noise_level(moves / np.sqrt(own[1:]), y)
        if is_robust:
            y = without_outliers(y, max(self._sigma, math.sqrt(series.least_variance)) * np.sqrt(own / weights))
        self.series = replace(series, y=y, scales=own)
        self._weights = weights / own
        self.levels = Levels(y, self._weights, series.least_variance, series.spent)
        self.rungs = ladder(y, self._weights, series.times, 0, self._sigma**2 + series.least_variance)
        self.weighed = self.levels.best(self.rungs)

    @cached_property
    def _residuals(self) -> Array:
        return (self.series.y - self.levels.trend(self.weighed.changes)) * np.sqrt(self._weights)

    @property
    def model(self) -> Account:
        return Account(Form(0, (0,)), self.weighed, WHITE, self.levels.variance(self.weighed.changes), math.nan)

    @cached_property
    def _rival(self) -> tuple[Periodogram, float, Process]:
        """With no change."""
        periodogram = Periodogram(self.series.y * np.sqrt(self._weights.mean()), self.series.least_variance)
        return periodogram, *periodogram.ranked()[0]

    @cached_property
    def _left(self) -> tuple[float, Process]:
        """The best process for the residuals, after its score."""
        return Periodogram(self._residuals, self.series.least_variance).ranked()[0]

    @cached_property
    def leaves_nothing(self) -> bool:
        # In a long series even a trifle shows, such as the memory that pulling in outliers leaves.
        spectrum = self._left[1].spectrum(np.pi * np.array([1 / self.series.size, 0.5]))
        return abs(math.log(spectrum[0] / spectrum[1])) <= _TRIFLE and not self._has_slopes

    @cached_property
    def is_clear(self) -> bool:
        """Whether nothing is left in the residuals, and the steps are far better than fewer with any process."""
        if not (self.leaves_nothing and (count := self.weighed.changes.total)):
            return self.leaves_nothing
        if self._weights.std() > _EVEN * self._weights.mean():  # a periodogram cannot use them, and would lose by that
            return False
        score = self._left[0] + self.weighed.price - rebate(self.series.size, count) + _CLEAR
        return score < self._rival[1] and not doubtful_tiers(self.series, self.weighed)

    @property
    def may_have_season(self) -> bool:
        """For clear steps: whether one shows beside them, or they may themselves follow one."""
        series, changes = self.series, self.weighed.changes
        if Lines(self._residuals, series.times, WHITE, self.levels.variance(changes)).has_peak:
            return True
        if changes.total < _STEPS_OF_A_SEASON:
            return False
        periodogram, _, process = self._rival
        lines = Lines(series.y, series.times, process, periodogram.variance(process))
        return lines.has_peak and not self.is_flat(1 / lines.strongest())

    @cached_property
    def _has_slopes(self) -> bool:
        """Whether the segments slope, all one way or each its own."""
        shared, own = slope_gains(self.series, self.weighed.changes)
        count = self.weighed.changes.total + 1
        return bool(shared > math.log(self.series.size) or own > count + 4 * math.sqrt(2 * count))

    def is_flat(self, period: float) -> bool:
        """Whether a long cycle does not show within the segments."""
        series, starts = self.series, self.weighed.changes.edges(self.series.size)[:-1]
        if period <= LONGEST_FLAT_PERIOD or not 1 < len(starts) * period / series.times[-1] < _MOST_JUMPS:
            return False
        squares = float(self._residuals @ self._residuals)
        gain = squares - self._beside_sine(series.y, period, starts)
        return gain < _WAVY_GAIN * squares / series.size and not self._has_slopes

    def is_sharp(self, season: Season) -> bool:
        """Whether it is plainly no sine."""
        squares = self._beside_sine(season.values, season.period, np.zeros(1, int))
        return squares > season.price * self.levels.variance(self.weighed.changes)

    def _beside_sine(self, values: Array, period: float, starts: Indices) -> float:
        """The sum of squares that is left by a sine and a level on each piece."""
        times = self.series.times
        columns = np.vstack([values, harmonics(times, 1 / period)])
        y, *waves = without_pieces(columns, self._weights, times, starts, 0) * np.sqrt(self._weights)
        left = y - np.linalg.lstsq(np.transpose(waves), y)[0] @ waves
        return float(left @ left)
