"""How each row moves estimated correlations, and so any smooth function of them.

A symmetric matrix is held as its upper triangle. For what gaps cost, the scores are taken to be normal.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from parsimon.data.imputation import conditionals
from parsimon.graphs.gaussian.correlations import FLOOR, Correlations, definite
from parsimon.graphs.gaussian.margins import BATCH_ENTRIES, Margins, hermite
from parsimon.runtime.cached import cached_property
from parsimon.runtime.threads import checkpoint, slices
from parsimon.runtime.types import Array, Indices

_LEAST_INFORMATION = 1e-6  # of that in whole rows: what no row shows gets a huge variance, and not an error
_MARGIN_TERMS = 20  # of Mehler's series: a variance needs few digits


class Influence:
    """Raises `LinAlgError` if the likelihood has no peak at the estimate."""

    def __init__(self, found: Correlations) -> None:
        self._found, size = found, len(found.matrix)
        # A last variable that is always 1 carries the means.
        self._covariance = np.eye(size + 1)
        self._covariance[:size, :size] = definite(found.covariance, FLOOR)
        self._first, self._second = np.triu_indices(size + 1)
        self._place = np.empty((size + 1, size + 1), dtype=int)
        self._place[self._first, self._second] = self._place[self._second, self._first] = np.arange(len(self._first))
        self._is_gap = np.isnan(found.scores)
        self._filled = np.vstack([np.where(self._is_gap, 0.0, found.scores).T, np.ones(len(found.shares))])
        self._gaps = self._fill()
        self._information = cho_factor(self._observed_information(), check_finite=False) if self._gaps else None

    @property
    def filled(self) -> Array:
        """(columns, rows): the scores, with each gap at its expectation."""
        return self._filled[:-1]

    def _fill(self) -> list[tuple[Indices, Indices, Array]]:
        precision, gaps = np.linalg.inv(self._covariance)[:-1, :-1], []
        for rows, columns, covariances in conditionals(self._is_gap, precision):
            pulls = np.take_along_axis(self.filled[:, rows[:, 0]].T @ precision, columns, axis=1)
            self._filled[columns, rows] = -np.einsum("nij,nj->ni", covariances, pulls)
            gaps.append((rows[:, 0], columns, covariances))
        return gaps

    def _unexplained(self) -> Iterator[tuple[Indices, Array]]:
        """Rows with gaps, and the covariance that each has left: (entries, rows)."""
        for rows, columns, covariances in self._gaps:
            for part in slices(len(rows), BATCH_ENTRIES // len(self._first)):
                checkpoint()
                spread, own = np.zeros((len(self._first), len(rows[part]))), columns[part]
                spread[self._place[own[:, :, None], own[:, None]], np.arange(len(own))[:, None, None]] = covariances[
                    part
                ]
                yield rows[part], spread

    def _products(self, rows: Indices | slice) -> Array:
        """(entries, rows)."""
        values = self._filled[:, rows]
        products = np.empty((len(self._first), values.shape[1]))
        for j, start in enumerate(self._place.diagonal().tolist()):
            np.multiply(values[j], values[j:], out=products[start : start + len(values) - j])
        return products

    def _observed_information(self) -> Array:
        """That of whole rows, less the conditional variance of their score (Louis, 1982)."""
        first, second, place = self._first, self._second, self._place
        whole = self._covariance[first, second]
        moments = np.outer(whole, whole * (1 + _LEAST_INFORMATION) / 2)
        for rows, spread in self._unexplained():
            moments -= (spread * self._found.shares[rows]) @ (self._products(rows) + spread / 2).T
        moments += moments.T
        of_first, of_second = place[first], place[second]
        information = moments[of_first[:, first], of_second[:, second]]
        information += moments[of_first[:, second], of_second[:, first]]
        return information / 2

    def of(self, gradients: Array) -> tuple[Array, Array]:
        """For functions with these symmetric gradients in the correlations: each row's influence, (functions, rows).

        Also the variance of a row's influence, were the scores normal.
        """
        found, first, second = self._found, self._first, self._second
        size, covariance = len(found.matrix), self._covariance
        padded, diagonal = np.zeros((len(gradients), size + 1, size + 1)), np.arange(size)
        padded[:, :size, :size] = gradients * (1 - np.eye(size)) / found.slopes
        padded[:, diagonal, diagonal] = -np.vecdot(padded, covariance)[:, :size]  # for standardizing the scores
        targets, copies = (covariance @ padded @ covariance)[:, first, second], np.where(first == second, 1.0, 2.0)
        if self._information is None:
            weights = padded[:, first, second] * copies
        else:
            weights = cho_solve(self._information, targets.T, check_finite=False).T
        terms = np.empty((len(gradients), len(found.shares)))
        for part in slices(len(found.shares), max(BATCH_ENTRIES // 4 // len(first), len(gradients))):
            checkpoint()
            terms[:, part] = weights @ self._products(part)
        for rows, spread in self._unexplained():
            terms[:, rows] += weights @ spread
        if found.margins is not None:
            terms -= self._through_margins(found.margins, (weights / copies)[:, self._place[:-1, :-1]])
        return terms - (terms @ found.shares)[:, None], 2 * np.vecdot(weights, targets)

    @cached_property
    def _series(self) -> Array:
        """(columns, others, terms): the mean of another column's score, as a series in a column's latent variable."""
        found = self._found
        assert found.margins is not None
        coefficients = found.margins.coefficients(_MARGIN_TERMS)[:, found.columns].T
        others = found.matrix - np.eye(len(found.matrix))
        series = others[:, :, None].repeat(_MARGIN_TERMS, axis=2).cumprod(axis=2) * coefficients
        return np.dstack([series, (np.eye(len(others)) - found.covariance) / 2])

    def _through_margins(self, margins: Margins, gradients: Array) -> Array:
        """A row also moves the thresholds, which is not quite the same as to standardize the scores."""
        found, starts = self._found, margins.levels.starts
        total = np.zeros((len(found.shares), len(gradients)))
        for j, column in enumerate(found.columns.tolist()):
            own = slice(starts[column], starts[column + 1])
            rises = hermite(margins.upper[own], _MARGIN_TERMS + 1)[1:] * margins.jumps[own]
            basis = np.vstack([rises.cumsum(axis=1) - rises, margins.scores[own] ** 2])
            basis -= (basis @ margins.shares[own])[:, None]
            by_level = np.zeros((basis.shape[1] + 1, len(gradients)))  # the last is for the gaps
            by_level[:-1] = basis.T @ (2 * gradients[:, j] @ self._series[j]).T
            total += by_level.take(np.maximum(margins.levels.codes[:, column] - own.start, -1), axis=0)
        return total.T
