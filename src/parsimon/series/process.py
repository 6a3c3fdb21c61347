"""The noise of a series: an autoregression of up to two lags, which may have a unit root, plus independent errors.

That covers independent noise, AR(1), AR(2), ARMA(1, 1), a random walk with or without errors, and a slope that
wanders. All prices are in deviance.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from parsimon.numerics.arma import recursion
from parsimon.runtime.types import TINY, Array

_FIRSTS = (-0.8, -0.5, -0.2, 0.1, 0.25, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95, 0.98, 0.994, 0.999, 1.0)
_SECONDS = (-0.995, -0.95, -0.8, -0.55, -0.25, 0.25, 0.6)
_ECHOES = (0.25, 0.5, 0.7, 0.87)
_RATIOS = 3.0 ** np.arange(-1, 17)  # of the errors' variance to the shocks'
_SMOOTH = -0.99  # beside a unit root, a second coefficient below this is another: the slope wanders
MILD = 0.7  # a first autocorrelation
_LARGEST_SECOND = 0.9999
_FEWEST_POINTS = 12  # with fewer, nothing can be learnt of the noise but its size

# The prices of a unit root and of added errors are below BIC's: to miss a drift costs far more than to allow for one.
_ROOT_PRICE, _ERRORS_PRICE = 2.0, 2.0
# A faint enough drift can mimic any weak step, so one with shocks under a fifth of the errors has a rising price.
_FAINT_RATIO, _FAINTNESS_PRICE, _MOST_FAINTNESS = 30.0, 4.0, 11.0

_BAND_EDGES = np.pi * 1.08 ** np.arange(-200.0, 1)  # frequencies within a band count as one
_BAND_CENTRES = _BAND_EDGES[1:] / math.sqrt(1.08)


class Process(NamedTuple):
    """By its partial autocorrelations. The variances of a shock and of an error add up to 1."""

    first: float = 0.0
    second: float = 0.0
    ratio: float = 0.0  # of the errors' variance to the shocks'
    echo: float = 0.0  # a moving average: the share of the autoregression's last value that is added

    @property
    def is_serial(self) -> bool:
        return bool(self.first or self.second or self.echo)

    @property
    def is_mild(self) -> bool:
        """Whether it has a memory, but a short one."""
        return self.is_serial and self.first <= MILD

    @property
    def shock_variance(self) -> float:
        return self.is_serial / (1 + self.ratio)

    @property
    def coefficients(self) -> tuple[float, float]:
        return self.first * (1 - self.second), self.second

    @property
    def description(self) -> str:
        if not self.is_serial:
            return "independent noise"
        if self.first == 1:
            return "noise that wanders like a random walk"
        if self.ratio or self.echo:
            return "noise that follows a weighted mean of its last values"
        return "noise that follows its 2 last values" if self.second else "noise that follows its last value"

    @property
    def faintness(self) -> float:
        """The part of its price that protects weak steps."""
        return float(_faintness(self.second, self.ratio))

    def price(self, size: int) -> float:
        return float(_prices(*self, size))

    def spectrum(self, frequencies: Array) -> Array:
        """At these radians for each step."""
        return _spectra(np.array([self]), frequencies)[0]

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        shocks = math.sqrt(self.shock_variance) * rng.standard_normal(2 * size)
        slow = recursion(np.array(self.coefficients), shocks)[size:]
        slow[1:] += self.echo * slow[:-1]
        return slow + math.sqrt(1 - self.shock_variance) * rng.standard_normal(size)

    def neighbours(self, step: float) -> list["Process"]:
        """With one of its free parameters moved up or down, on scales where their errors are about even."""
        first, second, ratio, echo = self
        found = []
        for move in (step, -step):
            if 0 < abs(first) < 1:
                moved = math.tanh(math.atanh(first) + move)
                found.append(self._replace(first=moved))
                if ratio:  # along the ridge where the variance of the slow part stays the same
                    found.append(self._replace(first=moved, ratio=ratio * math.exp(2 * move)))
            if second and abs(moved := math.tanh(math.atanh(second) + move)) < _LARGEST_SECOND:
                found.append(self._replace(second=moved))
            if ratio:
                found.append(self._replace(ratio=ratio * math.exp(3 * move)))
            if echo:
                found.append(self._replace(echo=math.tanh(math.atanh(echo) + move)))
        return found


WHITE = Process()


def _faintness(second: Any, ratio: Any) -> Any:
    """By the frequency below which the slow part outweighs the errors. For a walk, its inverse square is `ratio`."""
    half = ratio * (1 + second) ** 2 / 2
    slowness = half + np.sqrt(half**2 + ratio * np.abs(second))
    return np.minimum(_FAINTNESS_PRICE * np.log(np.maximum(slowness / _FAINT_RATIO, 1)), _MOST_FAINTNESS)


def _prices(first: Any, second: Any, ratio: Any, echo: Any, size: int) -> Array:
    parameters = ((first != 0) & (first != 1)) * 1.0 + ((second != 0) & ((first < 1) | (second > _SMOOTH)))
    errors = ((ratio > 0) | (echo != 0)) * _ERRORS_PRICE + _faintness(second, ratio)
    return parameters * math.log(size) + _ROOT_PRICE * (first == 1) + errors


def _spectra(processes: Array, frequencies: Array) -> Array:
    first, second, ratio, echo = processes.T[:, :, None]
    # The squared modulus of the autoregression's polynomial, in a form that keeps its digits near a unit root.
    real = (1 - second) * (1 - first - 2 * np.sin(frequencies / 2) ** 2)
    gains = 1 + echo**2 + 2 * echo * np.cos(frequencies)
    return (gains / (real**2 + ((1 + second) * np.sin(frequencies)) ** 2) + ratio) / (1 + ratio)


class _Table(NamedTuple):
    processes: Array  # by family: those of one family have the same free parameters
    starts: list[int]  # of the families
    precisions: Array  # (bands, processes)
    logs: Array


@cache
def _table() -> _Table:
    stationary, fewer = _FIRSTS[:-1], _RATIOS[:12:2]
    families = [
        [WHITE],
        product(stationary, [0], [0]),
        product([1], [0], [0]),
        product(stationary[5:], [0], _RATIOS[:12]),
        product([1], [0], _RATIOS),
        product(stationary, _SECONDS, [0]),
        product([1], _SECONDS, [0]),
        product(stationary[5:], _SECONDS[1:4], fewer),
        product([1], _SECONDS[:3], _RATIOS),
        product(stationary[2:], [0], [0], _ECHOES),
    ]
    blocks = [np.array([Process(*each) for each in family], float) for family in families]
    spectra = _spectra(processes := np.vstack(blocks), _BAND_CENTRES).T.copy()
    return _Table(processes, np.cumsum([0, *map(len, blocks)]).tolist(), 1 / spectra, np.log(spectra))


@lru_cache(maxsize=8)
def _table_prices(size: int) -> Array:
    first, second, ratio, echo = _table().processes.T
    return _prices(first, second, ratio, echo, size)


_FIRST_ORDER_FAMILIES = 5


def descend(process: Process, deviance: Callable[[list[Process]], Array], size: int) -> tuple[Process, float]:
    """A compass search within the process's family, to about the standard error from so many points."""
    least, step = float(deviance([process])[0]), 0.3
    for _ in range(40):
        if step < 1 / math.sqrt(size) or not (trials := process.neighbours(step)):
            break
        values = deviance(trials)
        if values.min() < least - 0.1:
            process, least = trials[values.argmin()], float(values.min())
        else:
            step /= 2.5
    return process, least


class Periodogram:
    """Whittle's likelihood of a series, by its cosine transform, which is exact for a random walk plus errors."""

    def __init__(self, values: Array, least_variance: float = 0.0) -> None:
        self.size = size = len(values)
        # A length with large prime factors is slow to transform, and a few points less say nearly the same.
        used = fft.prev_fast_len(size, real=True) if size > 2000 else size
        powers = fft.dct(values[:used], norm="ortho")[1:] ** 2
        edges = np.ceil(_BAND_EDGES * used / np.pi).clip(1, used).astype(int)
        self._first = int(np.flatnonzero(edges == 1)[-1]) if used > 1 else len(_BAND_CENTRES)
        edges = edges[self._first :]
        counts, scale = np.diff(edges), (size - 1) / max(used - 1, 1)
        sums = np.add.reduceat(np.append(powers, 0.0), edges[:-1] - 1) * (counts > 0)
        self._counts, self._powers = scale * counts, scale * sums
        self._frequencies = np.pi / used * (edges[1:] + edges[:-1] - 1) / 2
        self._least = least_variance * (size - 1) + TINY

    def _deviances(self, squares: Array, logs: Array) -> Array:
        total = np.maximum(squares, self._least)
        return logs + (self.size - 1) * (np.log(total) + squares / total)

    def deviances(self, processes: list[Process]) -> Array:
        spectra = _spectra(np.array(processes), self._frequencies)
        return self._deviances((1 / spectra) @ self._powers, np.log(spectra) @ self._counts)

    def variance(self, process: Process) -> float:
        return max(float(self._powers @ (1 / process.spectrum(self._frequencies))), self._least) / (self.size - 1)

    def ranked(self, is_first_order: bool = False) -> list[tuple[float, Process]]:
        """The best of each family on a grid, with its deviance and price. The best comes first."""
        table, first = _table(), self._first
        scores = self._deviances(self._powers @ table.precisions[first:], self._counts @ table.logs[first:])
        scores += _table_prices(self.size)
        count = _FIRST_ORDER_FAMILIES if is_first_order else len(table.starts) - 1
        starts = table.starts[: 2 if self.size < _FEWEST_POINTS else count + 1]
        bests = [start + int(scores[start:stop].argmin()) for start, stop in pairwise(starts)]
        return sorted((float(scores[best]), Process(*table.processes[best].tolist())) for best in bests)

    def best(self, is_first_order: bool = False) -> tuple[float, Process]:
        """As `ranked`. For a long series the grid is too coarse, so the likeliest are refined."""
        ranked = self.ranked(is_first_order)
        if self.size < 2000 or not ranked[0][1].is_serial:
            return ranked[0]
        near = [process for score, process in ranked[:3] if score < ranked[0][0] + self.size / 50]
        refined = (descend(process, self.deviances, self.size) for process in near)
        return min((deviance + process.price(self.size), process) for process, deviance in refined)
