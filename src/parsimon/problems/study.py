"""What paths, alpha rules and estimators need from data and a model, whatever solves it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from parsimon.data.shared_moments import Fold
from parsimon.engine.composite import Point
from parsimon.engine.solution import Limits, Stretch
from parsimon.problems.weights import effective_rows
from parsimon.runtime.progress import Progress
from parsimon.runtime.types import Array, Indices, Mask


class Candidate(NamedTuple):
    """A structure on the path, as an information criterion sees it."""

    key: bytes | None  # equal for structures with the same refit
    dimension: int
    deviance: Callable[[], float]  # of the refit


class Solution(NamedTuple):
    """In the user's units."""

    fill: Callable[[Array], object]  # writes the coefficients into an array of zeros, of the study's shape
    intercept: Array  # one for each output


class Fitter(ABC):
    """One problem: the study on some of its rows."""

    parameters: int  # how many selection chooses among
    largest_dimension: float  # past it, a refit says nothing or costs too much
    depth: float  # the default grid's last alpha over its first
    can_deepen: bool = True  # whether a rule may go on past that

    @abstractmethod
    def top_alpha(self) -> float:
        """Where a grid begins: the least alpha that gives the empty model, if any does."""

    def alpha_max(self) -> float:
        return self.top_alpha()

    @abstractmethod
    def solve(
        self, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        """Solutions at descending alphas, a stretch at a time, so that a caller may stop early."""

    def falls_short(self, stretch: Stretch) -> bool:
        """Whether a default grid must go on past this stretch, since large columns or effects still keep others out."""
        return False

    def is_saturated(self, point: Point) -> bool:
        """Whether smaller alphas of a default grid are not worth their cost."""
        return False

    def overfitted(self, stretch: Stretch, held_out: Array) -> Mask:
        """Which fits are on their way to passing through every row, given their losses on other rows."""
        return np.zeros(len(held_out), dtype=bool)

    @abstractmethod
    def candidate(self, point: Point) -> Candidate: ...

    def least_deviance(self) -> float:
        """No refit goes below this."""
        return -np.inf

    @abstractmethod
    def export(self, stretch: Stretch) -> list[Solution]: ...

    @abstractmethod
    def describe(self, point: Point) -> Any:
        """For `structure_`."""


def solutions_along(
    fitter: Fitter, grid: Array, limits: Limits, last: Stretch | None = None
) -> Generator[tuple[Indices, Any], None, Stretch | None]:
    """The coordinates and values at each alpha. A few are solved at a time, since the caller may stop early."""
    for start in range(0, len(grid), 8):
        for stretch in fitter.solve(grid[start : start + 8], limits, last.point(-1) if last else None):
            yield from ((stretch.coords, values) for values in stretch.coefs)
            last = stretch
    return last


class HeldOut(NamedTuple):
    """For each solution."""

    losses: Array  # the mean on held-out rows
    capped: Array | None = None  # the same with gross outliers capped, if the loss is meant to withstand them


Scorer = Callable[[Stretch], HeldOut]
FoldMaker = Callable[[Fold], tuple[Fitter, Scorer, float]]  # the last is the held-out weight


class Sample:
    """Weighted rows: what they are worth, and what splitting them into folds needs."""

    weights: Array
    are_counts: bool = False  # whether a weight is a number of identical rows, or only relative
    classes: Array | None = None

    @cached_property
    def rows(self) -> Indices:
        """Those with positive weight: the others are as good as absent."""
        return self.weights.nonzero()[0]

    @property
    def counts(self) -> Array:
        """The independent observations in each of `rows`."""
        return self.weights[self.rows] if self.are_counts else np.ones(len(self.rows))

    @cached_property
    def is_uneven(self) -> bool:
        """Whether the weights are relative, and differ."""
        return not self.are_counts and bool(np.ptp(self.weights[self.rows]))

    @cached_property
    def observations(self) -> float:
        """As many rows of equal weight would be worth as much. Until residuals are seen, the noise is taken as even."""
        return effective_rows(self.weights) if self.is_uneven else float(self.counts.sum())

    @property
    def precisions(self) -> Array:
        """The noise's variance over that of each row's mean."""
        if not self.is_uneven:
            return self.weights if self.are_counts else np.sign(self.weights)
        # A mix of even noise and noise that falls with the weight, under which the rows are worth `observations`.
        shares = self.weights[self.rows] / self.weights.sum()
        even, precise, found = shares @ shares, 1 / len(shares), 1 / self.observations  # variances of a weighted mean
        mix = np.clip((even - found) / (even - precise), 0, 1) if even > precise else 0.0
        variances = 1 - mix + mix * precise / shares
        precisions = np.zeros(len(self.weights))
        precisions[self.rows] = (shares**2 @ variances) / found / variances
        return precisions

    @property
    def labels(self) -> Array:
        """y as a splitter wants it."""
        return np.zeros(len(self.weights))

    def places(self) -> Indices | None:
        """For a signal, numbers for the rows such that neighbours differ by little, but never by nothing."""
        return None


class Study(Sample, ABC):
    shape: tuple[int, ...]  # of the coefficients: the columns first, then any outputs
    names: Sequence[Any]
    has_outputs: bool = False  # whether the last axis of `shape` runs over outputs
    is_small: bool = True  # whether threads would only take turns at the interpreter
    is_chunked: bool = False  # whether Dask already spreads the work on the rows

    @abstractmethod
    def fitter(self, alphas: int) -> Fitter:
        """On all the rows, for about this many alphas."""

    @abstractmethod
    def split(self, folds: list[Fold], alphas: int) -> tuple[Fitter, FoldMaker]:
        """The fitter on all the rows, and a maker of the others, which raises `NoSolutionError` for a useless fold."""
