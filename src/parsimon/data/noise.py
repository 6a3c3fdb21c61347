"""What the rows are worth as evidence: how their noise is shared out, and so how much it moves a mean.

A relative weight says how much a row matters, and nothing of its noise. Heavy rows may be more precise, or as noisy as
the rest, as in a survey, or noisier, as in a rare class. So the residuals are asked.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from parsimon.runtime.types import Array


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
    is_uneven = False  # whether some observations weigh more than others

    @staticmethod
    def of(weights: Array, are_counts: bool) -> "Noise":
        """For rows with these positive weights."""
        if are_counts:
            return Noise(weights)
        ones = np.ones(len(weights))
        return UnevenNoise(ones, weights, effective_rows(weights)) if np.ptp(weights) else Noise(ones)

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

    def flips(self, rng: np.random.Generator, outputs: int | None = None) -> Array:
        """Random signs, which turn residuals into noise like them. With `outputs`, each entry has its own."""
        shape = self.counts.shape if outputs is None else (outputs, len(self.counts))
        return (2.0 * rng.integers(2, size=shape) - 1) / np.sqrt(self.counts)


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
