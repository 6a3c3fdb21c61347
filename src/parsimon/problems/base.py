"""`Problem`: all that paths, the rules for alpha, the verdict and the estimators may ask of data and a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from parsimon.data.data import Data
from parsimon.data.noise import Noise
from parsimon.data.shared_moments import Fold
from parsimon.engine.composite import Point
from parsimon.engine.interval import FAR, bracket
from parsimon.engine.solution import Limits, Stretch
from parsimon.losses.squared import Squared
from parsimon.penalties.items import Chosen, Items
from parsimon.problems.grid import DEFAULT_COUNT, Grid
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import NoSolutionError, Unsupported
from parsimon.runtime.progress import Progress
from parsimon.runtime.threads import serial_blas
from parsimon.runtime.types import Array, Indices, Mask

Interval = tuple[float, float]


class Candidate(NamedTuple):
    """A structure on the path, as an information criterion sees it."""

    key: bytes | None  # equal for structures with the same refit
    dimension: int
    deviance: Callable[[], float]  # of the refit; infinite if there is none


class HeldOut(NamedTuple):
    """For each solution of a stretch."""

    losses: Array  # the mean on held-out rows
    capped: Array | None = None  # the same with gross outliers capped, if the loss is meant to withstand them


class Scorer(NamedTuple):
    score: Callable[[Stretch], HeldOut]
    weight: float  # of the rows that it scores


@dataclass(frozen=True)
class Proof:
    """How exactly a point solves its problem. docs/certificate.md defines the figures."""

    gap: float
    margin: float
    is_unique: bool
    interval: Callable[[], tuple[Interval, str]]  # of alpha, and its kind; asked for only if the margin is not negative
    dependent: list[Any] = field(default_factory=list)
    gap_kind: str = "bound"
    margin_kind: str = "exact"
    doubt: str = ""  # why uniqueness may be unproved
    gap_unit: str = "of the empty model's loss"


class NullModel(ABC):
    """Data with no signal in them, as the rule "theory" draws them."""

    cost: float = 0.0  # of one draw, in operations

    @abstractmethod
    def alphas(self, rng: np.random.Generator, count: int) -> Any:
        """For each draw, the least alpha that gives the empty model."""

    def level(self, quantile: Callable[[Any], float], rng: np.random.Generator, count: int) -> float:
        return quantile(self.alphas(rng, count))

    def refine(self, level: float) -> bool:
        """Whether a fit at this level gave better residuals to draw from."""
        return False

    def scaled(self, level: float) -> tuple[float, float | None]:
        """The alpha, and the noise's standard deviation if the draws took it to be 1."""
        return level, None


@dataclass(eq=False, kw_only=True)
class Problem(ABC):
    """`loss + alpha * penalty` on the user's rows, or on some of them. What it cannot do, it refuses."""

    kind: ClassVar[str]
    default_count: ClassVar[int] = DEFAULT_COUNT
    stride: ClassVar[int | None] = None  # alphas to ask for at a time, if `path` solves ahead of its caller
    can_deepen: ClassVar[bool] = True  # whether a rule may go on past the default grid

    data: Data
    rows: Indices | None = None  # of `data`; they may repeat
    known_noise: Noise | None = None  # once the residuals have been asked

    # The rows

    def on(self, rows: Indices) -> Self:
        """On some of the user's rows, centred and scaled afresh."""
        return replace(self, rows=rows, known_noise=None)

    def expecting(self, alphas: int, folds: Sequence[Fold] = ()) -> Self:
        """Prepared for about this many alphas, and for these folds and no other rows."""
        return self

    @cached_property
    def part(self) -> Data:
        """The rows in use."""
        return self.data.used if self.rows is None else self.data.take(self.rows).used

    @property
    def noise(self) -> Noise:
        return self.known_noise or self.part.noise

    def dependent_noise(self, with_design_effect: bool = False) -> Noise:
        """`noise`, with whatever dependence a pilot fit shows."""
        return self.noise

    @property
    def observations(self) -> float:
        return self.noise.observations

    @property
    def sample_size(self) -> float:
        """For a criterion's price. Uneven weights lessen the evidence, and must not lessen the price too."""
        return max(self.observations, self.part.size)

    def warn_of_oddities(self) -> None:  # noqa: B027
        """Say what is odd in data that can still be fitted."""

    def places(self) -> Indices | None:
        """For a signal, numbers for the rows such that neighbours differ by little, but never by nothing."""
        return None

    @property
    @abstractmethod
    def is_small(self) -> bool:
        """Whether threads would only take turns at the interpreter."""

    @property
    def suits_blas_threads(self) -> bool:
        """Not if all its products are so small that the threads only wait for each other."""
        return True

    def blas(self) -> AbstractContextManager[None]:
        return nullcontext() if self.suits_blas_threads else serial_blas()

    @property
    def is_chunked(self) -> bool:
        """Whether Dask already spreads the work on the rows."""
        return self.data.source is not None and self.data.source.is_chunked

    # The path

    @abstractmethod
    def top_alpha(self) -> float:
        """Where a grid begins: the least alpha that gives the empty model, if any does."""

    def alpha_max(self) -> float:
        return self.top_alpha()

    @property
    @abstractmethod
    def depth(self) -> float:
        """The default grid's last alpha over its first."""

    @abstractmethod
    def path(
        self, alphas: Array, limits: Limits, start: Point | None = None, progress: Progress | None = None
    ) -> Iterator[Stretch]:
        """Solutions at descending alphas, a stretch at a time, so that a caller may stop early."""

    def solve(self, alpha: float, limits: Limits, start: Point | None = None) -> Stretch:
        (stretch,) = self.path(np.array([alpha], dtype=float), limits, start)
        return stretch

    def walk(
        self, alphas: Array, limits: Limits, stride: int, last: Stretch | None = None
    ) -> Generator[Point, None, Any]:
        """Each point of the path, for a caller that is likely to stop early. Returns the last stretch."""
        stride = stride if self.stride else len(alphas) + 1
        for first in range(0, len(alphas), stride):
            for stretch in self.path(alphas[first : first + stride], limits, last.point(-1) if last else None):
                yield from map(stretch.point, range(len(stretch.alphas)))
                last = stretch
        return last

    def grid(self, alphas: int | Array) -> Grid:
        """For a rule to try."""
        return Grid(self, alphas)

    def falls_short(self, stretch: Stretch) -> bool:
        """Whether a default grid must go on past this stretch, since large columns or effects still keep others out."""
        return False

    def is_saturated(self, point: Point) -> bool:
        """Whether smaller alphas of a default grid are not worth their cost."""
        return False

    # The rules for alpha

    @abstractmethod
    def held_out(self, rows: Indices) -> Scorer:
        """Of this problem's solutions, on other rows of the user's. Raises `NoSolutionError` if none can be scored."""

    def overfitted(self, stretch: Stretch, held_out: Array) -> Mask:
        """Which fits are on their way to passing through every row, given their losses on other rows."""
        return np.zeros(len(held_out), dtype=bool)

    @property
    @abstractmethod
    def parameters(self) -> int:
        """How many selection chooses among."""

    @property
    @abstractmethod
    def largest_dimension(self) -> float:
        """Past it, a refit says nothing or costs too much."""

    @abstractmethod
    def candidate(self, point: Point) -> Candidate: ...

    @property
    def default_rule(self) -> str:
        """What alpha="auto" stands for. The rule "suited" takes `suited_alpha`."""
        return "cv"

    def suited_alpha(self) -> float:
        raise NotImplementedError

    def least_deviance(self) -> float:
        """No refit goes below this."""
        return -np.inf

    def weighed(self, pilot: Callable[[Self], float], limits: Limits) -> Self:
        """With its rows worth what the residuals say, at the alpha that `pilot` chooses."""
        return self

    def with_dependence(self, with_design_effect: bool = False) -> Self:
        """With the noise that a rule for alpha or a resample must allow for."""
        noise = self.dependent_noise(with_design_effect)
        if noise is self.noise or not (noise.whitening.clusters or self.leaves_memory()):
            return self
        return replace(self, known_noise=noise)

    def leaves_memory(self) -> bool:
        """Whether even a rich fit leaves residuals that follow each other."""
        return True

    @abstractmethod
    def null_model(self, limits: Limits) -> NullModel: ...

    # What was found

    @property
    @abstractmethod
    def items(self) -> Items: ...

    def chosen(self, items: Items, point: Point) -> Chosen:
        """Which of the whole problem's items, as stability selection counts them, a solution of this one selects."""
        raise Unsupported(f"it selects no particular {items.noun}s")

    def selected_count(self, point: Point) -> int:
        """How many items a solution selects."""
        return len(self.chosen(self.items, point).items)

    def open_items(self, items: Items) -> Mask:
        """Which of them compete: the others are unpenalised or excluded."""
        return np.ones(len(items.labels), dtype=bool)

    @property
    def suits_blocks(self) -> bool:
        """Whether subsamples are drawn in whole blocks of rows, whose moments need computing only once."""
        return False

    def sharing(self, part_of: Indices) -> Self:
        """Prepared for rows that are whole parts, and no others."""
        return self

    def homotopy(self, depth: float) -> Callable[[Indices, int, float], Indices | None] | None:
        """A quick way, if there is one, to the first so many items that enter on some rows, above some alpha."""
        return None

    def check_rows(self, task: str) -> None:  # noqa: B027
        """Refuse a task that resamples, if there are no rows to resample."""

    @abstractmethod
    def pattern(self, point: Point) -> Any:
        """Equal for solutions with the same structure and signs."""

    @abstractmethod
    def prove(self, point: Point, tol: float) -> Proof:
        """For a fit that was asked for this gap."""

    def bracket(
        self, point: Point, limits: Limits, reach: float = FAR, shortcut: Callable[[float], bool | None] | None = None,
        **search: Any,
    ) -> tuple[Interval, str]:  # fmt: skip
        """The alphas at which refits keep the point's pattern. Where one fails, the bracket ends.

        `shortcut` may tell without a refit.
        """
        known, pattern = [point], self.pattern(point)

        def keeps_pattern(alpha: float) -> bool:
            if shortcut and (answer := shortcut(alpha)) is not None:
                return answer
            start = min(known, key=lambda near: abs(np.log(near.alpha / alpha)))
            try:
                stretch = self.solve(alpha, limits, start)
            except (NoSolutionError, np.linalg.LinAlgError):  # far below the fit's alpha, classes may all but separate
                return False
            if self.stride:  # only such a solver starts from a point, and a graph's are too large to keep
                known.append(stretch.point(0))
            return bool(stretch.gaps[0] <= limits.tol) and self.pattern(stretch.point(0)) == pattern

        return bracket(point.alpha, keeps_pattern, reach=reach, **search), "bracket"


class Solution(NamedTuple):
    """In the user's units."""

    fill: Callable[[Array], object]  # writes the coefficients into an array of zeros, of the problem's shape
    intercept: Array  # one for each output
    dense: Array | None = None  # the coefficients, if they are at hand in an array that may be given away


@dataclass(eq=False, kw_only=True)
class LinearProblem(Problem):
    """Its solutions are coefficients and intercepts."""

    keeps_factors: ClassVar[bool] = False  # whether the coefficients are too many to form unasked

    shape: tuple[int, ...]  # of the coefficients: the columns first, then any outputs
    intercept: bool
    has_outputs: bool = False  # whether the last axis of `shape` runs over outputs
    adjusted: tuple[int, ...] = ()  # the user's columns that are always in

    @property
    def names(self) -> Sequence[Any]:
        return range(self.shape[0]) if self.data.layout is None else self.data.layout.names

    @property
    def source(self) -> str:
        """As `kind`, but by what the user gave and not by the solver."""
        return self.kind

    @property
    def loss_object(self) -> Any:
        return Squared()

    @abstractmethod
    def export(self, stretch: Stretch) -> list[Solution]: ...

    @abstractmethod
    def describe(self, point: Point) -> Any:
        """For `structure_`."""

    def selected_count(self, point: Point) -> int:
        return self.items.count(lambda: self.describe(point), lambda: self.chosen(self.items, point))

    def penalised(self, point: Point) -> Array | None:
        """What the penalty sees, if that is not the user's coefficients."""
        return None

    @abstractmethod
    def point_of(self, result: Any) -> Point:
        """A `LinearResult`, as a point of this problem."""

    def within_noise(self, limits: Limits) -> Stretch | None:
        """The solution, if a bound on the noise takes the place of alpha."""
        return None


def single(alpha: float, values: Any, gap: float = 0.0, steps: int = 1) -> Stretch:
    """One solution, in a problem's own form."""
    return Stretch(np.array([alpha]), np.arange(0), [values], np.array([gap]), max(steps, 1))


def squared_scorer(errors: Callable[[Any], Array], weights: Array) -> Scorer:
    """For a problem whose stretches hold one solution, which has these held-out errors."""

    def score(stretch: Stretch) -> HeldOut:
        return HeldOut(np.array([np.average(errors(stretch.coefs[0]) ** 2, weights=weights) / 2]))

    return Scorer(score, float(weights.sum()))
