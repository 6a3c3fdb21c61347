"""Linear maps that turn dependent noise into independent noise. The rows run along the last axis of every array."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import scipy.sparse as sp

from parsimon.data.schedule import Schedule
from parsimon.numerics.autoregression import Autoregression
from parsimon.numerics.tolerances import TINY
from parsimon.runtime.cached import cached_property
from parsimon.runtime.errors import counted
from parsimon.runtime.types import Array, Indices, Sparse

_SMOOTHED_DOUBT = 5  # lags: ARMA(1, 1) leaves the long run about as open as so many would
_WIPED_OUT = 1e-22  # of a squared length
_WALK_REACH, _SLOW = 30, 0.7  # over the points: how far below 1 a walk's estimate may fall; and the least that counts
_STEP = 1e-3  # of a parameter's distance from its limit, for a derivative


def lengths(vectors: Array) -> Array:
    """Squared, of each entry of the first axis."""
    return np.square(vectors).reshape(len(vectors), -1).sum(axis=1) + TINY


def sums_by(labels: Indices, values: Array) -> Array:
    """Along the last axis."""
    return _summed(_indicators(labels), values)


def _indicators(labels: Indices) -> Sparse:
    return sp.csc_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)))


def _summed(indicators: Sparse, values: Array) -> Array:
    return (indicators @ values.reshape(-1, values.shape[-1]).T).T.reshape(*values.shape[:-1], indicators.shape[0])


class Stage(ABC):
    """Takes out one kind of dependence."""

    parameters: int = 0  # that were estimated for it
    log_determinant: float = 0.0  # of the covariance that it takes out, for one output
    used: float = 0.0  # how many rows' worth of evidence it discards
    is_serial: bool = True

    @abstractmethod
    def apply(self, values: Array) -> Array: ...

    @abstractmethod
    def transposed(self, values: Array) -> Array: ...

    @abstractmethod
    def inverse(self, values: Array) -> Array:
        """Of `apply`, where that has one."""

    @abstractmethod
    def describe(self) -> str:
        """To follow "The tests allow for"."""

    def wary(self) -> "Stage":
        """Moved against the bias of its estimate, where that would let false findings through."""
        return self

    def doubt(self, vectors: Array) -> Array:
        """For each vector, the variance of the log of its squared length after `apply`, since that is estimated."""
        return np.zeros(len(vectors))


@dataclass(frozen=True, eq=False)
class Filter(Stage):
    """For autoregressive noise along each series."""

    process: Autoregression
    schedule: Schedule
    is_smoothed: bool = False  # whether the process stands for one of order 1 with a moving average

    @property
    def parameters(self) -> int:  # type: ignore[override]
        return 2 if self.is_smoothed else self.process.order

    @property
    def log_determinant(self) -> float:  # type: ignore[override]
        return self.process.log_determinant(self.schedule.ages)

    def apply(self, values: Array) -> Array:
        return self.schedule.unordered(self.process.whiten(values[..., self.schedule.order], self.schedule.ages))

    def transposed(self, values: Array) -> Array:
        ordered = values[..., self.schedule.order]
        return self.schedule.unordered(self.process.whiten_transposed(ordered, self.schedule.ages))

    def inverse(self, values: Array) -> Array:
        return self.schedule.unordered(self.process.colour(values[..., self.schedule.order], self.schedule.ages))

    def wary(self) -> "Filter":
        """A random walk's first autocorrelation comes out too low, and to difference a slow series does little harm."""
        first, *rest = self.process.reflections
        distance = (1 - first) * self.schedule.size / _WALK_REACH
        if first < _SLOW or distance >= 1:
            return self
        return replace(self, process=Autoregression(np.array([1 - (1 - first) * max(distance, 0.1) ** 2, *rest])))

    def describe(self) -> str:
        model = "ARMA(1, 1)" if self.is_smoothed else f"AR({self.process.order})"
        return f"serial dependence ({model} noise)"

    def doubt(self, vectors: Array) -> Array:
        total, sizes = np.zeros(len(vectors)), np.log(lengths(self.apply(vectors)))
        for lag, reflection in enumerate(self.process.reflections):
            step, moved = _STEP * (1 - abs(reflection)), self.process.reflections.copy()
            moved[lag] += step
            slopes = (np.log(lengths(replace(self, process=Autoregression(moved)).apply(vectors))) - sizes) / step
            total += slopes**2 * (1 - reflection**2) / np.count_nonzero(self.schedule.ages > lag)
        return total * min(_SMOOTHED_DOUBT / self.process.order, 1) if self.is_smoothed else total


@dataclass(frozen=True, eq=False)
class Sets:
    """Rows that share an effect. It moves each in proportion to `loadings`, which are (outputs, rows)."""

    labels: Indices
    loadings: Array
    noun: str

    @cached_property
    def _indicators(self) -> Sparse:
        return _indicators(self.labels)

    @cached_property
    def masses(self) -> Array:
        return _summed(self._indicators, self.loadings**2) + TINY

    @cached_property
    def _unit(self) -> Array:
        return self.loadings / np.sqrt(self.masses)[:, self.labels]

    @property
    def count(self) -> int:
        return self.masses.shape[1]

    def means(self, values: Array) -> Array:
        """The coordinates along each set's effect, which is scaled to length 1."""
        return _summed(self._indicators, values * self._unit)

    def spread(self, means: Array) -> Array:
        return means[..., self.labels] * self._unit


@dataclass(frozen=True, eq=False)
class Shared(Stage):
    """For a random effect of each set: it weighs the sets' means less than the differences within them."""

    sets: Sets
    between: Array  # what multiplies each mean
    within: float  # what multiplies the differences: 1, or 0 if the target has none
    freedom: float  # of the variance of the means
    across: Filter | None = None  # if the sets are dates, and their effects follow each other

    @property
    def parameters(self) -> int:  # type: ignore[override]
        return 1 + (self.across.parameters if self.across else 0)

    @property
    def is_serial(self) -> bool:  # type: ignore[override]
        return self.sets.noun == "date"

    @property
    def used(self) -> float:  # type: ignore[override]
        return (1 - self.within) * (len(self.sets.labels) - self.sets.count)

    @property
    def log_determinant(self) -> float:  # type: ignore[override]
        own = -2 * float(np.log(self.between).sum(axis=1).mean())
        return own + (self.across.log_determinant if self.across else 0.0)

    def _with_means(self, values: Array, old: Array, new: Array) -> Array:
        return self.within * values + self.sets.spread(new - self.within * old)

    def apply(self, values: Array) -> Array:
        means = self.sets.means(values)
        scaled = self.between * means
        return self._with_means(values, means, self.across.apply(scaled) if self.across else scaled)

    def transposed(self, values: Array) -> Array:
        means = self.sets.means(values)
        return self._with_means(values, means, self.between * (self.across.transposed(means) if self.across else means))

    def inverse(self, values: Array) -> Array:
        means = self.sets.means(values)
        return self._with_means(values, means, (self.across.inverse(means) if self.across else means) / self.between)

    def describe(self) -> str:
        if self.is_serial:
            memory = " (with memory from one to the next)" * bool(self.across)
            return f"noise that rows share on each of {counted(self.sets.count, 'date')}{memory}"
        return counted(self.sets.count, "cluster") + " of rows"

    def doubt(self, vectors: Array) -> Array:
        shares = lengths(self.sets.means(self.apply(vectors))) / lengths(self.apply(vectors))
        across = self.across.doubt(self.between * self.sets.means(vectors)) if self.across else 0.0
        return shares**2 * (2 / self.freedom + across)


@dataclass(frozen=True, eq=False)
class Projection(Stage):
    """For a trend or a season: nothing that lies along it counts as evidence."""

    basis: Array  # (directions, outputs, rows), orthonormal
    name: str

    @property
    def used(self) -> float:  # type: ignore[override]
        return len(self.basis) / self.basis.shape[1]

    def apply(self, values: Array) -> Array:
        return values - np.tensordot(np.tensordot(values, self.basis, ((-2, -1), (1, 2))), self.basis, 1)

    def transposed(self, values: Array) -> Array:
        return self.apply(values)

    def inverse(self, values: Array) -> Array:
        return values

    def describe(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Whitening:
    """Its stages, one after another. With none, the rows are independent."""

    stages: tuple[Stage, ...] = ()
    clusters: Shared | None = None  # that stage, if there is one
    stretches: Indices | None = None  # of time, for each row: they are nearly independent, whatever the model
    is_sorted: bool = False  # if so, the memory is that of the columns given the target, by which the rows are sorted

    @property
    def kind(self) -> str:
        if any(stage.is_serial for stage in self.stages):
            return "serial"
        return "clustered" if self.stages else "independent"

    @property
    def is_in_time(self) -> bool:
        return self.kind == "serial" and not self.is_sorted

    @property
    def used(self) -> float:
        return sum(stage.used for stage in self.stages)

    def wary(self) -> "Whitening":
        """A later stage was estimated under the earlier ones as they are, so only a lone one changes."""
        return replace(self, stages=(self.stages[0].wary(),)) if len(self.stages) == 1 else self

    def then(self, stage: Stage) -> "Whitening":
        return replace(self, stages=(*self.stages, stage))

    def apply(self, values: Array) -> Array:
        return reduce(lambda values, stage: stage.apply(values), self.stages, values)

    def columns(self, columns: Array) -> Array:
        """As `apply`. One that is wiped out becomes exactly zero, or its rounding would be scaled up."""
        whitened = self.apply(columns)
        if not (self.stages and len(columns)):
            return whitened
        return whitened * (lengths(whitened) > _WIPED_OUT * lengths(columns))[:, None, None]

    def transposed(self, values: Array) -> Array:
        return reduce(lambda values, stage: stage.transposed(values), reversed(self.stages), values)

    def inverse(self, values: Array) -> Array:
        return reduce(lambda values, stage: stage.inverse(values), reversed(self.stages), values)

    def freedom(self, vectors: Array) -> Array:
        """Satterthwaite's degrees of freedom, for the variance of an effect along each vector."""
        doubt = np.zeros(len(vectors))
        for stage in self.stages:
            doubt, vectors = doubt + stage.doubt(vectors), stage.apply(vectors)
        return 2 / (doubt + 1e-12)

    def phrases(self, in_detail: bool) -> list[str]:
        """Details stand in brackets."""
        phrases = [stage.describe() for stage in sorted(self.stages, key=lambda stage: stage.is_serial)]
        return phrases if in_detail else [phrase.partition(" (")[0] for phrase in phrases]
