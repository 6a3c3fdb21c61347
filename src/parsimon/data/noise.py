"""What the rows are worth as evidence: how their noise is shared out, and so how much it moves a mean.

A relative weight says how much a row matters, and nothing of its noise. Heavy rows may be more precise, or as noisy as
the rest, as in a survey, or noisier, as in a rare class. So the residuals are asked.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from parsimon.data.schedule import Schedule
from parsimon.data.whitening import Whitening
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import Array

_FEWEST_BLOCKS = 20
_TABLE_COUNT = 3  # rows that stand for so many each, on average, are the cells of a table


def effective_rows(weights: Array, squares: Array | float = 1.0) -> float:
    """How many rows of equal weight would give as precise a mean, if the residuals have these `squares`.

    For even residuals it is Kish's number. It is all the rows if the squares fall as one over the weights.
    """
    rows, weights = np.count_nonzero(weights), weights / weights.max()
    variance = (weights**2 * squares).sum()
    if not variance:
        return effective_rows(weights)
    return float(min(weights.sum() * (weights * squares).sum() / variance, rows))


@dataclass(frozen=True, eq=False)
class Noise:
    """Of independent rows, each the mean of a number of observations that are all alike."""

    counts: Array  # for each row of positive weight
    schedule: Schedule | None = field(default=None, kw_only=True)  # in which to look for dependence
    is_uneven = False  # whether some observations weigh more than others
    whitening = Whitening()

    @staticmethod
    def of(weights: Array, are_counts: bool, schedule: Schedule) -> "Noise":
        """For rows with these positive weights."""
        if are_counts:
            return Noise(weights, schedule=schedule)
        ones = np.ones(len(weights))
        if np.ptp(weights):
            return UnevenNoise(ones, weights, effective_rows(weights), schedule=schedule)
        return Noise(ones, schedule=schedule)

    @property
    def has_order(self) -> bool:
        """Whether the rows may be in the order of time. A table of counts is in that of its cells."""
        return self.schedule is not None and (self.schedule.time is not None or self.counts.mean() < _TABLE_COUNT)

    @cached_property
    def observations(self) -> float:
        """As many rows of equal weight would be worth as much."""
        return float(self.counts.sum())

    @property
    def precisions(self) -> Array:
        """The noise's variance over that of each row's mean. Their roots whiten the rows."""
        return self.counts

    def given(self, squares: Array | float) -> "Noise":
        """Once the rows' squared residuals are known."""
        return self

    def flips(self, rng: np.random.Generator, *shape: int) -> Array:
        """Random signs, which turn whitened residuals into noise like them. `shape` comes before the rows."""
        return _signs(rng, *shape, len(self.counts)) / np.sqrt(self.counts)

    def redrawn(self, slopes: Array, rng: np.random.Generator, count: int = 1) -> Array:
        """Draws of noise like these weighted residuals, which are (1, outputs, rows)."""
        return slopes * self.flips(rng, count, 1)


@dataclass(frozen=True, eq=False)
class UnevenNoise(Noise):
    """Of independent rows with unequal relative weights. Until residuals are seen, the noise is taken as even."""

    weights: Array
    worth: float
    is_uneven = True

    @property
    def observations(self) -> float:
        return self.worth

    @property
    def precisions(self) -> Array:
        """Under the mix of even noise and noise that falls with the weight that makes the rows worth what they are."""
        shares = self.weights / self.weights.sum()
        even, precise, found = shares @ shares, 1 / len(shares), 1 / self.worth  # variances of a weighted mean
        mix = np.clip((even - found) / (even - precise), 0, 1) if even > precise else 0.0
        variances = 1 - mix + mix * precise / shares
        return (shares**2 @ variances) / found / variances

    def given(self, squares: Array | float) -> "UnevenNoise":
        return replace(self, worth=effective_rows(self.weights, squares))


@dataclass(frozen=True, eq=False)
class DependentNoise(Noise):
    """Of rows in clusters or in time. `apart` is what they would be, were they independent."""

    apart: Noise
    roots: Array  # of the rows' weights in least squares, (outputs, rows)
    whitening: Whitening  # of residuals times those
    design_effect: float = 1.0  # how many rows are worth one independent row, to the columns that suffer most

    @property
    def observations(self) -> float:
        return self.apart.observations / self.design_effect

    @property
    def precisions(self) -> Array:
        return self.apart.precisions

    @cached_property
    def _blocks(self) -> Array:
        """Whole blocks keep whatever dependence the whitening missed, but a few allow too few patterns of signs."""
        blocks = self.whitening.clusters.sets.labels if self.whitening.clusters else self.whitening.stretches
        return np.arange(len(self.counts)) if blocks is None or blocks.max() + 1 < _FEWEST_BLOCKS else blocks

    def flips(self, rng: np.random.Generator, *shape: int) -> Array:
        return _signs(rng, *shape, self._blocks.max() + 1)[..., self._blocks] / np.sqrt(self.counts)

    def redrawn(self, slopes: Array, rng: np.random.Generator, count: int = 1) -> Array:
        whitening, errors = self.whitening, self.whitening.apply(slopes / self.roots)
        set_aside = slopes - self.roots * whitening.inverse(errors)  # such as a season
        drawn = self.roots * whitening.inverse(errors * self.flips(rng, count, 1))
        return drawn + set_aside * _signs(rng, count, 1, 1)


def _signs(rng: np.random.Generator, *shape: int) -> Array:
    return 2.0 * rng.integers(2, size=shape) - 1
