"""Polychoric correlations: the likeliest for each pair's table, given the thresholds (Olsson, 1979)."""

import math
from functools import cache

import numpy as np
from scipy.special import chdtrc, ndtr, xlogy

from parsimon.graphs.gaussian.margins import BATCH_ENTRIES, STRONGEST, ColumnLevels, Margins
from parsimon.graphs.gaussian.unseen import Expected
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import TINY, Array, Indices, Mask

_NODES = ((0.75, 12), (0.925, 20), (1.0, 48))  # of the quadrature, by the size of the correlation (Genz, 2004)
_LEAST_CHANCE = 1e-13  # of a cell: less is lost in the differences that give it
_STEPS, _SOLVED = 30, 1e-3  # Newton's last step is of this size, and leaves about its square
_POOR_FIT = 0.1  # as a root mean square error of approximation: a table that is nearer does no harm (Joreskog, 2002)
_FALSE_ALARM = 0.01  # that some table seems to fit poorly, though all are from normal pairs

_legendre = cache(np.polynomial.legendre.leggauss)


class Tables:
    """Of pairs of standard normal variables, cut at these thresholds, which are (pairs, cuts)."""

    def __init__(self, first: Array, second: Array) -> None:
        self._first, self._second = first, second
        self._products = first[:, :, None] * second[:, None]
        self._squares = (first[:, :, None] ** 2 + second[:, None] ** 2) / 2
        down, across = (np.diff(ndtr(cuts), prepend=0.0, append=1.0) for cuts in (first, second))
        self._independent = down[:, :, None] * across[:, None]

    def _take(self, pairs: Indices) -> "Tables":
        return Tables(self._first[pairs], self._second[pairs])

    def _kernel(self, rho: Array) -> Array:
        """The joint density at the corners, times `2 pi sqrt(1 - rho**2)`."""
        return np.exp((rho * self._products - self._squares) / (1 - rho**2))

    def chances(self, rho: Array) -> Array:
        """Of the cells. The derivative of the joint distribution function in rho is the density."""
        nodes, weights = _legendre(next(count for size, count in _NODES if np.abs(rho).max() <= size))
        half, total = np.arcsin(rho)[:, None, None] / 2, np.zeros(self._products.shape)
        for node, weight in zip(nodes, weights, strict=True):
            total += weight * self._kernel(np.sin(half * (node + 1)))
        return self._independent + _cells(total * (half / (2 * math.pi)))

    def _newton_step(self, observed: Array, correlations: Array) -> Array:
        rho, chances = correlations[:, None, None], np.maximum(self.chances(correlations), _LEAST_CHANCE)
        rest = 1 - rho**2
        density = self._kernel(rho) / (2 * math.pi * np.sqrt(rest))
        growth = (rho + self._products) / rest + 2 * rho * (rho * self._products - self._squares) / rest**2
        scores = _cells(density) / chances
        curvature = (observed * (scores**2 - _cells(density * growth) / chances)).sum(axis=(1, 2))
        expected = (chances * scores**2).sum(axis=(1, 2))
        return (observed * scores).sum(axis=(1, 2)) / np.maximum(curvature, expected / 2 + _LEAST_CHANCE)

    def likeliest(self, observed: Array, start: Array) -> Array:
        """The correlations, for tables with these shares."""
        found, active, tables = start.copy(), np.arange(len(start)), self
        for _ in range(_STEPS):
            rho = found[active]
            moved = rho + tables._newton_step(observed[active], rho)
            found[active] = np.clip(moved, (rho - STRONGEST) / 2, (rho + STRONGEST) / 2)
            active = active[np.abs(found[active] - rho) > _SOLVED * (1 - np.abs(rho))]
            if not len(active):
                break
            tables = self._take(active)
        return found


def _cells(corners: Array) -> Array:
    """From a function at the inner corners of tables, which is 0 on their borders, to its increase over each cell."""
    padded = np.zeros(np.add(corners.shape, (0, 2, 2)))
    padded[:, 1:-1, 1:-1] = corners
    return np.diff(np.diff(padded, axis=1), axis=2)


def _observed(levels: ColumnLevels, shares: Array, expected: Expected | None) -> Array:
    """The tables of the ordinal columns: (column, level, column, level). A gap is shared out among the levels."""
    ordinal, most = levels.ordinal, levels.sizes[levels.ordinal].max()
    tables = np.zeros((len(ordinal) * most,) * 2)
    for part in slices(len(shares), BATCH_ENTRIES // len(tables)):
        checkpoint()
        indicators = np.eye(most).take(np.maximum(levels.codes[part, ordinal] - levels.starts[ordinal], 0), axis=0)
        if expected:
            gaps = np.arange(*np.searchsorted(expected.rows, [part.start, part.stop]))
            gaps = gaps[np.isin(expected.columns[gaps], ordinal)]
            cells = expected.rows[gaps] - part.start, np.searchsorted(ordinal, expected.columns[gaps])
            indicators[cells] = np.diff(expected.below[gaps, : most - 1], prepend=0.0, append=1.0)
        indicators = indicators.reshape(len(indicators), -1)
        indicators *= np.sqrt(shares[part, None])
        tables += indicators.T @ indicators
    return tables.reshape(len(ordinal), most, len(ordinal), most)


def towards_likeliest(
    margins: Margins, shares: Array, found: Array, is_free: Mask, expected: Expected | None, both_missing: Array,
    observations: float,
) -> tuple[Array, list[list[int]]]:  # fmt: skip
    """From the correlations that the tables' scores call for to their likeliest. They agree if the copula is right.

    Also the pairs for which it plainly is not, the worst first. A 2 by 2 table always fits, and needs no change.
    """
    levels, ordinal = margins.levels, margins.levels.ordinal
    freedoms = np.outer(levels.sizes - 1, levels.sizes - 1) - 1
    firsts, seconds = np.nonzero(np.triu((is_free & (freedoms > 0))[np.ix_(ordinal, ordinal)], 1))
    changes, products, deviances = np.zeros((3, *found.shape))
    if not len(firsts):
        return changes, []
    observed = _observed(levels, shares, expected)
    _, cuts, below, heights = (part[:, : observed.shape[1] - 1] for part in margins.steps)
    scores = np.pad(heights, ((0, 0), (1, 0))).cumsum(axis=1) - np.vecdot(heights, 1 - below)[:, None]
    for part in slices(len(firsts), BATCH_ENTRIES // observed.shape[1] ** 2 // 16):
        checkpoint()
        j, k = ordinal[firsts[part]], ordinal[seconds[part]]
        tables, seen, rho = Tables(cuts[j], cuts[k]), observed[firsts[part], :, seconds[part]], found[j, k]
        chances = tables.chances(rho)
        if expected:  # two gaps of a row were shared out as if the rest of it explained all that they have in common
            explained = np.clip(rho - expected.latent_spread[j, k] / (both_missing[j, k] + TINY), -STRONGEST, STRONGEST)
            seen = np.maximum(seen + both_missing[j, k, None, None] * (chances - tables.chances(explained)), 0)
        products[j, k] = np.einsum("ns,nst,nt->n", scores[j], seen, scores[k])
        deviances[j, k] = 2 * xlogy(seen, seen / np.maximum(chances, _LEAST_CHANCE)).sum(axis=(1, 2))
        changes[j, k] = tables.likeliest(seen, rho)
    j, k = ordinal[firsts], ordinal[seconds]
    changes[j, k] -= (margins.latent(products)[0] if expected else found)[j, k]
    excess = deviances[j, k] / freedoms[j, k] - 1 / observations
    is_poor = (excess > _POOR_FIT**2) & (chdtrc(freedoms[j, k], observations * deviances[j, k]) < _FALSE_ALARM / len(j))
    return changes + changes.T, np.column_stack([j, k])[is_poor][np.argsort(-excess[is_poor])].tolist()
