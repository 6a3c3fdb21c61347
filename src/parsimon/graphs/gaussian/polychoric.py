"""Polychoric correlations: the likeliest for each pair's table, given the thresholds (Olsson, 1979)."""

import math
from functools import cache

import numpy as np
from scipy.special import ndtr

from parsimon.graphs.gaussian.margins import STRONGEST
from parsimon.runtime.types import Array, Indices

_NODES = ((0.75, 12), (0.925, 20), (1.0, 48))  # of the quadrature, by the size of the correlation (Genz, 2004)
_LEAST_CHANCE = 1e-13  # of a cell: less is lost in the differences that give it
_STEPS, _SOLVED = 30, 1e-3  # Newton's last step is of this size, and leaves about its square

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
