"""Whole rows for the mixed model, from rows with gaps: several copies of each, with its gaps drawn at random.

The model depends on the rows through their second moments alone. EM estimates those, and the draws keep them: a number
gets its linear prediction plus noise, and a level is drawn with its indicator's linear prediction as its chance.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from parsimon.data.noise import Noise
from parsimon.graphs.base import Estimated, Nodewise
from parsimon.graphs.gaussian.correlations import FLOOR, definite, pearson_correlations
from parsimon.graphs.mixed.coding import Coding
from parsimon.runtime.threads import checkpoint
from parsimon.runtime.types import TINY, Array, Indices

_COPIES, _USUAL_ROWS = 5, 10_000  # the draws then add a twentieth to a variance, at most; more rows get fewer copies
_SWEEPS, _MEAN_SWEEPS = 8, 30  # over the columns: with half a row missing, each leaves about half the error


class CompletedRows(NamedTuple):
    values: Array
    weights: Array
    estimated: Estimated  # of the columns that are not reference levels


def completed(
    values: Array, node_of: Indices, categorical: Collection[int], weights: Array, noise: Noise
) -> CompletedRows:
    """`values` has NaN in its gaps. The draws are seeded, and do not depend on the order of the rows."""
    columns = Nodewise(values, node_of, weights, noise, noise.observations, categorical).without_references()
    found = pearson_correlations(values[:, columns], weights / weights.sum(), noise.observations)
    order = np.lexsort([weights, *np.nan_to_num(values, nan=np.inf).T])
    is_gappy = np.isnan(values).any(axis=1)
    copies = min(_COPIES, max(_USUAL_ROWS, len(values)) / (noise.counts @ is_gappy + TINY))
    repeats = np.where(is_gappy, np.ceil(copies * noise.counts), 1).astype(int)
    rows, rng = order.repeat(repeats[order]), np.random.default_rng(0)
    whole, is_gap = values[rows], np.isnan(values)[rows]
    scores, precision = np.nan_to_num(found.scores)[rows], np.linalg.inv(definite(found.matrix, FLOOR))
    firsts = np.searchsorted(node_of, np.arange(node_of[-1] + 2))
    for node in np.tile(np.unique(node_of[is_gap.any(axis=0)]), _SWEEPS).tolist():
        checkpoint()
        gaps, own = np.flatnonzero(is_gap[:, firsts[node]]), np.flatnonzero(node_of[columns] == node)
        covariance, centre, spread = np.linalg.inv(precision[np.ix_(own, own)]), found.mean[own], found.spread[own]
        expected = centre + spread * (scores[np.ix_(gaps, own)] - scores[gaps] @ precision[:, own] @ covariance)
        block = slice(firsts[node], firsts[node + 1])
        if node in categorical:
            levels = np.append((values[:, block] > 0).any(axis=0).argmax(), columns[own] - block.start)
            drawn = np.eye(block.stop - block.start)[levels[_draw(expected, rng)]]
        else:
            drawn = expected + spread * np.sqrt(covariance[0]) * rng.standard_normal(expected.shape)
        whole[gaps, block] = drawn
        scores[np.ix_(gaps, own)] = (drawn[:, columns[own] - block.start] - centre) / (spread + TINY)
    return CompletedRows(whole, (weights / repeats)[rows], Estimated(found, node_of[columns], noise))


def mean_field(coding: Coding, matrix: Array, indicators: Array, node_of: Indices) -> Array:
    """For prediction: each gap at its mean under a fitted model, given its row with the other gaps at theirs."""
    is_gap = np.isnan(indicators)
    features = coding.features(np.where(is_gap, coding.mean, indicators))
    levels = {int(coding.node_of[node.features.start]): node.levels for node in coding.categoricals}
    for node in np.tile(np.intersect1d(node_of[is_gap.any(axis=0)], coding.node_of), _MEAN_SWEEPS).tolist():
        own, gaps = np.flatnonzero(coding.node_of == node), np.flatnonzero(is_gap[:, np.searchsorted(node_of, node)])
        fields = matrix[own] @ features[:, gaps]
        if node in levels:
            features[np.ix_(own, gaps)] = levels[node].T @ softmax(levels[node] @ fields, axis=0)
        else:
            features[np.ix_(own, gaps)] -= fields / matrix[own, own]
    return np.where(is_gap, features[:-1].T @ coding.inverse + coding.mean, indicators)


def _draw(chances: Array, rng: np.random.Generator) -> Indices:
    """A level for each row, given roughly the chances of all but the first."""
    totals = np.maximum(np.column_stack([1 - chances.sum(axis=1), chances]), 0).cumsum(axis=1)
    return (totals[:, :-1] < rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)
