"""The evidence that several series give together for a change at one place.

Each series gives a standardized contrast. Two statistics pool them: their sum, for a change in one direction, and their
sum of squares once common factors are allowed for, for a change in any. Arrays are (series, points).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from parsimon.numerics.hinges import hinge_products, hinge_squares, hinge_sum, unit_polynomials, without_shapes
from parsimon.runtime.cached import cached_property
from parsimon.runtime.types import TINY, Array, Indices, Mask

LEAST_SIDE = 4  # points of a series on each side of a change
_MOST_FACTORS = 20
_EDGE_MARGIN = 1.1  # times the largest eigenvalue that independent series would have (Marchenko and Pastur)
_LEAST_OWN_SHARE = 0.01  # of a series' variance, however well the factors explain it
_GROWTH = 3  # from one length of window to the next
_SHORTEST_WINDOW = 4 * LEAST_SIDE
_INNER_LEVELS = 3  # the halves, quarters and eighths of a piece
_DRIFT_GROWTH = 8.0  # of a contrast's square when its window doubles: so much for a trend, and half for a walk
_DEPENDENT = 1e-9  # of a hinge's sum of squares


def _unit_differences(values: Array) -> Array:
    differences = values[:, 1::2] - values[:, :-1:2]
    return differences / (np.linalg.norm(differences, axis=1, keepdims=True) + TINY)


@dataclass(frozen=True, eq=False)
class FactorModel:
    """The correlation of the series, as `own * (I + loadings @ loadings.T)`."""

    loadings: Array
    own: float
    freedom: float  # of the sum of squares, for each series: below 1 if some correlation is left
    mean_correlation: float

    @classmethod
    def of(cls, values: Array) -> "FactorModel":
        """From the differences within pairs of points, which hardly see a change."""
        sums = values[:, 1::2] + values[:, :-1:2]
        factors, others = cls._fitted(_unit_differences(values)), _unit_differences(sums)
        # FactorModel fit their own sample too well. The differences within pairs of pairs tell by how much.
        excess = (others * factors.solve(others, np.ones((1, 1), dtype=bool))).sum() / len(others)
        return replace(factors, own=factors.own * max(float(excess), 1.0))

    @classmethod
    def _fitted(cls, pairs: Array) -> "FactorModel":
        count, rows = pairs.shape
        tall = pairs.T if count <= rows else pairs
        variances, vectors = np.linalg.eigh(tall.T @ tall)
        variances, vectors = np.maximum(variances[::-1], 0), vectors[:, ::-1]
        edge, most = _EDGE_MARGIN * (1 + math.sqrt(count / rows)) ** 2, min(_MOST_FACTORS, count // 2, rows // 4)
        found = 0
        while found < most and variances[found] > edge * variances[found + 1 :].sum() / (count - found - 1):
            found += 1
        own = max(float(variances[found:].sum()) / (count - found), _LEAST_OWN_SHARE)
        vectors = vectors[:, :found] if count <= rows else pairs @ vectors[:, :found] / np.sqrt(variances[:found])
        rest = np.append(np.full(found, own), variances[found:])
        # Chance alone spreads the eigenvalues of a sample.
        squares = float(rest @ rest - rest.sum() ** 2 / rows)
        freedom = rest.sum() ** 2 / max(squares * count, rest.sum() ** 2, TINY)
        correlation = (pairs.sum(axis=0) ** 2).sum() / count - 1
        loadings = vectors * np.sqrt(np.maximum(variances[:found] / own - 1, 0))
        return cls(loadings, own, max(float(freedom), 1 / count), float(correlation) / max(count - 1, 1))

    def solve(self, z: Array, is_seen: Mask) -> Array:
        """The inverse correlation of the series that are seen, times each column of `z`."""
        loadings, count = self.loadings, self.loadings.shape[1]
        if not count:
            return z / self.own
        scores = np.linalg.solve(np.eye(count) + loadings.T @ loadings, products := loadings.T @ z)
        if len(is_seen) > 1 and len(partial := np.flatnonzero(~is_seen.all(axis=0) & is_seen.any(axis=0))):
            outer = (loadings[:, :, None] * loadings[:, None]).reshape(len(loadings), -1)
            systems = np.eye(count) + (is_seen[:, partial].T @ outer).reshape(-1, count, count)
            scores[:, partial] = np.linalg.solve(systems, products.T[partial, :, None])[..., 0].T
        return is_seen * (z - loadings @ scores) / self.own


class Pooled(NamedTuple):
    """Chi-squared statistics for some places. The first row is that of the sum, and the second that of the squares."""

    statistics: Array
    freedoms: Array

    @property
    def strengths(self) -> Array:
        """About minus twice the logarithm of the chance of each."""
        ratios = np.maximum(self.statistics / self.freedoms, 1)
        return self.freedoms * (ratios - 1 - np.log(ratios))


class Place(NamedTuple):
    point: int  # the first after a step, or the corner
    order: int  # 0 for a step, and 1 for a change of slope


class Evidence(NamedTuple):
    chance: float  # of as much at one place where nothing changes
    is_common: bool  # whether the sum shows it best
    first: int  # the range of the place
    last: int


@dataclass(frozen=True, eq=False)
class WhitePanel:
    """Series whose noise is independent from point to point, and of variance 1 at a weight of 1."""

    values: Array  # zero in gaps
    weights: Array  # one row for all, if there are no gaps
    x: Array
    has_slope: Mask  # for each series

    @cached_property
    def factors(self) -> FactorModel:
        return FactorModel.of(self.values * np.sqrt(self.weights))

    def _shapes(self, weights: Array, x: Array, order: int) -> list[Array]:
        shapes = unit_polynomials(weights, x, int(order or self.has_slope.any()))
        if not order and self.has_slope.any() and not self.has_slope.all():
            shapes[1] = shapes[1] * self.has_slope.reshape(-1, *[1] * x.ndim)
        return shapes

    def contrasts(self, points: Indices | slice, order: int) -> tuple[Array, Mask]:
        """For each series, that of a change at each point of these windows; and whether it has one there."""
        weights, x = self.weights[:, points], self.x[points]
        shapes = self._shapes(weights, x, order)
        products = hinge_products(weights * without_shapes(self.values[:, points], weights, shapes), x, order)
        squares = hinge_squares(weights, x, order)
        variances = squares - sum(hinge_products(weights * shape, x, order) ** 2 for shape in shapes)
        after = hinge_products(weights > 0, x, 0)
        is_seen = (np.minimum(after, after[..., :1] - after) >= LEAST_SIDE) & (variances > _DEPENDENT * squares)
        return products * (is_seen / np.sqrt(np.maximum(variances, TINY))), is_seen

    def pool(self, z: Array, is_seen: Mask) -> Pooled:
        """Of contrasts with a column for each place."""
        factors, counts = self.factors, np.maximum(is_seen.sum(axis=0) * (len(z) // len(is_seen)), 1)
        sums = z.sum(axis=0) ** 2 / np.maximum(counts * (1 + (counts - 1) * factors.mean_correlation), 1)
        freedoms = np.maximum(factors.freedom * counts, 1)
        squares = np.einsum("ij,ij->j", z, factors.solve(z, is_seen)) * (freedoms / counts)
        return Pooled(np.array([sums, squares]), np.array([np.ones(len(sums)), freedoms]))

    def profile(self, points: Indices | slice, order: int) -> Pooled:
        z, is_seen = self.contrasts(points, order)
        return self.pool(z.reshape(len(z), -1), is_seen.reshape(len(is_seen), -1))

    def candidates(self, orders: list[int], least: float) -> list[Place]:
        """The best place of each window, the strongest first, but none from a window that holds an earlier one.

        This is seeded binary segmentation (Kovacs, Li, Buhlmann and Munk 2023).
        """
        size = length = len(self.x)
        found: list[tuple[float, int, int, Place]] = []
        while length >= min(_SHORTEST_WINDOW, size):
            starts = np.unique(np.append(np.arange(0, size - length, max(length // 2, 1)), size - length))
            for order in orders:
                strengths = self.profile(starts[:, None] + np.arange(length), order).strengths
                strengths = strengths.max(axis=0).reshape(len(starts), length)
                for window in np.flatnonzero(strengths.max(axis=1) > least).tolist():
                    start, best = int(starts[window]), int(strengths[window].argmax())
                    found.append((strengths[window, best], start, start + length, Place(start + best, order)))
            length //= _GROWTH
        is_taken, chosen = np.zeros(size, dtype=bool), []
        for _, start, stop, candidate in sorted(found, reverse=True):
            if not is_taken[start + 1 : stop].any():
                is_taken[candidate.point] = True
                chosen.append(candidate)
        return chosen

    def best(self, start: int, stop: int, orders: list[int], level: float) -> tuple[Place, Evidence]:
        """The likeliest change in a window. Its range misses with about the chance `level`."""
        profiles = [self.profile(slice(start, stop), order) for order in orders]
        strengths = np.array([profile.strengths for profile in profiles])
        shape, kind, place = map(int, np.unravel_index(strengths.argmax(), strengths.shape))
        candidate = Place(start + place, orders[shape])
        statistics, freedoms = profiles[shape].statistics, profiles[shape].freedoms
        inflation = self._inflation(start, stop, candidate)
        chances = chdtrc(freedoms[:, place], statistics[:, place] / inflation)
        if chances.min() > TINY:
            kind = int(chances.argmin())
        # Siegmund's bound for one series. Each further degree of freedom adds noise to the profile, and no signal.
        excess = statistics[kind] / inflation - freedoms[kind]
        drop = -2 * math.log(level / 2) * (1 + (freedoms[kind, place] - 1) / max(excess[place], 1))
        near = start + np.flatnonzero(excess >= excess[place] - drop)
        return candidate, Evidence(float(chances.min()), not kind, int(near[0]), int(near[-1]))

    def _inflation(self, start: int, stop: int, candidate: Place) -> float:
        """Of the sum of squares, by what the same contrast finds within the two pieces.

        Pooling adds up faults in the series' noise that are too slight to see in any one.
        """
        totals, freedoms = np.zeros((2, _INNER_LEVELS))
        for first, end in (start, candidate.point), (candidate.point, stop):
            for level in range(_INNER_LEVELS):
                if (length := (end - first) >> level) < 2 * LEAST_SIDE:
                    break
                windows = first + np.arange(length << level).reshape(-1, length)
                z, is_seen = (each[..., length // 2] for each in self.contrasts(windows, candidate.order))
                pooled = self.pool(z, is_seen)
                totals[level] += pooled.statistics[1].sum()
                freedoms[level] += pooled.freedoms[1] @ is_seen.any(axis=0)
        drift = _DRIFT_GROWTH * _excess(totals[0], freedoms[0], 1.5)
        return 1 + max(_excess(totals.sum(), freedoms.sum(), 1), drift)

    def along(self, start: int, stop: int, candidate: Place, is_common: bool) -> tuple[Array, Array]:
        """One series that shows this change, and its weights. No point helps to choose its own direction."""
        values = without_shapes(self.values, self.weights, self._shapes(self.weights, self.x, 0)) * (self.weights > 0)
        direction, own_parts = np.ones(len(values)), np.zeros(len(self.x))
        if not is_common:
            window, weights, x = slice(start, stop), self.weights[:, start:stop], self.x[start:stop]
            z, is_seen = (each[:, [candidate.point - start]] for each in self.contrasts(window, candidate.order))
            direction = self.factors.solve(z, is_seen)[:, 0]
            shapes, hinge = self._shapes(weights, x, candidate.order), np.arange(start, stop) == candidate.point
            hinge = without_shapes(hinge_sum(hinge, x, candidate.order), weights, shapes)
            parts = is_seen * weights * hinge / np.sqrt((weights * hinge**2).sum(axis=1, keepdims=True) + TINY)
            parts = parts * without_shapes(self.values[:, window], weights, shapes)
            parts = self.factors.solve(parts, np.broadcast_to(is_seen, (len(is_seen), stop - start)))
            own_parts[window] = np.einsum("ij,ij->j", parts, values[:, window])
        masses = direction**2 @ np.broadcast_to(self.weights > 0, values.shape)
        return (direction @ values - own_parts) / (masses + TINY), masses / masses.max()


def _excess(statistic: float, freedom: float, errors: float) -> float:
    """Of a chi-squared statistic over its mean, in proportion, beyond so many standard errors."""
    return max(statistic / freedom - 1 - errors * math.sqrt(2 / freedom), 0.0) if freedom else 0.0
